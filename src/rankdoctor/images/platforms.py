"""Detects and chooses platforms, and names them as Docker does."""

import contextlib
from collections.abc import Sequence

from rankdoctor.images.errors import ImageError
from rankdoctor.probe.loader import ElfError, FileSystem, read_elf

# These aliases of architectures and variants follow `normalizeArch` in containerd/platforms.
_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386", "armhf": "arm", "armel": "arm/v6"}
_CANONICAL = {"amd64/v1": "amd64", "arm64/v8": "arm64", "arm64/8": "arm64", "arm64/v8.0": "arm64", "arm": "arm/v7"}
_MACHINES = {3: "386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64", 243: "riscv64"}
_LOADERS = ("/lib64/ld*.so*", "/lib/ld*.so*")


def normalise(platform: str) -> str:
    parts = [_ALIASES.get(part, part) for part in platform.lower().split("/") if part]
    system, _, kind = "/".join(["linux", *parts] if len(parts) == 1 else parts).partition("/")
    return f"{system}/{_CANONICAL.get(kind, kind)}"


def choose_platforms(offered: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Return the `offered` platforms that are `wanted`, or all of them. Another variant may replace a missing one."""
    picked = [] if wanted else [*offered]
    for each in map(normalise, wanted):
        same_architecture = [p for p in offered if not p or p.split("/")[:2] == each.split("/")[:2]]
        # A processor of one variant runs the builds for earlier ones.
        earlier = [p for p in same_architecture if p <= each]
        if earlier:
            picked.append(max(earlier))
        elif same_architecture and each.count("/") == 1:
            picked += same_architecture
        else:
            raise ImageError(f"it is not built for {each}, only for {', '.join(offered)}")
    return list(dict.fromkeys(picked))


def detect_platform(files: FileSystem) -> str:
    name = _MACHINES.get(machine(files))
    return normalise(name) if name else ""


def machine(files: FileSystem) -> int:
    """Return the ELF machine number of the shell, or else of the loader, or 0 if there is neither."""
    for path in ["/bin/sh", *(path for pattern in _LOADERS for path in files.glob(pattern))]:
        with contextlib.suppress(OSError, ElfError):
            return read_elf(path, files).machine
    return 0

"""Names of platforms, spelt as Docker does."""

import contextlib
from collections.abc import Sequence

from rankdoctor.images.errors import ImageError
from rankdoctor.probe.loader import ElfError, FileSystem, read_elf

# From `normalizeArch` in containerd/platforms: other names of an architecture, and of one with its variant.
_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386", "armhf": "arm", "armel": "arm/v6"}
_USUAL = {"amd64/v1": "amd64", "arm64/v8": "arm64", "arm64/8": "arm64", "arm64/v8.0": "arm64", "arm": "arm/v7"}
_MACHINES = {3: "386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64", 243: "riscv64"}
_LOADERS = ("/lib64/ld*.so*", "/lib/ld*.so*")


def spelt(platform: str) -> str:
    parts = [_ALIASES.get(part, part) for part in platform.lower().split("/") if part]
    system, _, kind = "/".join(["linux", *parts] if len(parts) == 1 else parts).partition("/")
    return f"{system}/{_USUAL.get(kind, kind)}"


def chosen(offered: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Those of `offered` that are `wanted`, or all. One that is not there is served by another of its variants."""
    picked = [] if wanted else [*offered]
    for each in map(spelt, wanted):
        kin = [p for p in offered if not p or p.split("/")[:2] == each.split("/")[:2]]
        # A processor of one variant runs the builds for earlier ones.
        earlier = [p for p in kin if p <= each]
        fitting = [max(earlier)] if earlier else kin * (each.count("/") == 1)
        if not fitting:
            raise ImageError(f"it is not built for {each}, only for {', '.join(offered)}")
        picked += fitting
    return list(dict.fromkeys(picked))


def of_files(files: FileSystem) -> str:
    name = _MACHINES.get(machine(files))
    return spelt(name) if name else ""


def machine(files: FileSystem) -> int:
    """The ELF machine of its shell, or else of its loader; 0 if it has neither."""
    for path in ["/bin/sh", *(path for pattern in _LOADERS for path in files.glob(pattern))]:
        with contextlib.suppress(OSError, ElfError):
            return read_elf(path, files).machine
    return 0

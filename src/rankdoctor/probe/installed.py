"""Reads the builds of a job's files and the versions of its libraries and packages. Nothing is loaded."""

import contextlib
import os
import re
import zlib
from typing import Dict, List

from . import Json
from .context import Context
from .gpu import cuda_files, nccl
from .host import inventory
from .loader import Elf, ElfError, read_elf
from .loader.process import Process
from .mpi import builds as mpi_builds
from .mpi import identify as mpi

_MAX_READ = 4 << 20
"""This many bytes are read from each end of a file that has no build id."""
_OPENED_LATE = ("libnccl.so.2", "libfabric.so.1", "libhwloc.so.15", "libhwloc.so.5")


def describe(context: Context, paths: List[str], directories: List[str]) -> Json:
    """Return the `Installed` for these files and package directories."""
    process = Process(context.env, context.cwd)
    process.start("/bin/sh")
    late = {name: path for name in _OPENED_LATE for path, _ in process.copies(name)[:1]}
    files = {}
    for path in filter(os.path.isfile, [*paths, *late.values()]):
        with contextlib.suppress(OSError):
            files[path] = _build(context, path)
    return {"files": files, "late": late, "packages": _packages(directories), "host": inventory.take(context)}


def _build(context: Context, path: str) -> Json:
    size, build, version = os.path.getsize(path), "", ""
    with contextlib.suppress(ElfError):
        elf = read_elf(path)
        build, version = mpi_builds.build_id(elf), _version(context, elf)
    if not build:
        with open(path, "rb") as file:
            head = file.read(_MAX_READ)
            file.seek(max(len(head), size - _MAX_READ))
            build = "{:08x}".format(zlib.crc32(head + file.read(_MAX_READ)))
    return {"real_path": os.path.realpath(path), "size": size, "build": build, "version": version}


def _version(context: Context, elf: Elf) -> str:
    stem, numbers = re.split("[.-]", os.path.basename(elf.path))[0], []
    if stem in ("libcudart", "libcudnn", "libtorch_cuda", "libtensorflow_framework"):
        numbers = cuda_files.releases(context, [elf.path])[elf.path]["version"]
    elif stem == "libnccl" and not os.path.basename(elf.path).startswith(("libnccl-net", "libnccl-tuner")):
        numbers = (nccl.identify(context.fs, [elf.path], None)[0] or {}).get("version", [])
    elif stem == "libhwloc":
        return mpi_builds.hwloc_version(elf)
    elif stem == "libopen" and "-pal" in elf.path:
        return mpi_builds.built_in_hwloc(elf)
    elif stem == "libfabric":
        return _libfabric_version(elf)
    return ".".join(map(str, numbers))


def _libfabric_version(elf: Elf) -> str:
    """Read libfabric's version.

    `fi_version` returns the first two numbers as a constant, and the full version is a string that begins with them.
    """
    constant = re.search(rb"\xb8(.)\0(.)\0", elf.data("fi_version") or b"", re.S)
    if not constant:
        return ""
    start = "{}.{}".format(constant.group(2)[0], constant.group(1)[0])
    return mpi.search(elf, rb"\0(" + re.escape(start).encode() + rb"\.\d[\w.-]*)\0") or start


def _packages(directories: List[str]) -> List[str]:
    found: Dict[str, str] = {}
    for directory in directories:
        with contextlib.suppress(OSError):
            for name, version in re.findall(
                r"(?m)^([\w.]+)-([^-\n]+).*\.(?:dist|egg)-info$", "\n".join(os.listdir(directory))
            ):
                found.setdefault(name.lower(), version)
    return ["{}=={}".format(*each) for each in sorted(found.items())]

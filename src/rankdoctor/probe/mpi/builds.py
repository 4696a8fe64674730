"""Reads how an MPI was built from the files that a process loads. None of them is run."""

import contextlib
import glob
import os
import re
from typing import List, Optional

from .. import Json
from ..context import Context
from ..loader import Elf, ElfError, read_elf
from . import identify

_BUILD_ID = re.compile(rb"\x04\0\0\0([\x08-\x20])\0\0\0\x03\0\0\0GNU\0")
_SYSTEM_DIRECTORIES = ("/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib")
_MAX_ANCESTORS = 16


def of_rank(context: Context, files: List[str]) -> Json:
    """Return the `RankBuilds` for a rank that loads these MPI files."""
    library = identify.describe(files[0]) if files else None
    return {
        "library": library and dict(describe(files[0], files), vendor=library["vendor"], version=library["version"]),
        "daemon": _running_daemon(),
        "hwlocs": old_hwlocs(context),
    }


def old_hwlocs(context: Context) -> List[Json]:
    """Return the `Build` of each hwloc 1 in the system's directories."""
    paths = {
        os.path.realpath(path) for directory in _SYSTEM_DIRECTORIES for path in glob.glob(directory + "/libhwloc.so.5")
    }
    return [describe(path, [path]) for path in sorted(paths)]


def describe(path: str, files: List[str]) -> Json:
    """Return the `Build` of a program or library, given the files that are loaded with it."""
    prefix = re.match(r"(.*)/(bin|lib|lib64)/", os.path.realpath(path))
    build: Json = {"path": path, "prefix": prefix.group(1) if prefix else ""}
    own, runtime = _read(path), _find_by_stem(files, "lib(open-rte|prrte)")
    identified = runtime if runtime and not os.path.basename(path).startswith("lib") else own
    if identified:
        build["build_id"] = build_id(identified)
    if runtime and runtime.defines("orte_version_string"):
        build.update(vendor="Open MPI", version=identify.text_at(runtime, "orte_version_string"))
        build["zlib"] = runtime.imports("inflate") or runtime.defines("inflate")
    elif runtime:
        build.update(vendor="PRRTE", version=identify.text_at(runtime, "prte_version_string"))
    elif own and not own.soname:
        build.update(_hydra(own))
    pal, pmix = _find_by_stem(files, "libopen-pal"), _find_by_stem(files, "libpmix")
    build.update(_hwloc(pal, _find_by_stem(files, "libhwloc")))
    if pmix:
        build["pmix"] = identify.text_at(pmix, "pmix_version_string") or identify.search(
            pmix, rb"\0OpenPMIx (\d[\w.]*)"
        )
        if "zlib" not in build and pmix.defines("pmix_pcompress_base_framework"):
            plugins = _beside(pmix, "pmix/*pcompress_zlib*.so")
            build["zlib"] = bool(plugins) or pmix.imports("inflate") or pmix.defines("inflate")
    elif pal:
        # Before version 5 PMIx is a plugin, whose name says whether it holds its own copy.
        plugins = _beside(pal, "openmpi/mca_pmix_*.so") or _beside(pal, "openmpi/lib/openmpi3/mca_pmix_*.so")
        for name in re.findall(r"mca_pmix_((?:pmix|ext)\d\w*)\.so", " ".join(plugins))[:1]:
            build["pmix"] = ("external " if name.startswith("ext") else "built-in ") + name
    return build


def _hydra(program: Elf) -> Json:
    launcher = identify.launcher(program.path)
    if launcher and launcher["kind"] in ("mpich", "intelmpi"):
        return {"vendor": "MPICH" if launcher["kind"] == "mpich" else "Intel MPI", "version": launcher["version"]}
    if program.contains(b"/i_hydra/"):
        return {"vendor": "Intel MPI"}
    if program.contains(b"UI version string does not match proxy version"):
        return {
            "vendor": "MPICH",
            "version": identify.search(program, rb"\0(\d+\.\d[\w.]*)\0+server name not available"),
        }
    return {}


def _hwloc(pal: Optional[Elf], external: Optional[Elf]) -> Json:
    built_in = built_in_hwloc(pal) if pal else ""
    if built_in or not external:
        return {"hwloc": built_in and "built-in " + built_in}
    version = hwloc_version(external)
    path = os.path.realpath(external.path)
    return {"hwloc": "external " + (version or os.path.basename(path)), "hwloc_path": path}


def built_in_hwloc(pal: Elf) -> str:
    return identify.search(pal, rb"\0mca_hwloc_(hwloc\d\w*)_component\0")


def hwloc_version(library: Elf) -> str:
    return identify.search(library, rb"\0([1-9]\.\d+\.\d+\w*)\0")


def _running_daemon() -> Optional[Json]:
    """Return the `Build` of the nearest ancestor process that is an Open MPI daemon, from the files that it maps."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        for _ in range(_MAX_ANCESTORS):
            # A `sudo` among the ancestors may be unreadable, although its parent is readable.
            with contextlib.suppress(PermissionError), open(f"/proc/{pid}/maps", "rb") as file:
                mapped = list(dict.fromkeys(re.findall(r"(?m) (/.*)$", os.fsdecode(file.read()))))
                if _find_by_stem(mapped, "lib(open-rte|prrte)"):
                    return describe(os.readlink(f"/proc/{pid}/exe"), mapped)
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    return None


def build_id(elf: Elf) -> str:
    head = next(elf.blocks(0))[:8192]
    found = _BUILD_ID.search(head)
    return head[found.end() : found.end() + found.group(1)[0]].hex() if found else ""


def _beside(library: Elf, pattern: str) -> List[str]:
    return sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(os.path.realpath(library.path))), pattern)))


def _find_by_stem(files: List[str], stem: str) -> Optional[Elf]:
    """Return the first library with this stem. Wheels add a hash to the names of the libraries that they bundle."""
    return next((_read(path) for path in files if re.match(stem + r"(-\w+)?\.so", os.path.basename(path))), None)


def _read(path: str) -> Optional[Elf]:
    try:
        return read_elf(path)
    except (OSError, ElfError):
        return None

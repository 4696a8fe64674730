"""Identifies MPI libraries and launchers from their content, never by name or by running them."""

import os
import re
from typing import List, Optional

from .. import Json
from ..loader import HOST, Elf, ElfError, FileSystem, read_elf
from ..loader.glibc import MACHINES

_MPI_INIT = (
    "MPI_Init",
    "MPI_Init_thread",
    "mpi_init_",
    "mpi_init_thread_",
    "mpi_init_f08_",
    "mpi_init_thread_f08_",
)
_LARGEST_LAUNCHER = 64 << 20
_INTEL_VERSION = rb"\x00(20[1-9]\d\.\d+(?:\.\d+)?)\x00"


def libraries(loads: List[Json], fs: FileSystem = HOST) -> List[Json]:
    """Describe each MPI library that these loads map, in their order."""
    paths = [each["path"] for load in loads if load.get("when") != "unreached" for each in load.get("libraries", ())]
    named = [path for path in paths if os.path.basename(path).startswith("libmpi")]
    return list(filter(None, (describe(path, fs) for path in sorted(set(named), key=named.index))))


def describe(path: str, fs: FileSystem = HOST) -> Optional[Json]:
    """Return the family, vendor and version of an MPI library, or None for any other file."""
    try:
        return _describe(read_elf(path, fs), path)
    except (OSError, ElfError):
        return None


def imports_mpi_init(path: str, fs: FileSystem = HOST) -> bool:
    """Tell whether a native program itself calls MPI_Init."""
    try:
        program = read_elf(path, fs)
        return any(program.imports(name) for name in _MPI_INIT)
    except (ElfError, OSError):
        return False


def _describe(elf: Elf, path: str) -> Optional[Json]:
    def answer(family: str, vendor: str, version: str) -> Json:
        return {"family": family, "vendor": vendor, "version": version, "path": path}

    # A program holds copies of its MPI's variables, and a profiler defines MPI_Init; neither has both.
    if not elf.defines("MPI_Init"):
        return None
    if elf.defines("ompi_mpi_comm_world"):
        return answer("openmpi", "Open MPI", text_at(elf, "ompi_version_string"))
    if elf.defines("I_MPI_Check_image_status"):
        # Its MPII_Version_string is that of the MPICH from which it descends.
        return answer("mpich", "Intel MPI", search(elf, _INTEL_VERSION))
    if not (elf.defines("MPIR_Dup_fn") or elf.defines("MPIR_Err_create_code")):
        return None
    if elf.contains(b"CRAY MPICH"):
        return answer("mpich", "Cray MPICH", search(elf, rb"CRAY MPICH version (\d[\w.]*)"))
    version = text_at(elf, "MPII_Version_string") or text_at(elf, "MPIR_Version_string")
    # Where that symbol is hidden, its bytes still follow those of the release date.
    version = version or search(elf, rb" 20\d\d\x00+(\d+\.\d[\w.]*)\x00")
    if search(elf, rb"MVAPICH2? (Version)"):
        return answer("mpich", "MVAPICH", version)
    return answer("mpich", "MPICH", version)


def launcher(path: str, fs: FileSystem = HOST) -> Optional[Json]:
    """Return the kind and version of an MPI launcher, or None for any other file, such as a daemon or a wrapper."""
    path = fs.realpath(path)
    try:
        if not fs.isfile(path) or fs.stat(path).size > _LARGEST_LAUNCHER:
            return None
        with fs.open(path) as file:
            head = file.read(1 << 15)
        if not head.startswith(b"#!"):
            return _compiled_launcher(read_elf(path, fs))
    except (OSError, ElfError):
        return None
    if b"Intel Corporation" in head and re.search(rb'mpiexec\.hydra"? "\$@"', head):
        return {"kind": "intelmpi", "version": (_beside(fs, path, "mpiexec.hydra") or {}).get("version", "")}
    return None


def _compiled_launcher(elf: Elf) -> Optional[Json]:
    def answer(kind: str, version: str) -> Json:
        return {"kind": kind, "version": version}

    if elf.soname or elf.imports("MPI_Init"):
        return None
    if elf.imports("orte_submit_job") or elf.contains(b"orterun:executable-not-specified"):
        return dict(answer("openmpi4", ""), **_runtime(elf))
    if elf.contains(b"prterun-exec-failed\0"):
        return answer("openmpi5", search(elf, rb"\x00([5-9]\.\d+\.\d+\w*)\x00"))
    if elf.imports("prte_schizo_base_detect_proxy") and elf.contains(b"\0prterun\0"):
        return answer("openmpi5", "")  # it knows only PRRTE's version, not Open MPI's
    if elf.contains(b"HYDRA build details:"):
        if elf.contains(b"Intel(R) MPI Library"):
            return answer("intelmpi", search(elf, _INTEL_VERSION))
        return answer("mpich", search(elf, rb"HYDRA build details:\n\x00+(\d+\.\d[\w.]*)\x00"))
    # The PyPI wheel's mpirun only sets OPAL_PREFIX and runs a sibling, whose name it stores in pieces.
    if elf.status.size < 1 << 16 and elf.contains(b"OPAL_PREFIX\0") and elf.contains(b"ompirun_"):
        return _beside(elf.fs, elf.path, "ompirun_wrapper")
    return None


def _beside(fs: FileSystem, path: str, name: str) -> Optional[Json]:
    neighbour = fs.realpath(os.path.join(os.path.dirname(path), name))
    try:
        elf = read_elf(neighbour, fs)
        return None if elf.status.size < 1 << 16 else _compiled_launcher(elf)
    except (OSError, ElfError):
        return None


def _runtime(orterun: Elf) -> Json:
    """Read the version and zlib support from the libopen-rte in `orterun`'s prefix. `orterun` itself has no version."""
    prefix = os.path.dirname(os.path.dirname(orterun.path))
    machine = MACHINES[orterun.machine].name if orterun.machine in MACHINES else os.uname().machine
    for name in orterun.needed:
        for directory in ("lib", "lib64", f"lib/{machine}-linux-gnu") if "open-rte" in name else ():
            try:
                elf = read_elf(os.path.join(prefix, directory, name), orterun.fs)
                zlib = elf.imports("inflate") or elf.defines("inflate")
                return {"version": text_at(elf, "orte_version_string"), "zlib": zlib}
            except (OSError, ElfError):
                continue
    return {}


def text_at(elf: Elf, symbol: str) -> str:
    """Return the version string that is stored at a symbol, or ""."""
    found = re.match(rb"\d[\w.+-]*", elf.data(symbol) or b"")
    return found.group().decode() if found else ""


def search(elf: Elf, pattern: bytes) -> str:
    """Return the first group of the pattern's first match in the file, or ""."""
    for block in elf.blocks(256):
        found = re.search(pattern, block)
        if found:
            return found.group(1).decode()
    return ""

"""Prepares the sandbox in which a trial runs third-party code: a temporary directory, and what else it may write."""

import os
import re
import stat
import tempfile
from typing import List

from .. import Env, child
from .confine import Confinement, landlock_abi

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "MPI4PY_LIBMPI")
_SHARED_MEMORY = ("/dev/shm", "/dev/hugepages", "/dev/mqueue")
# A launcher creates these directories for one launch, and removes them after it.
_LAUNCHER_VARIABLE = re.compile(r"(OMPI|PMIX|PRTE|PALS|SLURM_PMIX)_\w*(DIR|dir|PATH|LOCATION)$")
_LAUNCHER_DIRECTORY = re.compile(r"/.*/((ompi|prte|prterun|s?pmix|openmpi-sessions)[._-][^/]*\d[^/]*|palsd/[^/]+)")
# Landlock keeps one confined process out of another's memory and descriptors, so ranks on a host must copy
# through shared memory.
_NO_DIRECT_COPIES = {
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_btl_sm_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MV2_SMP_USE_CMA": "0",
    "FI_SHM_DISABLE_CMA": "1",
    "PSM2_KASSIST_MODE": "none",
    "PSM3_KASSIST_MODE": "none",
}


class Sandbox:
    """The environment, working directory and confinement of one child.

    With `in_place`, a child that the kernel confines stays in the job's directory, which it can then only read.
    Any other starts in an empty one. Making that directory may raise OSError.
    """

    def __init__(self, env: Env, cwd: str, in_place: bool = False, shared_memory: bool = False) -> None:
        self.scratch = os.path.realpath(tempfile.mkdtemp(prefix="rankdoctor-"))
        self.env, self.cwd = dict(env, TMPDIR=self.scratch), cwd
        if not (in_place and landlock_abi()):
            self.env, self.cwd = dict(_anchored(self.env, cwd), PWD=self.scratch), self.scratch
        # CUDA fails to start if it cannot name its threads in /proc.
        writable = [self.scratch, "/proc", *_devices()]
        if shared_memory:
            writable += [*map(os.path.realpath, _SHARED_MEMORY), *_launcher_directories(env)]
        self.confinement = Confinement(writable)

    def run(self, argv: List[str], seconds: float, keep_fds: bool = False) -> child.Ran:
        """Run `argv`, and then remove the temporary directory."""
        return child.run(argv, self.env, seconds, self.cwd, keep_fds, self.scratch, self.confinement)


def for_rank(env: Env, cwd: str) -> Sandbox:
    """Return the sandbox of a trial in which ranks communicate. Their settings may name files by relative paths."""
    if landlock_abi():
        env = dict(env, UCX_TLS=_without_cma(env.get("UCX_TLS") or "all"), **_NO_DIRECT_COPIES)
    return Sandbox(env, cwd, in_place=True, shared_memory=True)


def _without_cma(transports: str) -> str:
    """Return a value of UCX_TLS that allows the same transports, except for cross-memory attach."""
    if transports == "all":
        return "^cma"
    if transports.startswith("^"):
        return transports + ",cma"
    return ",".join("mm" if name in ("sm", "shm", "cma") else name for name in transports.split(","))


def _anchored(env: Env, cwd: str) -> Env:
    """Make relative entries of search paths absolute, so that they name the same files from another directory."""
    env = dict(env)
    for name in filter(env.get, _SEARCH_PATHS):
        entries = re.split("[:;]" if name == "LD_LIBRARY_PATH" else ":", env[name])
        env[name] = ":".join(_absolute(entry, cwd, name == "MPI4PY_LIBMPI") for entry in entries)
    if env.get("LD_PRELOAD"):
        env["LD_PRELOAD"] = ":".join(_absolute(entry, cwd, True) for entry in re.split("[: ]", env["LD_PRELOAD"]))
    return env


def _absolute(entry: str, cwd: str, may_be_searched_for: bool) -> str:
    if entry.startswith(("$ORIGIN", "${ORIGIN}", "~")) or (may_be_searched_for and "/" not in entry):
        return entry
    return os.path.join(cwd, entry)


def _devices() -> List[str]:
    """Return the character devices, such as GPUs and network adapters, and their directories. Disks are left out."""
    paths = ["/dev/" + name for name in os.listdir("/dev")]
    modes = {path: os.lstat(path).st_mode for path in paths if path not in _SHARED_MEMORY and os.path.exists(path)}
    return [path for path, mode in modes.items() if stat.S_ISCHR(mode) or stat.S_ISDIR(mode)]


def _launcher_directories(env: Env) -> List[str]:
    values = (value for name, value in env.items() if _LAUNCHER_VARIABLE.match(name))
    paths = [found.group() for found in map(_LAUNCHER_DIRECTORY.match, values) if found]
    # Slurm's PMIx plugin gives a step's directory to the ranks over its socket, and in no variable. It is under TmpFS.
    step = "{}.{}".format(env.get("SLURM_JOB_ID"), env.get("SLURM_STEP_ID"))
    for parent in filter(None, ("/tmp", env.get("TMPDIR"), env.get("SLURM_PMIX_TMPDIR"))):
        paths += ["{}/spmix_appdir_{}{}".format(parent, user, step) for user in ("", "{}_".format(os.getuid()))]
    return [os.path.realpath(path) for path in paths]

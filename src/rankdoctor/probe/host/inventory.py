"""Collects the facts that should be equal on the hosts of one cluster, each as short text.

What differs between healthy hosts is omitted or rounded: addresses, the kernel's patch level, the last percent of
memory, and interfaces that containers create.
"""

import glob
import os
import re
import resource
import shutil
import sys
import zlib
from typing import Dict, Iterable, List

from .. import child
from ..context import Context
from ..secrets import is_secret
from .drift import directories, limit

_SHARED = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "panfs")
_DRIVER_DIRECTORIES = ("/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/lib/*-linux-gnu/nvidia/current")
_SETTINGS = ("NCCL_", "FI_", "UCX_", "GLOO_", "OMPI_MCA_", "I_MPI_", "LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_VISIBLE")


def survey(context: Context) -> Dict[str, str]:
    """Return the host's `Inventory`. A top-level directory is merely `present` if its contents are not compared."""
    top = ["/" + name for name in sorted(os.listdir("/")) if not name.startswith(".")]
    return {**take(context), **{"`{}`".format(path): "present" for path in top}, **directories(top)}


def take(context: Context) -> Dict[str, str]:
    """Return the host's software, hardware and settings."""
    env, system = context.env, os.uname()
    release = dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', _text("/etc/os-release")))
    gpus = [_first(r"Model:\s*(.*)", _text(each)) for each in glob.glob("/proc/driver/nvidia/gpus/*/information")]
    drivers = (path for directory in _DRIVER_DIRECTORIES for path in glob.glob(directory + "/libcuda.so.1"))
    mounts = [line.split() for line in _text("/proc/mounts").splitlines()]
    memory = int(_first(r"MemTotal:\s*(\d+)", _text("/proc/meminfo")) or 0)
    facts = {
        "system": "{} {}".format(release.get("NAME", system.sysname), release.get("VERSION_ID", "")).strip(),
        "architecture": system.machine,
        "kernel": _first(r"\d+\.\d+", system.release),
        "C library": _libc(),
        "number of CPUs": str(len(os.sched_getaffinity(0))),
        "memory": "{:.0f} GiB".format(memory / 2**20),
        "what its own name resolves to": _own_address(context),
        "user id": str(os.getuid()),
        "GPUs": _counted(gpus),
        "NVIDIA kernel module": _first(r"\s(\d+\.\d+(?:\.\d+)?)\s", _text("/proc/driver/nvidia/version")),
        "CUDA driver library": _counted({os.path.basename(os.path.realpath(path)) for path in drivers}),
        "default CUDA toolkit": os.path.realpath("/usr/local/cuda") if os.path.exists("/usr/local/cuda") else "",
        "RDMA ports": _counted(
            "{} at {}".format(_text(port + "/state").split()[-1], _first(r"[^(\n]*", _text(port + "/rate")).strip())
            for port in glob.glob("/sys/class/infiniband/*/ports/*")
            if "ACTIVE" in _text(port + "/state")
        ),
        "MTU of the default route": _text("/sys/class/net/{}/mtu".format(_default_interface())).strip(),
        "shared file systems": _counted({each[1] for each in mounts if each[2] in _SHARED and _is_fixed(each, mounts)}),
        "limit of locked memory": limit(resource.RLIMIT_MEMLOCK),
        "limit of open files": limit(resource.RLIMIT_NOFILE),
        "size of /dev/shm": _size("/dev/shm"),
    }
    for name in ("python3", "mpirun", "nvcc"):
        facts["`{}`".format(name)] = _program(shutil.which(name, path=env.get("PATH", "")) or "")
    facts.update({name: value for name, value in env.items() if name.startswith(_SETTINGS) and not is_secret(name)})
    return {name: value for name, value in facts.items() if value}


def _own_address(context: Context) -> str:
    ran = child.run(["getent", "ahostsv4", os.uname().nodename], {"PATH": os.defpath}, min(5, context.seconds / 2))
    if ran.status != 0:
        return "nothing" if ran.status == 2 else ""
    return "loopback" if ran.out.startswith("127.") else "a real address"


def _program(path: str) -> str:
    """Describe a program by its path and a checksum, since MPI builds of one version can be incompatible."""
    real = os.path.realpath(path) if path else ""
    if "python" in os.path.basename(real) or not os.access(real, os.R_OK):
        return real
    # Open MPI's launcher is a thin wrapper around its run-time library, which is where builds differ.
    prefix = glob.escape(os.path.dirname(os.path.dirname(real)))
    runtimes = [each for lib in ("lib*", "lib/*") for each in glob.glob("{}/{}/libopen-rte.so.*".format(prefix, lib))]
    files = [real]
    if "orterun" in real:
        files += sorted(filter(os.path.isfile, runtimes))[:1]
    checksum = 0
    for each in files:
        with open(each, "rb") as file:
            checksum = zlib.crc32(file.read(1 << 22), checksum)
    return "{} (checksum {:08x})".format(real, checksum)


def _is_fixed(mount: List[str], mounts: List[List[str]]) -> bool:
    """Return whether the mount is permanent. An automounted directory exists only while it is in use."""
    return not any(each[2] == "autofs" and mount[1].startswith(each[1]) for each in mounts)


def _default_interface() -> str:
    return _first(r"(?m)^(\S+)\t00000000\t", _text("/proc/net/route"))


def _libc() -> str:
    return (os.confstr("CS_GNU_LIBC_VERSION") or "") if "CS_GNU_LIBC_VERSION" in os.confstr_names else sys.platform


def _size(directory: str) -> str:
    if not os.path.isdir(directory):
        return ""
    state = os.statvfs(directory)
    return "{:.0f} MiB".format(state.f_blocks * state.f_frsize / 2**20)


def _counted(names: Iterable[str]) -> str:
    every = list(names)
    counts = {name: every.count(name) for name in sorted(set(every))}
    return ", ".join(name if count == 1 else "{} x {}".format(count, name) for name, count in counts.items())


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found.group(found.lastindex or 0) if found else ""


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""

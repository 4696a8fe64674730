"""Collects the facts that every check reads on a live host."""

import contextlib
import glob
import os
import re
from typing import Optional

from . import Json
from .files import HOST, contents
from .gpu import uses_hip
from .host.drift import traits
from .host.resources import room
from .subject import Subject, of_files


def facts(subject: Subject) -> Json:
    """Return the `Facts`, except for `python`, which comes from the analysis."""
    workdir = subject.request["workdir"]
    files = of_files(subject)
    counts = [len(glob.glob("/dev/nvidia[0-9]*")), amd_gpus()]
    if uses_hip(each["path"] for load in files["loads"] for each in load["libraries"]):
        counts.reverse()
    return dict(
        files,
        cpu=cpu(),
        cpu_counts=cpu_counts(),
        traits=traits(subject.words, subject.env, subject.program, subject.plan),
        room=room(subject.env, subject.cwd),
        workdir_missing=bool(workdir) and not os.path.isdir(workdir),
        gpus=counts[0],
        other_gpus=counts[1],
    )


def amd_gpus() -> int:
    """Count the nodes of AMD's compute driver that are not CPUs. A GPU outside the cgroup cannot be read."""
    paths = glob.glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id")
    return sum(contents(HOST, path).strip() != b"0" for path in paths)


def cpu() -> Optional[Json]:
    """Return the `Cpu` of this host, or None where the kernel lists no instruction sets."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        fields = dict(re.findall(r"(?m)^(vendor_id|flags|Features)\s*: (.*)\n", file.read(8192)))
        flags = fields.get("flags") or fields.get("Features")
        if flags:
            return {"machine": os.uname().machine, "vendor": fields.get("vendor_id", ""), "flags": flags}
    return None


def cpu_counts() -> Json:
    """Return the `CpuCounts` of this host."""
    own, siblings = os.sched_getaffinity(0), "1"
    allowed = own
    # The kernel cuts a mask down to the CPUs that the process's cgroup allows.
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), max(own) + 1)))
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, own)
    path = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings".format(min(own))
    with contextlib.suppress(OSError), open(path) as file:
        siblings = file.read().replace(",", "")
    return {"online": os.cpu_count() or 1, "allowed": len(allowed), "per_core": bin(int(siblings, 16)).count("1")}

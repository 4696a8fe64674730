"""Collects the facts that every check reads on a live host."""

import contextlib
import glob
import os
import re
from typing import Optional

from . import Json
from .host.resources import room
from .subject import Subject, of_files


def facts(subject: Subject) -> Json:
    """Return the `Facts`, except for `python`, which comes from the analysis."""
    workdir = subject.request["workdir"]
    return dict(
        of_files(subject),
        cpu=cpu(),
        room=room(subject.env, subject.cwd),
        workdir_missing=bool(workdir) and not os.path.isdir(workdir),
        gpus=len(glob.glob("/dev/nvidia[0-9]*")),
    )


def cpu() -> Optional[Json]:
    """Return the `Cpu` of this host, or None where the kernel lists no instruction sets."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        fields = dict(re.findall(r"(?m)^(vendor_id|flags|Features)\s*: (.*)\n", file.read(8192)))
        flags = fields.get("flags") or fields.get("Features")
        if flags:
            return {"machine": os.uname().machine, "vendor": fields.get("vendor_id", ""), "flags": flags}
    return None

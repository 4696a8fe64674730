"""Asks a `libibverbs`, in a child process, which adapters it has a provider for. No adapter is opened."""

import glob
import re
import sys
from typing import List, Optional

from .. import child
from ..context import Context
from ..trials.confine import Confinement

_SECONDS = 8
# From 2.27 NCCL opens libmlx5 first, and that provider then needs no entry in /etc/libibverbs.d.
_PROGRAM = """
import ctypes, sys
verbs = ctypes.CDLL(sys.argv[1])
try:
    ctypes.CDLL("libmlx5.so.1")
except OSError:
    pass
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_get_device_name.restype = ctypes.c_char_p
count = ctypes.c_int()
devices = verbs.ibv_get_device_list(ctypes.byref(count))
for at in range(count.value):
    print("rankdoctor:" + verbs.ibv_get_device_name(ctypes.c_void_p(devices[at])).decode())
"""


def served(context: Context, path: str) -> Optional[List[str]]:
    """Return the adapters that the library lists, or None unless it reports a missing provider."""
    if not context.fs.live or not glob.glob("/sys/class/infiniband/*"):
        return None
    env = {name: value for name, value in context.env.items() if name not in ("LD_PRELOAD", "VERBS_LOG_FILE")}
    argv = [sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, path]
    env["IBV_SHOW_WARNINGS"] = "1"
    ran = child.run(argv, env, min(_SECONDS, context.seconds / 4), context.cwd, confinement=Confinement(["/dev/null"]))
    lacks = ran.status == 0 and "no userspace device-specific driver found" in ran.err
    return re.findall(r"(?m)^rankdoctor:(.*)", ran.out) if lacks else None

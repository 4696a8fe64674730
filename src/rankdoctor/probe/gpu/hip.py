"""Queries AMD's HIP runtime in a child process, and reads what the `amdgpu` driver says of its GPUs."""

import contextlib
import glob
import grp
import os
import re
from typing import Dict, List, Optional

from .. import Json
from ..context import Context
from .driver import PRELUDE, run_query

_NO_DEVICE, _INVALID_DEVICE = 100, 101
_MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

# The layout of hipDeviceProp_t changed in ROCm 6, so `gcnArchName` is found by its content.
_PROGRAM = """
import re
result = cuda.hipInit(0)
say(result=result)
gpus = []
for at in range(0 if result else number("hipGetDeviceCount")):
    name, properties = ctypes.create_string_buffer(256), ctypes.create_string_buffer(8192)
    call("hipDeviceGetName", name, 255, at)
    call("hipGetDeviceProperties", properties, at)
    gfx = b"".join(re.findall(b"gfx[0-9a-f]{3,4}(?::[a-z]+[+-])*", properties.raw[256:])[:1]).decode()
    gpus.append({"name": name.value.decode("ascii", "replace"), "capability": [0, 0], "gfx": gfx})
say(gpus=gpus)
"""


def ask(context: Context, path: str, visible: Optional[str]) -> Json:
    """Return the `Driver` for the `libamdhip64` at `path`."""
    driver = _query(context, path, visible)
    if driver.get("result") == _NO_DEVICE and visible is not None:
        driver["unmasked"] = len(_query(context, path, None).get("gpus", ()))
    nodes = _gpu_nodes()
    render = ["/dev/dri/renderD{}".format(node["drm_render_minor"]) for node in nodes if "drm_render_minor" in node]
    closed: Dict[str, str] = {}
    for paths in (["/dev/kfd"], render):
        if paths and all(map(_why_closed, paths)):
            closed[paths[0]] = _why_closed(paths[0])
    hardware = {_gfx(node["gfx_target_version"]) for node in nodes if node.get("gfx_target_version")}
    return dict(driver, closed=closed, hardware=sorted(hardware))


def _query(context: Context, path: str, visible: Optional[str]) -> Json:
    env = {name: value for name, value in context.env.items() if name not in _MASKS}
    env["AMD_COMGR_CACHE"] = "0"  # The cache is a directory that the runtime would create.
    # The job may find the runtime's own libraries by an RPATH, which the child does not have.
    env["LD_LIBRARY_PATH"] = ":".join(filter(None, [env.get("LD_LIBRARY_PATH"), os.path.dirname(path)]))
    if visible is not None:
        env[_MASKS[0]] = visible
    driver = run_query(context, PRELUDE + _PROGRAM, path, env)
    # Some releases call it an invalid device when there is none.
    return dict(driver, result=_NO_DEVICE) if driver.get("result") == _INVALID_DEVICE else driver


def _gpu_nodes() -> List[Dict[str, int]]:
    """Return the properties of each GPU. Those of a GPU outside the rank's cgroup cannot be read."""
    nodes = []
    for path in sorted(glob.glob("/sys/class/kfd/kfd/topology/nodes/*/properties")):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            nodes.append({name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)$", file.read())})
    return [node for node in nodes if node.get("simd_count")]


def _gfx(version: int) -> str:
    """Return the name of a target that the kernel gives as a number (90010 gives `gfx90a`)."""
    return "gfx{}{:x}{:x}".format(version // 10000, version // 100 % 100, version % 100)


def _why_closed(path: str) -> str:
    """Return why the rank cannot open this device file, or an empty string if it can."""
    if os.access(path, os.R_OK | os.W_OK):
        return ""
    if not os.path.exists(path):
        return "does not exist"
    state = os.stat(path)
    if state.st_mode & 0o66 != 0o60 or state.st_gid in (os.getgid(), *os.getgroups()):
        return "may not be opened"
    group = str(state.st_gid)
    with contextlib.suppress(KeyError):
        group = grp.getgrgid(state.st_gid).gr_name
    return "belongs to the group `{}`, which the ranks are not in".format(group)

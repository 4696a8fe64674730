"""Queries a GPU driver in a child process, using documented calls that create no context."""

import glob
import json
import os
import re
import sys
from typing import List, Optional

from .. import Env, Json, child
from ..context import Context
from .cuda_files import device_code

SECONDS = 20
_MAX_OTHERS = 3
# These variables load the user's code, or name files that the driver and NVML would write.
_WITHHELD = re.compile(
    r"LD_(PRELOAD|AUDIT|DEBUG|PROFILE)|\w+_INJECTION\d+_PATH|CUDA_(LOG_FILE|\w*COREDUMP)|__NVML_DBG"
    r"|AMD_LOG_LEVEL|HSA_TOOLS_LIB|ROCP|GPU_DUMP_"
)

# Each vendor's query starts with this, which opens the library.
PRELUDE = """
import ctypes, json, os, sys
def say(**facts):
    os.write(1, ("\\nrankdoctor:" + json.dumps(facts) + "\\n").encode())
def call(function, *arguments):
    return getattr(cuda, function)(*arguments) if hasattr(cuda, function) else 500  # CUDA_ERROR_NOT_FOUND
def number(function, *arguments):
    value = ctypes.c_int()
    return 0 if call(function, ctypes.byref(value), *arguments) else value.value
def mapped(stem):
    with open("/proc/self/maps", errors="replace") as maps:
        return next((line[line.index("/"):-1] for line in maps if "/" + stem + ".so" in line), "")
cuda = ctypes.CDLL(sys.argv[1])
"""
# Attributes 75 and 76 are the compute capability, and 20 is the compute mode, of which 3 is exclusive. NCCL may find
# NVML beside the driver by an RPATH, which the child does not have.
_PROGRAM = """
result = cuda.cuInit(0)
say(result=result, path=mapped("libcuda") or os.path.realpath(sys.argv[1]))
version = number("cuDriverGetVersion")
say(cuda=[version // 1000, version % 1000 // 10] if version else [])
gpus = []
for at in range(0 if result else number("cuDeviceGetCount")):
    device, name = number("cuDeviceGet", at), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, 255, device)
    major, minor, mode = (number("cuDeviceGetAttribute", each, device) for each in (75, 76, 20))
    gpus.append({"name": name.value.decode("ascii", "replace"), "capability": [major, minor], "exclusive": mode == 3})
say(gpus=gpus)
beside = os.path.join(os.path.dirname(sys.argv[1]), "libnvidia-ml.so.1")
try:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
except OSError as error:
    if not os.path.exists(beside):
        say(nvml_trouble=str(error))
    nvml = ctypes.CDLL(beside)
result = nvml.nvmlInit_v2()
say(nvml=result, nvml_path=mapped("libnvidia-ml"))
if not result:
    nvml.nvmlShutdown()
"""


def ask(context: Context, path: str, visible: Optional[str], only_for: List[str]) -> Json:
    """Return the `Driver` for the `libcuda` at `path`."""
    if only_for and not device_code(context, only_for):
        return {"path": path, "trouble": "the program has no GPU code"}
    driver = _query(context, path, context.env, visible)
    if driver.get("result") == 100 and visible is not None:
        driver["unmasked"] = len(_query(context, path, context.env, None).get("gpus", ()))
    try:
        with open("/proc/driver/nvidia/version", errors="replace") as file:
            found = re.search(r"\s(\d{3,}(\.\d+)+)\s", file.readline())
    except OSError:
        found = None
    return dict(driver, module=found.group(1) if found else "")


def others(context: Context, path: str, visible: Optional[str]) -> Json:
    """Return the other drivers that start, as the answer to `OtherDrivers`."""
    env, found = context.env, {}
    directories = [each for each in env.get("LD_LIBRARY_PATH", "").split(":") if each]
    rest = [each for each in directories if os.path.normpath(os.path.join(context.cwd, each)) != os.path.dirname(path)]
    if rest != directories:
        found[""] = _query(context, "libcuda.so.1", dict(env, LD_LIBRARY_PATH=":".join(rest)), visible)
    homes = [env[name] for name in ("CUDA_HOME", "CUDA_PATH") if env.get(name)]
    homes += sorted(glob.glob("/usr/local/cuda*"), reverse=True)
    places = [home + tail for home in homes for tail in ("/compat", "/compat/lib.real")]
    if env.get("CONDA_PREFIX"):
        places.append(env["CONDA_PREFIX"] + "/cuda-compat")
    copies = {os.path.realpath(each + "/libcuda.so.1"): each for each in places}
    usable = [each for real, each in copies.items() if os.path.isfile(real) and real != os.path.realpath(path)]
    for directory in usable[:_MAX_OTHERS]:
        first = dict(env, LD_LIBRARY_PATH=":".join([directory, *directories]))
        found[directory] = _query(context, directory + "/libcuda.so.1", first, visible)
    return {directory: driver for directory, driver in found.items() if driver.get("result") == 0}


def _query(context: Context, path: str, env: Env, visible: Optional[str]) -> Json:
    env = {name: value for name, value in env.items() if name != "CUDA_VISIBLE_DEVICES"}
    env["CUDA_CACHE_DISABLE"] = "1"  # The cache is a directory that the driver would create.
    if visible is not None:
        env["CUDA_VISIBLE_DEVICES"] = visible
    return run_query(context, PRELUDE + _PROGRAM, path, env)


def run_query(context: Context, program: str, path: str, env: Env) -> Json:
    """Run a program that queries the library at `path`, and return the `Driver` that it prints."""
    env = {name: value for name, value in env.items() if not _WITHHELD.match(name)}
    seconds = min(SECONDS, context.seconds / 2)
    ran = child.run([sys.executable, "-I", "-S", "-B", "-c", program, path], env, seconds, context.cwd)
    driver: Json = {"path": os.path.realpath(path)}
    for line in re.findall(r"(?m)^rankdoctor:(.*)", ran.out):
        driver.update(json.loads(line))
    if not driver.get("result") and "gpus" not in driver:
        last_line = ran.err.strip().rpartition("\n")[2][:200] or "status {}".format(ran.status)
        late = "no answer in {:.0f} s".format(seconds)
        driver.update(result=None, trouble=late if ran.status is None else "the query failed: " + last_line)
    return driver

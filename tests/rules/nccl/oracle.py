"""Asks a real libnccl what it makes of some settings, with no GPU: `python3 oracle.py LIBRARY QUESTION CASES`.

CASES is a JSON list of environments, and the output a list of answers. The public functions stop at the missing
driver, so the internal ones are called at the addresses that the wheels' symbol tables give. NCCL reads a setting
once, so each case has a forked process.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback

NAME_SIZE = 16


def internal(*names):
    """The first of these functions that this release has."""
    name = next(name for name in names if name in offsets)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)(address(name))


def address(name):
    return ctypes.cast(library.ncclGetVersion, ctypes.c_void_p).value - offsets["ncclGetVersion"] + offsets[name]


def call(function, *arguments):
    return function(*arguments, *[None] * (5 - len(arguments)))


def plugins():
    """The names, as the plugins give them, of the net and tuner plugins that NCCL takes."""
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="ALL")
    communicator = ctypes.create_string_buffer(16 << 20)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 1)
        call(internal("ncclNetPluginInit", "ncclNetPluginLoad", "ncclNetInit"), communicator)
        if offsets.keys() & {"ncclTunerPluginLoad", "ncclLoadTunerPlugin"}:
            call(internal("ncclTunerPluginLoad", "ncclLoadTunerPlugin"), communicator)
        ctypes.CDLL(None).fflush(None)
        log.seek(0)
        text = log.read()
    # Older releases do not log the name of a plugin of their own version, but keep it first in this table.
    if "ncclNets" in offsets and (net := ctypes.c_void_p.from_address(address("ncclNets")).value):
        text += ctypes.c_char_p.from_address(net).value.decode()
    return [next(iter(re.findall(rf"<([^<>]*:nccl{kind}Plugin_v\d+)>", text)), None) for kind in ("Net", "Tuner")]


def interfaces():
    names, count = ctypes.create_string_buffer(NAME_SIZE * 17), ctypes.c_int()
    call(internal("ncclFindInterfaces"), names, ctypes.create_string_buffer(4096), NAME_SIZE, 16, ctypes.byref(count))
    slots = (names.raw[start : start + NAME_SIZE] for start in range(0, len(names), NAME_SIZE))
    return [slot.partition(b"\0")[0].decode() for slot in slots if slot[0]]


def number():
    """NCCL_IB_DISABLE, from the environment or the files."""
    call(internal("initEnv"))
    return call(internal("ncclParamIbDisable"))


def network():
    """Whether any network comes up under NCCL_NET."""
    communicator = ctypes.create_string_buffer(16 << 20)
    call(internal("parseCommConfig"), communicator)
    return call(internal("ncclNetInit"), communicator) & 0xFF == 0


def answer(question, env):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.environ.update(env)
            os.write(writer, json.dumps(globals()[question]()).encode())
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    os.wait()
    return json.loads(text)


if __name__ == "__main__":
    path, question, cases = sys.argv[1:]
    table = subprocess.check_output(["nm", "--defined-only", "--demangle", "--no-sort", path], text=True)
    offsets = {name: int(at, 16) for at, name in re.findall(r"^(\w+) [tTWdD] (\w+)(?:\([^()]*\))?$", table, re.M)}
    library = ctypes.CDLL(path)
    print(json.dumps([answer(question, env) for env in json.loads(cases)]))

"""Reads a rank's NCCL and its configuration files, and opens its plugins in the loader model.

Which file and which name count depends on NCCL's version. All are reported, and the rules choose.
"""

import contextlib
import glob
import os
import pwd
import re
import stat
import struct
import sys
import time
from typing import Any, Dict, List, Optional, Tuple

from .. import Env, Json, builds, child, sections
from ..context import Context
from ..host import verbs
from ..loader import ElfError, FileSystem, read_elf
from ..loader.objects import Loaded, Outcome
from ..loader.process import Process
from ..secrets import MASK, is_secret
from ..trials.confine import Confinement

_SYMBOLS = ["nccl{}Plugin_v{}".format(kind, number) for kind in ("Net", "Tuner") for number in range(1, 33)]
_INIT_CALLS = ("ncclGetUniqueId", "ncclCommInitRank", "ncclCommInitRankConfig", "ncclCommInitAll")
_VERBS = ("libibverbs.so", "libibverbs.so.1")
_MAX_TEXT, _MAX_NAMES, _SECONDS = 1 << 28, 64, 8
_TRIAL = """
import ctypes, sys
for path in sys.argv[2:]:
    try:
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    except OSError:
        pass
try:
    ctypes.CDLL(sys.argv[1])
except OSError as error:
    sys.exit(str(error))
"""


def setup(context: Context, mapped: List[Any], assigned: List[Tuple[str, str]]) -> Json:
    """Return the rank's `NcclSetup`."""
    program, roots, holders = mapped
    nccl, text = identify(context.fs, holders, program)
    env = {**context.env, **dict(assigned)}
    stems = ["rccl", "nccl"] if nccl and nccl["rccl"] else ["nccl"]
    files = _conf_files(context.fs, env, context.cwd, stems[0])
    pairs = [
        *env.items(),
        *((each["name"], each["value"]) for file in files.values() for each in file.get("lines", ())),
    ]
    process = _process(context, program, roots)
    candidates = dict.fromkeys(name for stem in stems for name in _plugin_names(pairs, stem))
    opened = {name: _open(context, process, name, nccl["path"] if nccl else None) for name in candidates}
    own = [value for name, value in pairs if name == "NCCL_IBVERBS_LIB"]
    for names in (own, _VERBS):
        for each in [opened[name] for name in names if name in opened and _loads(opened[name])][:1]:
            each["served"] = verbs.served(context, each["path"])
    plugins = {each["path"] for each in opened.values() if each.get("symbols")}
    texts = [text, *(_nccl_strings(context.fs, path) for path in plugins)]
    # Plugins built on NCCL's NCCL_PARAM macro hold whole names too.
    mentioned = {n for n, _ in pairs if n.startswith("NCCL_") and any(os.fsencode(n) + b"\0" in t for t in texts)}
    return {"nccl": nccl, "files": files, "opened": opened, "mentioned": sorted(mentioned)}


def spares(context: Context, mapped: List[Any], directories: List[str], names: List[str]) -> List[Json]:
    """Return a `PluginCopy` for each plugin, or library in `names`, that is in these directories."""
    program, roots, holders = mapped
    nccl, deadline = identify(context.fs, holders, program)[0], time.monotonic() + min(_SECONDS, context.seconds / 3)
    opener, found = nccl["path"] if nccl else None, []
    paths: Dict[str, None] = {}
    for directory in directories:
        for pattern in (
            ["librccl-*.so" if nccl and nccl["rccl"] else "libnccl-*.so", *map(glob.escape, names)]
            if time.monotonic() < deadline
            else ()
        ):
            rooted = os.path.join(
                glob.escape(context.cwd), re.sub("^~(?=/|$)", lambda _: context.fs.home(), directory), pattern
            )
            paths.update((os.path.normpath(path), None) for path in context.fs.glob(rooted))
    process = _process(context, program, roots)
    for path in list(paths)[:_MAX_NAMES]:
        outcome = process.dlopen(path, opener)
        if outcome.path and (outcome.ok or os.path.basename(path) in names):
            copies = process.copies(os.path.basename(path), opener)
            on_path = bool(copies) and context.fs.stat(copies[0][0]) == context.fs.stat(path)
            symbols, build = _symbols(outcome) if outcome.ok else [], builds.fingerprint(path, context.fs)
            found.append({"path": path, "symbols": symbols, "on_path": on_path, "build": build})
    return found


def identify(fs: FileSystem, holders: List[str], program: Optional[str]) -> Tuple[Optional[Json], bytes]:
    """Return the `Nccl` of the first file that contains NCCL, and the NCCL strings in that file."""
    for path in holders:
        text = _nccl_strings(fs, path)
        rccl = re.search(rb"RCCL version[ :]+(\d+)\.(\d+)\.(\d+)", text)
        version = rccl or re.search(rb"NCCL version (\d+)\.(\d+)\.(\d+)\S*\+cuda", text)
        version = version or re.search(rb"/libnccl\.so\.(\d+)\.(\d+)\.(\d+)$", os.fsencode(fs.realpath(path)))
        if version:
            accepts = [symbol for symbol in _SYMBOLS if symbol.encode() + b"\0" in text]
            called = False
            with contextlib.suppress(OSError, ElfError):
                called = bool(program) and any(map(read_elf(program or "", fs).imports, _INIT_CALLS))
            numbers = [int(number) for number in version.groups()]
            return {"path": path, "version": numbers, "accepts": accepts, "called": called, "rccl": bool(rccl)}, text
    return None, b""


def _nccl_strings(fs: FileSystem, path: str) -> bytes:
    """Return the strings in `.rodata` that mention NCCL. That section is a five-hundredth of libnccl."""
    with contextlib.suppress(OSError, struct.error, IndexError, ValueError, OverflowError), fs.open(path) as file:
        offset, size = sections.find(file, b".rodata") or (0, 0)
        data = sections.read(file, min(size, _MAX_TEXT), offset)
        return b"".join(
            re.findall(rb"NCCL[ -~]{1,80}\0", data)
            + re.findall(rb"RCCL version[ :.\d]+", data)
            + re.findall(rb"nccl\w+_v\d+\0", data)
        )
    return b""


def _conf_files(fs: FileSystem, env: Env, cwd: str, stem: str) -> Json:
    paths = {"named": env.get("NCCL_CONF_FILE")}
    if "HOME" in env:
        paths["home"] = env["HOME"] + "/.{}.conf".format(stem)
    with contextlib.suppress(KeyError):
        paths["passwd"] = (pwd.getpwuid(os.getuid()).pw_dir if fs.live else fs.home()) + "/.{}.conf".format(stem)
    paths["system"] = "/etc/{}.conf".format(stem)
    return {role: _read_conf(fs, os.path.join(cwd, path)) for role, path in paths.items() if path}


def _read_conf(fs: FileSystem, path: str) -> Json:
    # A named pipe would hang the probe.
    if fs.is_unknown(path) or fs.kind(path) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return {"path": path}
    try:
        with fs.open(path) as file:
            text = file.read(1 << 16).decode("utf-8", "replace")
    except OSError as error:
        return {"path": path, "problem": error.strerror}
    lines = [
        {"number": number, "name": name, "value": MASK if is_secret(name.strip()) else value}
        for number, (name, equals, value) in enumerate((line.partition("=") for line in text.split("\n")), 1)
        if equals and "NCCL_" in name and "#" not in name
    ]
    return {"path": path, "lines": lines}


def _plugin_names(pairs: List[Tuple[str, str]], stem: str) -> List[str]:
    """Return the names that NCCL may open, most likely first, since what one name loads stays for the next."""
    names, unlikely = [], list(_VERBS)
    for kind in ("net", "tuner"):
        given = [value for name, value in pairs if name == "NCCL_{}_PLUGIN".format(kind.upper())]
        for value in (each for raw in given for each in (raw, raw.rstrip("\r"))):
            for entry in (value, *value.split(",")):
                names += [entry, "lib{}-{}-{}.so".format(stem, kind, entry)]
        default = "lib{}-{}.so".format(stem, kind)
        if given:
            unlikely.append(default)
        else:
            names.append(default)
    names += [value for name, value in pairs if name == "NCCL_IBVERBS_LIB"]
    return list(dict.fromkeys(filter(None, names)))[:_MAX_NAMES] + unlikely


def _process(context: Context, program: Optional[str], roots: List[str]) -> Process:
    process = Process(context.env, context.cwd, context.fs)
    if program:
        process.start(program)
    elif context.fs.live:
        process.start_plain(read_elf(sys.executable).machine)
    else:
        process.start_plain(context.request["machine"])
    # The first round does not say which files are opened globally. Assuming that all are cannot invent an undefined
    # symbol.
    for root in roots:
        process.dlopen(root, is_global=True, now=False, keep=True)
    return process


def _open(context: Context, process: Process, name: str, opener: Optional[str]) -> Json:
    """Return the `Opened` for a name. On a live host, a predicted fault is confirmed in a child process."""
    outcome = process.dlopen(name, opener)
    if outcome.unknown:
        return {"unknown": outcome.unknown}
    if outcome.ok:
        return {"path": outcome.path, "symbols": _symbols(outcome)}
    fault = outcome.faults[0]
    if not outcome.path:
        return {"path": fault["path"], "fault": fault}
    found = {"path": outcome.path, "symbols": _symbols(outcome)}
    # The child is given the libraries that the job would have loaded by now, wherever it found them.
    loaded = [each.path for each in reversed(_scope(outcome)) if each in process.objects[1:]]
    argv = [sys.executable, "-I", "-S", "-B", "-c", _TRIAL, outcome.path, *loaded]
    ran = child.Ran(None, "", "")
    if context.fs.live:
        seconds = min(_SECONDS, context.seconds / 4)
        ran = child.run(argv, context.env, seconds, context.cwd, confinement=Confinement(["/dev/null"]))
    if ran.status == 0:
        return found
    said = ran.err.strip().rpartition("\n")[2]
    confirmed = any(word and word in said for each in outcome.faults for word in (each["name"], each["detail"]))
    lazily = fault["kind"] == "symbol" and process.dlopen(name, opener, now=False).ok
    return dict(found, fault=fault, lazily=lazily, said=said[:300] if confirmed else "")


def _loads(opened: Json) -> bool:
    return "fault" not in opened and "unknown" not in opened


def _scope(outcome: Outcome) -> List[Loaded]:
    """Return the file and all its dependencies, which is where `dlsym` looks."""
    scope = [outcome.root.target] if outcome.root and outcome.root.target else []
    for each in scope:
        scope += [other for other in dict.fromkeys(each.dependencies()) if other not in scope]
    return scope


def _symbols(outcome: Outcome) -> List[str]:
    found: List[str] = []
    for each in _scope(outcome):
        with contextlib.suppress(OSError, ElfError):
            found += filter(each.elf.defines, _SYMBOLS)
    return found

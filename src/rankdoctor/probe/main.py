"""The probe's entry point, which takes one request and sends framed answers.

Every rank sends a `hello`, in which the ranks of a host share the work of sending their environments. Among the ranks
on a host that would see the same files, only one goes on to read them.
"""

import _socket  # Every rank imports this module, and `socket` would add a tenth to the cost of one.
import _thread
import gc
import importlib
import os
import select
import signal
import sys
import time
import zlib
from typing import Any, List

from . import Env, Json, frames
from .context import Context, Inconclusive, NoPlan
from .secrets import MASK, is_secret

_PATH_VARIABLES = (
    "PATH", "HOME", "LD_", "PYTHON", "PYENV", "VIRTUAL_ENV", "CONDA_", "FLAGS_", "MPI4PY_", "GLIBC_", "NCCL_", "FI_",
    "UCX_",
)  # fmt: skip


def main(shell: str, request: Json, words: List[str]) -> None:
    """Answer the request and exit.

    `shell` is the process id of the `sh` that the launcher started, whose environment is unmodified.
    """
    gc.disable()
    # The parent is read here, since the thread may first run after the probe has been orphaned.
    _thread.start_new_thread(_watch, (request["seconds"], os.getppid()))
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, _stop)
    env = _environment(shell)
    cwd = _cwd()
    here = {"host": os.uname().nodename, "cwd": cwd}
    shown = {name: MASK if is_secret(name) else value for name, value in env.items()}
    if request["task"] == "launcher_env":
        value = dict(here, env=shown, **_module("launcher_env").describe(request, env, cwd))
        frames.send({"type": "launcher_env", "host": here["host"], "value": value})
    else:
        shape = [cwd, words[:1], sorted(pair for pair in env.items() if pair[0].startswith(_PATH_VARIABLES))]
        here["key"] = _checksum(shape)
        leads = _claim(request["nonce"] + here["host"] + here["key"])
        hello = dict(here, type="hello", env={}, mask=hex(sum(1 << cpu for cpu in os.sched_getaffinity(0))))
        if request["introduce"]:
            hello.update(introduction(shown, here["host"], request["nonce"]))
        frames.send(hello)
        _answer(request, words, env, here, leads)
        if request.get("linger"):
            time.sleep(request["linger"])
    _stop()


def introduction(env: Env, host: str, nonce: str) -> Json:
    """Return the fields of a hello that give a rank's environment.

    Ranks mostly differ in numbers, so each sends its own. The rest, which is tens of kilobytes under a site's modules,
    is sent by one of the host's ranks that agree in it.
    """
    base = {name: value for name, value in env.items() if not value.isdigit()}
    numbers = {name: value for name, value in env.items() if name not in base}
    base_name = host + " " + _checksum(sorted(base.items()))
    return {"env": numbers, "base_name": base_name, "base": base if _claim(nonce + base_name) else None}


def _answer(request: Json, words: List[str], env: Env, here: Json, leads: bool) -> None:
    """Answer the collective questions, and the others too if this rank `leads` its host."""
    questions = [question for question in request["questions"] if question["collective"] or leads]
    questions = [question for question in questions if not question["hosts"] or here["host"] in question["hosts"]]
    if not questions:
        return
    # With `--hosts`, `host` is replaced on the way back by the name that the user gave.
    view = here["host"] + " " + here["key"]
    kind = _module("subject").Subject if any(question["of_program"] for question in questions) else Context
    context = kind(request, words, env, here["cwd"])
    context.plan = next((plan for views, plan in request.get("plans", ()) if view in views), None)
    for question in questions:
        module, function = question["by"].split(":")
        reply = dict(here, type="answer", question=question["id"], view=view)
        try:
            if question["of_program"] and request.get("analyse") and context.plan is None:
                _module("analysis").analyse(context)
            value = getattr(_module(module), function)(context, **question["arguments"])
            for each in value if question.get("streams") else [value]:
                frames.send(dict(reply, value=each))
        except Inconclusive as why:
            frames.send(dict(reply, error=str(why)))
        except NoPlan:
            frames.send(dict(reply, error="the ranks' environment has changed since it was read", no_plan=True))
        except Exception as error:
            frames.send(dict(reply, error="the probe failed: {}: {}".format(type(error).__name__, error)))


def _module(name: str) -> Any:
    """Import a module that is sent only when it is needed."""
    return importlib.import_module("." + name, __package__)


def _environment(shell: str) -> Env:
    try:
        with open("/proc/{}/environ".format(shell), "rb") as file:
            pairs = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0") if entry]
    except OSError:
        return dict(os.environ)
    # getenv() takes the first of two entries with one name.
    return {name: value for name, _, value in reversed(pairs)}


def _cwd() -> str:
    try:
        return os.getcwd()
    except OSError:
        return os.readlink("/proc/self/cwd")


def _checksum(value: Any) -> str:
    return "{:08x}".format(zlib.crc32(ascii(value).encode()))


def _claim(name: str) -> bool:
    """Hold a name until the probe ends, or return False if another process on the host holds it."""
    claim = _socket.socket(_socket.AF_UNIX)
    try:
        claim.bind("\0rankdoctor-" + _checksum(name))  # An abstract socket leaves no file behind.
    except OSError as error:
        claim.close()
        return error.errno != 98  # EADDRINUSE
    claim.detach()
    return True


def _watch(seconds: float, parent: int) -> None:
    """End the probe when its time is up, its output is closed, or its `sh` has been killed."""
    listener, end = select.poll(), time.monotonic() + seconds
    listener.register(1, 0)
    while time.monotonic() < end and os.getppid() == parent and not listener.poll(200):
        pass
    _stop()


def _stop(*_: Any) -> None:
    # Most ranks start no child, and so have not paid for importing `subprocess`.
    end_all = getattr(sys.modules.get(__package__ + ".child"), "end_all", None)
    if end_all:
        end_all()
    os._exit(0)

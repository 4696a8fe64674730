"""Shares a value between Open MPI's ranks, through the PMIx library that its own daemon has loaded.

A child process makes the calls and ends its session, so the program can still begin its own. The value goes through the
launcher's name service, separately from the data that MPI_Init exchanges. Open MPI fails a job in which only some ranks
have had a session, so every rank has one. Connecting as a tool does not work: Open MPI 4 has no tools, and the `mpirun`
of 5.0.11 never exits once a tool has connected and left.
"""

import contextlib
import os
import re
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rankdoctor.commands.exec.failures import MasterUnknown, RanksDisagree
from rankdoctor.commands.exec.rank import Env, RankInfo

# The layouts and numbers are those of pmix_common.h, the same in PMIx 2 to 6 on 64-bit machines.
_NAME, _PROCESS, _KEY, _FLAGS, _VALUE, _DATA = 256, 264, 512, 8, 24, 8
_STRING = 3
_LINGER = 0.25
_PREFIXES = ("", "OPAL_MCA_PMIX3X_", "OPAL_MCA_PMIX2X_")
"""Open MPI renames the symbols of the copy that it bundles."""


def share(offer: str | None, info: RankInfo, env: Env, timeout: float) -> tuple[str, int | None]:
    """Return the value that rank 0 offers, and this host's node rank. This may change PMIX_GDS_MODULE in `env`."""
    if "PMIX_NAMESPACE" not in env:
        raise MasterUnknown("its PMIx variables are not set")
    # The ds21 store has one lock for each local rank, and never frees it (gds_ds21_lock_pthread.c), so a
    # second session could read nothing. A job's sessions must all use the same store.
    if "ds21" in env.get("PMIX_GDS_MODULE", ""):
        env["PMIX_GDS_MODULE"] = os.environ["PMIX_GDS_MODULE"] = "hash"
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.setitimer(signal.ITIMER_REAL, timeout)
            _session(offer, info, lambda line: os.write(writing, f"{line}\n".encode()))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        lines = pipe.read().splitlines()
    os.waitpid(child, 0)
    _await_neighbours(info, env["PMIX_NAMESPACE"], timeout)
    if not lines:
        raise MasterUnknown("its PMIx library cannot be loaded here, or cannot reach it")
    if len(lines) < 3:
        if env.get("MASTER_ADDR") and env.get("MASTER_PORT"):
            raise MasterUnknown("rank 0 did not answer")
        raise RanksDisagree(f"rank 0 did not come to `rankdoctor exec` within {timeout:g} s")
    return lines[2], int(lines[1]) if lines[1] else None


def _await_neighbours(info: RankInfo, job: str, timeout: float) -> None:
    """Wait until every PMIx session on this host has ended.

    When a rank's connection closes, the daemon removes it from the barrier in progress (`lost_connection` in
    ptl_base_sendrecv.c). That could be the barrier in a quicker neighbour's MPI_Init.
    """
    name = f"\0rankdoctor-{os.getuid()}-{job[-80:]}"
    deadline = time.monotonic() + timeout
    try:
        with socket.socket(socket.AF_UNIX) as barrier, contextlib.ExitStack() as waiting:
            barrier.settimeout(timeout)
            if info.numbers.get("local_rank", 0) == 0:
                barrier.bind(name)
                barrier.listen()
                for _ in range(info.numbers.get("local_size", 1) - 1):
                    waiting.enter_context(barrier.accept()[0])
                return
            while barrier.connect_ex(name):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.01)
            barrier.recv(1)
    except OSError:
        raise RanksDisagree(f"not every rank on this host came to `rankdoctor exec` within {timeout:g} s") from None


def _session(offer: str | None, info: RankInfo, say: Callable[[str], object]) -> None:
    """Run one PMIx session. Report through `say` that it has begun, then the node rank, then the shared value."""
    import ctypes
    import struct

    _hold_connection_open()
    library = _load(info.daemon)
    me = ctypes.create_string_buffer(_PROCESS)
    none = ctypes.c_size_t(0)
    if library is None or library("Init")(me, None, none) != 0:
        return
    say("begun")
    # Several jobs may share one launcher, and with it one name service.
    key = (b"rankdoctor-master-" + me.value).ljust(_KEY, b"\0")

    def string_at(address: int) -> str:
        is_string = ctypes.c_uint16.from_address(address).value == _STRING
        return (ctypes.c_char_p.from_address(address + _DATA).value or b"").decode() if is_string else ""

    def host_of(rank: int) -> str:
        value = ctypes.c_void_p()
        process = me.raw[:_NAME] + struct.pack("I4x", rank)
        status = library("Get")(process, b"pmix.hname".ljust(_KEY, b"\0"), None, none, ctypes.byref(value))
        return string_at(value.value) if status == 0 and value.value else ""

    if offer:
        text = ctypes.create_string_buffer(offer.encode())
        entry = key + bytes(_FLAGS) + struct.pack("HP8x", _STRING, ctypes.addressof(text))
        library("Publish")(ctypes.create_string_buffer(entry), ctypes.c_size_t(1))
    hosts = [host_of(rank) for rank in range(info.numbers["rank"] + 1)]
    say(str(list(dict.fromkeys(hosts)).index(hosts[-1])) if all(hosts) else "")

    shared, pause = offer, 0.01
    while not shared:
        found = ctypes.create_string_buffer(bytes(_PROCESS - 4) + key + bytes(4 + _VALUE))
        if library("Lookup")(found, ctypes.c_size_t(1), None, none) == 0:
            shared = string_at(ctypes.addressof(found) + _PROCESS + _KEY)
        if not shared:
            time.sleep(pause := min(pause * 1.5, 1))
    say(shared)
    library("Finalize")(None, none)
    time.sleep(_LINGER)


def _hold_connection_open() -> None:
    """Route this process's session through a relay, so that the daemon sees it open until the process ends.

    The daemon answers `finalize` first and notes it afterwards (`op_cbfunc2` in pmix_server.c), while the
    library hangs up as soon as it has the answer. If the daemon sees that too early, it counts one local rank
    fewer in every later barrier, and the program's MPI_Init hangs or crashes.
    """
    uris = {name: value for name, value in os.environ.items() if name.startswith("PMIX_SERVER_URI")}
    server = re.search(r"tcp4://([\d.]+):(\d+)", " ".join(uris.values()))
    if server is None:
        return
    listener = socket.create_server(("127.0.0.1", 0))
    for name, value in uris.items():
        os.environ[name] = value.replace(server[0], f"tcp4://127.0.0.1:{listener.getsockname()[1]}")

    def relay() -> None:
        with contextlib.suppress(OSError), listener, listener.accept()[0] as library:
            daemon = socket.create_connection((server[1], int(server[2])))
            # The duplicate is never closed, so the connection stays open until the process exits.
            os.dup(daemon.fileno())
            while piece := (source := select.select([library, daemon], [], [])[0][0]).recv(65536):
                (daemon if source is library else library).sendall(piece)

    threading.Thread(target=relay, daemon=True).start()


def _load(daemon: int | None) -> Callable[[str], Any] | None:
    """Load the daemon's PMIx library. Return a function that looks up `PMIx_NAME` by NAME, or None on failure."""
    import ctypes

    maps = ""
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{daemon}/maps").read_text(errors="replace")
    loaded = re.findall(r" (/.*/(?:libpmix(?:-\w+)?\.so|mca_pmix_pmix\dx\.so).*)", maps)
    for path in dict.fromkeys([*loaded, "libpmix.so.2"]):
        with contextlib.suppress(OSError):
            library = ctypes.CDLL(path, os.RTLD_GLOBAL)
            if found := [prefix for prefix in _PREFIXES if hasattr(library, f"{prefix}PMIx_Init")]:
                break
    else:
        return None
    return lambda name: getattr(library, f"{found[0]}PMIx_{name}")

"""Resolves names and tries ports as torch's store would. It connects to nothing, and never listens."""

import contextlib
import errno
import glob
import os
import socket
import threading
import time
from typing import Any, Callable, Dict, List, Optional

from .. import Json
from ..context import Context

_LOOKUP_SECONDS = 12
"""glibc waits 5 seconds for each name server."""
_USUAL_PORT = 29500
_LISTENING = "0A"


def names(context: Context, names: List[str]) -> Json:
    """Resolve the host's own name and the given names, and return a `Resolved`."""
    own = socket.gethostname()
    found: Dict[Optional[str], Any] = {}

    def start(key: Optional[str], function: Callable[[str], Any], name: str) -> threading.Thread:
        # A look-up cannot be interrupted, so one that hangs is left behind.
        thread = threading.Thread(target=lambda: found.update({key: function(name)}), daemon=True)
        thread.start()
        return thread

    deadline = time.monotonic() + min(_LOOKUP_SECONDS, context.seconds / 2)
    for thread in [start(None, socket.getfqdn, own), *(start(name, _look_up, name) for name in {own, *names})]:
        thread.join(max(deadline - time.monotonic(), 0))
    mine = found.get(own, {})
    return {
        "own": mine,
        "bindable": next((each for each in mine.get("addresses", ()) if _try_bind(each, 0) == 0), None),
        "full_name": found.get(None),
        "others": {name: found.get(name, {}) for name in names},
    }


def bind(context: Context, port: int) -> Json:
    """Return a `Bound` for the port. The store binds every address and falls back to IPv4, so IPv4 decides."""
    error = _try_bind("0.0.0.0", port)
    if error == 0:
        return {"state": "free"}
    if error not in (errno.EADDRINUSE, errno.EACCES):
        raise OSError(error, os.strerror(error))
    spare = next((each for each in range(_USUAL_PORT, _USUAL_PORT + 200) if _try_bind("0.0.0.0", each) == 0), None)
    return {"state": "denied" if error == errno.EACCES else "busy", "holder": _holder(port), "spare": spare}


def holds(context: Context, path: str, text: str) -> bool:
    """Return whether the file contains the text."""
    with open(path, "rb") as file:
        return text.encode() in file.read()


def _look_up(name: str) -> Json:
    try:
        entries = socket.getaddrinfo(os.fsencode(name), None, type=socket.SOCK_STREAM)
    except OSError as error:
        return {"error": error.strerror, "temporary": error.errno == socket.EAI_AGAIN}
    return {"addresses": [entry[4][0] for entry in entries]}


def _try_bind(address: str, port: int) -> int:
    """Bind the address, and return the error number or 0."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
            # The store sets this too, so that an earlier job's closed connections do not block the port.
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((address, port))
    except OSError as error:
        return error.errno or errno.EIO
    return 0


def _holder(port: int) -> Optional[str]:
    """Describe the process that listens on the port, or return None."""
    rows: List[List[str]] = []
    for table in glob.glob("/proc/net/tcp*"):
        with open(table) as file:
            rows += [row for row in map(str.split, file) if row[1].endswith(":{:04X}".format(port))]
    row = next((row for row in rows if row[3] == _LISTENING), None)
    if row is None:
        return None
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == "socket:[{}]".format(row[9]):
                process = link.split("/")[2]
                with open("/proc/{}/comm".format(process), errors="replace") as file:
                    return "process {} (`{}`)".format(process, file.read().strip())
    return "a process of user id {}".format(row[7])

"""Tries TCP connections between the hosts of a launch: each to the next two in a ring, and all to the master.

Only a listener of this same launch can pass, since it must send the launch's nonce.
"""

import contextlib
import os
import queue
import socket
import threading
import time
from typing import Any, Callable, Dict, Iterator, List, Optional, Set

from .. import Json
from ..context import Context

NEIGHBOURS = 2
_ONE_TRY = 1.5
# Several full packets, which do not arrive where the hosts' MTUs disagree with the network's.
_GREETING_SIZE = 32768


def endpoint(context: Context, master: Optional[str]) -> Json:
    """Return this host's `Endpoint`."""
    names = [os.uname().nodename, master or context.env.get("MASTER_ADDR", "")]
    own: Dict[str, str] = {}

    def look_up(name: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            for family, _, _, _, address in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM):
                with contextlib.suppress(OSError), socket.socket(family) as trial:
                    trial.bind(address)
                    own.setdefault(name, str(address[0]))

    deadline = time.monotonic() + min(8, context.seconds / 2)
    for thread in [_start(look_up, name) for name in names if name]:
        thread.join(max(0, deadline - time.monotonic()))
    return {"port": _free_port(), "named": own.get(names[0]), "is_master": names[1] in own}


def _free_port() -> int:
    """Pick a free port below the kernel's ephemeral range, where the next launch's ssh could take it first."""
    for port in [20000 + int.from_bytes(os.urandom(2), "big") % 9000 for _ in range(20)] + [0]:
        with contextlib.suppress(OSError), _listen(port) as listener:
            return int(listener.getsockname()[1])
    return 0


def attempt(context: Context, rank_variable: str, ring: List[Any], master: Optional[List[Any]]) -> Iterator[Json]:
    """Yield `listening` or `unable` for each port, `link` for each change in a connection's result, and then `over`.

    A host with anything outstanding continues until the launch is ended, so a late peer is not mistaken for a blocked
    one.
    """
    rank = int(context.env[rank_variable])
    over = {"kind": "over", "rank": rank, "last": True}
    at = next((at for at, host in enumerate(ring) if host[0] == rank), None)
    if at is None:
        yield over
        return
    peers = [ring[(at + step) % len(ring)] for step in range(1, min(NEIGHBOURS + 1, len(ring)))]
    links = [
        {"to": to, "role": "peer", "address": address, "port": port}
        for to, port, addresses in peers
        for address in addresses
    ]
    ports = {"peer": ring[at][1]}
    awaited = len(peers) * len(ring[at][2])
    if master:
        port = int(master[2] or context.env["MASTER_PORT"])
        if master[0] == rank:
            ports["master"] = port
            awaited += len(ring) - 1
        else:
            address = master[1] or context.env["MASTER_ADDR"]
            links.append({"to": master[0], "role": "master", "address": address, "port": port})

    nonce = context.request["nonce"]
    results: "queue.Queue[Optional[Json]]" = queue.Queue()
    for role, port in ports.items():
        try:
            _start(_serve, _listen(port), _greeting(nonce, rank), results)
            yield {"kind": "listening", "rank": rank, "values": {"role": role}}
        except OSError as error:
            text = "port {}: {}".format(port, error.strerror)
            yield {"kind": "unable", "rank": rank, "text": text, "values": {"role": role}}
    for link in links:
        _start(_connect, link, _greeting(nonce, link["to"]), results)

    start, made, sent_over = time.monotonic(), 0, False
    settled: Set[int] = set()
    while context.seconds > 0 and (awaited > 0 or made < len(links)):
        with contextlib.suppress(queue.Empty):
            result = results.get(timeout=0.2)
            if result is None:
                awaited -= 1
            else:
                if not result["text"]:
                    made += 1
                settled.add(id(result["values"]))
                yield dict(result, kind="link", rank=rank)
        if not sent_over and len(settled) == len(links) and time.monotonic() - start > _ONE_TRY:
            sent_over = True
            yield over
    if not sent_over and len(settled) == len(links):
        yield over


def _greeting(nonce: str, rank: int) -> bytes:
    return "{} {}".format(nonce, rank).encode().ljust(_GREETING_SIZE)


def _listen(port: int) -> socket.socket:
    """Listen on every address of both families, as torch's store does."""
    try:
        listener = socket.socket(socket.AF_INET6)
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:
        listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("", port))
    listener.listen(4096)
    return listener


def _serve(listener: socket.socket, greeting: bytes, results: "queue.Queue[Optional[Json]]") -> None:
    def greet(connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection:
            connection.settimeout(_ONE_TRY * 4)
            connection.sendall(greeting)
            # The other side closes first, so that the job's own port is not left in TIME_WAIT.
            if connection.makefile("rb").read(2) == b"+":
                results.put(None)

    while True:
        with contextlib.suppress(OSError):
            _start(greet, listener.accept()[0])


def _connect(link: Json, greeting: bytes, results: "queue.Queue[Optional[Json]]") -> None:
    """Connect until it succeeds. A failure is reported at the second try, and each try waits longer for data."""
    tries = 0
    while True:
        tries += 1
        connected, text = False, ""
        try:
            with socket.create_connection((link["address"], link["port"]), _ONE_TRY) as connection:
                connected = True
                connection.settimeout(_ONE_TRY * tries)
                if connection.makefile("rb").read(len(greeting)) == greeting:
                    connection.sendall(b"+")
                else:
                    text = "something other than the trial's listener answered"
        except socket.timeout:
            text = "it connected, but no data arrived" if connected else "no answer"
        except (OSError, UnicodeError) as error:
            text = getattr(error, "strerror", None) or str(error)
        if not text or tries == 2:
            results.put({"text": text, "values": link})
        if not text:
            return
        time.sleep(0.25)


def _start(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread

"""Asks NCCL's RAS service how many collectives each rank has launched, and which ranks do not answer.

The protocol is that of src/ras/client_support.cc in NCCL 2.28.7 to 2.30.7. RAS came in 2.24, but before 2.28.7 it
answers only in prose, which is not read. This has been run against a stand-in server only.
"""

import glob
import ipaddress
import json
import os
import re
import socket
import struct
import time
from typing import Iterable, List, Optional, Set, Tuple

from .. import Json

_DEFAULT_PORT, _LISTENING, _MOST_BYTES = 28028, "0A", 1 << 26


def _port(pid: int) -> int:
    """Return the port in the NCCL_RAS_ADDR that a process started with, or the default."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        found = re.search(rb"(?:^|\0)NCCL_RAS_ADDR=[^\0]*:(\d+)\0", file.read())
    return int(found[1]) if found else _DEFAULT_PORT


def _listeners(ports: Set[int]) -> List[Tuple[str, int, str]]:
    """Return the address, port and descriptor link of each socket that listens on one of the ports."""
    found = []
    for table in glob.glob("/proc/self/net/tcp*"):
        with open(table) as file:
            for fields in map(str.split, file):
                host, _, port = fields[1].partition(":")
                if fields[3] == _LISTENING and int(port, 16) in ports:
                    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
                    address = ipaddress.ip_address(struct.pack(f"{len(words)}I", *words))
                    if address.is_unspecified:
                        address = ipaddress.ip_address("127.0.0.1" if address.version == 4 else "::1")
                    found.append((str(address), int(port, 16), f"socket:[{fields[9]}]"))
    return found


def _descriptors(pids: Iterable[int]) -> Set[str]:
    links = set()
    for path in (path for pid in pids for path in glob.glob(f"/proc/{pid}/fd/*")):
        try:
            links.add(os.readlink(path))
        except OSError:
            continue  # It was closed meanwhile.
    return links


def _own_listener(pids: List[int]) -> Optional[Tuple[str, int]]:
    """Find where the job listens. NCCL sets SO_REUSEPORT, so any process that listens there may get the call."""
    ports = set()
    for pid in pids:
        try:
            ports.add(_port(pid))
        except OSError:
            continue  # It has ended.
    listeners = _listeners(ports)
    held = _descriptors(pids) if listeners else set()
    own = {(host, port) for host, port, link in listeners if link in held}
    foreign = {port for _, port, link in listeners if link not in held}
    for host, port in sorted(own):
        if port not in foreign:
            return host, port
    if own:
        raise OSError(f"another job listens on NCCL's RAS port {min(own)[1]} too, so the answer could be that job's")
    return None


def _ask(address: Tuple[str, int], timeout: float) -> bytes:
    # The server waits its time-out for each launcher to a silent peer, and 5 s more for the whole.
    seconds = max(1, int(timeout))
    deadline = time.monotonic() + seconds + 6
    answer = bytearray()
    with socket.create_connection(address, seconds) as connection:

        def receive() -> bytes:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            data = connection.recv(1 << 16)
            answer.extend(data)
            if len(answer) > _MOST_BYTES or time.monotonic() > deadline:
                raise OSError("NCCL's RAS service did not finish its answer")
            return data

        for command, reply, failure in (
            ("CLIENT PROTOCOL 2", b"SERVER PROTOCOL ", "the listener is not NCCL's RAS service"),
            (f"TIMEOUT {seconds}", b"OK", "NCCL's RAS service rejected the time-out"),
            ("SET FORMAT json", b"OK", "NCCL's RAS service gives counts for each rank only from version 2.28.7"),
        ):
            connection.sendall(command.encode() + b"\n")
            while b"\n" not in answer and receive():
                pass
            if not answer.startswith(reply):
                raise OSError(failure)
            answer.clear()
        connection.sendall(b"STATUS\n")
        while receive():
            pass
    return bytes(answer)


def _process(rank: Json) -> Json:
    return {"rank": int(rank["rank"]), "host": str(rank["host"]), "pid": int(rank["pid"])}


def _communicator(found: Json) -> Json:
    ranks = [
        {**_process(rank), "counts": {name: int(count) for name, count in rank["collective_counts"].items()}}
        for rank in found["ranks"]
    ]
    missing = [
        {
            **_process(rank),
            "unresponsive": bool(rank["status"]["unresponsive"]),
            "dead": bool(rank["status"]["considered_dead"]),
        }
        for rank in found["missing_ranks"]
    ]
    return {"hash": str(found["hash"]), "size": int(found["size"]), "ranks": ranks, "missing": missing}


def query(pids: Iterable[int], timeout: float = 2.0) -> Optional[Json]:
    """Return the communicators of the job whose processes on this node are `pids`, or None if none listens.

    One answer covers every node. Ranks are each communicator's own, and hosts are IP addresses. Counts differ in a
    healthy job too: only those that stay the same between two answers show a hang. A rank that does not answer
    delays this by `timeout` seconds, and by up to 6 more. Raises OSError with the reason if there is no answer.
    """
    address = _own_listener(list(pids))
    if not address:
        return None
    try:
        answer = _ask(address, timeout)
    except socket.timeout:
        raise TimeoutError("NCCL's RAS service did not answer in time") from None
    # NCCL 2.28.7 leaves out a comma when it lists a missing rank.
    answer = re.sub(rb'("nvml_dev": -?\d+)(\s+"status")', rb"\1,\2", answer)
    try:
        status = json.loads(answer)
        return {
            "version": str(status["nccl_version"]),
            "communicators": list(map(_communicator, status["communicators"])),
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise OSError("NCCL's RAS answer is cut short, or in an unknown format") from None

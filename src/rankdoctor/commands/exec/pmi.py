"""Shares a value between ranks over the PMI-1 wire protocol, which Hydra (MPICH, Intel MPI) and Flux speak.

A launcher that has heard from a rank expects `finalize` before the socket closes, and otherwise assumes a crash. But
after `finalize` the program could not start MPI. So a small relay stays between the two, and sends `finalize` at the
end if the program never used the socket.
"""

import contextlib
import os
import re
import select
import signal
import socket

from rankdoctor.commands.exec.failures import MasterUnknown, RanksDisagree
from rankdoctor.commands.exec.rank import RankInfo

_KEY = "rankdoctor-master"


def share(offer: str | None, info: RankInfo, descriptor: int, timeout: float) -> tuple[str, int | None]:
    """Return the value that rank 0 offers, and this host's node rank. Every rank of the job must call this."""
    try:
        launcher = socket.socket(fileno=os.dup(descriptor))
    except OSError:
        raise MasterUnknown("its PMI_FD was closed on the way here") from None
    with launcher:
        try:
            _ask(launcher, "init pmi_version=1 pmi_subversion=1", timeout)
            space = _ask(launcher, "get_my_kvsname", timeout)["kvsname"]
            if offer:
                _ask(launcher, f"put kvsname={space} key={_KEY} value={offer}", timeout)
            _ask(launcher, "barrier_in", timeout)
            shared = _ask(launcher, f"get kvsname={space} key={_KEY}", timeout)
            mapping = _ask(launcher, f"get kvsname={space} key=PMI_process_mapping", timeout)
        except TimeoutError:
            raise RanksDisagree(f"not every rank came to `rankdoctor exec` within {timeout:g} s") from None
        except (OSError, KeyError):
            raise RanksDisagree("the launcher broke off its PMI connection") from None
        if "," not in shared.get("value", ""):
            raise RanksDisagree("rank 0 did not start through `rankdoctor exec`")
        _interpose(launcher, descriptor)
    return shared["value"], node_of(info.numbers["rank"], mapping.get("value", ""))


def node_of(rank: int, mapping: str) -> int | None:
    """Return a rank's node. Each block of the mapping is (first node, nodes, ranks on each), and the blocks repeat."""
    blocks = [[int(each) for each in block] for block in re.findall(r"\((\d+),(\d+),(\d+)\)", mapping)]
    nodes = [first + node for first, count, each in blocks for node in range(count) for _ in range(each)]
    return list(dict.fromkeys(nodes)).index(nodes[rank % len(nodes)]) if nodes else None


def _ask(launcher: socket.socket, request: str, timeout: float) -> dict[str, str]:
    launcher.sendall(f"cmd={request}\n".encode())
    answer = b""
    while not answer.endswith(b"\n"):
        if not select.select([launcher], [], [], timeout)[0]:
            raise TimeoutError
        if not (piece := launcher.recv(4096)):
            raise ConnectionError
        answer += piece
    return dict(re.findall(r"(\w+)=(\S*)", answer.decode(errors="replace")))


def _interpose(launcher: socket.socket, descriptor: int) -> None:
    """Start the relay, and replace `descriptor` with a socket to it."""
    ours, relays = socket.socketpair()
    with ours, relays:
        if child := os.fork():
            os.waitpid(child, 0)
            os.dup2(ours.fileno(), descriptor)
            return
        try:
            # A second fork, so that the program has no child that it did not start.
            if os.fork() == 0:
                for name in os.listdir("/proc/self/fd"):
                    if int(name) not in (launcher.fileno(), relays.fileno()):
                        with contextlib.suppress(OSError):
                            os.close(int(name))
                # The launcher sends these to the rank's process group, and the program may outlive them.
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
                    signal.signal(number, signal.SIG_IGN)
                _relay(launcher, relays)
        finally:
            os._exit(0)


def _relay(launcher: socket.socket, program: socket.socket) -> None:
    spoke = False
    while True:
        source = select.select([launcher, program], [], [])[0][0]
        if not (piece := source.recv(65536)):
            break
        spoke = spoke or source is program
        (launcher if source is program else program).sendall(piece)
    if source is program and not spoke:
        _ask(launcher, "finalize", 5)

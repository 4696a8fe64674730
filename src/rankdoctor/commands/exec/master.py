"""Finds an address and a port on rank 0's host, the same for every rank, or says that there is no way to."""

import contextlib
import re
import zlib
from typing import NamedTuple

from rankdoctor.commands.exec.failures import NoWay, Stuck
from rankdoctor.commands.exec.rank import Env, Place
from rankdoctor.data.conventions import conventions

_PORTS = range(12000, 29000)
"""Below the ports that the kernel hands out, and below torch's own defaults."""


class Master(NamedTuple):
    address: str
    port: str
    node_rank: int | None = None
    """This host's number, where asking the launcher showed it."""


def find_master(place: Place, env: Env, patience: float) -> Master:
    """What the user set is kept. With no `patience`, the launcher is not asked. Raises NoWay and Stuck."""
    address, port = env.get("MASTER_ADDR"), env.get("MASTER_PORT")
    names = conventions()[place.launcher].job if place.launcher else ()
    job = " ".join(env[name] for name in names if name in env)
    # Open MPI gives the shell's variables to the ranks beside `mpirun` alone, so having both settles nothing.
    if place.launcher == "ompi" and not place.on_one_host and patience:
        from rankdoctor.commands.exec import pmix

        try:
            return _agreed(pmix.share(_offer(place, env), place, env, patience), place, env)
        except NoWay:
            if not (address and port):
                raise
    if address and port:
        return Master(address, port)
    if place.numbers.get("size") == 1:
        return Master(address or "127.0.0.1", port or _free_port())
    if place.on_one_host and (job or place.daemon):
        return Master(address or "127.0.0.1", port or _port_of(job or str(place.daemon)))
    if place.launcher == "slurm":
        return Master(address or _slurm_host(place, env), port or _port_of(job))
    if place.launcher in ("pmi", "flux", "mvapich") and env.get("PMI_FD", "").isdecimal() and patience:
        from rankdoctor.commands.exec import pmi

        return _agreed(pmi.share(_offer(place, env), place, int(env["PMI_FD"]), patience), place, env)
    if address and job:
        return Master(address, _port_of(job))
    raise NoWay("it does not say where rank 0 is")


def _port_of(job: str) -> str:
    return str(_PORTS[zlib.crc32(job.encode(errors="replace")) % len(_PORTS)])


def _free_port() -> str:
    import random
    import socket

    # One from the kernel could be taken by an outgoing connection before the program listens on it.
    for port in random.sample(_PORTS, 64):
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(("", port))
            return str(port)
    raise NoWay("no port is free")


def _offer(place: Place, env: Env) -> str | None:
    """What rank 0 tells the others."""
    if place.numbers["rank"] != 0:
        return None
    return f"{env.get('MASTER_ADDR') or _own_address(env)},{env.get('MASTER_PORT') or _free_port()}"


def _own_address(env: Env) -> str:
    """This host's address, which needs no name service; or else its name, which others may resolve better."""
    import socket

    # The name by which the launcher reached this host has been shown to work from another.
    known = ("PMIX_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "HYDRA_BSTRAP_LOCALHOST")
    names = [
        *(env[name] for name in known if env.get(name, "localhost") != "localhost"),
        socket.gethostname(),
    ]
    for name in names:
        with socket.socket() as trial, contextlib.suppress(OSError, UnicodeError):
            address = socket.gethostbyname(name)
            trial.bind((address, 0))
            if not address.startswith("127."):
                return address
    return socket.gethostname()


def _agreed(shared: tuple[str, int | None], place: Place, env: Env) -> Master:
    address, _, port = shared[0].rpartition(",")
    master = Master(env.get("MASTER_ADDR") or address, env.get("MASTER_PORT") or port, shared[1])
    if master.port != port:
        raise Stuck(f"MASTER_PORT is {master.port} here, but {port} on rank 0")
    if master.node_rank and not env.get("MASTER_ADDR") and _resolve(address).startswith("127."):
        raise Stuck(f"rank 0 is on another host, but its address `{address}` means this one")
    return master


def _resolve(name: str) -> str:
    import socket

    try:
        return str(socket.getaddrinfo(name, None)[0][4][0])
    except (OSError, UnicodeError):
        return ""


def _slurm_host(place: Place, env: Env) -> str:
    if env.get("SLURM_DISTRIBUTION", "").startswith("arbitrary"):
        raise NoWay("with an arbitrary distribution, rank 0 may be on any of the step's nodes")
    name = first_host(env.get("SLURM_STEP_NODELIST", ""))
    if not name:
        raise NoWay("SLURM_STEP_NODELIST is not set")
    here = env.get("SLURMD_NODENAME", name)
    if place.numbers["rank"] == 0 and here != name:
        raise Stuck(f"rank 0 is on `{here}`, but the other ranks will look for it on `{name}`")
    return name if _resolve(name) else _node_address(name)


def first_host(nodes: str) -> str:
    """The first of a Slurm host list, in the list's own order, which sorting it would lose."""
    return re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]


def _node_address(name: str) -> str:
    """Slurm's name for a node need not be a host name."""
    import subprocess

    with contextlib.suppress(OSError, subprocess.SubprocessError):
        shown = subprocess.run(["scontrol", "show", "node", name], capture_output=True, text=True, timeout=30)
        if match := re.search(r"\bNodeAddr=(\S+)", shown.stdout):
            return match[1]
    raise NoWay(f"rank 0's node `{name}` has no address here")

"""Finds an address and a port on rank 0's host that are the same for every rank."""

import contextlib
import re
import zlib
from typing import NamedTuple

from rankdoctor.commands.exec.failures import MasterUnknown, RanksDisagree
from rankdoctor.commands.exec.rank import Env, RankInfo
from rankdoctor.data.conventions import conventions

_PORTS = range(12000, 29000)
"""These are below the kernel's ephemeral ports, and below torch's own defaults."""


class Master(NamedTuple):
    address: str
    port: str
    node_rank: int | None = None
    """This host's node rank, if the launcher revealed it."""


def find_master(info: RankInfo, env: Env, timeout: float) -> Master:
    """Return the master address and port, keeping what the user has set. Raises MasterUnknown and RanksDisagree.

    If `timeout` is 0, the launcher is not asked.
    """
    address, port = env.get("MASTER_ADDR"), env.get("MASTER_PORT")
    names = conventions()[info.launcher].job if info.launcher else ()
    job = " ".join(env[name] for name in names if name in env)
    # Open MPI gives the shell's variables to the ranks beside `mpirun` alone, so having both settles nothing.
    if info.launcher == "ompi" and not info.on_one_host and timeout:
        from rankdoctor.commands.exec import pmix

        try:
            return _from_rank_zero(pmix.share(_offer(info, env), info, env, timeout), info, env)
        except MasterUnknown:
            if not (address and port):
                raise
    if address and port:
        return Master(address, port)
    if info.numbers.get("size") == 1:
        return Master(address or "127.0.0.1", port or _free_port())
    if info.on_one_host and (job or info.daemon):
        return Master(address or "127.0.0.1", port or _port_for_job(job or str(info.daemon)))
    if info.launcher == "slurm":
        return Master(address or _slurm_host(info, env), port or _port_for_job(job))
    if info.launcher in ("pmi", "flux", "mvapich") and env.get("PMI_FD", "").isdecimal() and timeout:
        from rankdoctor.commands.exec import pmi

        return _from_rank_zero(pmi.share(_offer(info, env), info, int(env["PMI_FD"]), timeout), info, env)
    if address and job:
        return Master(address, _port_for_job(job))
    raise MasterUnknown("it does not say where rank 0 is")


def _port_for_job(job: str) -> str:
    return str(_PORTS[zlib.crc32(job.encode(errors="replace")) % len(_PORTS)])


def _free_port() -> str:
    import random
    import socket

    # One from the kernel could be taken by an outgoing connection before the program listens on it.
    for port in random.sample(_PORTS, 64):
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(("", port))
            return str(port)
    raise MasterUnknown("no port is free")


def _offer(info: RankInfo, env: Env) -> str | None:
    """Return the address and port that rank 0 publishes, or None on any other rank."""
    if info.numbers["rank"] != 0:
        return None
    return f"{env.get('MASTER_ADDR') or _own_address(env)},{env.get('MASTER_PORT') or _free_port()}"


def _own_address(env: Env) -> str:
    """Return this host's address, which needs no name service, or else its name, which others may resolve."""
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


def _from_rank_zero(shared: tuple[str, int | None], info: RankInfo, env: Env) -> Master:
    address, _, port = shared[0].rpartition(",")
    master = Master(env.get("MASTER_ADDR") or address, env.get("MASTER_PORT") or port, shared[1])
    if master.port != port:
        raise RanksDisagree(f"MASTER_PORT is {master.port} here, but {port} on rank 0")
    if master.node_rank and not env.get("MASTER_ADDR") and _resolve(address).startswith("127."):
        raise RanksDisagree(f"rank 0 is on another host, but its address `{address}` means this one")
    return master


def _resolve(name: str) -> str:
    import socket

    try:
        return str(socket.getaddrinfo(name, None)[0][4][0])
    except (OSError, UnicodeError):
        return ""


def _slurm_host(info: RankInfo, env: Env) -> str:
    if env.get("SLURM_DISTRIBUTION", "").startswith("arbitrary"):
        raise MasterUnknown("with an arbitrary distribution, rank 0 may be on any of the step's nodes")
    name = first_host(env.get("SLURM_STEP_NODELIST", ""))
    if not name:
        raise MasterUnknown("SLURM_STEP_NODELIST is not set")
    here = env.get("SLURMD_NODENAME", name)
    if info.numbers["rank"] == 0 and here != name:
        raise RanksDisagree(f"rank 0 is on `{here}`, but the other ranks will look for it on `{name}`")
    return name if _resolve(name) else _node_address(name)


def first_host(nodes: str) -> str:
    """Return the first host of a Slurm host list, in the list's own order and not in sorted order."""
    return re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]


def _node_address(name: str) -> str:
    """Ask Slurm for a node's address, since its node name need not be a host name."""
    from rankdoctor.launch.slurm.client.cluster import read_nodes
    from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered

    with contextlib.suppress(Unanswered):
        if node := read_nodes(Slurm(timeout=30), name).get(name):
            return node.address
    raise MasterUnknown(f"rank 0's node `{name}` has no address here")

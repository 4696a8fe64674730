"""Replaces this process with the program, whose environment differs only in the rank variables."""

import sys
from collections.abc import Sequence

from rankdoctor.commands.exec.failures import NoWay, Stuck
from rankdoctor.commands.exec.master import find_master
from rankdoctor.commands.exec.rank import Env, Place, find_place, own_ancestors
from rankdoctor.commands.execve import NOT_LAUNCHED, execute, given_environment
from rankdoctor.data.conventions import conventions

_HOW = {"ompi": "`mpirun -x MASTER_ADDR=HOST -x MASTER_PORT=PORT`"}


def become(program: Sequence[str], also: Sequence[str], patience: float) -> int:
    """Returns only if the program was not started, with the exit status."""
    env = given_environment()
    place = find_place(env, own_ancestors())
    rank = place.numbers["rank"]
    if "size" not in place.numbers:
        _say(f"rank {rank}: the launcher gives a rank but no world size, so the program was not started")
        return NOT_LAUNCHED
    try:
        master = find_master(place, env, patience)
    except Stuck as why:
        _say(f"rank {rank}: {why}, so the program was not started")
        return NOT_LAUNCHED
    except NoWay as why:
        # A program that does not need them runs, and torch stops at once with their names.
        lacking = " and ".join(name for name in ("MASTER_ADDR", "MASTER_PORT") if not env.get(name))
        how = _HOW.get(place.launcher or "", "`env MASTER_ADDR=HOST MASTER_PORT=PORT rankdoctor exec`")
        if not place.numbers.get("local_rank"):
            _say(
                f"rank {rank}: this launcher gives no way to set {lacking}: {why}. "
                f"If the program needs that, name rank 0's host and a free port there, with {how}"
            )
    else:
        env |= {"MASTER_ADDR": master.address, "MASTER_PORT": master.port}
        if master.node_rank is not None:
            place.numbers["node_rank"] = master.node_rank
    return execute(program, numbered(env, place, also), _say)


def numbered(env: Env, place: Place, also: Sequence[str]) -> Env:
    """`env` with the place in torch's names, and in those of the other conventions."""
    env = dict(env)
    for convention in ("torch", *also):
        for role in ("rank", "size", "local_rank", "local_size", "node_rank"):
            names = conventions()[convention].names(role)
            if convention == place.launcher != "torch":
                continue
            # A name that an outer launcher left behind is corrected, or else removed.
            for name in (name for name in names if convention == "torch" or name == names[0] or name in env):
                if role in place.numbers:
                    env[name] = str(place.numbers[role])
                elif name != "NODE_RANK":
                    env.pop(name, None)
    return env


def _say(text: str) -> None:
    sys.stderr.write(f"rankdoctor exec: {text}\n")
    sys.stderr.flush()

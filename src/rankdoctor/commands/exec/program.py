"""Replaces this process with the program, whose environment differs only in the rank variables."""

import sys
from collections.abc import Sequence

from rankdoctor.commands.exec.failures import MasterUnknown, RanksDisagree
from rankdoctor.commands.exec.master import find_master
from rankdoctor.commands.exec.rank import Env, RankInfo, find_rank_info, own_ancestors
from rankdoctor.commands.execve import NOT_LAUNCHED, execute, given_environment
from rankdoctor.data.conventions import conventions

_HOW = {"ompi": "`mpirun -x MASTER_ADDR=HOST -x MASTER_PORT=PORT`"}


def exec_program(program: Sequence[str], also: Sequence[str], timeout: float) -> int:
    """Set the rank variables and replace this process with the program. On failure, return the exit status."""
    env = given_environment()
    info = find_rank_info(env, own_ancestors())
    rank = info.numbers["rank"]
    if "size" not in info.numbers:
        _say(f"rank {rank}: the launcher gives a rank but no world size, so the program was not started")
        return NOT_LAUNCHED
    try:
        master = find_master(info, env, timeout)
    except RanksDisagree as why:
        _say(f"rank {rank}: {why}, so the program was not started")
        return NOT_LAUNCHED
    except MasterUnknown as why:
        # A program that does not need them runs, and torch stops at once with their names.
        missing = " and ".join(name for name in ("MASTER_ADDR", "MASTER_PORT") if not env.get(name))
        how = _HOW.get(info.launcher or "", "`env MASTER_ADDR=HOST MASTER_PORT=PORT rankdoctor exec`")
        if not info.numbers.get("local_rank"):
            _say(
                f"rank {rank}: this launcher gives no way to set {missing}: {why}. "
                f"If the program needs that, name rank 0's host and a free port there, with {how}"
            )
    else:
        env |= {"MASTER_ADDR": master.address, "MASTER_PORT": master.port}
        if master.node_rank is not None:
            info.numbers["node_rank"] = master.node_rank
    return execute(program, with_rank_variables(env, info, also), _say)


def with_rank_variables(env: Env, info: RankInfo, also: Sequence[str]) -> Env:
    """Return `env` with the rank numbers under torch's names, and under those of the conventions in `also`."""
    env = dict(env)
    for convention in ("torch", *also):
        for role in ("rank", "size", "local_rank", "local_size", "node_rank"):
            names = conventions()[convention].names(role)
            if convention == info.launcher != "torch":
                continue
            # A name that an outer launcher left behind is corrected, or else removed.
            for name in (name for name in names if convention == "torch" or name == names[0] or name in env):
                if role in info.numbers:
                    env[name] = str(info.numbers[role])
                elif name != "NODE_RANK":
                    env.pop(name, None)
    return env


def _say(text: str) -> None:
    sys.stderr.write(f"rankdoctor exec: {text}\n")
    sys.stderr.flush()

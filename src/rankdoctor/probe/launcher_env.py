"""Reads what a launcher would find where it starts: its own executable, its input files and its host's names."""

import contextlib
import os
import re
from typing import Dict, List

from . import Env, Json, child, executables

MAX_TEXT = 4 << 20


def describe(request: Json, env: Env, cwd: str) -> Json:
    """Return the fields of a `LauncherEnv` other than the host, directory and environment."""
    texts: Dict[str, str] = {}
    for name in request["files"]:
        path = os.path.join(cwd, env.get("HOME", "~") + name[1:] if name.startswith("~/") else name)
        if os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                texts[name] = os.fsdecode(file.read(MAX_TEXT))
    outputs: Dict[str, str] = {}
    # With a modelled job's id in its environment, `srun` does not even print its version.
    real = {name: value for name, value in env.items() if value != "0" or name not in ("SLURM_JOB_ID", "SLURM_JOBID")}
    for query in request["queries"]:
        ran = child.run(query, real, min(10, request["seconds"] / 2))
        if ran.status == 0:
            outputs[" ".join(query)] = ran.out
    return {
        "executable": executables.describe(request["word"], env, cwd),
        "addresses": _own_names(),
        "texts": texts,
        "outputs": outputs,
    }


def _own_names() -> List[str]:
    """Return this host's names and addresses. Only local files are read, since a name server may not answer."""
    names = {"localhost", "127.0.0.1", os.uname().nodename.partition(".")[0]}
    with contextlib.suppress(OSError), open("/proc/net/fib_trie") as file:
        names.update(re.findall(r"(\S+)\n\s+/32 host LOCAL", file.read()))
    with contextlib.suppress(OSError), open("/etc/hosts", errors="replace") as file:
        for fields in (line.partition("#")[0].split() for line in file):
            if fields and fields[0] in names:
                names.update(fields[1:])
    return sorted(names)

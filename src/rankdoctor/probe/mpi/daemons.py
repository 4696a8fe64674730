"""Finds what a host would start as an MPI launcher's daemon, and which other MPIs it has.

These collectors run where the daemon would, in its environment and not in a rank's.
"""

import glob
import os
import shutil
import time
from typing import Iterator, List, Set

from .. import Env, Json, native
from ..context import Context
from ..loader.process import Process
from . import identify
from .builds import describe

SECONDS = 5
MAX_INSTALLS = 12
# Each daemon, with the kinds of its launcher and their usual names.
_LAUNCHERS = {
    "orted": (("openmpi4",), ("mpirun", "mpirun.openmpi", "orterun")),
    "prted": (("openmpi5",), ("mpirun", "mpirun.openmpi", "prterun")),
    "hydra_pmi_proxy": (("mpich", "intelmpi"), ("mpiexec", "mpiexec.mpich", "mpiexec.hydra")),
}


def daemon(context: Context, word: str) -> Json:
    """Return the `Daemon` that the word would start."""
    return _daemon(word, context.env, context)


def installs(context: Context, names: List[str], prefixes: List[str]) -> List[Json]:
    """Return the `Install` of each daemon with one of these names. `prefixes` are patterns, most likely first."""
    found: List[Json] = []
    seen: Set[str] = set()
    for prefix in _directories(context, prefixes):
        env = dict(context.env, LD_LIBRARY_PATH=prefix + "/lib:" + context.env.get("LD_LIBRARY_PATH", ""))
        for name in names:
            path = os.path.join(prefix, "bin", name)
            if not os.path.isfile(path) or prefix + name in seen:
                continue
            seen.add(prefix + name)
            answer = _daemon(path, env, context)
            if answer["state"] == "loads":
                kinds, words = _LAUNCHERS[name]
                beside = (os.path.join(prefix, "bin", word) for word in words)
                launcher = next((each for each in beside if (identify.launcher(each) or {}).get("kind") in kinds), None)
                found.append({"prefix": prefix, "build": answer["build"], "launcher": launcher})
        if len(found) >= MAX_INSTALLS:
            break
    return found


def _daemon(word: str, env: Env, context: Context) -> Json:
    search = env.get("PATH", "")
    path = shutil.which(word, path=search)
    if path is None:
        there = shutil.which(word, os.F_OK, search)
        return {"word": word, "state": "denied" if there else "absent", "detail": there or search}
    outcome = Process(env, context.cwd).start(path)
    build = describe(path, [library["path"] for library in outcome.libraries])
    if not outcome.ok:
        trial = native.trial(path, env, context.cwd, min(SECONDS, context.seconds))
        if trial["outcome"] == "failed":
            return {"word": word, "state": "unloadable", "detail": trial["message"], "build": build}
    return {"word": word, "state": "loads", "build": build}


def _directories(context: Context, patterns: List[str]) -> Iterator[str]:
    deadline = time.monotonic() + min(SECONDS, context.seconds / 3)
    on_path = [glob.escape(os.path.dirname(each)) for each in context.env.get("PATH", "").split(":")]
    for pattern in [*patterns, *on_path]:
        rooted = glob.escape(context.env.get("HOME", "")) + pattern[1:] if pattern.startswith("~") else pattern
        for directory in glob.iglob(rooted + "/bin") if rooted.startswith("/") and rooted != "/" else ():
            if time.monotonic() > deadline:
                return
            yield os.path.dirname(directory)

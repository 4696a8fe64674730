"""Diagnoses a failed MPI launch: reads the launcher's build, and the daemon that each other host would start.

A daemon does not run in a rank's environment. It gets neither `-x PATH` nor what a wrapper sets up, and the launcher's
host may run no rank at all. So these questions go to those places directly.
"""

import glob
import posixpath
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from rankdoctor.collect.live.messages import Answer, ProbeCall, ViewRequest
from rankdoctor.collect.live.payload import probe_command
from rankdoctor.collect.live.session import NOOP, Session, nonce
from rankdoctor.launch.launcher import Path, probe_launch
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.mpi_builds import DaemonHost, DaemonSurvey
from rankdoctor.model.views import LaunchFailure
from rankdoctor.text.words import Argv

_MOST_SECONDS = 20
_MODULES = ("mpi.builds", "mpi.daemons")
_FIELDS = ("daemon", "hwlocs", "installs")
"""The field of `DaemonHost` that each call fills, by the call's id."""


def survey_daemons(session: Session, path: Path, breakdown: LaunchFailure, prefixes: Sequence[str]) -> LaunchFailure:
    """Add a survey of the daemons to a failure, if an MPI launcher in `path` starts any. `prefixes` are globs."""
    at, launcher = next(
        ((at, launcher) for at, (launcher, _) in enumerate(path) if isinstance(launcher, MpiLauncher)), (0, None)
    )
    if (
        launcher is None
        or launcher.modelled
        or not launcher.is_remote
        or any(each.ran.status != 0 for each in breakdown.logins)
    ):
        return breakdown
    query = launcher.prefix_query()
    launcher_env = session.launcher_env(path[:at], launcher.words[0], [], [query]) if query else None
    start = launcher.daemon_start("".join(launcher_env.outputs.values()) if launcher_env else "")
    names = ["orted", "prted"] if launcher.family == "openmpi" else ["hydra_pmi_proxy"]
    seconds = min(session.left * 0.3, _MOST_SECONDS)

    def probe(word: str, likeliest: Sequence[str]) -> Argv:
        calls = [
            ProbeCall(0, "mpi.daemons:daemon", {"word": word}),
            ProbeCall(1, "mpi.builds:old_hwlocs", {}),
            # Last, since it is the one that a slow file system can hold up.
            ProbeCall(2, "mpi.daemons:installs", {"names": names, "prefixes": [*likeliest, *prefixes]}),
        ]
        return probe_command(ViewRequest(nonce=nonce(), questions=calls), seconds, [], _MODULES, travels=True)

    def visit(command: tuple[str, Argv]) -> DaemonHost:
        host, argv = command
        messages = session.run(probe_launch(path[:at], argv), min(seconds, session.left))[1].messages
        answers = {
            _FIELDS[each.question]: each.value for each in messages if isinstance(each, Answer) and each.error is None
        }
        return msgspec.convert({"host": host, **answers}, DaemonHost)

    own = launcher.launcher_env.executable
    homes = [glob.escape(posixpath.dirname(posixpath.dirname(each))) for each in (own.path, own.real_path) if each]
    remotes = tuple(session.each(visit, launcher.at_daemons(start, probe(start.word, homes))))
    if not remotes:
        return breakdown
    offered = [glob.escape(each.prefix) for each in remotes[0].installs]
    local = visit((launcher.launcher_env.host, probe(launcher.own_program(), [*homes, *offered])))
    breakdown = replace(breakdown, daemons=DaemonSurvey(at, local, remotes))
    if breakdown.noop and breakdown.noop.status != 0 and _compresses(local) and False in map(_compresses, remotes):
        # The outcome depends on the command's size, so neither the launcher's options nor stand-ins may add to it.
        size = sum(len(word) + 1 for child in launcher.children for word in child.words)
        padded = [*NOOP, "x" * max(size - sum(len(word) + 1 for word in NOOP), 1)]
        breakdown = replace(breakdown, noop=session.launch(path[: at + 1], lambda _: padded)[0])
    return breakdown


def _compresses(host: DaemonHost) -> bool | None:
    return host.daemon.build.zlib if host.daemon and host.daemon.build else None

"""Traces a variable from the user's shell to a rank: which hop drops it, and which start-up line was not reached."""

import re
from posixpath import normpath
from typing import NamedTuple

from rankdoctor.engine.context import Sight
from rankdoctor.launch.launcher import Hop
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Setting, Startup
from rankdoctor.model.report import Evidence

SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PATH")


class Loss(NamedTuple):
    """A variable, or some entries of a search path, that a hop was given and the ranks lack."""

    name: str
    hop: Hop
    value: str
    """As the hop had it."""
    entries: tuple[str, ...]
    from_shell: bool


def entries(value: str) -> list[str]:
    return [normpath(entry) for entry in re.split("[:;]", value) if entry]


def upstream(sight: Sight) -> list[tuple[Hop, dict[str, str]]]:
    """The hops whose own environment is known, each with it."""
    known = [(hop, hop.station.env) for hop in sight.group.hops if hop.station]
    first = sight.group.hops[:1]
    return [(hop, sight.scene.shell.env) for hop in first if not hop.station] + known


def loss(sight: Sight, name: str) -> Loss | None:
    """The last hop that had more of the variable than the ranks have, and is known to drop it."""
    has = sight.view.env_of(sight.view.ranks[0]).get(name)
    if UNKNOWN in (has or ""):
        return None
    for hop, env in reversed(upstream(sight)):
        value = env.get(name)
        if not value or UNKNOWN in value or name in hop.sets or not hop.drops(name):
            continue
        if hop.container and any(name in each.sets for each in sight.group.hops[sight.group.hops.index(hop) :]):
            continue
        lost = [each for each in entries(value) if each not in entries(has or "")] if name in SEARCH_PATHS else []
        if lost or has is None or (name not in SEARCH_PATHS and has != value and _image_wins(sight, hop, name, value)):
            return Loss(name, hop, value, tuple(lost), value == sight.scene.shell.env.get(name))
    return None


def _image_wins(sight: Sight, hop: Hop, name: str, value: str) -> bool:
    """Whether another value than the hop had must be the image's own."""
    here = hop.convention or sight.scene.shell.env.get(name) == value
    return bool(hop.container and here)


def shell_entries(sight: Sight, name: str) -> tuple[str, ...]:
    """The folders that the user's shell, or any launcher on the way, has in this search path."""
    envs = [sight.scene.shell.env, *(env for _, env in upstream(sight))]
    return tuple(dict.fromkeys(entry for env in envs for entry in entries(env.get(name, ""))))


def why_lacking(sight: Sight, name: str, folder: str | None = None) -> list[Evidence]:
    """Why the ranks lack this variable, or this folder in it. It needs the answer to `Startup()`."""
    evidence = []
    lost = loss(sight, name)
    if lost and (folder is None or normpath(folder) in lost.entries):
        holder = "your shell" if lost.from_shell else lost.hop.label
        had = f"{holder} has that folder in {name}" if folder else f"{holder} has {name}"
        evidence.append(Evidence(f"{had}, but {lost.hop.label if lost.from_shell else 'it'} {lost.hop.drops(name)}"))
        if sight.scene.shell.env.get("K_MPI_JOB_ROLE") == "launcher" and lost.hop.logins():
            evidence.append(
                Evidence("in an MPIJob, ranks start from the workers' sshd, without the container's variables")
            )
        if not (lost.hop.crosses and lost.hop.convention != "slurm"):
            return evidence  # No start-up file is read on the way.
    for setting in sight.view.answer(Startup()) or ():
        system_path = name == "PATH" and setting.place.path == "/etc/profile"
        if setting.name == name and not system_path and (folder is None or normpath(folder) in entries(setting.value)):
            return evidence + _start_up(sight, setting, f"adds that folder to {name}" if folder else f"sets {name}")
    return evidence


def _start_up(sight: Sight, setting: Setting, does: str) -> list[Evidence]:
    if guard := setting.guard:
        line = f"line {guard.place.line}" if guard.place.path == setting.place.path else guard.place.path
        but = f"after {line} has returned" if guard.returns else f"inside the test on {line}"
        skips = "ends the file in" if guard.returns else "shuts out"
        return [
            sight.evidence(f"{does}, but {but}", setting.place),
            sight.evidence(f"{skips} shells that are not interactive: `{guard.place.text}`", guard.place),
        ]
    if setting.read_by:
        return [sight.evidence(f"{does}, but only {setting.read_by} shells read that file", setting.place)]
    return [sight.evidence(does, setting.place)]

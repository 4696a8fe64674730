"""Traces a variable from the user's shell to a rank, to find the launcher or the start-up file that loses it."""

import re
from posixpath import normpath
from typing import NamedTuple

from rankdoctor.engine.context import HostContext
from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Setting, Startup
from rankdoctor.model.report import Evidence

SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PATH")


class Loss(NamedTuple):
    """A variable, or some entries of a search path, that a launcher was given and the ranks lack."""

    name: str
    launcher: Launcher
    value: str
    """The value in the launcher's environment."""
    entries: tuple[str, ...]
    from_shell: bool


def split_search_path(value: str) -> list[str]:
    """Split a search path into its normalised, non-empty entries."""
    return [normpath(entry) for entry in re.split("[:;]", value) if entry]


def launcher_environments(host: HostContext) -> list[tuple[Launcher, dict[str, str]]]:
    """Return each launcher whose environment is known, with that environment."""
    known = [(launcher, launcher.launcher_env.env) for launcher in host.group.launchers if launcher.launcher_env]
    first = host.group.launchers[:1]
    return [(launcher, host.context.shell.env) for launcher in first if not launcher.launcher_env] + known


def find_loss(host: HostContext, name: str) -> Loss | None:
    """Find the last launcher that is known to drop the variable, and that had more of it than the ranks have."""
    rank_value = host.view.ranks[0].own.get(name, host.view.env.get(name))
    if UNKNOWN in (rank_value or ""):
        return None
    for launcher, env in reversed(launcher_environments(host)):
        value = env.get(name)
        if not value or UNKNOWN in value or name in launcher.sets or not launcher.drop_reason(name):
            continue
        from_here = host.group.launchers[host.group.launchers.index(launcher) :]
        if launcher.container and any(name in each.sets for each in from_here):
            continue
        lost = (
            [each for each in split_search_path(value) if each not in split_search_path(rank_value or "")]
            if name in SEARCH_PATHS
            else []
        )
        if (
            lost
            or rank_value is None
            or (
                name not in SEARCH_PATHS
                and rank_value != value
                and _is_overridden_by_image(host, launcher, name, value)
            )
        ):
            return Loss(name, launcher, value, tuple(lost), value == host.context.shell.env.get(name))
    return None


def _is_overridden_by_image(host: HostContext, launcher: Launcher, name: str, value: str) -> bool:
    """Return whether the ranks' value, which differs from the launcher's, must come from the container image."""
    here = launcher.convention or host.context.shell.env.get(name) == value
    return bool(launcher.container and here)


def shell_entries(host: HostContext, name: str) -> tuple[str, ...]:
    """Return the directories that this search path has in the user's shell or in any launcher's environment."""
    envs = [host.context.shell.env, *(env for _, env in launcher_environments(host))]
    return tuple(dict.fromkeys(entry for env in envs for entry in split_search_path(env.get(name, ""))))


def explain_lost_variable(host: HostContext, name: str, directory: str | None = None) -> list[Evidence]:
    """Explain why the ranks lack this variable, or this directory in it. This needs the answer to `Startup()`."""
    evidence = []
    lost = find_loss(host, name)
    if lost and (directory is None or normpath(directory) in lost.entries):
        holder = "your shell" if lost.from_shell else lost.launcher.label
        had = f"{holder} has that directory in {name}" if directory else f"{holder} has {name}"
        dropper = lost.launcher.label if lost.from_shell else "it"
        evidence.append(Evidence(f"{had}, but {dropper} {lost.launcher.drop_reason(name)}"))
        if host.context.shell.env.get("K_MPI_JOB_ROLE") == "launcher" and lost.launcher.logins():
            evidence.append(
                Evidence("in an MPIJob, ranks start from the workers' sshd, without the container's variables")
            )
        if not (lost.launcher.is_remote and lost.launcher.convention != "slurm"):
            return evidence  # No start-up file is read on the way.
    for setting in host.view.answer(Startup()) or ():
        system_path = name == "PATH" and setting.place.path == "/etc/profile"
        if (
            setting.name == name
            and not system_path
            and (directory is None or normpath(directory) in split_search_path(setting.value))
        ):
            action = f"adds that directory to {name}" if directory else f"sets {name}"
            return evidence + _explain_start_up_line(host, setting, action)
    return evidence


def _explain_start_up_line(host: HostContext, setting: Setting, action: str) -> list[Evidence]:
    """Explain why a line of a start-up file has no effect on the ranks. `action` says what the line does."""
    if guard := setting.guard:
        line = f"line {guard.place.line}" if guard.place.path == setting.place.path else guard.place.path
        obstacle = f"after {line} has returned" if guard.returns else f"inside the test on {line}"
        skips = "ends the file in" if guard.returns else "excludes"
        return [
            host.evidence(f"{action}, but {obstacle}", setting.place),
            host.evidence(f"{skips} shells that are not interactive: `{guard.place.text}`", guard.place),
        ]
    if setting.read_by:
        return [host.evidence(f"{action}, but only {setting.read_by} shells read that file", setting.place)]
    return [host.evidence(action, setting.place)]

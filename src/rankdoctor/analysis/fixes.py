"""Spells corrected launches. Each is only a candidate until the check has been repeated with it."""

import shlex
from collections.abc import Mapping, Sequence
from posixpath import dirname, normpath

from rankdoctor.analysis.variables.forwarding import entries, loss
from rankdoctor.engine.context import HostContext, per_group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.wrappers.env import Env
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Cure, Entry, Startup
from rankdoctor.model.report import Fix
from rankdoctor.probe.secrets import MASK
from rankdoctor.text.wording import listed
from rankdoctor.text.words import Argv


def changed(host: HostContext, title: str, launcher: Launcher, words: Argv | Revision | None) -> list[Fix]:
    """The fix that gives one launcher other words, if there are any."""
    return [] if words is None else [host.context.job.amended({launcher: words}).as_fix(title)]


def reworded(host: HostContext, title: str, words: Argv) -> list[Fix]:
    """The fix that gives the program other words."""
    return [host.context.job.amended({host.group.program: words}).as_fix(title)]


def prefixed(host: HostContext, title: str, prefix: Argv, launcher: Launcher | None = None) -> list[Fix]:
    """The fix that puts a command behind `launcher`, or else in front of the program, in all of the launch's groups."""
    launcher = launcher or next(reversed(host.group.launchers), None)
    if launcher is None:
        return [host.context.job.prefixed(prefix).as_fix(title)]
    groups = [group for group in host.context.job.groups if group.launch == host.group.launch]
    branches = {branch for group in groups for each, branch in group.path if each is launcher}
    return changed(host, title, launcher, launcher.with_prefix(prefix, branches))


def exporting(settings: Sequence[str]) -> Argv:
    """A prefix that exports these `NAME=SHELL TEXT` on each rank."""
    return ["sh", "-c", f'export {" ".join(settings)}; exec "$@"', "sh"]


def forwarded(host: HostContext, *names: str) -> list[Fix]:
    """The fix that hands the variables on, past the launcher that drops them."""
    losses = [lost for name in names if (lost := loss(host, name))]
    if not losses:
        return []
    launcher, title = losses[0].launcher, f"hand {listed(each.name for each in losses)} on to the ranks"
    flagged = (
        launcher.with_forwarded([each.name for each in losses])
        if all(each.launcher is launcher for each in losses)
        else None
    )
    later = host.group.launchers[host.group.launchers.index(launcher) + 1 :]
    suffices = not any(each.drop_reason(lost.name) for each in later for lost in losses)
    return changed(host, title, launcher, flagged if suffices else None) + assigned(
        host, title, {each.name: each.value for each in losses}
    )


def assigned(host: HostContext, title: str, values: dict[str, str]) -> list[Fix]:
    """The fix that gives the ranks these values, as early in the command as they would survive."""
    job, settings = host.context.job, [f"{name}={value}" for name, value in values.items()]
    if any(UNKNOWN in each or MASK in each for each in settings):
        return []
    deciding = (
        h for h in reversed(host.group.launchers) if any(name in h.sets or h.drop_reason(name) for name in values)
    )
    launcher = next(deciding, job.root if isinstance(job.root, Env) else None)
    if launcher is None:
        return [job.prefixed(["env", *settings]).as_fix(title)]
    flagged = launcher.with_variable(*next(iter(values.items()))) if len(values) == 1 else None
    return changed(host, title, launcher, flagged) or prefixed(host, title, ["env", *settings], launcher)


def extended(host: HostContext, title: str, additions: Mapping[str, tuple[Sequence[str], Sequence[str]]]) -> list[Fix]:
    """Fixes that add entries at the front and the back of search paths, plainest first."""
    additions = {name: parts for name, parts in additions.items() if any(parts)}
    fixes = []
    losses = [(loss(host, name), {*front, *back}) for name, (front, back) in additions.items()]
    if all(lost and added <= set(lost.entries) for lost, added in losses):
        fixes += forwarded(host, *additions)
    values: dict[str, str] = {}
    texts = []
    for name, (front, back) in additions.items():
        now = _values(host, name)
        if len(now) <= 1:
            mended = [each.text for each in host.view.facts.search_paths if _leads_to(each, (*front, *back))]
            middle = [each for each in "".join(now).split(":") if each and each not in (*front, *back, *mended)]
            values[name] = ":".join([*front, *middle, *back])
        ahead, behind = (shlex.quote(":".join(part)) if part else "" for part in (front, back))
        own = f"${{{name}:+:${name}}}{':' * bool(back)}" if front else f"${{{name}:+${name}:}}"
        texts.append(f'{name}={ahead}"{own}"{behind}')
    for script, _ in reversed([*host.group.each(ShellScript)]):
        if any(name in script.sets for name in additions):
            fixes += prefixed(host, title, exporting(texts), script)
            break
    if len(values) == len(additions):
        fixes += assigned(host, title, values)
    return fixes + prefixed(host, title, exporting(texts))


def _leads_to(entry: Entry, directories: Sequence[str]) -> bool:
    """Whether a broken entry was meant to be one of these directories."""
    return normpath(entry.meant or (dirname(entry.text) if entry.state == "file" else "")) in directories


@per_group
def _values(host: HostContext, name: str) -> set[str]:
    return {each.view.env.get(name, "") for each in host.context.hosts_of_launch(host.group.launch)} - {""}


def cured(host: HostContext, cure: Cure) -> list[Fix]:
    """Fixes that make the loader take a copy that works."""
    steps = [f"preload {listed(cure.preload)}"] * bool(cure.preload)
    steps += [f"put {listed(cure.front)} first in LD_LIBRARY_PATH"] * bool(cure.front)
    steps += [f"add {listed(cure.back)} to LD_LIBRARY_PATH"] * bool(cure.back)
    additions = {"LD_LIBRARY_PATH": (cure.front, cure.back), "LD_PRELOAD": (cure.preload, ())}
    return extended(host, ", and ".join(steps), additions)


def start_up_advice(host: HostContext, name: str, directory: str | None = None) -> list[Fix]:
    """For launches over ssh: how to mend the start-up file for good."""
    if not any(launcher.logins() for launcher in host.group.launchers):
        return []
    for setting in host.view.answer(Startup()) or ():
        if setting.name == name and setting.guard and (directory is None or directory in entries(setting.value)):
            place, guard = setting.place, setting.guard.place
            move = f"move {place.path}:{place.line} above {guard.path}:{guard.line} and its test"
            return [Fix(f"for every job over ssh: {move}")]
    return []

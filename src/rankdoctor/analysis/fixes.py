"""Builds corrected launch commands. Each is only a proposal until the check has been repeated with it."""

import shlex
from collections.abc import Mapping, Sequence
from posixpath import dirname, normpath

from rankdoctor.analysis.variables.forwarding import find_loss, split_search_path
from rankdoctor.engine.context import HostContext, per_group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.wrappers.env import Env
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Entry, LoaderFix, Startup
from rankdoctor.model.report import Fix
from rankdoctor.probe.secrets import MASK
from rankdoctor.text.wording import listed
from rankdoctor.text.words import Argv


def fix_launcher_args(host: HostContext, title: str, launcher: Launcher, words: Argv | Revision | None) -> list[Fix]:
    """Return the fix that replaces one launcher's arguments with `words`, or no fix if `words` is None."""
    return [] if words is None else [host.context.job.amended({launcher: words}).as_fix(title)]


def fix_program_args(host: HostContext, title: str, words: Argv) -> list[Fix]:
    """Return the fix that replaces the program and its arguments with `words`."""
    return [host.context.job.amended({host.group.program: words}).as_fix(title)]


def fix_with_prefix(host: HostContext, title: str, prefix: Argv, launcher: Launcher | None = None) -> list[Fix]:
    """Return the fix that inserts `prefix` after `launcher`, or else before the program, throughout the launch."""
    launcher = launcher or next(reversed(host.group.launchers), None)
    if launcher is None:
        return [host.context.job.prefixed(prefix).as_fix(title)]
    groups = [group for group in host.context.job.groups if group.launch == host.group.launch]
    branches = {branch for group in groups for each, branch in group.path if each is launcher}
    return fix_launcher_args(host, title, launcher, launcher.with_prefix(prefix, branches))


def export_prefix(settings: Sequence[str]) -> Argv:
    """Return a command prefix that exports these settings on each rank. Each is `NAME=` followed by shell text."""
    return ["sh", "-c", f'export {" ".join(settings)}; exec "$@"', "sh"]


def fix_by_forwarding(host: HostContext, *names: str) -> list[Fix]:
    """Return the fixes that forward these variables through the launcher that drops them."""
    losses = [lost for name in names if (lost := find_loss(host, name))]
    if not losses:
        return []
    launcher, lost_names = losses[0].launcher, [each.name for each in losses]
    title = f"forward {listed(lost_names)} to the ranks"
    one_launcher = all(each.launcher is launcher for each in losses)
    later = host.group.launchers[host.group.launchers.index(launcher) + 1 :]
    dropped_again = any(each.drop_reason(name) for each in later for name in lost_names)
    fixes = []
    if one_launcher and not dropped_again:
        fixes += fix_launcher_args(host, title, launcher, launcher.with_forwarded(lost_names))
    return fixes + fix_by_setting(host, title, {each.name: each.value for each in losses})


def fix_by_setting(host: HostContext, title: str, values: dict[str, str]) -> list[Fix]:
    """Return the fix that sets these variables, as early in the command as still reaches the ranks."""
    job, settings = host.context.job, [f"{name}={value}" for name, value in values.items()]
    if any(UNKNOWN in each or MASK in each for each in settings):
        return []
    deciding = (
        each
        for each in reversed(host.group.launchers)
        if any(name in each.sets or each.drop_reason(name) for name in values)
    )
    launcher = next(deciding, job.root if isinstance(job.root, Env) else None)
    if launcher is None:
        return [job.prefixed(["env", *settings]).as_fix(title)]
    with_option = launcher.with_variable(*next(iter(values.items()))) if len(values) == 1 else None
    return fix_launcher_args(host, title, launcher, with_option) or fix_with_prefix(
        host, title, ["env", *settings], launcher
    )


def fix_search_paths(
    host: HostContext, title: str, additions: Mapping[str, tuple[Sequence[str], Sequence[str]]]
) -> list[Fix]:
    """Return the fixes that add entries to search paths, simplest first.

    `additions` maps each variable to the entries to prepend and the entries to append.
    """
    additions = {name: parts for name, parts in additions.items() if any(parts)}
    fixes = []
    losses = [(find_loss(host, name), {*front, *back}) for name, (front, back) in additions.items()]
    if all(lost and added <= set(lost.entries) for lost, added in losses):
        fixes += fix_by_forwarding(host, *additions)
    values: dict[str, str] = {}
    settings = []
    for name, (front, back) in additions.items():
        current = _distinct_values(host, name)
        # A literal value is possible only if the hosts agree on the present one.
        if len(current) <= 1:
            replaced = [each.text for each in host.view.facts.search_paths if _was_meant_as(each, (*front, *back))]
            kept = [each for each in "".join(current).split(":") if each and each not in (*front, *back, *replaced)]
            values[name] = ":".join([*front, *kept, *back])
        settings.append(_extend_in_shell(name, front, back))
    for script, _ in reversed([*host.group.each(ShellScript)]):
        if any(name in script.sets for name in additions):
            fixes += fix_with_prefix(host, title, export_prefix(settings), script)
            break
    if len(values) == len(additions):
        fixes += fix_by_setting(host, title, values)
    return fixes + fix_with_prefix(host, title, export_prefix(settings))


def _extend_in_shell(name: str, front: Sequence[str], back: Sequence[str]) -> str:
    """Return a shell assignment that extends a search path, and adds no empty entry if it was unset."""
    if not front:
        return f'{name}="${{{name}:+${name}:}}"{shlex.quote(":".join(back))}'
    start = f'{name}={shlex.quote(":".join(front))}"${{{name}:+:${name}}}'
    return f'{start}:"{shlex.quote(":".join(back))}' if back else f'{start}"'


def _was_meant_as(entry: Entry, directories: Sequence[str]) -> bool:
    """Return whether a broken entry was meant to be one of these directories."""
    return normpath(entry.meant or (dirname(entry.text) if entry.state == "file" else "")) in directories


@per_group
def _distinct_values(host: HostContext, name: str) -> set[str]:
    """Return the distinct non-empty values that the variable has on the launch's hosts."""
    return {each.view.env.get(name, "") for each in host.context.hosts_of_launch(host.group.launch)} - {""}


def fix_library_search(host: HostContext, cure: LoaderFix) -> list[Fix]:
    """Return the fixes that make the loader use a copy that works."""
    steps = []
    if cure.preload:
        steps.append(f"preload {listed(cure.preload)}")
    if cure.front:
        steps.append(f"put {listed(cure.front)} first in LD_LIBRARY_PATH")
    if cure.back:
        steps.append(f"add {listed(cure.back)} to LD_LIBRARY_PATH")
    additions = {"LD_LIBRARY_PATH": (cure.front, cure.back), "LD_PRELOAD": (cure.preload, ())}
    return fix_search_paths(host, ", and ".join(steps), additions)


def start_up_advice(host: HostContext, name: str, directory: str | None = None) -> list[Fix]:
    """Return advice on fixing the start-up file permanently, if the launch goes through ssh."""
    if not any(launcher.logins() for launcher in host.group.launchers):
        return []
    for setting in host.view.answer(Startup()) or ():
        if (
            setting.name == name
            and setting.guard
            and (directory is None or directory in split_search_path(setting.value))
        ):
            place, guard = setting.place, setting.guard.place
            move = f"move {place.path}:{place.line} above {guard.path}:{guard.line} and its test"
            return [Fix(f"for every job over ssh: {move}")]
    return []

"""Spells corrected launches. Each is only a candidate until the check has been repeated with it."""

import shlex
from collections.abc import Mapping, Sequence
from posixpath import dirname, normpath

from rankdoctor.analysis.variables.forwarding import entries, loss
from rankdoctor.engine.context import Sight, listed, per_group
from rankdoctor.launch.launcher import Hop
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.wrappers.env import Env
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Cure, Entry, Startup
from rankdoctor.model.report import Fix
from rankdoctor.probe.secrets import MASK
from rankdoctor.text.words import Argv


def changed(sight: Sight, title: str, hop: Hop, words: Argv | None) -> list[Fix]:
    """The fix that gives one hop other words, if there are any."""
    return [] if words is None else [Fix(title, command=tuple(sight.scene.job.amended({hop: words})))]


def reworded(sight: Sight, title: str, words: Argv) -> list[Fix]:
    """The fix that gives the program other words."""
    return [Fix(title, command=tuple(sight.scene.job.amended({sight.group.program: words})))]


def prefixed(sight: Sight, title: str, prefix: Argv, hop: Hop | None = None) -> list[Fix]:
    """The fix that puts a command behind `hop`, or else in front of the program, in all of the launch's groups."""
    hop = hop or next(reversed(sight.group.hops), None)
    if hop is None:
        return [Fix(title, command=(*prefix, *sight.scene.job.command))]
    groups = [group for group in sight.scene.job.groups if group.launch == sight.group.launch]
    branches = {branch for group in groups for each, branch in group.path if each is hop}
    return changed(sight, title, hop, hop.prefixing(prefix, branches))


def exporting(settings: Sequence[str]) -> Argv:
    """A prefix that exports these `NAME=SHELL TEXT` on each rank."""
    return ["sh", "-c", f'export {" ".join(settings)}; exec "$@"', "sh"]


def forwarded(sight: Sight, *names: str) -> list[Fix]:
    """The fix that hands the variables on, past the hop that drops them."""
    losses = [lost for name in names if (lost := loss(sight, name))]
    if not losses:
        return []
    hop, title = losses[0].hop, f"hand {listed(each.name for each in losses)} on to the ranks"
    flagged = hop.passing([each.name for each in losses]) if all(each.hop is hop for each in losses) else None
    later = sight.group.hops[sight.group.hops.index(hop) + 1 :]
    suffices = not any(each.drops(lost.name) for each in later for lost in losses)
    return changed(sight, title, hop, flagged if suffices else None) + assigned(
        sight, title, {each.name: each.value for each in losses}
    )


def assigned(sight: Sight, title: str, values: dict[str, str]) -> list[Fix]:
    """The fix that gives the ranks these values, as early in the command as they would survive."""
    job, settings = sight.scene.job, [f"{name}={value}" for name, value in values.items()]
    if any(UNKNOWN in each or MASK in each for each in settings):
        return []
    deciding = (h for h in reversed(sight.group.hops) if any(name in h.sets or h.drops(name) for name in values))
    hop = next(deciding, job.root if isinstance(job.root, Env) else None)
    if hop is None:
        return [Fix(title, command=("env", *settings, *job.command))]
    flagged = hop.forwarding(*next(iter(values.items()))) if len(values) == 1 else None
    return changed(sight, title, hop, flagged) or prefixed(sight, title, ["env", *settings], hop)


def extended(sight: Sight, title: str, additions: Mapping[str, tuple[Sequence[str], Sequence[str]]]) -> list[Fix]:
    """Fixes that add entries at the front and the back of search paths, plainest first."""
    additions = {name: parts for name, parts in additions.items() if any(parts)}
    fixes = []
    losses = [(loss(sight, name), {*front, *back}) for name, (front, back) in additions.items()]
    if all(lost and added <= set(lost.entries) for lost, added in losses):
        fixes += forwarded(sight, *additions)
    values: dict[str, str] = {}
    texts = []
    for name, (front, back) in additions.items():
        now = _values(sight, name)
        if len(now) <= 1:
            mended = [each.text for each in sight.view.facts.search_paths if _leads_to(each, (*front, *back))]
            middle = [each for each in "".join(now).split(":") if each and each not in (*front, *back, *mended)]
            values[name] = ":".join([*front, *middle, *back])
        ahead, behind = (shlex.quote(":".join(part)) if part else "" for part in (front, back))
        own = f"${{{name}:+:${name}}}{':' * bool(back)}" if front else f"${{{name}:+${name}:}}"
        texts.append(f'{name}={ahead}"{own}"{behind}')
    for script, _ in reversed([*sight.group.each(ShellScript)]):
        if any(name in script.sets for name in additions):
            fixes += prefixed(sight, title, exporting(texts), script)
            break
    if len(values) == len(additions):
        fixes += assigned(sight, title, values)
    return fixes + prefixed(sight, title, exporting(texts))


def _leads_to(entry: Entry, folders: Sequence[str]) -> bool:
    """Whether a broken entry was meant to be one of these folders."""
    return normpath(entry.meant or (dirname(entry.text) if entry.state == "file" else "")) in folders


@per_group
def _values(sight: Sight, name: str) -> set[str]:
    return {each.view.env.get(name, "") for each in sight.scene.launch(sight.group.launch)} - {""}


def cured(sight: Sight, cure: Cure) -> list[Fix]:
    """Fixes that make the loader take a copy that works."""
    steps = [f"preload {listed(cure.preload)}"] * bool(cure.preload)
    steps += [f"put {listed(cure.front)} first in LD_LIBRARY_PATH"] * bool(cure.front)
    steps += [f"add {listed(cure.back)} to LD_LIBRARY_PATH"] * bool(cure.back)
    additions = {"LD_LIBRARY_PATH": (cure.front, cure.back), "LD_PRELOAD": (cure.preload, ())}
    return extended(sight, ", and ".join(steps), additions)


def start_up_advice(sight: Sight, name: str, folder: str | None = None) -> list[Fix]:
    """For launches over ssh: how to mend the start-up file for good."""
    if not any(hop.logins() for hop in sight.group.hops):
        return []
    for setting in sight.view.answer(Startup()) or ():
        if setting.name == name and setting.guard and (folder is None or folder in entries(setting.value)):
            place, guard = setting.place, setting.guard.place
            move = f"move {place.path}:{place.line} above {guard.path}:{guard.line} and its test"
            return [Fix(f"for every job over ssh: {move}")]
    return []

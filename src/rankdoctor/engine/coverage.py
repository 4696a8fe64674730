"""Lists what a check could not or did not examine, where no rule has a finding to make of it."""

from collections.abc import Iterator

from rankdoctor.engine.context import Scene, Sight, brief, listed
from rankdoctor.engine.excuses import MAY_SUPPLY, could_meet
from rankdoctor.engine.wrappers import wrapper_reason
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.shell.text import Bypass, TextHop
from rankdoctor.launch.slurm.base import Request
from rankdoctor.model.questions import Basics
from rankdoctor.model.report import Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.shell.replay.trace import Statement
from rankdoctor.text.words import name_of

_MOST_LISTED = 5
_EXPLAINING = {"no-folder", "no-file", "no-script", "other-script", "failed"}


def coverage(scene: Scene) -> Iterator[Unchecked]:
    for group in scene.job.groups:
        yield from _of_group(scene, group)
    for sight in scene.sights:
        yield from _of_view(sight)
    if not scene.deep and any(sight.group.numbering for sight in scene.sights):
        yield Unchecked("real imports, connections and an all-reduce", "--deep tries them")


def _of_group(scene: Scene, group: Group) -> Iterator[Unchecked]:
    sighting = scene.sightings[group]
    unqueued = next((at for at, hop in enumerate(group.hops) if hop.queues and hop.modelled), len(group.hops))
    for at, hop in enumerate(group.hops):
        yield from (Unchecked(each.what, "a check leaves it out") for each in hop.omits)
        if hop.shut and not hop.unknown:
            yield Unchecked(f"the container behind {hop.label}", hop.shut, required=True)
        elif hop.unknown:
            why = f"nothing was launched through it, since what {listed(hop.unknown)} would do is not known"
            why = "it would turn down its options" if isinstance(hop, MpiHop) and hop.foreign else why
            yield Unchecked(f"the ranks behind {hop.label}", why, required=True)
        elif hop.modelled and hop.queues:
            what = "the compute nodes: their files, libraries, GPUs, limits and network, and a real launch"
            why = f"{hop.label} was not run, since {hop.modelled}; its model and this host answered instead"
            yield Unchecked(what, why, required=isinstance(hop, Request) and hop.is_wanted)
        elif hop.modelled and at < unqueued:
            why = f"{hop.modelled}; its model and this host answered instead"
            yield Unchecked(f"the hosts behind {hop.label}", why, required=hop.convention != "slurm")
    yield from _of_shell_text(scene, group)
    for note in dict.fromkeys(note for note in sighting.notes if note.kind == "other-script"):
        yield Unchecked(f"`{note.subject}`", "it is not the file that was read on the first host", (note.host,), True)
    stop = next((hop.stops[branch] for hop, branch in group.each(TextHop) if branch in hop.stops), None)
    explained = bool((sighting.breakdown and not stop) or {note.kind for note in sighting.notes} & _EXPLAINING)
    explained = explained or any(each.rule in ("unrunnable-script", "failed-setup") for each in scene.errors)
    others_seen = any(each.views for other, each in scene.sightings.items() if other is not group)
    said = "".join(f" ({brief(line, 200)})" for line in sighting.said.splitlines()[-1:])
    if any(hop.shut for hop in group.hops):
        return
    what = _launch_label(group)
    if stop and not sighting.views and not explained:
        where = f" at {stop.path}:{stop.line}" if stop.path else ""
        yield Unchecked(what, f"the replay ends before it, with `{stop.program}`{where}{said}", required=True)
    elif group.program.opaque and not explained:
        idle = any(hop.idle for hop, _ in group.each(TextHop))
        yield Unchecked("the program", group.program.opaque, required=not (idle and others_seen))
    elif not sighting.views and not explained:
        yield Unchecked(what, f"the replay of the shell text does not reach that line{said}", required=not others_seen)
    elif not sighting.views and not scene.errors:
        # What stopped the launch may be only a warning, as it is where a model answers.
        yield Unchecked(what, "the launch does not get as far as the program", required=True)


def _launch_label(group: Group) -> str:
    """Name a launch by its program and its line. Its arguments may hold credentials."""
    program = name_of("".join(" ".join(group.program.words[:1]).split()[:1]))
    lines = [hop.launches[at] for hop, at in group.each(TextHop) if hop.path and at < len(hop.launches)]
    if lines:
        return f"the launch of `{lines[-1].program}` at {lines[-1].path}:{lines[-1].line}"
    return f"`{program}`" if program and "=" not in program else "the program"


def _of_shell_text(scene: Scene, group: Group) -> Iterator[Unchecked]:
    # A script that calls itself takes some lines in one run, and others in the next.
    taken = [line for hop, _ in group.each(TextHop) if hop.path for line in hop.launches]
    for hop, branch in group.each(TextHop):
        if branch in hop.looped:
            yield Unchecked(
                "the later turns of the shell's loop", "only the first is replayed", required=hop.looped[branch]
            )
        elsewhere = {line.line for line in taken if line.path == hop.path and line not in hop.launches}
        if others := [each for each in hop.others if each.line not in elsewhere]:
            yield Unchecked(f"{_programs(others)} in {hop.path or 'the shell text'}", "only set-up is run")
        for line, bypass in hop.bypassed.items():
            if line.line not in elsewhere:
                yield _bypassed(scene, hop, line, bypass)
        for path in dict.fromkeys(each.path for each in hop.skipped[branch] if each.path not in (None, hop.path)):
            lines = [each for each in hop.skipped[branch] if each.path == path]
            yield Unchecked(f"{_programs(lines)} in {path}", "only set-up is run")


def _bypassed(scene: Scene, hop: TextHop, line: Statement, bypass: Bypass) -> Unchecked:
    """Describe a launch line that the replay does not reach. That leaves a gap if the real job may reach it."""
    what = f"`{line.program}` at {line.path}:{line.line}"
    reported = {note.subject for sighting in scene.sightings.values() for note in sighting.notes}
    if failures := sorted(bypass.failures - reported):
        return Unchecked(what, f"the replay does not reach it, after {listed(failures)} fails", required=True)
    launches = [Skipped(each.program, each.path, each.line, "files") for each in hop.launches]
    earlier = (each for each in (*hop.others, *launches) if each.line < line.line)
    if maker := next((each for each in earlier for path in bypass.awaited if could_meet(each, path)), None):
        return Unchecked(what, f"it runs only if a file exists; {maker.label} {MAY_SUPPLY}", required=True)
    return Unchecked(what, "the script does not come to that line")


def _programs(lines: list[Skipped]) -> str:
    """Name skipped commands by their programs and line numbers, those that only print last."""
    numbers: dict[str, set[int]] = {}
    for each in sorted(lines, key=lambda each: each.program in ("echo", "printf")):
        numbers.setdefault(each.program, set()).add(each.line)
    names = []
    for program, found in list(numbers.items())[:_MOST_LISTED]:
        shown = ", ".join(map(str, sorted(found)[:3])) + (", ..." if len(found) > 3 else "")
        names.append(f"`{program}` ({'lines' if len(found) > 1 else 'line'} {shown})")
    if len(numbers) > _MOST_LISTED:
        names.append(f"{len(numbers) - _MOST_LISTED} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _of_view(sight: Sight) -> Iterator[Unchecked]:
    facts = sight.view.facts
    for need, why in sight.view.refusals.items():
        yield sight.unchecked(need.about, why, required=isinstance(need, Basics))
    if facts.program and (why_not := wrapper_reason(facts, sight.group.program.words)):
        yield sight.unchecked(f"what `{name_of(facts.program.word)}` starts", f"{why_not}, and was not run")
    for load in facts.loads:
        if load.unknown:
            yield sight.unchecked("shared libraries", load.unknown, required=False)
    if python := facts.python:
        for gap in python.gaps:
            yield sight.unchecked("part of the Python code", gap, required=gap in python.cut_off)

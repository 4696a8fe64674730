"""Lists what a check could not or did not examine, where no rule reports it as a finding."""

from collections.abc import Iterator

from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.engine.excuses import MAY_SUPPLY, could_meet
from rankdoctor.engine.wrappers import wrapper_reason
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.shell.text import Bypass, ShellTextLauncher
from rankdoctor.model.questions import Basics
from rankdoctor.model.report import Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.shell.replay.trace import Statement
from rankdoctor.text.wording import brief, listed
from rankdoctor.text.words import is_python, name_of

_MOST_LISTED = 5
_EXPLAINING = {"no-folder", "no-file", "no-script", "other-script", "failed"}


def coverage(context: JobContext) -> Iterator[Unchecked]:
    for group in context.job.groups:
        yield from _gaps_of_group(context, group)
    for host in context.hosts:
        yield from _gaps_of_host(host)
    if not context.deep and any(host.group.numbering for host in context.hosts):
        yield Unchecked("real imports, connections and an all-reduce", "--deep tries them")


def _gaps_of_group(context: JobContext, group: Group) -> Iterator[Unchecked]:
    probe_result = context.probe_results[group]
    unqueued = next(
        (at for at, launcher in enumerate(group.launchers) if launcher.queues and launcher.modelled),
        len(group.launchers),
    )
    for at, launcher in enumerate(group.launchers):
        yield from (Unchecked(each.what, "a check leaves it out") for each in launcher.omissions)
        if launcher.unprobeable_reason and not launcher.unknown:
            yield Unchecked(f"the container behind {launcher.label}", launcher.unprobeable_reason, required=True)
        elif launcher.unknown:
            why = f"nothing was launched through it, since what {listed(launcher.unknown)} would do is not known"
            why = "it would reject its options" if isinstance(launcher, MpiLauncher) and launcher.foreign else why
            yield Unchecked(f"the ranks behind {launcher.label}", why, required=True)
        elif launcher.modelled and launcher.queues:
            what = "the compute nodes: their files, libraries, GPUs, limits and network, and a real launch"
            why = f"{launcher.label} was not run, since {launcher.modelled}; its model and this host answered instead"
            yield Unchecked(what, why, required=launcher.is_wanted, prominent=True)
        elif launcher.modelled and at < unqueued:
            why = f"{launcher.modelled}; its model and this host answered instead"
            what = f"the hosts behind {launcher.label}"
            yield Unchecked(what, why, required=launcher.convention != "slurm", prominent=True)
    yield from _gaps_of_shell_text(context, group)
    for note in dict.fromkeys(note for note in probe_result.notes if note.kind == "other-script"):
        yield Unchecked(f"`{note.subject}`", "it is not the file that was read on the first host", (note.host,), True)
    stop = next(
        (launcher.stops[branch] for launcher, branch in group.each(ShellTextLauncher) if branch in launcher.stops), None
    )
    explained = bool((probe_result.breakdown and not stop) or {note.kind for note in probe_result.notes} & _EXPLAINING)
    explained = explained or any(each.rule in ("unrunnable-script", "failed-setup") for each in context.errors)
    others_seen = any(each.views for other, each in context.probe_results.items() if other is not group)
    said = "".join(f" ({brief(line, 200)})" for line in probe_result.said.splitlines()[-1:])
    if any(launcher.unprobeable_reason for launcher in group.launchers):
        return
    what = _launch_label(group)
    if stop and not probe_result.views and not explained:
        where = f" at {stop.path}:{stop.line}" if stop.path else ""
        yield Unchecked(what, f"the replay ends before it, with `{stop.program}`{where}{said}", required=True)
    elif group.program.opaque and not explained:
        idle = any(launcher.idle for launcher, _ in group.each(ShellTextLauncher))
        yield Unchecked("the program", group.program.opaque, required=not (idle and others_seen))
    elif not probe_result.views and not explained:
        yield Unchecked(what, f"the replay of the shell text does not reach that line{said}", required=not others_seen)
    elif not probe_result.views and not context.errors:
        # What stopped the launch may be only a warning, as it is where a model answers.
        yield Unchecked(what, "the launch does not get as far as the program", required=True)


def _launch_label(group: Group) -> str:
    """Name a launch by its program and its line. Its arguments may hold credentials."""
    program = name_of("".join(" ".join(group.program.words[:1]).split()[:1]))
    lines = [
        launcher.launches[at]
        for launcher, at in group.each(ShellTextLauncher)
        if launcher.path and at < len(launcher.launches)
    ]
    if lines:
        return f"the launch of `{lines[-1].program}` at {lines[-1].path}:{lines[-1].line}"
    return f"`{program}`" if program and "=" not in program else "the program"


def _gaps_of_shell_text(context: JobContext, group: Group) -> Iterator[Unchecked]:
    # A script that calls itself takes some lines in one run, and others in the next.
    taken = [line for launcher, _ in group.each(ShellTextLauncher) if launcher.path for line in launcher.launches]
    for launcher, branch in group.each(ShellTextLauncher):
        if branch in launcher.looped:
            yield Unchecked(
                "the later turns of the shell's loop", "only the first is replayed", required=launcher.looped[branch]
            )
        elsewhere = {line.line for line in taken if line.path == launcher.path and line not in launcher.launches}
        if others := [each for each in launcher.others if each.line not in elsewhere]:
            yield Unchecked(f"{_name_programs(others)} in {launcher.path or 'the shell text'}", "only set-up is run")
        for line, bypass in launcher.bypassed.items():
            if line.line not in elsewhere:
                yield _describe_bypassed(context, launcher, line, bypass)
        for path in dict.fromkeys(
            each.path for each in launcher.skipped[branch] if each.path not in (None, launcher.path)
        ):
            lines = [each for each in launcher.skipped[branch] if each.path == path]
            yield Unchecked(f"{_name_programs(lines)} in {path}", "only set-up is run")


def _describe_bypassed(context: JobContext, launcher: ShellTextLauncher, line: Statement, bypass: Bypass) -> Unchecked:
    """Describe a launch line that the replay does not reach. That leaves a gap if the real job may reach it."""
    what = f"`{line.program}` at {line.path}:{line.line}"
    reported = {note.subject for probe_result in context.probe_results.values() for note in probe_result.notes}
    if failures := sorted(bypass.failures - reported):
        return Unchecked(what, f"the replay does not reach it, after {listed(failures)} fails", required=True)
    launches = [Skipped(each.program, each.path, each.line, "files") for each in launcher.launches]
    earlier = (each for each in (*launcher.others, *launches) if each.line < line.line)
    if maker := next((each for each in earlier for path in bypass.awaited if could_meet(each, path)), None):
        return Unchecked(what, f"it runs only if a file exists; {maker.label} {MAY_SUPPLY}", required=True)
    return Unchecked(what, "the script does not reach that line")


def _name_programs(lines: list[Skipped]) -> str:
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


def _reads_code_from_input(group: Group) -> bool:
    """Tell whether the ranks of a script's launch line run `python` or `python -`.

    On the command line, a bare `python` asks only about the interpreter.
    """
    program, *arguments = group.program.words or [""]
    operands = [word for word in arguments if word != "-u"]
    is_in_script = any(group.each(ShellTextLauncher))
    return (
        bool(group.numbering)
        and is_python(name_of(program))
        and (operands[:1] == ["-"] or (is_in_script and not operands))
    )


def _gaps_of_host(host: HostContext) -> Iterator[Unchecked]:
    facts = host.view.facts
    for question, why in host.view.refusals.items():
        yield host.unchecked(question.about, why, required=isinstance(question, Basics))
    if facts.program and (why_not := wrapper_reason(facts, host.group.program.words)):
        yield host.unchecked(f"what `{name_of(facts.program.word)}` starts", f"{why_not}, and was not run")
    for load in facts.loads:
        if load.unknown:
            yield host.unchecked("shared libraries", load.unknown, required=False)
    if facts.python and _reads_code_from_input(host.group):
        why = "the launch names no script, so Python reads its program from standard input"
        yield host.unchecked("the Python code", why, required=True)
    elif python := facts.python:
        for gap in python.gaps:
            yield host.unchecked("part of the Python code", gap, required=gap in python.cut_off)

"""The report as text. Colour is always added, and click strips it when the output is not a terminal."""

import re
import textwrap
from collections.abc import Iterator

from click import style

from rankdoctor.model.report import Finding, Passed, Report, Unchecked
from rankdoctor.render import rank_map, stacks, wording
from rankdoctor.render.safe import printable
from rankdoctor.text.wording import counted

_WIDTH = 110
_MOST_CHANGES = 12
_MOST_GROUPS = 5
_MOST_ATTEMPTS = 8
_LONGEST_QUOTE = 120
_LONGEST_REMARK = 260
_AFTER_LAUNCH = ("explain", "inspect")
"""These commands always show their notes and gaps, which are few and are part of what happened to the job."""
_COLOURS = {
    "error": "red",
    "warning": "yellow",
    "note": "cyan",
    "maybe": "yellow",
    "retry": "cyan",
    "pass": "green",
    "fail": "red",
    "incomplete": "yellow",
    "could not check": "yellow",
    "-": "red",
    "+": "green",
}


def to_text(report: Report, verbose: bool = False) -> str:
    """Return the report. Only `verbose` shows notes, long quotations in full, and all that was and was not checked."""
    shown = report.findings
    if not verbose and report.made_by not in _AFTER_LAUNCH:
        shown = [each for each in shown if each.severity != "note"]
    blocks = ["\n".join(_changes(report))] if report.against else []
    if report.made_by == "explain" and (timeline := [*_timeline(report, verbose)]):
        blocks.append("\n".join(timeline))
    with_stacks = stacks.find_owner(report)
    blocks += ["\n".join(_finding(report, each, verbose, each is with_stacks)) for each in shown]
    if report.stacks and with_stacks is None:
        blocks.append("\n".join([style("Where the ranks are", bold=True), *_stack_table(report, verbose, "  ")]))
    if verbose and report.placement:
        rows = map(printable, rank_map.draw(report.placement))
        blocks.append("\n".join([style("Ranks, CPUs and GPUs", bold=True), *rows]))
    if report.command and wording.has_own_command(report):
        heading = style("With all the fixes together", bold=True)
        blocks.append(f"{heading}, this launch checks clean:\n  {_command(report.command)}")
    if report.exclude:
        blocks.append(f"Hosts to exclude, as a value for Slurm's --exclude: {_command((report.exclude,))}")
    verdict = f"{style(report.verdict, fg=_COLOURS[report.verdict], bold=True)}: {printable(wording.tally(report))}"
    coverage = _full_coverage(report) if verbose else _short_coverage(report, len(report.findings) - len(shown))
    return "\n\n".join([*blocks, "\n".join([verdict, *coverage])])


def _timeline(report: Report, verbose: bool) -> Iterator[str]:
    """Yield a line if the logs show no ending, and one for each of the last few attempts if there are several."""
    if report.outcome == "unknown" and not any(each.severity == "error" for each in report.findings):
        yield style(wording.NO_ENDING, bold=True)
    if len(report.attempts) < 2:
        return
    shown = report.attempts if verbose else report.attempts[-_MOST_ATTEMPTS:]
    hidden = "" if shown == report.attempts else f" (the last {len(shown)}; --verbose lists all)"
    yield style(f"The logs hold {len(report.attempts)} runs{hidden}; the last run of a job decides:", bold=True)
    yield from (f"  {printable(_shorten_quotes(wording.attempt(each)))}" for each in shown)


def _changes(report: Report) -> Iterator[str]:
    yield style(printable(wording.changes(report)), bold=True)
    for each in report.changes[:_MOST_CHANGES]:
        yield f"  {style(each.kind, fg='yellow')}: {printable(wording.change(report, each))}"
        yield from (f"      {when}: {printable(v)}" for when, v in (("was", each.before), ("now", each.after)) if v)
    if len(report.changes) > _MOST_CHANGES:
        yield f"  and {len(report.changes) - _MOST_CHANGES} more, which --format json or html lists"


def _finding(report: Report, finding: Finding, verbose: bool, shows_stacks: bool) -> Iterator[str]:
    head = style(f"{finding.severity}[{printable(finding.rule)}]", fg=_COLOURS[finding.severity], bold=True)
    title = finding.title if verbose else _shorten_quotes(finding.title)
    yield f"{head}: {style(printable(title), bold=True)}"
    if finding.location:
        yield f"  --> {printable(wording.location(finding.location))}"
    if where := wording.where(report, finding):
        yield f"  {printable(where)}"
    rows = stacks.join_alike(report.stacks)[:_MOST_GROUPS] if shows_stacks else []
    for label, text in wording.remarks(report, finding):
        if stacks.is_in_table(text, rows):
            continue
        # A quotation from a log is already short, and its middle is the message.
        if label == "note" and not verbose and not report.attempts:
            text = _elide(_shorten_quotes(text), _LONGEST_REMARK)
        indent = "      " if label == "check" else "  "
        yield f"{indent}{_label(label)}: {printable(text)}"
    if shows_stacks:
        yield from _stack_table(report, verbose, "      ")
    for fix in finding.fixes:
        proof = style("proven", fg="green", bold=True) if fix.proof == "proven" else "untested"
        yield f"  {style('help', fg='green')}: {printable(fix.title)} ({proof})"
        if fix.command:
            yield f"      {_command(fix.command)}"
        for place, *lines in map(wording.edit, fix.edits):
            yield f"      {printable(place)}"
            yield from (f"      {style(printable(line), fg=_COLOURS[line[0]])}" for line in lines)


def _stack_table(report: Report, verbose: bool, indent: str) -> Iterator[str]:
    """Yield a row for each of the first few groups of ranks. `verbose` shows every group, and its whole stack."""
    every = list(report.stacks) if verbose else stacks.join_alike(report.stacks)
    groups = every if verbose else every[:_MOST_GROUPS]
    for group, row in zip(groups, stacks.format_table(groups), strict=True):
        yield indent + (style(row, bold=True) if group.at_fault else row)
        if verbose:
            yield from (f"{indent}    {printable(stacks.describe_frame(frame))}" for frame in group.frames)
    if rest := every[len(groups) :]:
        yield f"{indent}{stacks.summarize(rest)}, which --verbose lists"


def _shorten_quotes(text: str) -> str:
    return re.sub(r"`([^`]*)`", lambda quote: f"`{_elide(quote[1], _LONGEST_QUOTE)}`", text)


def _elide(text: str, width: int) -> str:
    """Cut the middle out of a long text. The end is kept, since it has a path's name or an error's reason."""
    if len(text) <= width:
        return text
    kept = (width - 5) // 2
    return f"{text[:kept]} ... {text[-kept:]}"


def _label(label: str) -> str:
    return style(label, fg=_COLOURS[label]) if label in _COLOURS else label


def _command(words: tuple[str, ...]) -> str:
    return style(wording.command(words), bold=True)


def _short_coverage(report: Report, hidden_notes: int) -> Iterator[str]:
    """Yield whatever makes the check incomplete, the main limit of a pass, and a count of the rest."""
    shown = [each for each in report.unchecked if each.required or report.made_by in _AFTER_LAUNCH]
    shown += [each for each in report.unchecked if each.prominent and each not in shown][:1]
    yield from (_gap(report, each) for each in shown)
    hidden = []
    if hidden_notes:
        hidden.append(counted(hidden_notes, "note"))
    if report.passed:
        hidden.append(f"{counted(len({each.what for each in report.passed}), 'check')} that passed")
    if len(report.unchecked) > len(shown):
        hidden.append(f"{counted(len(report.unchecked) - len(shown), 'thing')} not checked")
    if hidden:
        yield f"  --verbose shows {', '.join(hidden)}"


def _full_coverage(report: Report) -> Iterator[str]:
    by_hosts: dict[frozenset[str], list[Passed]] = {}
    for passed in report.passed:
        by_hosts.setdefault(frozenset(passed.hosts), []).append(passed)
    for same in sorted(by_hosts.values(), key=lambda same: -len(same[0].hosts)):
        line = printable(f"passed{wording.on_some(report, same[0].hosts)}: " + "; ".join(each.what for each in same))
        yield textwrap.fill(
            line, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
    yield from (_gap(report, each) for each in report.unchecked)


def _gap(report: Report, unchecked: Unchecked) -> str:
    label, text = wording.gap(report, unchecked)
    return f"  {_label(label)}: {printable(text)}"

"""The report for people. Colour is always added; click takes it out again where the output is no terminal."""

import textwrap
from collections.abc import Iterator

from click import style

from rankdoctor.model.report import Finding, Passed, Report
from rankdoctor.render import wording
from rankdoctor.render.safe import printable

_WIDTH = 110
_MOST_CHANGES = 12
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


def to_text(report: Report) -> str:
    blocks = ["\n".join(_changes(report))] if report.against else []
    blocks += ["\n".join(_finding(report, each)) for each in report.findings]
    if report.command and wording.has_own_command(report):
        heading = style("With all the fixes together", bold=True)
        blocks.append(f"{heading}, this launch checks clean:\n  {_command(report.command)}")
    if report.exclude:
        blocks.append(f"Hosts to leave out, as Slurm's --exclude takes them: {_command((report.exclude,))}")
    return "\n\n".join([*blocks, "\n".join(_summary(report))])


def _changes(report: Report) -> Iterator[str]:
    yield style(printable(wording.changes(report)), bold=True)
    for each in report.changes[:_MOST_CHANGES]:
        yield f"  {style(each.kind, fg='yellow')}: {printable(wording.change(report, each))}"
        yield from (f"      {when}: {printable(v)}" for when, v in (("was", each.before), ("now", each.after)) if v)
    if len(report.changes) > _MOST_CHANGES:
        yield f"  and {len(report.changes) - _MOST_CHANGES} more, which --format json or html lists"


def _finding(report: Report, finding: Finding) -> Iterator[str]:
    head = style(f"{finding.severity}[{printable(finding.rule)}]", fg=_COLOURS[finding.severity], bold=True)
    yield f"{head}: {style(printable(finding.title), bold=True)}"
    if finding.location:
        yield f"  --> {printable(wording.location(finding.location))}"
    if where := wording.where(report, finding):
        yield f"  {printable(where)}"
    for label, text in wording.remarks(report, finding):
        yield f"  {'    ' * (label == 'check')}{_label(label)}: {printable(text)}"
    for fix in finding.fixes:
        proof = style("proven", fg="green", bold=True) if fix.proof == "proven" else "untested"
        yield f"  {style('help', fg='green')}: {printable(fix.title)} ({proof})"
        if fix.command:
            yield f"      {_command(fix.command)}"
        for place, *lines in map(wording.edit, fix.edits):
            yield f"      {printable(place)}"
            yield from (f"      {style(printable(line), fg=_COLOURS[line[0]])}" for line in lines)


def _label(label: str) -> str:
    return style(label, fg=_COLOURS[label]) if label in _COLOURS else label


def _command(words: tuple[str, ...]) -> str:
    return style(wording.command(words), bold=True)


def _summary(report: Report) -> Iterator[str]:
    yield f"{style(report.verdict, fg=_COLOURS[report.verdict], bold=True)}: {printable(wording.tally(report))}"
    by_hosts: dict[frozenset[str], list[Passed]] = {}
    for passed in report.passed:
        by_hosts.setdefault(frozenset(passed.hosts), []).append(passed)
    for same in sorted(by_hosts.values(), key=lambda same: -len(same[0].hosts)):
        line = printable(f"passed{wording.on_some(report, same[0].hosts)}: " + "; ".join(each.what for each in same))
        yield textwrap.fill(
            line, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
    for each in report.unchecked:
        label, text = wording.gap(report, each)
        yield f"  {_label(label)}: {printable(text)}"

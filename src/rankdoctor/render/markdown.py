"""The report as Markdown, for a bug tracker. Text from hosts and files goes in code spans, where it is inert."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rankdoctor.model.report import Fact, Finding, Report, Setup
from rankdoctor.render import stacks, wording
from rankdoctor.render.hosts import folded
from rankdoctor.render.library_tree import indented
from rankdoctor.render.safe import printable

T = TypeVar("T")

MAX_SIZE = 60_000
"""GitHub allows 65,536 characters in an issue."""
_WIDEST = 600
_EXPECTED_VERSIONS = ("MPI", "hwloc", "libfabric")
_HOST_FACTS = ("system", "architecture", "kernel", "C library", "GPUs", "RDMA ports")


def to_markdown(report: Report) -> str:
    """Render the report, and shorten its lists until it fits in `MAX_SIZE`."""
    pages = ("\n\n".join(filter(None, _Page(report, most).blocks())) for most in (12, 6, 3, 1))
    return next((page for page in pages if len(page) <= MAX_SIZE), "") or _Page(report, 1).heading()


class _Page:
    def __init__(self, report: Report, most: int) -> None:
        self._report, self._most = report, most

    def heading(self) -> str:
        report = self._report
        return f"**rankdoctor {_prose(report.version)}: {report.verdict}** ({_prose(wording.tally(report))})"

    def blocks(self) -> Iterator[str]:
        report = self._report
        yield self.heading()
        if report.checked:
            yield _fenced([_cut(wording.command(report.checked), 3000)], "sh")
        if report.against:
            yield f"#### {_prose(wording.changes(report))}"
            yield self._list(
                f"{_prose(wording.change(report, each))}: was {_code(each.before)}, now {_code(each.after)}"
                for each in report.changes
            )
        for finding in report.findings[: self._most]:
            yield from self._finding(finding)
        yield _more(report.findings, self._most, "findings")
        if report.command and wording.has_own_command(report):
            yield "With all the fixes together, this launch checks clean:"
            yield _fenced([wording.command(report.command)], "sh")
        yield from self._stacks()
        yield from self._setups()
        if report.unchecked:
            yield "#### Not checked"
            gaps = (wording.gap(report, each) for each in report.unchecked)
            yield self._list(
                ("" if label == "not checked" else f"**{label}**: ") + _prose(text) for label, text in gaps
            )
        if report.helpdesk:
            yield _prose(report.helpdesk)
        if report.passed:
            yield "Passed: " + _prose("; ".join(dict.fromkeys(each.what for each in report.passed)))

    def _list(self, items: Iterable[str]) -> str:
        every = list(items)
        return "\n".join(f"- {each}" for each in [*every[: self._most], _more(every, self._most)] if each)

    def _finding(self, finding: Finding) -> Iterator[str]:
        yield f"#### {finding.severity}: {_prose(finding.title)}"
        place = [_code(wording.location(finding.location))] if finding.location else []
        yield ", ".join(filter(None, [_code(finding.rule), *place, _prose(wording.where(self._report, finding))]))
        remarks = wording.remarks(self._report, finding)
        yield self._list(("" if label == "note" else f"{label}: ") + _prose(text) for label, text in remarks)
        for fix in finding.fixes[:3]:
            yield f"Fix ({fix.proof}): {_prose(fix.title)}"
            if fix.command:
                yield _fenced([wording.command(fix.command)], "sh")
            if fix.edits:
                yield _fenced([line for each in fix.edits for line in wording.edit(each)], "diff")

    def _stacks(self) -> Iterator[str]:
        groups = self._report.stacks[: self._most]
        if not groups:
            return
        yield "#### Where the ranks are"
        yield _fenced(stacks.format_table(groups))
        if rest := self._report.stacks[self._most :]:
            yield stacks.summarize(rest)
        lines = []
        for group in (each for each in groups if each.frames):
            frames = [f"  {_cut(stacks.describe_frame(frame), 200)}" for frame in group.frames[: 3 * self._most]]
            lines += [f"{stacks.name_group(group)}, innermost call first:", *frames]
            if more := _more(group.frames, len(frames), "frames"):
                lines.append(f"  {more}")
        if lines:
            yield _fenced(lines)

    def _setups(self) -> Iterator[str]:
        programs: dict[str, list[Setup]] = {}
        for setup in self._report.setups:
            programs.setdefault(setup.program, []).append(setup)
        for usual, *others in list(programs.values())[: (self._most + 3) // 4]:
            if not usual.facts:
                yield _fenced(["  " * at + f"{e.name}  {e.path or 'not found'}" for at, e in indented(usual.libraries)])
                continue
            of = f" of {_code(usual.program)}" if len(programs) > 1 else ""
            yield f"#### Environment{of} on {_prose(folded(usual.hosts))}"
            yield _fenced(list(_environment(usual.facts))[: 5 * self._most])
            if odd := [each for each in others if any(fact.odd for fact in each.facts)]:
                yield "Hosts that differ:"
                yield self._list(f"{_prose(folded(each.hosts))}: {_differences(each, usual)}" for each in odd)


def _environment(facts: tuple[Fact, ...]) -> Iterator[str]:
    known = [each for each in facts if each.value is not None]
    versions = {each.what: each.value for each in known if each.kind == "version"}
    rows = [*versions.items(), *((each.what, each.value) for each in known if each.what == "launcher")]
    host = {each.what: each.value for each in known if each.kind == "host"}
    details = [f"kernel {host[name]}" if name == "kernel" else f"{host[name]}" for name in _HOST_FACTS if name in host]
    rows.append(("host", ", ".join(details)))
    of_gpus = ("RCCL",) if "HIP runtime" in versions else ("CUDA runtime", "NVIDIA driver", "NCCL")
    rows.append(("not seen", ", ".join(name for name in (*of_gpus, *_EXPECTED_VERSIONS) if name not in versions)))
    width = max(len(name) for name, _ in rows)
    yield from (_cut(f"{name:<{width}}  {value}") for name, value in rows if value)
    variables = {each.what: each.value for each in known if each.kind == "variable"}
    for name in sorted(variables.keys() | {"LD_LIBRARY_PATH"}, key=lambda name: ("PATH" not in name, name)):
        yield _cut(f"{name}={variables[name]}" if name in variables else f"{name} is not set", 2 * _WIDEST)


def _differences(setup: Setup, usual: Setup) -> str:
    odd = [each for each in setup.facts if each.odd and each not in usual.facts]
    odd.sort(key=lambda each: (each.kind != "version", "_PATH" not in each.what, each.value is None))
    clauses = [
        f"{_code(each.what)} is {_code(each.value)}" if each.value is not None else f"no {_code(each.what)}"
        for each in odd[:4]
    ]
    return "; ".join(filter(None, [*clauses, _more(odd, 4)]))


def _more(items: Sequence[T], shown: int, noun: str = "") -> str:
    return f"and {len(items) - shown} more {noun}".strip() if len(items) > shown else ""


def _cut(text: str, width: int = _WIDEST) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _ticks(text: str, least: int) -> str:
    """Return a run of at least `least` backticks that is longer than any in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(lines: list[str], language: str = "text") -> str:
    body = "\n".join(map(printable, lines))
    return f"{_ticks(body, 3)}{language}\n{body}\n{_ticks(body, 3)}"


def _code(text: str | None) -> str:
    if text is None:
        return "none"
    text = _cut(printable(text)) or " "
    pad = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{pad}{text}{pad}{_ticks(text, 1)}"


_PLAIN = re.compile(r"[(\"']?(?:[A-Za-z\d]+(?:[-_',][A-Za-z\d]+)*|[\d.]*\d|\d\d:\d\d|--?[a-z][a-z-]*)?[)\"',.;:]*")


def _prose(text: str) -> str:
    """Render a message, with every word that is not plain prose in a code span.

    Escapes are not enough, because a tracker would still link `@name`, `#12` or an address.
    """
    parts: list[tuple[bool, str]] = []
    for at, piece in enumerate(re.split(r"`([^`]+)`", _cut(printable(text)))):
        for word in [piece] if at % 2 else filter(None, re.split(r"( +|\)?[,.;:](?= |$))", piece)):
            is_code = bool(at % 2) or not (word.isspace() or _PLAIN.fullmatch(word))
            # Two spans that touch would read as one with a longer delimiter.
            if is_code and parts and parts[-1][0]:
                word = parts.pop()[1] + word
            parts.append((is_code, word))
    return "".join(_code(word) if is_code else word for is_code, word in parts).strip()

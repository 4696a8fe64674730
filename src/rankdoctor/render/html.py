"""The report as one page that loads nothing else. All text enters it through `_tag`, which escapes it."""

import base64
import hashlib
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from urllib.parse import quote

from rankdoctor.model.report import Fact, Finding, Kind, LoadedFile, RankGroup, Report, Setup
from rankdoctor.render import stacks, wording
from rankdoctor.render.hosts import folded
from rankdoctor.render.library_tree import indented
from rankdoctor.render.safe import printable
from rankdoctor.text.wording import brief, counted

MAX_COLUMNS = 30
MAX_TREES = 20
MAX_GROUPS = 200
_LONG_NAMES = 40
_SAME = "\N{MIDDLE DOT}"


class _Markup(str):
    """A string that is already HTML, and is not escaped again."""


def _tag(name: str, /, *children: str, **attributes: str) -> _Markup:
    """Build an element, and escape its children and attributes. The keyword `kind` sets the `class` attribute."""
    named = {"class" if key == "kind" else key.replace("_", "-"): value for key, value in attributes.items() if value}
    start = "".join(f' {key}="{escape(printable(value))}"' for key, value in named.items())
    return _Markup(f"<{name}{start}>" + (f"{_joined(*children)}</{name}>" if name not in ("input", "meta") else ""))


def _joined(*children: str) -> _Markup:
    return _Markup("".join(each if isinstance(each, _Markup) else escape(printable(each)) for each in children))


def _prose(text: str) -> _Markup:
    """Turn the backticked parts of a message into code elements."""
    return _joined(*(_tag("code", each) if at % 2 else each for at, each in enumerate(re.split(r"`([^`]+)`", text))))


def _pre(*lines: str) -> _Markup:
    return _tag("pre", _Markup("\n".join(map(_joined, lines))))


def to_html(report: Report) -> str:
    style, script = ((Path(__file__).parent / "page" / name).read_text() for name in ("style.css", "filter.js"))
    allowed = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in (style, script)]
    policy = "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'".format(*allowed)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=policy),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"rankdoctor: {report.verdict}"),
        _tag("style", _Markup(style)),
    )
    body = _tag("body", _Markup("\n".join(_body(report))), _tag("script", _Markup(script)))
    return "<!doctype html>\n" + _tag("html", head, body, lang="en").encode("ascii", "xmlcharrefreplace").decode()


def _body(report: Report) -> Iterator[_Markup]:
    yield _tag("h1", _tag("b", report.verdict, kind=report.verdict), f": {wording.tally(report)}")
    if report.checked:
        yield _pre(wording.command(report.checked))
    if report.against:
        yield from _changes(report)
    yield from (_finding(report, each) for each in report.findings)
    if report.command and wording.has_own_command(report):
        yield _tag("p", "With all the fixes together, this launch checks clean:")
        yield _pre(wording.command(report.command))
    if report.exclude:
        yield _tag("p", "Hosts to exclude, as a value for Slurm's --exclude: ", _tag("code", report.exclude))
    if report.stacks:
        yield from _stack_tree(report)
    if any(each.facts for each in report.setups):
        yield from _hosts(report)
    yield from _trees(report)
    if report.unchecked:
        gaps = (": ".join(wording.gap(report, each)) for each in report.unchecked)
        yield _joined(_tag("h2", "Not checked"), _tag("ul", *(_tag("li", _prose(each)) for each in gaps)))
    if report.passed:
        passed = (each.what + wording.on_some(report, each.hosts) for each in report.passed)
        yield _joined(_tag("h2", "Passed"), _tag("ul", *(_tag("li", _prose(each)) for each in passed)))
    if report.helpdesk:
        yield _tag("p", report.helpdesk)
    yield _tag("p", _tag("small", f"rankdoctor {report.version}, {report.made_by}"))


def _changes(report: Report) -> Iterator[_Markup]:
    yield _tag("h2", wording.changes(report))
    rows = []
    for change in report.changes:
        what = _tag("th", f"{change.kind}: ", _prose(wording.change(report, change)))
        rows.append(_tag("tr", what, _tag("td", change.before or "none"), _tag("td", change.after or "none")))
    if rows:
        yield _table([_tag("th", each) for each in ("what", "was", "now")], rows)


def _table(heads: list[_Markup], rows: list[_Markup]) -> _Markup:
    return _tag("div", _tag("table", _tag("thead", _tag("tr", *heads)), _tag("tbody", *rows)), kind="scroll")


def _finding(report: Report, finding: Finding) -> _Markup:
    place = wording.location(finding.location) if finding.location else None
    remarks = wording.remarks(report, finding)
    parts = [
        _tag("h3", _tag("b", finding.severity), " ", _prose(finding.title)),
        _tag("small", ", ".join(filter(None, [finding.rule, place, wording.where(report, finding)]))),
        _tag("ul", *(_tag("li", "" if label == "note" else f"{label}: ", _prose(text)) for label, text in remarks)),
    ]
    for fix in finding.fixes:
        parts.append(_tag("p", _tag("b", f"{fix.proof} fix", kind=fix.proof), " ", _prose(fix.title)))
        if fix.command:
            parts.append(_pre(wording.command(fix.command)))
        parts += [_pre(*wording.edit(each)) for each in fix.edits]
    return _tag("article", *parts, kind=finding.severity)


def _stack_tree(report: Report) -> Iterator[_Markup]:
    yield _tag("h2", "Where the ranks are")
    key = "The stacks are merged from the outermost call inwards, and fork where the ranks diverge."
    if any(group.at_fault for group in report.stacks):
        key += " The marked branch is at fault."
    yield _tag("p", _tag("small", key))
    yield _tag("ul", *map(_branch, stacks.merge_stacks(report.stacks[:MAX_GROUPS])), kind="stacks")
    if rest := report.stacks[MAX_GROUPS:]:
        yield _tag("p", f"{stacks.summarize(rest)}, which --format json lists")


def _branch(branch: stacks.Branch) -> _Markup:
    own = {group.location for group in branch.groups}
    frames = []
    for frame in branch.frames:
        place = _tag("small", stacks.name_file(frame, whole_path=True))
        frames.append(_tag("div", _tag("code", frame.function), " ", place, kind="own" if frame in own else ""))
    head = _tag("div", _tag("b", stacks.name_group(*branch.groups)), " ", _tag("small", _on_hosts(branch.groups)))
    ends = [_stack_end(group, names_ranks=len(branch.groups) > 1) for group in branch.ends]
    forks = [_tag("ul", *map(_branch, branch.forks))] if branch.forks else []
    is_odd = all(group.at_fault for group in branch.groups)
    return _tag("li", _tag("div", head, *frames, *ends, kind="calls error" if is_odd else "calls"), *forks)


def _stack_end(group: RankGroup, names_ranks: bool) -> _Markup:
    parts: list[str] = [f"{stacks.name_group(group)}: "] if names_ranks else []
    parts += [_tag("b", group.state), ": ", _prose(group.activity)]
    if group.code:
        parts += [", at ", _tag("code", group.code)]
    return _tag("div", *parts, kind="end error" if group.at_fault else "end")


def _on_hosts(groups: list[RankGroup]) -> str:
    hosts = folded(host for group in groups for host in group.hosts)
    return f"on {brief(hosts)}" if hosts else ""


def _hosts(report: Report) -> Iterator[_Markup]:
    yield _tag("h2", "Hosts")
    if len(report.hosts) > 1:
        yield _map(report)
        yield _tag("input", id="host", type="search", placeholder="find a host", aria_label="find a host")
    programs: dict[str, list[Setup]] = {}
    for setup in report.setups:
        programs.setdefault(setup.program, []).append(setup)
    for program, setups in programs.items():
        if len(programs) > 1:
            yield _tag("h3", _tag("code", program))
        yield from _grid(setups)


def _map(report: Report) -> _Markup:
    """Draw one mark for each host. An error that every host has marks none of them."""
    marks = dict.fromkeys(report.hosts, ("", ""))
    for setup in report.setups:
        if any(fact.odd for fact in setup.facts):
            marks |= dict.fromkeys(setup.hosts, ("warning", ": differs from the others"))
    for finding in report.findings:
        if finding.severity == "error" and set(finding.hosts) != set(report.hosts):
            marks |= dict.fromkeys(finding.hosts, ("error", f": {finding.rule}"))
    named = [each.hosts for each in report.findings] + [each.hosts for each in report.unchecked]
    silent = {host for hosts in named for host in hosts} - set(report.hosts)
    marks |= dict.fromkeys(silent, ("incomplete", ": no answer"))
    ordered = sorted(marks.items(), key=lambda pair: (len(pair[0]), pair[0]))
    cells = (_tag("a", kind=kind, title=host + why, href=f"#{quote(printable(host))}") for host, (kind, why) in ordered)
    key = "One mark for each host. Amber: differs from the others. Red: has an error of its own. Hollow: no answer."
    return _joined(_tag("div", *cells, kind="map"), _tag("p", _tag("small", key)))


def _grid(setups: list[Setup]) -> Iterator[_Markup]:
    """Draw a table with a row for each set of identical hosts, and a column for each fact in which any differ."""
    differing = list(dict.fromkeys((fact.kind, fact.what) for setup in setups for fact in setup.facts if fact.odd))
    columns = differing[:MAX_COLUMNS]
    usual = {(each.kind, each.what): each for each in setups[0].facts}
    oddest_first = sorted(setups[1:], key=lambda each: -sum(fact.odd for fact in each.facts))
    if differing:
        heads = [_tag("th", _tag("small", kind), " ", _prose(what)) for kind, what in columns]
        rows = [_row(setups[0], columns, {}), *(_row(each, columns, usual) for each in oddest_first)]
        yield _table([_tag("th", "hosts"), *heads], rows)
        yield _tag("p", _tag("small", f"{_SAME} means the same as in the first row."))
    if len(differing) > MAX_COLUMNS:
        yield _tag("p", "They also differ in ", _prose(", ".join(what for _, what in differing[MAX_COLUMNS:])))
    common = [each for each in setups[0].facts if (each.kind, each.what) not in differing and each.value is not None]
    table = _tag("table", *(_tag("tr", _tag("th", _prose(each.what)), _tag("td", each.value or "")) for each in common))
    hosts = folded(host for each in setups for host in each.hosts)
    yield _tag(
        "details",
        _tag("summary", f"{counted(len(common), 'fact')} that hold for {hosts}"),
        table,
        open="" if differing else "open",
    )


def _row(setup: Setup, columns: list[tuple[Kind, str]], usual: dict[tuple[Kind, str], Fact]) -> _Markup:
    facts = {(each.kind, each.what): each for each in setup.facts}
    cells = []
    for column in columns:
        fact = facts.get(column)
        value = "not read" if fact is None else "none" if fact.value is None else fact.value
        if fact and not fact.odd and fact == usual.get(column):
            cells.append(_tag("td", _SAME, kind="same", title=value))
        else:
            cells.append(_tag("td", value, kind="odd" if fact and fact.odd else "same"))
    names = folded(setup.hosts)
    head = _tag("details", _tag("summary", f"{len(setup.hosts)} hosts"), names) if len(names) > _LONG_NAMES else names
    return _tag("tr", _tag("th", head), *cells, data_hosts=" ".join(setup.hosts))


def _trees(report: Report) -> Iterator[_Markup]:
    trees: dict[tuple[str, tuple[LoadedFile, ...]], list[str]] = {}
    for setup in (each for each in report.setups if each.libraries):
        trees.setdefault((setup.program, setup.libraries), []).extend(setup.hosts)
    if trees:
        yield _tag("h2", "Libraries")
    shown = next((at for at, (_, files) in enumerate(trees) if not all(each.path for each in files)), 0)
    for at, ((program, files), hosts) in enumerate(list(trees.items())[:MAX_TREES]):
        lines = (
            _joined(
                _tag("small", "\N{BOX DRAWINGS LIGHT VERTICAL}  " * depth),
                _tag("b", file.name, kind="" if file.path else "missing"),
                f"  {file.path or 'not found'}  ",
                _tag("small", file.via or ""),
            )
            for depth, file in indented(files)
        )
        summary = _tag(
            "summary",
            _tag("code", program),
            f" on {folded(hosts)}" if hosts else "",
            f": {counted(len(files), 'file')}",
        )
        is_open = at == shown and (len(files) <= 40 or not hosts)
        yield _tag("details", summary, _pre(*lines), open="open" if is_open else "", data_hosts=" ".join(hosts))
    if len(trees) > MAX_TREES:
        yield _tag("p", f"and {len(trees) - MAX_TREES} more trees, which apply to fewer hosts")

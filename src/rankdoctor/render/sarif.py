"""The report as SARIF 2.1.0, in the form that GitHub's code scanning accepts."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from rankdoctor.model.report import Edit, Finding, Fix, Location, Report
from rankdoctor.probe.secrets import MASK
from rankdoctor.render import wording
from rankdoctor.render.safe import printable

Json = dict[str, Any]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_NO_FILE = ("-", "-c", "<stdin>")


def to_sarif(report: Report, manuals: Mapping[str, str], root: str) -> str:
    """Render the report as SARIF.

    `manuals` has each rule's manual page. Files under the directory `root` are named relative to it.
    """
    firsts = {each.rule: each for each in reversed(report.findings)}
    names = sorted(firsts)
    rules = [_rule(firsts[name], manuals.get(name) or firsts[name].title) for name in names]
    run = {
        "tool": {"driver": {"name": "rankdoctor", "version": report.version, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": list(_notifications(report))}],
        "results": [_result(report, each, root) | {"ruleIndex": names.index(each.rule)} for each in report.findings],
        "properties": {"verdict": report.verdict},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(finding: Finding, manual: str) -> Json:
    summary, *rest = (" ".join(each.split()) for each in manual.strip().split("\n\n"))
    return {
        "id": finding.rule,
        "name": finding.rule.title().replace("-", ""),
        "shortDescription": _text(summary[:500]),
        "fullDescription": _text(" ".join([summary, *rest[:1]])[:900]),
        "help": _text(*manual.split("\n")),
        "defaultConfiguration": {"level": finding.severity},
        "properties": {"tags": [finding.category]},
    }


def _result(report: Report, finding: Finding, root: str) -> Json:
    lines = [finding.title, wording.where(report, finding)]
    lines += [f"{label}: {text}" for label, text in wording.remarks(report, finding)]
    for fix in finding.fixes:
        lines.append(f"help: {fix.title} ({fix.proof})" + (f": {wording.command(fix.command)}" if fix.command else ""))
    cited = [(Location(e.path, e.line or 1, 1), e.text) for e in finding.evidence if e.path and e.path not in _NO_FILE]
    related = [
        {"id": number, **_location(place, root), "message": _text(text)} for number, (place, text) in enumerate(cited)
    ]
    result = {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _text(*filter(None, lines)),
        "locations": [_location(_main_place(report, finding, [place for place, _ in cited]), root)],
        "relatedLocations": related,
        "fixes": [_fix(fix, root) for fix in dict.fromkeys(finding.fixes) if _applies(report, fix)],
        "properties": {"category": finding.category, "confidence": finding.confidence, "hosts": finding.hosts},
    }
    return {name: value for name, value in result.items() if value}


def _main_place(report: Report, finding: Finding, cited: list[Location]) -> Location:
    """Choose a location for the finding. Code scanning rejects a result that has none."""
    scripts = (word for word in report.checked or () if re.fullmatch(r"[^\s=]+\.(py|sh|sbatch|slurm)", word))
    others = (Location(path, 1, 1) for path in (*report.files, *scripts) if path not in _NO_FILE)
    own = [finding.location] if finding.location and finding.location.path not in _NO_FILE else []
    return next(iter([*own, *cited, *others]), Location(".", 1, 1))


def _location(place: Location, root: str) -> Json:
    region = {"startLine": max(place.line, 1), "startColumn": max(place.column, 1)}
    return {"physicalLocation": {"artifactLocation": _artifact(place.path, root), "region": region}}


def _artifact(path: str, root: str) -> Json:
    whole = os.path.normpath(os.path.join(root, path))
    if os.path.commonpath([whole, root]) != root:
        return {"uri": f"file://{quote(os.fsencode(whole))}"}
    return {"uri": quote(os.fsencode(os.path.relpath(whole, root))), "uriBaseId": "%SRCROOT%"}


def _applies(report: Report, fix: Fix) -> bool:
    """Return whether the fix's edits can be offered. A masked or anonymised edit would damage the file."""
    unusable = (each.host or each.path in _NO_FILE or MASK in each.old + each.new for each in fix.edits)
    return bool(fix.edits) and not report.anonymized and not any(unusable)


def _fix(fix: Fix, root: str) -> Json:
    changes = [
        {
            "artifactLocation": _artifact(path, root),
            "replacements": [_replacement(each) for each in fix.edits if each.path == path],
        }
        for path in dict.fromkeys(each.path for each in fix.edits)
    ]
    return {"description": _text(fix.title), "artifactChanges": changes}


def _replacement(edit: Edit) -> Json:
    *whole, last = edit.old.split("\n")
    region = {
        "startLine": edit.line,
        "startColumn": edit.column,
        "endLine": edit.line + len(whole),
        "endColumn": (1 if whole else edit.column) + len(last),
    }
    return {"deletedRegion": region, "insertedContent": {"text": edit.new}}


def _notifications(report: Report) -> Iterator[Json]:
    for gap in report.unchecked:
        yield {"level": "warning" if gap.required else "note", "message": _text(": ".join(wording.gap(report, gap)))}
    for each in report.changes:
        yield {
            "level": "note",
            "message": _text(f"{wording.change(report, each)}: {each.before or 'none'} -> {each.after or 'none'}"),
        }


def _text(*lines: str) -> Json:
    """Build a SARIF message. Double its braces, as section 3.11.5 requires, and break `[text](target)`, a link."""
    text = "\n".join(map(printable, lines))
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text).replace("](", "] (")}

"""Joins the findings from a script's text with those from its ranks, so that a fault that both show is one finding."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from rankdoctor.engine.discovery import load_rule, rule_ids
from rankdoctor.engine.judge import is_as_severe
from rankdoctor.model.report import Finding

_SAME_FAULT = {
    "absent-nodes": ("conflicting-counts",),
    "broken-search-path": ("literal-variable",),
    "unstartable-job": ("invalid-directive",),
    "unrunnable-script": ("rejected-script", "invalid-directive", "invalid-syntax", "late-output-folder"),
}
"""For a rule that reads ranks, the rules that find the same faults in a script's text under another id."""


def with_counterparts(ignored: Collection[str]) -> set[str]:
    """Return the ignored rules, and the rules that would report the same faults from a script's text."""
    return set(ignored).union(*(_SAME_FAULT.get(rule, ()) for rule in ignored))


def merge_findings(observed: Sequence[Finding], linted: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Return the observed findings that `linted` does not cover, and `linted` with the others merged into it.

    The launches of both must be numbered alike.
    """
    merged, remaining = list(linted), []
    for finding in observed:
        same = [at for at, each in enumerate(linted) if _is_same_fault(finding, each)]
        if same:
            best = max(same, key=lambda at: (_on_same_line(finding, linted[at]), finding.subject == linted[at].subject))
            merged[best] = _merge(finding, merged[best])
        elif not any(_explains(cause, finding) for cause in linted):
            remaining.append(finding)
    return remaining, merged


def _is_same_fault(observed: Finding, linted: Finding) -> bool:
    if None not in (observed.launch, linted.launch) and observed.launch != linted.launch:
        return False
    if linted.rule in _SAME_FAULT.get(observed.rule, ()):
        if observed.rule == "unstartable-job":
            return observed.subject == "other" and linted.severity == "error"
        if observed.rule == "absent-nodes":
            return linted.category == observed.category
        if observed.rule == "broken-search-path":
            return "unexpanded" in observed.title and str(linted.subject) in observed.title
        # That rule covers several faults. Only the one about the log's directory has no place in the script.
        if observed.location is None and observed.hosts:
            unexpanded = ("/~/" if linted.subject == "~" else f"${linted.subject}", f"${{{linted.subject}}}")
            is_cause = linted.rule == "invalid-directive" and any(each in f"{observed.subject}/" for each in unexpanded)
            return is_cause or linted.rule == "late-output-folder"
        if linted.rule == "late-output-folder":
            return False
        return _in_same_file(observed, linted) and (
            linted.rule != "invalid-directive" or _on_same_line(observed, linted)
        )
    if observed.rule != linted.rule:
        return False
    one, other = observed.subject, linted.subject
    if not one or not other or _on_same_line(observed, linted):
        return True
    # A rule may call one setting by its option in the text and by its variable in the ranks, or add a file's directory.
    return one.endswith(other) or other.endswith(one) or one.isupper() != other.isupper()


def _in_same_file(one: Finding, other: Finding) -> bool:
    return bool(one.location and other.location and one.location.path == other.location.path)


def _on_same_line(one: Finding, other: Finding) -> bool:
    return bool(
        one.location and other.location and _in_same_file(one, other) and one.location.line == other.location.line
    )


def _explains(cause: Finding, observed: Finding) -> bool:
    """Tell whether an observed finding is only a consequence of a fault in the script's text."""
    if cause.rule == "broken-continuation" and (observed.subject or "").isspace():
        return True  # The space after the backslash has become the name of the program or script.
    is_consequence = cause.rule in rule_ids() and observed.rule in load_rule(cause.rule).explains
    return is_consequence and cause.launch == observed.launch and is_as_severe(cause, observed)


def _merge(observed: Finding, linted: Finding) -> Finding:
    """Make one finding with the rule and the line that `lint` gives, and the higher of the two severities."""
    is_worse = not is_as_severe(linted, observed)
    if is_worse or (observed.rule == linted.rule and observed.severity == linted.severity):
        main, other = observed, linted
    else:
        main, other = linted, observed
    evidence = list(main.evidence)
    if main is linted and observed.severity == linted.severity:
        evidence += [each for each in observed.evidence if each not in evidence]
    has_correction = any(fix.command or fix.edits for fix in main.fixes)
    corrections = [fix for fix in other.fixes if fix.command or (fix.edits and not has_correction)]
    advice = [fix for fix in main.fixes if all(fix.title != each.title for each in corrections)]
    return replace(
        main,
        rule=linted.rule,
        location=linted.location,
        hosts=tuple(dict.fromkeys((*linted.hosts, *observed.hosts))),
        ranks=tuple(sorted({*linted.ranks, *observed.ranks})),
        evidence=tuple(evidence),
        fixes=(*main.fixes, *corrections) if has_correction else (*corrections, *advice),
    )

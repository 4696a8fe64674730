"""Score the outcomes, and make the lines that the benchmark prints."""

import re

from benchmarks.matrix.scoring import summary
from benchmarks.matrix.totals import share

CHECKS = ("check", "check --submit")
COMMANDS = (*CHECKS, "lint", "explain", "inspect")


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def names_cause(case, finding):
    """Say whether a finding's title, subject or evidence states the case's cause."""
    said = [finding["title"], finding.get("subject") or "", *(each["text"] for each in finding.get("evidence", []))]
    return finding["rule"] != "no-report" and bool(re.search(case.named_by, " ".join(said), re.IGNORECASE | re.DOTALL))


def naming(outcome):
    """Return the commands with an error or a warning that names the cause."""
    return [
        command
        for command, report in outcome.reports.items()
        if any(names_cause(outcome.case, finding) for finding in problems(report))
    ]


def remarks(outcome):
    """Return what is wrong with the reports on a case."""
    case, found = outcome.case, naming(outcome) if outcome.case.cause else []
    if not case.cause:
        wrong = [name for name, report in outcome.reports.items() if problems(report) or report["verdict"] != "pass"]
    elif found:
        due = {"login": CHECKS, "nodes": CHECKS[1:], "no": ()}[case.knowable]
        wrong = [name for name in due if name not in found]
    else:
        wrong = list(outcome.reports)
    lines = [
        f"{name}: {'; '.join(map(summary, problems(outcome.reports[name]))) or outcome.reports[name]['verdict']}"
        for name in wrong
    ]
    return lines + [f"a proven fix fails: {fix}" for fix, run in outcome.fixes if not run.worked(case)]


def line(outcome):
    details = [outcome.invalid] if outcome.invalid else remarks(outcome)
    state = "INVALID" if outcome.invalid else "MISS" if details else "ok"
    return "\n          ".join([f"{state:8}{outcome.case.name}", *details])


def totals(outcomes):
    valid = [outcome for outcome in outcomes if not outcome.invalid]
    tickets = [naming(outcome) for outcome in valid if outcome.case.cause]
    knowable = [naming(outcome) for outcome in valid if outcome.case.knowable != "no"]
    healthy = [outcome.reports for outcome in valid if not outcome.case.cause]
    fixes = [run.worked(outcome.case) for outcome in valid for _, run in outcome.fixes]
    lines = [f"some command names the cause: {share(sum(map(bool, tickets)), len(tickets))}"]
    lines += [f"  {name}: {sum(name in found for found in tickets)}" for name in COMMANDS]
    lines.append("of the causes that can be known before the job starts:")
    lines += [f"  {name}: {share(sum(name in found for found in knowable), len(knowable))}" for name in CHECKS]
    lines.append(f"of {len(healthy)} healthy scripts:")
    for name in (*CHECKS, "lint"):
        warned = sum(bool(problems(reports[name])) for reports in healthy)
        incomplete = sum(reports[name]["verdict"] == "incomplete" for reports in healthy)
        lines.append(f"  {name}: {warned} with an error or a warning, {incomplete} incomplete")
    return [*lines, f"proven fixes that work: {share(sum(fixes), len(fixes))}"]

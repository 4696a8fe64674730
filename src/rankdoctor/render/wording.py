"""The phrases that the text, Markdown, HTML and SARIF formats share. None of them is escaped."""

from collections import Counter

from rankdoctor.model.report import Attempt, Change, Edit, Evidence, Finding, Location, Report, Unchecked
from rankdoctor.render.hosts import folded, ranges
from rankdoctor.text.wording import counted, plural
from rankdoctor.text.words import quoted

NO_ENDING = (
    "The log does not show how the job ended. `rankdoctor inspect JOBID` asks Slurm, and samples a job that still runs."
)


def tally(report: Report) -> str:
    """Return how many findings there are and what was examined: `1 error; looked at 4 ranks on gpu[01-02]`."""
    counts = Counter(each.severity for each in report.findings)
    found = ", ".join(counted(counts[name], name) for name in ("error", "warning", "note") if counts[name])
    examined = []
    if report.files:
        examined.append(report.files[0] if len(report.files) == 1 else counted(len(report.files), "file"))
    if report.ranks:
        examined.append(f"{counted(report.ranks, 'rank')} on {folded(report.hosts)}")
    elif report.hosts:
        examined.append(folded(report.hosts))
    found = report.summary or found or "no fault found"
    return f"{found}; looked at {' and '.join(examined)}" if examined else found


def where(report: Report, finding: Finding) -> str:
    """Return the finding's hosts, ranks and launch line, and say so if its cause is uncertain."""
    parts = []
    if finding.hosts:
        parts.append(f"on {folded(finding.hosts)}")
        if set(finding.hosts) < set(report.hosts):
            parts[0] += f" ({len(finding.hosts)} of {len(report.hosts)} hosts)"
    if finding.ranks:
        parts.append(f"{plural(len(finding.ranks), 'rank')} {ranges(finding.ranks)}")
    if finding.launch:
        parts.append(f"launch line {finding.launch + 1}")
    if finding.confidence != "confirmed":
        parts.append(f"cause not confirmed ({finding.confidence})")
    return ", ".join(parts)


def location(place: Location) -> str:
    if place.path == "-c":
        return f"line {place.line} of the code given with -c"
    return f"{place.path}:{place.line}:{place.column}"


def evidence(seen: Evidence) -> str:
    if seen.path is None:
        return seen.text
    if seen.path == "-c":
        return f"line {seen.line} of the code given with -c {seen.text}"
    return f"{seen.path}{f':{seen.line}' if seen.line else ''} {seen.text}"


def retry(report: Report, finding: Finding) -> str | None:
    if finding.retry == "without-hosts":
        return f"may work without {folded(finding.hosts) or 'the host at fault'}"
    if finding.retry == "yes":
        return "may work with no change"
    return "will fail again with no change" if finding.retry == "no" and report.made_by == "explain" else None


def edit(change: Edit) -> list[str]:
    """Return the edit's place, followed by its lines as in a diff."""
    remarks = f" on {change.host}" if change.host else ""
    if not change.safe:
        remarks += " (needs review)"
    sides = (("-", change.old), ("+", change.new))
    lines = (f"{sign} {line.expandtabs(4)}" for sign, text in sides for line in text.splitlines())
    return [f"{change.path}:{change.line}:{change.column}{remarks}", *lines]


def has_own_command(report: Report) -> bool:
    """Tell whether the command with all the fixes is one that no single fix shows."""
    shown = {fix.command for each in report.findings for fix in each.fixes if fix.proof == "proven"}
    return bool(report.command) and shown != {report.command}


def command(words: tuple[str, ...]) -> str:
    """Quote the words as a shell reads them, with no control character left to act on a terminal."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if word.isprintable():
        return quoted(word)
    escaped = (c if c.isprintable() and c not in "'\\" else _bytes(c) for c in word)
    return f"$'{''.join(escaped)}'"


def _bytes(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))


def changes(report: Report) -> str:
    if not report.changes:
        return f"nothing that was compared has changed since {report.against}"
    order = ", most suspect first" if len(report.changes) > 1 else ""
    return f"{counted(len(report.changes), 'change')} since {report.against}{order}"


def change(report: Report, each: Change) -> str:
    what = f"`{each.what}`" if each.kind in ("library", "package", "variable") else each.what
    verb = "is new" if each.before is None else "is gone" if each.after is None else "has changed"
    return f"{what} {verb}{on_some(report, each.hosts)}"


def gap(report: Report, each: Unchecked) -> tuple[str, str]:
    """Return the label and the text of an unchecked entry."""
    label = "could not check" if each.required else "not checked"
    return label, f"{each.what}{on_some(report, each.hosts)}: {each.why}"


def on_some(report: Report, hosts: tuple[str, ...]) -> str:
    """Return " on HOSTS", or nothing if these are all the report's hosts."""
    return f" on {folded(hosts)}" if hosts and set(hosts) != set(report.hosts) else ""


def remarks(report: Report, finding: Finding) -> list[tuple[str, str]]:
    """Return the labelled lines between a finding's place and its fixes."""
    lines = [("note", evidence(each)) for each in finding.evidence]
    for candidate in finding.candidates:
        lines += [("maybe", candidate.title), ("check", candidate.check)]
    if advice := retry(report, finding):
        lines.append(("retry", advice))
    return lines


def attempt(run: Attempt) -> str:
    """Return a line on one run of a job: `job.out:12 failed: rank 1 was killed`."""
    return f"{run.path}:{run.line} {run.outcome}: {run.title}"

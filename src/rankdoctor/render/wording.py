"""The phrases that all the formats for people have in common. None of them is escaped."""

from collections import Counter

from rankdoctor.model.report import Change, Edit, Evidence, Finding, Location, Report, Unchecked
from rankdoctor.render.hosts import folded, ranges
from rankdoctor.text.words import quoted


def tally(report: Report) -> str:
    counts = Counter(each.severity for each in report.findings)
    parts = [count(counts[name], name) for name in ("error", "warning", "note") if counts[name]]
    files = report.files[0] if len(report.files) == 1 else count(len(report.files), "file")
    hosts = f"{count(report.ranks, 'rank')} on " * bool(report.ranks) + folded(report.hosts)
    seen = " and ".join(filter(None, [files * bool(report.files), hosts]))
    return "; ".join(filter(None, [", ".join(parts) or "no fault found", seen and f"looked at {seen}"]))


def where(report: Report, finding: Finding) -> str:
    parts = [f"on {folded(finding.hosts)}"] * bool(finding.hosts)
    if set(finding.hosts) < set(report.hosts) and finding.hosts:
        parts[0] += f" ({len(finding.hosts)} of {len(report.hosts)} hosts)"
    parts += [f"rank{'s' * (len(finding.ranks) > 1)} {ranges(finding.ranks)}"] * bool(finding.ranks)
    parts += [f"launch line {(finding.launch or 0) + 1}"] * bool(finding.launch)
    parts += [f"{finding.confidence}, not confirmed"] * (finding.confidence != "confirmed")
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
    """Its place, then its lines as in a diff."""
    remarks = f" on {change.host}" * bool(change.host) + " (needs review)" * (not change.safe)
    sides = (("-", change.old), ("+", change.new))
    lines = (f"{sign} {line.expandtabs(4)}" for sign, text in sides for line in text.splitlines())
    return [f"{change.path}:{change.line}:{change.column}{remarks}", *lines]


def has_own_command(report: Report) -> bool:
    """Whether the command with all the fixes is one that no single fix shows."""
    shown = {fix.command for each in report.findings for fix in each.fixes if fix.proof == "proven"}
    return bool(report.command) and shown != {report.command}


def command(words: tuple[str, ...]) -> str:
    """As a shell reads it back, with no control character left to act on a terminal."""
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
    order = ", most suspect first" * (len(report.changes) > 1)
    return f"{count(len(report.changes), 'change')} since {report.against}{order}"


def change(report: Report, each: Change) -> str:
    what = f"`{each.what}`" if each.kind in ("library", "package", "variable") else each.what
    verb = "is new" if each.before is None else "is gone" if each.after is None else "has changed"
    return f"{what} {verb}{on_some(report, each.hosts)}"


def gap(report: Report, each: Unchecked) -> tuple[str, str]:
    """Its label, and the rest."""
    label = "could not check" if each.required else "not checked"
    return label, f"{each.what}{on_some(report, each.hosts)}: {each.why}"


def on_some(report: Report, hosts: tuple[str, ...]) -> str:
    return f" on {folded(hosts)}" if hosts and set(hosts) != set(report.hosts) else ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def remarks(report: Report, finding: Finding) -> list[tuple[str, str]]:
    """The labelled lines between a finding's place and its fixes."""
    lines = [("note", evidence(each)) for each in finding.evidence]
    for candidate in finding.candidates:
        lines += [("maybe", candidate.title), ("check", candidate.check)]
    return lines + [("retry", advice) for advice in [retry(report, finding)] if advice]

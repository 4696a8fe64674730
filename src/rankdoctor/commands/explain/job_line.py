"""`explain --job`: ties the cause to a line of the job file, and adds what `lint` finds in that file."""

import re
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from rankdoctor.commands import lint
from rankdoctor.commands.lint.inputs import MAX_BYTES
from rankdoctor.engine.judge import is_as_severe
from rankdoctor.launch.job import starts_ranks
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Evidence, Finding, Private, Unchecked
from rankdoctor.redact.private import unusual
from rankdoctor.text.source import Source, Span

_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#(?!SBATCH\b).*")
_SETTINGS = re.compile(r"(?<![\w-])(?:--[a-z][\w-]+|[A-Z][A-Z\d]+_[A-Z\d_]+)")
_WORD = re.compile(r"(?<![\w./-])(?<!bin/env )[\w./-]+(?![\w./=:-])")
_NOT_THE_LAUNCH = re.compile(r"(?:echo|which|export|source|module|conda|\w+=\S*\$\()")
_SHELL_LAUNCHERS = ("env", "bash", "sh", "time", "timeout", "nice", "sudo")


class JobFile:
    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
            self._source = Source(path, file.read(MAX_BYTES))
        self._code = _COMMENT.sub(lambda found: " " * len(found[0]), self._source.text)
        self.private: list[Private] = []
        """The values from the file that the findings quote, and that the report must mask."""

    def add_to(
        self, logged: list[Finding], ignored: Collection[str], has_succeeded: bool
    ) -> tuple[list[Finding], list[Unchecked]]:
        """Return the log's findings, the first of them tied to a line, and then the other findings of `lint`."""
        linted = lint.lint([self._source.path], lint.Options(ignored=ignored))
        unchecked = [each for each in linted.report.unchecked if linted.unreadable and each.required]
        unchecked += own_faults(linted.report.unchecked)
        self.private += linted.report.private or ()
        others = [_as_warning(each) if has_succeeded else each for each in linted.report.findings]
        findings: list[Finding] = []
        for finding in logged:
            if same := _same_fault(finding, others):
                others.remove(same)
                finding = self._merge(finding, same)
            elif not findings:
                finding, gaps = self._tie_to_line(finding)
                unchecked = unchecked or gaps
            findings.append(finding)
        return findings + others, unchecked

    def _merge(self, logged: Finding, linted: Finding) -> Finding:
        place = linted.location
        assert place
        remark = Evidence(f"is at fault by `{linted.rule}`: {linted.title}", None, place.path, place.line)
        severity = logged.severity if is_as_severe(logged, linted) else linted.severity
        return replace(
            logged,
            severity=severity,
            location=place,
            evidence=(*logged.evidence, remark),
            fixes=linted.fixes or logged.fixes,
        )

    def _tie_to_line(self, finding: Finding) -> tuple[Finding, list[Unchecked]]:
        """Point a finding that `lint` does not share at the line that bears on it most."""
        for span, text in self._related_lines(finding):
            self.private += unusual(span.lines.text)
            evidence = (*finding.evidence, span.evidence(f"{text}: `{span.lines.text.strip()[:160]}`"))
            return replace(finding, location=finding.location or span.location, evidence=evidence), []
        return finding, [Unchecked(self._source.path, "no line in it names the cause's subject or starts a launch")]

    def _related_lines(self, finding: Finding) -> Iterator[tuple[Span, str]]:
        """Yield the lines that relate to a finding, best first. Of several that set a thing, the last one counts."""
        advice = " ".join([finding.title, *(fix.title for fix in finding.fixes)])
        settings = _SETTINGS.findall(advice)
        if finding.category.startswith("library-"):
            settings.insert(0, "LD_LIBRARY_PATH")
        subjects = [finding.subject] if finding.subject and finding.rule != "uncaught-exception" else []
        for name in [*subjects, *settings]:
            found = list(re.finditer(rf"(?<![\w$-])(?<!\${{){re.escape(name)}(?![\w-])", self._code))
            if found:
                text = f"names `{name}`" if name in subjects else f"sets `{name}`, which bears on it"
                yield Span(self._source, *found[-1].span()), text
        launches = [
            span
            for word in _WORD.finditer(self._code)
            if starts_ranks(word[0]) and word[0].rpartition("/")[2] not in _SHELL_LAUNCHERS
            if not _NOT_THE_LAUNCH.match((span := Span(self._source, *word.span())).lines.text.strip())
        ]
        launchers = [each for each in launches if "python" not in each.text] or launches
        if launchers:
            lines = {each.location.line for each in launchers}
            yield launchers[0], "starts the job" if len(lines) == 1 else "is the first line with a launcher"


def _as_warning(finding: Finding) -> Finding:
    """Lower an error to a warning for a job that has run well, perhaps with options that override the file's."""
    if finding.severity != "error":
        return finding
    remark = Evidence("the log shows that the job ran to its end, so it may have been started with other options")
    return replace(finding, severity="warning", evidence=(*finding.evidence, remark))


def _same_fault(logged: Finding, findings: list[Finding]) -> Finding | None:
    placed = [each for each in findings if each.location]
    name = re.sub(r"^-+", "", logged.subject or "").replace("-", "_")
    about = (each for each in placed if name and name == (each.subject or "").lstrip("-").replace("-", "_"))
    alike = (each for each in placed if not name and each.category == logged.category and each.severity == "error")
    return next(about, None) or next(alike, None)

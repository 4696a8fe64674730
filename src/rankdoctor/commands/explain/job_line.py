"""`explain --job`: ties the cause to a line of the job file."""

import re
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from rankdoctor.commands import lint
from rankdoctor.commands.lint.inputs import MAX_BYTES
from rankdoctor.launch.job import starts_ranks
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Finding, Private, Unchecked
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
        """The values from the file that `tie` has quoted, and that the report must mask."""

    def tie(self, finding: Finding, ignored: Collection[str]) -> tuple[Finding, list[Unchecked]]:
        linted = lint.lint([self._source.path], lint.Options(ignored=ignored))
        unchecked = [each for each in linted.report.unchecked if linted.unreadable and each.required]
        unchecked += own_faults(linted.report.unchecked)
        if found := _same_fault(finding, linted.report.findings):
            place = found.location
            assert place
            self.private += linted.report.private or ()
            line = Span(self._source, at := self._source.offset(place.line), at)
            evidence = (*finding.evidence, line.evidence(f"is at fault by `{found.rule}`: {found.title}"))
            return replace(finding, location=place, evidence=evidence, fixes=found.fixes or finding.fixes), unchecked
        for span, text in self._places(finding):
            self.private += unusual(span.lines.text)
            evidence = (*finding.evidence, span.evidence(f"{text}: `{span.lines.text.strip()[:160]}`"))
            return replace(finding, location=finding.location or span.location, evidence=evidence), unchecked
        why = "no line in it names the cause's subject or starts a launch"
        return finding, unchecked or [Unchecked(self._source.path, why)]

    def _places(self, finding: Finding) -> Iterator[tuple[Span, str]]:
        """The best comes first. Of several lines that set a thing, the last one counts."""
        advice = " ".join([finding.title, *(fix.title for fix in finding.fixes)])
        settings = ["LD_LIBRARY_PATH"] * finding.category.startswith("library-") + _SETTINGS.findall(advice)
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


def _same_fault(logged: Finding, findings: list[Finding]) -> Finding | None:
    placed = [each for each in findings if each.location]
    name = re.sub(r"^-+", "", logged.subject or "").replace("-", "_")
    about = (each for each in placed if name and name == (each.subject or "").lstrip("-").replace("-", "_"))
    alike = (each for each in placed if not name and each.category == logged.category and each.severity == "error")
    return next(about, None) or next(alike, None)

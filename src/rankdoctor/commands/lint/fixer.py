"""Tries each edit on a copy in memory, and keeps it only if its finding goes and no other comes."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from rankdoctor.jobfiles.edits import applied
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.source import Source, Unreadable

MAX_TRIALS = 200
"""For one file."""
_EFFORT = 500_000
"""Each trial lints the whole file again, and spends its length and `_PER_FINDING` for each finding from this."""
_PER_FINDING = 300


class Fixer:
    def __init__(self, source: Source, findings: list[Finding], lint: Callable[[Source], list[Finding] | None]) -> None:
        self.source, self.findings, self._lint = source, findings, lint
        self.mended: list[Finding] = []
        self._trials = 0
        self._most = max(4, min(MAX_TRIALS, _EFFORT // (len(source.text) + _PER_FINDING * len(findings) + 1)))

    def mend(self) -> None:
        """Apply the safe edits that prove themselves, one by one, since each moves the places of the others."""
        while True:
            safe = [
                (finding, fix)
                for finding in self.findings
                for fix in finding.fixes
                if self._is_own(fix) and all(edit.safe for edit in fix.edits)
            ]
            # Where trials would not suffice for that, the first edit of each line goes in at once.
            firsts = list({fix.edits[0].line: (finding, fix) for finding, fix in reversed(safe)}.values())
            batches = [firsts] * (2 * len(safe) > self._most - self._trials) + [[each] for each in safe]
            batch, outcome = next((each for b in batches if (each := (b, self._tried(*b)))[1]), ([], None))
            if outcome is None:
                return
            self.mended += [finding for finding, _ in batch]
            self.source, self.findings = outcome

    def proven(self) -> list[Finding]:
        """The findings, each with the first of its edits that works. An edit that does not is left as advice."""
        return [replace(each, fixes=self._proven(each)) for each in self.findings]

    def _proven(self, finding: Finding) -> tuple[Fix, ...]:
        if self._trials >= self._most:
            return tuple(replace(f, edits=tuple(replace(e, safe=False) for e in f.edits)) for f in finding.fixes)
        good = next((fix for fix in finding.fixes if self._is_own(fix) and self._tried((finding, fix))), None)
        titles = {fix.title for fix in finding.fixes if self._is_own(fix)}
        others = [fix for fix in finding.fixes if fix.title not in titles]
        if good:
            return (replace(good, proof="proven"), *others)
        return tuple(others or [replace(fix, edits=()) for fix in finding.fixes[:1]])

    def _is_own(self, fix: Fix) -> bool:
        return bool(fix.edits) and all(edit.path == self.source.path for edit in fix.edits)

    def _tried(self, *changes: tuple[Finding, Fix]) -> tuple[Source, list[Finding]] | None:
        self._trials += 1
        edits = [edit for _, fix in changes for edit in fix.edits]
        copy = applied(self.source, edits) if edits and self._trials <= self._most else None
        try:
            after = self._lint(copy) if copy else None
        except Unreadable:
            return None
        if copy is None or after is None:
            return None
        before, now = _tally(self.findings), _tally(after)
        before.subtract(_kind(finding) for finding, _ in changes)
        return None if now - before else (copy, after)


def _kind(finding: Finding) -> tuple[str, str | None, str]:
    return finding.rule, finding.subject, finding.severity


def _tally(findings: list[Finding]) -> Counter[tuple[str, str | None, str]]:
    return Counter(map(_kind, findings))

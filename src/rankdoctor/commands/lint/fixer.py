"""Tries each edit on a copy in memory, and keeps it only if its finding disappears and no new one appears."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from rankdoctor.jobfiles.edits import applied
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.source import Source, Unreadable

MAX_TRIALS = 200
"""The most edits to try for one file."""
_EFFORT = 500_000
"""The budget for one file. Each trial lints it again, and costs its length plus `_PER_FINDING` for each finding."""
_PER_FINDING = 300


class Fixer:
    def __init__(self, source: Source, findings: list[Finding], lint: Callable[[Source], list[Finding] | None]) -> None:
        self.source, self.findings, self._lint = source, findings, lint
        self.fixed: list[Finding] = []
        self._trials = 0
        self._max_trials = max(4, min(MAX_TRIALS, _EFFORT // (len(source.text) + _PER_FINDING * len(findings) + 1)))

    def apply_safe_edits(self) -> None:
        """Apply the safe edits that are proven, one at a time, since each one shifts the positions of the others."""
        while True:
            safe = [
                (finding, fix)
                for finding in self.findings
                for fix in finding.fixes
                if self._edits_this_file(fix) and all(edit.safe for edit in fix.edits)
            ]
            batches = [[each] for each in safe]
            if 2 * len(safe) > self._max_trials - self._trials:
                # Too few trials are left for that, so try the first edit of every line at once.
                first_of_line = {fix.edits[0].line: (finding, fix) for finding, fix in reversed(safe)}
                batches.insert(0, list(first_of_line.values()))
            for batch in batches:
                if outcome := self._try(*batch):
                    self.fixed += [finding for finding, _ in batch]
                    self.source, self.findings = outcome
                    break
            else:
                return

    def proven(self) -> list[Finding]:
        """Return the findings, each with the first of its edits that satisfies `lint`. Any other edit becomes advice.

        Nothing is run, so an edit is proven only if it is also safe, which means that it is the only correction.
        """
        return [replace(each, fixes=self._proven(each)) for each in self.findings]

    def _proven(self, finding: Finding) -> tuple[Fix, ...]:
        if self._trials >= self._max_trials:
            return tuple(replace(f, edits=tuple(replace(e, safe=False) for e in f.edits)) for f in finding.fixes)
        good = next((fix for fix in finding.fixes if self._edits_this_file(fix) and self._try((finding, fix))), None)
        titles = {fix.title for fix in finding.fixes if self._edits_this_file(fix)}
        others = [fix for fix in finding.fixes if fix.title not in titles]
        if good:
            is_safe = all(edit.safe for edit in good.edits)
            return (replace(good, proof="proven" if is_safe else "untested"), *others)
        return tuple(others or [replace(fix, edits=()) for fix in finding.fixes[:1]])

    def _edits_this_file(self, fix: Fix) -> bool:
        return bool(fix.edits) and all(edit.path == self.source.path for edit in fix.edits)

    def _try(self, *changes: tuple[Finding, Fix]) -> tuple[Source, list[Finding]] | None:
        """Return the edited file and its findings if the edits remove their findings and add none, or else None."""
        self._trials += 1
        edits = [edit for _, fix in changes for edit in fix.edits]
        copy = applied(self.source, edits) if edits and self._trials <= self._max_trials else None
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

"""Proves fixes. A fix is proven only if the whole check, repeated with it, finds the fault gone and no new one."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.engine.findings import UnobservableFix
from rankdoctor.launch.revision import Revision, UnwritableFix
from rankdoctor.model.report import Finding, Fix, Unchecked

Command = tuple[str, ...]

MAX_TRIES = 4
"""The most fixes to try for one finding."""
MAX_STEPS = 12
"""The most fixes to apply on top of each other."""


class Checked(NamedTuple):
    """The result of a check of one command."""

    findings: list[Finding]
    unchecked: list[Unchecked]
    hosts: set[str]
    real: bool
    """Every launcher ran, or is one that is always modelled."""
    stopping: frozenset[str] = frozenset()
    """The rules whose faults keep a launcher from running. Their fixes are tried even though it did not."""
    command: Command = ()


class Prover:
    """Tries the fixes of a check. `recheck` returns None if no time is left or the command cannot be read."""

    def __init__(self, original: Checked, recheck: Callable[[Revision], Checked | None]) -> None:
        self._original, self._recheck = _writable(original), recheck
        self._checked: dict[Revision, Checked | None] = {}

    def settle(self) -> tuple[list[Finding], Command | None]:
        """Return the findings with their fixes tried, and the command that combines the proven ones, if it is clean.

        A command that works only together with edits to a script is not a corrected launch.
        """
        findings, combined = self._prove_and_combine()
        published = [replace(each, fixes=tuple(map(self._for_report, each.fixes))) for each in findings]
        return published, None if combined is None or combined.edits else combined.command

    def _for_report(self, fix: Fix) -> Fix:
        """Leave the command out of a fix that only edits scripts."""
        if fix.edits and self._original.command in ((), fix.command):
            return replace(fix, command=None)
        return fix

    def _prove_and_combine(self) -> tuple[list[Finding], Revision | None]:
        """Prove each finding's fixes, then apply them on top of each other until the check is clean."""
        findings = [replace(each, fixes=self._prove(each)) for each in self._original.findings]
        proven = [(each, _revision(fix)) for each in findings for fix in each.fixes if fix.proof == "proven"]
        revision = proven[0][1] if proven else None
        wanted = {_identity(each) for each, _ in proven}
        for _ in range(MAX_STEPS):
            if revision is None or (now := self._check(revision)) is None:
                return findings, None
            left = [each for each in now.findings if each.severity == "error" or _identity(each) in wanted]
            if not left:
                return findings, None if any(each.required for each in now.unchecked) else revision
            revision = next(filter(None, (self._repair(now, each, MAX_STEPS) for each in left)), None)
        return findings, None

    def _prove(self, finding: Finding) -> tuple[Fix, ...]:
        """Return a finding's fixes after trying them: the first that is proven, or else one that could not be tried."""
        candidates = [fix for fix in finding.fixes if fix.command]
        advice = [fix for fix in finding.fixes if not fix.command]
        if finding.severity == "note":
            # A note is not worth a launch of its own.
            candidates = [fix for fix in candidates[:1] if _revision(fix) in self._checked] or candidates
        is_free = finding.severity != "note" or all(_revision(fix) in self._checked for fix in candidates)
        if any(isinstance(fix, UnobservableFix) for fix in candidates):
            return (*candidates[:1], *advice)
        if not (is_free and (self._original.real or finding.rule in self._original.stopping)):
            return (*candidates[:1], *advice)
        for steps in (0, MAX_STEPS):
            for fix in candidates[:MAX_TRIES]:
                if revision := self._complete(self._original, finding, _revision(fix), steps):
                    title = fix.title if revision == _revision(fix) else f"{fix.title}, and fix what that uncovers"
                    return (replace(revision.as_fix(title), proof="proven"), *advice)
        # What was tried and failed is not offered. What could not be tried still is.
        untried = [fix for fix in candidates[:MAX_TRIES] if not self._is_refuted(finding, _revision(fix))]
        return (*untried[:1], *advice)

    def _repair(self, before: Checked, finding: Finding, steps: int) -> Revision | None:
        """Return the first of a finding's fixes that removes it, or None."""
        revisions = [_revision(fix) for fix in finding.fixes if fix.command and type(fix) is Fix][:MAX_TRIES]
        tries = (self._complete(before, finding, revision, depth) for depth in (0, steps) for revision in revisions)
        return next(filter(None, tries), None)

    def _complete(self, before: Checked, finding: Finding, revision: Revision, steps: int) -> Revision | None:
        """Return the revision if it removes the finding, adding up to `steps` fixes for faults that it had hidden."""
        seen = {(finding.title, finding.hosts)}
        for step in range(steps + 1):
            after = self._check(revision)
            if after is None:
                return None
            if not (comparable := _is_comparable(before, after)) and not any(
                each.rule in after.stopping for each in after.findings
            ):
                return None
            known = {_identity(each): each.severity for each in before.findings}
            serious = ("error", finding.severity)
            left = [
                each
                for each in after.findings
                if _identity(each) == _identity(finding)
                or (each.severity in serious and known.get(_identity(each)) != each.severity)
            ]
            if not left:
                return revision if comparable else None
            further = next((_revision(fix) for fix in left[0].fixes if fix.command), None)
            if step == steps or further is None or (left[0].title, left[0].hosts) in seen:
                return None
            seen.add((left[0].title, left[0].hosts))
            revision = further
        return None

    def _is_refuted(self, finding: Finding, revision: Revision) -> bool:
        """Tell whether the check with this revision shows that it does not work."""
        after = self._check(revision)
        if after is None:
            return False
        if not _is_comparable(self._original, after):
            return any(each.rule in after.stopping and each.severity == "error" for each in after.findings)
        known = {_identity(each) for each in self._original.findings}
        errors = (_identity(each) for each in after.findings if each.severity == "error")
        return any(_identity(each) == _identity(finding) for each in after.findings) or not known.issuperset(errors)

    def _check(self, revision: Revision) -> Checked | None:
        if revision not in self._checked:
            checked = self._recheck(revision)
            self._checked[revision] = checked and _writable(checked)
        return self._checked[revision]


def _revision(fix: Fix) -> Revision:
    return Revision(fix.command or (), fix.edits)


def _writable(checked: Checked) -> Checked:
    """Drop the fixes that cannot be written into their scripts. If no other fix has a command, keep one as advice."""
    findings = []
    for finding in checked.findings:
        lost = [fix for fix in finding.fixes if isinstance(fix, UnwritableFix)]
        kept = [fix for fix in finding.fixes if not isinstance(fix, UnwritableFix)]
        advice = [] if any(fix.command for fix in kept) else [Fix(fix.title) for fix in lost[:1]]
        findings.append(replace(finding, fixes=(*advice, *kept)))
    return checked._replace(findings=findings)


def _identity(finding: Finding) -> tuple[str, str | None, int | None]:
    return finding.rule, finding.subject, finding.launch


def _is_comparable(before: Checked, after: Checked) -> bool:
    """Tell whether the second check saw as much as the first. Otherwise a finding that is gone proves nothing."""
    gaps = {each.what for each in before.unchecked if each.required}
    return after.real and before.hosts <= after.hosts and all(e.what in gaps for e in after.unchecked if e.required)

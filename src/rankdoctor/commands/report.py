"""`report`: judge a snapshot again, with no launch and no look at this machine."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from rankdoctor import __version__
from rankdoctor.engine.discovery import rule_ids
from rankdoctor.engine.judge import NOT_GATHERED, Judgement, most_severe_first
from rankdoctor.engine.merging import merge_findings, with_counterparts
from rankdoctor.engine.prover import Checked, Prover
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Evidence, Finding, Fix, Report, Unchecked, verdict_of
from rankdoctor.render.hosts import excluded
from rankdoctor.snapshot import file
from rankdoctor.snapshot.replaying import Replayer
from rankdoctor.snapshot.setups import setups_of

_QUOTED = re.compile(r"`[^`]*`")
_NOT_STORED = "the snapshot does not hold it"


def report(path: str, ignored: Collection[str] = (), strict: bool = False) -> Report:
    """Run today's rules on a snapshot, and return the report. Raises SnapshotError."""
    snapshot, unread = file.load(path)
    saved, replayer = snapshot.report, Replayer(snapshot)
    judged = None if "Basics" in unread else replayer.judge(ignored)
    if judged:
        _, judgement = judged
        gaps = [Unchecked(what, _NOT_STORED) for what in dict.fromkeys(replayer.missed)] + list(snapshot.asides)
    else:
        judgement = Judgement([], saved.passed, saved.unchecked, [])
        why = "it reads the command differently, so the saved verdict is shown"
        gaps = [Unchecked("this release's rules", why, prominent=True)]
    gaps += [Unchecked(f"the answers to `{name}`", "this release cannot read them") for name in unread]
    gaps.append(Unchecked("the hosts as they are now", f"they were seen, and the fixes tried, at {snapshot.taken}"))

    from_scripts = [each for at, each in enumerate(saved.findings) if at in snapshot.from_scripts]
    earlier = {
        _identity(each): each for each in saved.findings if each.rule not in ignored and each not in from_scripts
    }
    from_scripts = [each for each in from_scripts if each.rule not in with_counterparts(ignored)]
    observed, _ = merge_findings(judgement.findings, from_scripts)
    untried, _ = Prover(Checked(observed, [], set(), real=False), lambda _: None).settle()
    findings = [
        replace(each, fixes=_fixes_that_hold(earlier[_identity(each)], today, each))
        if _identity(each) in earlier
        else _qualify_new(each, replayer.missed)
        for today, each in zip(observed, untried, strict=True)
    ]
    # A saved finding is kept if this release needs answers that the snapshot lacks.
    is_whole = judged and not (judgement.asks or replayer.missed or unread or own_faults(judgement.unchecked))
    now = {(each.rule, each.subject, each.launch) for each in findings}
    remark = Evidence(f"rankdoctor {saved.version} found this when the snapshot was taken; it was not judged again")
    findings += [
        replace(each, evidence=(*each.evidence, remark))
        for each in earlier.values()
        if (each.rule, each.subject, each.launch) not in now and not (is_whole and each.rule in rule_ids())
    ]
    has_new_error = any(_identity(each) not in earlier for each in findings if each.severity == "error")
    shown = {fix for each in findings for fix in each.fixes}
    has_lost_proof = any(fix.proof == "proven" and fix not in shown for each in earlier.values() for fix in each.fixes)
    findings = [*from_scripts, *findings]
    unchecked = judgement.unchecked + gaps
    if saved.version != __version__ and saved.verdict != "incomplete":
        # The check was complete for the release that made it, which could not ask all of today's questions.
        unchecked = [replace(each, required=False) if each.why == NOT_GATHERED else each for each in unchecked]
    return replace(
        saved,
        version=__version__,
        made_by="report",
        verdict=verdict_of(findings, unchecked, strict),
        findings=most_severe_first(findings),
        command=None if has_new_error or has_lost_proof else saved.command,
        passed=judgement.passed,
        unchecked=unchecked,
        exclude=excluded(findings),
        setups=setups_of(snapshot),
    )


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.rule, finding.subject, finding.launch, finding.hosts


def _fixes_that_hold(saved: Finding, today: Finding, untried: Finding) -> tuple[Fix, ...]:
    """Return the saved fixes, unless one of them is a proven fix that today's rule would not offer.

    `today` has all the fixes that the rule offers now, and `untried` those that a report shows of them.
    """
    offered = [fix for fix in today.fixes if fix.command]
    for fix in (each for each in saved.fixes if each.proof == "proven"):
        if not any(_is_same_fix(fix, each) for each in offered):
            return untried.fixes
    return saved.fixes


def _is_same_fix(saved: Fix, offered: Fix) -> bool:
    """Compare two fixes by their changes, or by the paths and options in their titles, whose wording may differ."""
    if (saved.command, saved.edits) == (offered.command, offered.edits):
        return True
    return _QUOTED.findall(saved.title) == _QUOTED.findall(offered.title)


def _qualify_new(finding: Finding, missed: list[str]) -> Finding:
    """Lower a new finding's severity if the command was parsed with answers missing, which may have caused it."""
    if not missed:
        return finding
    severity = "warning" if finding.severity == "error" else finding.severity
    return replace(finding, severity=severity, confidence="possible")

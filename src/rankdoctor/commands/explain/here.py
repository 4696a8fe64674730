"""`explain --here`: tests what the log names on this machine, with `check`."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from rankdoctor.commands import check
from rankdoctor.commands.explain.leads import Command, choose_python, trial_commands
from rankdoctor.launch.grammar import UsageError
from rankdoctor.logs.ledger import Event, Ledger
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Evidence, Finding, Unchecked
from rankdoctor.text.words import quoted

_SECONDS = 60
"""The time limit of each check. There are at most five, and one more without `LD_LIBRARY_PATH`."""
_MOST_CHECKS = 5


def reproduce_here(
    finding: Finding, root: Event | None, ledger: Ledger, ignored: Collection[str], progress: Callable[[str], None]
) -> tuple[Finding, list[Unchecked]]:
    """Try to reproduce a log's finding on this machine, and return it with what was learned."""
    if root and (variable := _variable(finding, root)):
        state = "set, so it did not reach the rank" if variable in os.environ else "not set either"
        return _add_evidence(finding, f"in this shell `{variable}` is {state}"), []
    python, refused = choose_python(root, ledger) if root else (None, None)
    trials = list(trial_commands(finding, root, ledger, python))[:_MOST_CHECKS] if root else []
    if not trials:
        return finding, [Unchecked("this machine", "the log names nothing that --here can test")]
    unchecked = []
    if refused and any(python in trial for trial in trials):
        why = "it is not a Python of this machine's `PATH`, or an environment made from one; activate it first"
        unchecked.append(Unchecked(f"{refused}, which the log names", why))

    def reproduced(command: Command) -> Finding | None:
        with suppress(UsageError):
            report = check.check(command, check.Options(seconds=_SECONDS, ignored=ignored), progress)
            unchecked.extend(each for each in own_faults(report.unchecked) if each not in unchecked)
            return next((each for each in report.findings if _is_same_fault(finding, each)), None)
        return None

    for trial in trials:
        if found := reproduced(trial):
            return _combine(finding, found, f"it happens on this machine with `{_quote(trial)}`"), unchecked
    bare = ("env", "-u", "LD_LIBRARY_PATH", *trials[0])
    if finding.category == "library-missing" and os.environ.get("LD_LIBRARY_PATH") and (found := reproduced(bare)):
        text = f"it happens on this machine only without this shell's `LD_LIBRARY_PATH`: `{_quote(bare)}`"
        return _combine(finding, found, text), unchecked
    text = f"`{_quote(trials[0])}` does not show it on this machine"
    return _add_evidence(finding, f"{text}; `rankdoctor check -- COMMAND` shows what the ranks get"), unchecked


def _variable(finding: Finding, root: Event) -> str | None:
    name = finding.subject or ""
    if name == "KeyError" and root.raised and any("environ" in frame.code for frame in root.trace.frames):
        name = root.raised.text.strip("'")
    elif finding.category != "rank-env":
        return None
    return name if re.fullmatch(r"[A-Z][A-Z\d_]+", name) else None


def _is_same_fault(logged: Finding, found: Finding) -> bool:
    if logged.category == "library-missing" or logged.rule == "python-module-missing":
        return bool(found.subject and logged.subject) and found.subject in (
            logged.subject,
            os.path.basename(logged.subject or ""),
            (logged.subject or "").partition(".")[0],
        )
    if logged.category == "library-mismatch":
        return found.category == logged.category and found.severity == "error"
    return found.category == logged.category or found.rule == "unmatched-interface"


def _combine(logged: Finding, found: Finding, how: str) -> Finding:
    """Combine two findings. The log gives the severity and the ranks, and the check gives the cause."""
    return replace(
        found,
        severity=logged.severity,
        launch=None,
        hosts=logged.hosts or found.hosts,
        ranks=logged.ranks,
        location=None if found.location and found.location.path == "-c" else found.location,
        evidence=(
            *logged.evidence,
            Evidence(how),
            *(each for each in found.evidence if not _doubts_use_of_setting(each)),
        ),
    )


def _doubts_use_of_setting(evidence: Evidence) -> bool:
    """Tell whether evidence doubts that the job uses a setting. The log has shown that it does."""
    return evidence.text.startswith(("no call that uses it was seen", "the job was not seen to start"))


def _add_evidence(finding: Finding, text: str) -> Finding:
    return replace(finding, evidence=(*finding.evidence, Evidence(text)))


def _quote(command: Command) -> str:
    return " ".join(map(quoted, command))

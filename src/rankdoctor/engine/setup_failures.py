"""Puts a set-up line that failed ahead of the missing package, program or library that it should have supplied."""

import re
from posixpath import basename

from msgspec.structs import replace

from rankdoctor.model.report import Evidence, Finding

_SUPPLIES = re.compile(r"(module|ml|conda|mamba|micromamba|spack|source) ")
_ACTIVATES = ("activate", "conda.sh", "setvars.sh", "modules.sh")
_LACKS = ("missing-package", "missing-program", "absent-library", "unreachable-library")


def causes_first(findings: list[Finding]) -> list[Finding]:
    """The line becomes the error. A lack keeps a finding of its own only if that has a fix to try."""
    for cause in filter(_failed_to_supply, findings):
        lacks = [each for each in findings if _follows(each, cause)]
        if not lacks:
            continue
        folded = [each for each in lacks if not any(fix.command for fix in each.fixes)]
        results = [Evidence(f"the job then fails, probably for want of it: {each.title}") for each in lacks]
        details = [item for each in folded[:1] for item in each.evidence if item not in cause.evidence]
        evidence = (*cause.evidence, *results, *details)
        promoted = replace(cause, severity="error", confidence="likely", evidence=evidence)
        rest = [promoted if each is cause else each for each in findings if each not in folded]
        at = min(findings.index(each) for each in (cause, *lacks))
        rest.remove(promoted)
        return [*rest[:at], promoted, *rest[at:]]
    return findings


def _failed_to_supply(finding: Finding) -> bool:
    subject = finding.subject or ""
    if finding.severity != "warning":
        return False
    if finding.rule == "missing-script":
        return basename(subject) in _ACTIVATES
    return finding.rule == "failed-setup" and bool(_SUPPLIES.match(subject))


def _follows(lack: Finding, cause: Finding) -> bool:
    """What the line's own host has, the line was not needed for."""
    same_place = lack.launch == cause.launch and set(cause.hosts) <= set(lack.hosts)
    return lack.rule in _LACKS and lack.severity == "error" and same_place

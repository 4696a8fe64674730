"""Puts a set-up line that failed ahead of the missing package, program or library that it should have supplied."""

import re
from posixpath import basename

from msgspec.structs import replace

from rankdoctor.model.report import Evidence, Finding

_SUPPLIES = re.compile(r"(module|ml|conda|mamba|micromamba|spack|source) ")
_ACTIVATES = ("activate", "conda.sh", "setvars.sh", "modules.sh")
_MISSING_RULES = ("missing-package", "missing-program", "absent-library", "unreachable-library")


def causes_first(findings: list[Finding]) -> list[Finding]:
    """Make a failed set-up line the error, if it explains why something is missing.

    The finding about the missing thing stays only if it has a fix to try and a failed `module load` has none.
    """
    for cause in filter(_failed_to_supply, findings):
        consequences = [each for each in findings if _follows_from(each, cause)]
        if not consequences:
            continue
        has_fix = any(fix.command for fix in cause.fixes) and (cause.subject or "").startswith(("module ", "ml "))
        folded = [each for each in consequences if has_fix or not _is_worth_trying(each, cause)]
        results = [Evidence(f"the job then fails, probably because of it: {each.title}") for each in consequences]
        details = [item for each in folded[:1] for item in each.evidence if item not in cause.evidence]
        evidence = (*cause.evidence, *results, *details)
        is_fatal = any(each.severity == "error" for each in consequences)
        promoted = replace(cause, severity="error" if is_fatal else "warning", confidence="likely", evidence=evidence)
        rest = [promoted if each is cause else each for each in findings if each not in folded]
        at = min(findings.index(each) for each in (cause, *consequences))
        rest.remove(promoted)
        return [*rest[:at], promoted, *rest[at:]]
    return findings


def _is_worth_trying(missing: Finding, cause: Finding) -> bool:
    """Tell whether a finding has a fix of its own. A module is no substitute for the environment that was meant."""
    is_environment = not (cause.subject or "").startswith(("module ", "ml "))
    fixes = [fix for fix in missing.fixes if fix.command and not (is_environment and "`module load " in fix.title)]
    return bool(fixes) and missing.severity == "error"


def _failed_to_supply(finding: Finding) -> bool:
    subject = finding.subject or ""
    if finding.severity != "warning":
        return False
    if finding.rule == "missing-script":
        return basename(subject) in _ACTIVATES
    return finding.rule == "failed-setup" and bool(_SUPPLIES.match(subject))


def _follows_from(missing: Finding, cause: Finding) -> bool:
    """Tell whether something is missing on every host where the set-up line failed, so that the line was needed."""
    same_place = missing.launch == cause.launch and set(cause.hosts) <= set(missing.hosts)
    # From a login node both are warnings, since the compute nodes may have other modules.
    is_module = (cause.subject or "").startswith(("module ", "ml "))
    is_serious = missing.severity == "error" or (missing.severity == "warning" and is_module)
    return missing.rule in _MISSING_RULES and is_serious and same_place

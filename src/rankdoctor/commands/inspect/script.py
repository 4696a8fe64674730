"""Adds to a job's report what `lint` finds in its batch script, as the script was submitted."""

import os
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from rankdoctor.commands.lint.script import lint_script
from rankdoctor.engine.judge import most_severe_first
from rankdoctor.engine.merging import merge_findings, with_counterparts
from rankdoctor.jobfiles.workload import Invocation
from rankdoctor.launch.slurm.client.submit_line import read_submission
from rankdoctor.launch.slurm.directives import read_directives
from rankdoctor.launch.slurm.request import option_values
from rankdoctor.model.report import Evidence, Finding, Report, verdict_of
from rankdoctor.model.slurm_job import BatchScript, JobFacts, SlurmJob
from rankdoctor.text.source import Source


def add_script_findings(report: Report, facts: JobFacts, ignored: Collection[str], strict: bool) -> Report:
    """Merge the script's findings in, after those that were observed.

    They are errors only if the job has yet to start, or was seen to fail or hang.
    """
    script, job = facts.script, facts.leader or facts.jobs[0]
    if script is None:
        return report
    path = script.path if script.path and _is_unchanged(script) else f"<the script of job {facts.id}>"
    invocation = Invocation(
        is_submitted=True, options=_find_overrides(job, script), is_heterogeneous=facts.leader is not None
    )
    linted = lint_script(Source(path, script.text), invocation, with_counterparts(ignored))
    found = [replace(finding, launch=None) for finding in linted.findings]
    if script.may_have_changed:
        found = [_lower(each, "the file has changed since the job was submitted") for each in found]
    elif report.outcome != "pending" and not any(each.severity == "error" for each in report.findings):
        found = [_lower(each, "the job has not been seen to fail because of this") for each in found]
    observed, merged = merge_findings(report.findings, found)
    seen = [each for each, original in zip(merged, found, strict=True) if each is not original]
    findings = most_severe_first([*seen, *observed, *(each for each in merged if each not in seen)])
    unchecked = report.unchecked + linted.unchecked
    summary = report.summary
    if report.verdict != "fail" and any(each.severity == "error" for each in found):
        summary = f"{summary}, but its script has an error"
    return replace(
        report,
        summary=summary,
        verdict=verdict_of(findings, unchecked, strict),
        findings=findings,
        unchecked=unchecked,
        private=(*(report.private or ()), *linted.private),
    )


def _is_unchanged(script: BatchScript) -> bool:
    """Tell whether the file still has the submitted text, so that a finding's line and edits apply to it."""
    data = os.fsencode(script.text)
    with suppress(OSError), open(script.path or "", "rb") as file:
        return file.read(len(data) + 2).rstrip(b"\n") == data.rstrip(b"\n")
    return False


def _find_overrides(job: SlurmJob, script: BatchScript) -> dict[str, str | None]:
    """Return sbatch's own options. Without accounting they are not recorded, and only the node count shows."""
    if job.submit_line:
        return dict(option_values(read_submission(job, script)[0]))
    nodes = job.request.total.get("node")
    written = [each.value for each in read_directives(script.text).directives if each.name == "--nodes"]
    if nodes is None or written[-1:] == [str(nodes)] or (nodes == 1 and not written):
        return {}
    return {"--nodes": str(nodes)}


def _lower(finding: Finding, why: str) -> Finding:
    if finding.severity != "error":
        return finding
    return replace(finding, severity="warning", evidence=(*finding.evidence, Evidence(why)))

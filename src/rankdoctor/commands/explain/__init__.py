"""`explain`: read logs, and name the root cause and the rank at fault."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from rankdoctor.commands.explain.jobs import DiagnosedJob, gravest_first, list_attempts, list_findings
from rankdoctor.logs.catalog import catalog
from rankdoctor.logs.findings import diagnose
from rankdoctor.logs.manual import manual
from rankdoctor.logs.reader import Reader
from rankdoctor.logs.sources import Inputs
from rankdoctor.model.report import Passed, Report, Unchecked, verdict_of
from rankdoctor.render.hosts import folded
from rankdoctor.text.wording import plural


class Explainer:
    """Explains output as it streams by, in constant memory. Raises BadSignatures."""

    def __init__(
        self,
        ignored: Collection[str] = (),
        strict: bool = False,
        is_one_job: bool = False,
        ran_again: bool = False,
        traits: Collection[str] = (),
    ) -> None:
        """Start an explanation. With `ran_again`, the job is known to have run again after every requeue.

        The advice is worded for a job with these `traits` of `advice.toml`, and for those that the logs show.
        """
        self._traits = traits
        self._catalog = catalog()
        self._reader = Reader(self._catalog, ran_again=ran_again)
        self._ignored, self._strict, self._is_one_job = ignored, strict, is_one_job
        self.paths = self._reader.timeline.paths
        """The logs that were read."""
        self.inputs = Inputs(self._reader)
        self.unreadable = self.inputs.unreadable
        self.dumps = self.inputs.dumps
        """The flight-recorder dumps among the inputs."""

    def feed(self, stream_name: str, data: bytes) -> None:
        """Process the next bytes of a stream. They may be cut anywhere, and several streams may be interleaved."""
        self._reader.feed(stream_name, data)

    def read(self, paths: Iterable[str]) -> None:
        """Read files, directories, archives and `-`. What cannot be read is added to `unreadable`."""
        self.inputs.read(paths)

    def _diagnose(self, failed: bool | None) -> list[DiagnosedJob]:
        """Return each job with the diagnosis of its last attempt, the gravest first."""
        self._reader.close()
        jobs = self._reader.timeline.jobs(self._is_one_job)
        return gravest_first(
            (job, diagnose(job.ledger, self._catalog, self._ignored, failed, self._traits)) for job in jobs
        )

    def report(self, failed: bool | None = None) -> Report:
        """End the streams and return the report. `failed` is the job's known result; if it is None, the log decides."""
        return self._report(self._diagnose(failed))

    def investigate(self, here: bool, job: str | None, progress: Callable[[str], None] = lambda _: None) -> Report:
        """Return the report, with its first finding tested on this machine, tied to a job file, or both."""
        jobs, unchecked = self._diagnose(None), list[Unchecked]()
        gravest, diagnosis = jobs[0]
        findings = diagnosis.findings
        if findings and here:
            from rankdoctor.commands.explain.here import reproduce_here

            ledger = gravest.ledger
            findings[0], unchecked = reproduce_here(findings[0], diagnosis.root, ledger, self._ignored, progress)
        if job:
            from rankdoctor.commands.explain.job_line import JobFile

            job_file = JobFile(job)
            findings, more = job_file.add_to(findings, self._ignored, diagnosis.outcome == "succeeded")
            jobs[0] = gravest, diagnosis._replace(findings=findings)
            return replace(self._report(jobs, unchecked + more), private=tuple(job_file.private))
        return self._report(jobs, unchecked)

    def _report(self, jobs: list[DiagnosedJob], more: Iterable[Unchecked] = ()) -> Report:
        timeline = self._reader.timeline
        findings, unchecked = list_findings(jobs), [*self.unreadable, *more]
        if any(diagnosis.inconclusive for _, diagnosis in jobs):
            unchecked.append(Unchecked("whether the job failed", "the log does not show its end", required=True))
        unchecked += self.inputs.not_read()
        verdict = verdict_of(findings, unchecked, self._strict)
        passed = [Passed(f"no sign of failure in {timeline.lines:,} {plural(timeline.lines, 'line')}")]
        if harmless := ", ".join(sorted(timeline.harmless)):
            passed.append(Passed(f"lines that healthy jobs print too ({harmless})"))
        report = Report(
            verdict=verdict,
            findings=findings,
            passed=passed if verdict == "pass" else passed[1:],
            unchecked=unchecked,
            exclude=folded(host for each in findings if each.retry == "without-hosts" for host in each.hosts) or None,
            files=tuple(self.paths),
            made_by="explain",
            outcome=jobs[0][1].outcome if self.paths else None,
            attempts=list_attempts(jobs) if self.paths else (),
        )
        if not self.dumps:
            return report
        from rankdoctor.commands.explain.dumps import add_dumps

        return add_dumps(report, self.dumps, self._ignored, self._strict)

    def manuals(self, report: Report) -> dict[str, str]:
        """Return the manual page of each signature that the report's findings name."""
        known = self._catalog.by_id()
        return {each.rule: manual(known[each.rule]) for each in report.findings if each.rule in known}

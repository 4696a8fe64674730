"""`explain`: read logs, and name the root cause and the rank at fault."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from rankdoctor.logs.catalog import catalog
from rankdoctor.logs.findings import Diagnosis, diagnose
from rankdoctor.logs.manual import manual
from rankdoctor.logs.reader import Reader
from rankdoctor.logs.sources import Inputs
from rankdoctor.model.report import Passed, Report, Unchecked, verdict_of
from rankdoctor.render.hosts import folded
from rankdoctor.text.wording import plural


class Explainer:
    """Explains output as it streams by, in constant memory. Raises BadSignatures."""

    def __init__(self, ignored: Collection[str] = (), strict: bool = False) -> None:
        self._catalog = catalog()
        self._reader = Reader(self._catalog)
        self._ignored, self._strict = ignored, strict
        self.ledger = self._reader.ledger
        self.inputs = Inputs(self.feed, self._reader.close)
        self.unreadable = self.inputs.unreadable
        self.dumps = self.inputs.dumps
        """The flight-recorder dumps among the inputs."""

    def feed(self, stream_name: str, data: bytes) -> None:
        """Process the next bytes of a stream. They may be cut anywhere, and several streams may be interleaved."""
        self._reader.feed(stream_name, data)

    def read(self, paths: Iterable[str]) -> None:
        """Read files, directories, archives and `-`. What cannot be read is added to `unreadable`."""
        self.inputs.read(paths)

    def _diagnose(self, failed: bool | None) -> Diagnosis:
        self._reader.close()
        return diagnose(self.ledger, self._catalog, self._ignored, failed)

    def report(self, failed: bool | None = None) -> Report:
        """End the streams and return the report. `failed` is the job's known result; if it is None, the log decides."""
        return self._report(self._diagnose(failed))

    def investigate(self, here: bool, job: str | None, progress: Callable[[str], None] = lambda _: None) -> Report:
        """Return the report, with its first finding tested on this machine, tied to a job file, or both."""
        diagnosis, unchecked = self._diagnose(None), list[Unchecked]()
        findings = diagnosis.findings
        if findings and here:
            from rankdoctor.commands.explain.here import reproduce_here

            findings[0], unchecked = reproduce_here(findings[0], diagnosis.root, self.ledger, self._ignored, progress)
        if job:
            from rankdoctor.commands.explain.job_line import JobFile

            job_file = JobFile(job)
            has_succeeded = bool(self.ledger.last_success) and all(each.severity != "error" for each in findings)
            findings, more = job_file.add_to(findings, self._ignored, has_succeeded)
            report = self._report(diagnosis._replace(findings=findings), [*unchecked, *more])
            return replace(report, private=tuple(job_file.private))
        return self._report(diagnosis, unchecked)

    def _report(self, diagnosis: Diagnosis, more: Iterable[Unchecked] = ()) -> Report:
        findings, unchecked = diagnosis.findings, [*self.unreadable, *more]
        if diagnosis.inconclusive:
            unchecked.append(Unchecked("whether the job failed", "the log does not show its end", required=True))
        unchecked += self.inputs.not_read()
        verdict = verdict_of(findings, unchecked, self._strict)
        passed = [Passed(f"no sign of failure in {self.ledger.lines:,} {plural(self.ledger.lines, 'line')}")]
        if harmless := ", ".join(sorted(self.ledger.harmless)):
            passed.append(Passed(f"lines that healthy jobs print too ({harmless})"))
        report = Report(
            verdict=verdict,
            findings=findings,
            passed=passed if verdict == "pass" else passed[1:],
            unchecked=unchecked,
            exclude=folded(host for each in findings if each.retry == "without-hosts" for host in each.hosts) or None,
            files=tuple(self.ledger.paths),
            made_by="explain",
        )
        if not self.dumps:
            return report
        from rankdoctor.commands.explain.dumps import add_dumps

        return add_dumps(report, self.dumps, self._ignored, self._strict)

    def manuals(self, report: Report) -> dict[str, str]:
        """Return the manual page of each signature that the report's findings name."""
        known = self._catalog.by_id()
        return {each.rule: manual(known[each.rule]) for each in report.findings if each.rule in known}

"""`explain`: read logs, and name the root cause and the rank at fault."""

import os
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from rankdoctor.logs.catalog import catalog
from rankdoctor.logs.dump_start import is_dump
from rankdoctor.logs.findings import Diagnosis, diagnose
from rankdoctor.logs.manual import manual
from rankdoctor.logs.reader import Reader
from rankdoctor.logs.sources import STANDARD_INPUT, NotALog, Unreadable, blocks, files_under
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
        self.unreadable: list[Unchecked] = []
        self._left_out: list[str] = []
        self.dumps: list[str] = []
        """The flight-recorder dumps among the inputs."""

    def feed(self, stream_name: str, data: bytes) -> None:
        """Process the next bytes of a stream. They may be cut anywhere, and several streams may be interleaved."""
        self._reader.feed(stream_name, data)

    def read(self, paths: Iterable[str]) -> None:
        """Read files, directories and `-`. What cannot be read is added to `unreadable`."""
        paths = list(dict.fromkeys(paths))
        listed = {path: list(files_under(path)) for path in paths if path != "-" and os.path.isdir(path)}
        files = dict.fromkeys([*paths, *(file for found in listed.values() for file, _ in found)])
        if any(map(is_dump, files)):
            from rankdoctor.logs.dumps import find_dumps

            self.dumps += find_dumps(files)
        dumps = set(self.dumps)
        for path in (each for each in paths if each not in dumps):
            if path not in listed:
                self._read(path, asked_for=True)
                continue
            before = len(self.ledger.paths), len(self.unreadable)
            others = [(file, may_be_log) for file, may_be_log in listed[path] if file not in dumps]
            for file, may_be_log in others:
                if may_be_log:
                    self._read(file, asked_for=False)
                else:
                    self._left_out.append(file)
            if before == (len(self.ledger.paths), len(self.unreadable)) and others == listed[path]:
                self.unreadable.append(Unchecked(path, "the directory holds no log", required=True))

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
        if self._left_out:
            what = self._left_out[0]
            if len(self._left_out) > 1:
                what += f" and {len(self._left_out) - 1} more"
            unchecked.append(Unchecked(what, "binary, or code or settings by its name"))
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

    def _read(self, path: str, asked_for: bool) -> None:
        name = STANDARD_INPUT if path == "-" else path
        try:
            for block in blocks(path):
                self.feed(name, block)
        except Unreadable as error:
            if asked_for or not isinstance(error, NotALog):
                self.unreadable.append(Unchecked(name, str(error), required=True))
            elif os.path.getsize(path):
                self._left_out.append(path)
        self._reader.close()

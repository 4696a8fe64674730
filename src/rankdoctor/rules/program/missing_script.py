"""The script, or a file that the shell text sources, is missing on some hosts.

You will have seen:

    python: can't open file '/home/alice/train.py': [Errno 2] No such file or directory

The file was not copied to every host, or its name is relative and the rank starts somewhere else: a command
behind `ssh` starts in the home directory.

    ssh gpu02 python train.py                     # before
    ssh gpu02 env -C /data/run python train.py    # after

A sourced file that is missing is a warning if the shell goes on to the launch without it.

In a job file, a script that its image lacks is an error, as is `python` in `torchrun python train.py`.
These are warnings: one that its ConfigMap lacks; one that is not beside the job file, or among what the Dockerfile
copies, where a similar name is; and one that a batch script looks for beside `$0`, which is Slurm's copy.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.script_location import missing_scripts
from rankdoctor.analysis.working_directory import displaced, elsewhere, lacks_relative_file
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Fix, Unchecked

STAGE = Stage.START
READS = "both"

_ADVICE = Fix("put it where every host can read it, or correct its path")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from missing_scripts(context)
    for group, probe_result in context.probe_results.items():
        for note in dict.fromkeys(note for note in probe_result.notes if note.kind in ("no-file", "no-script")):
            goes_on = any(view.host == note.host for view in probe_result.views)
            if why := context.why_may_exist(group, "file", note.subject, note):
                yield Unchecked(f"`{note.subject}`, which was not found", why, (note.host,), required=True)
                continue
            then = "goes on without it" if goes_on else "does not reach the launch line"
            is_sourced, missing = note.kind == "no-file", f"the script `{note.subject}` does not exist"
            finding = build_finding(
                "job-file",
                "warning" if goes_on else "error",
                f"`{note.subject}` is sourced, and does not exist" if is_sourced else missing,
                [Evidence(f"the shell {then}" if is_sourced else "no file of that name can be read", note.host)],
                [_ADVICE],
                confidence="confirmed",
                subject=note.subject,
            )
            yield context.place_finding(finding, group, note.host)
    for host in context.hosts:
        python = host.view.facts.python
        if not python or not python.script or python.script_state == "present":
            continue
        if displaced(host) and lacks_relative_file(host):
            continue
        name = next(
            (w for w in host.group.program.words if python.script.endswith(w.removeprefix("./"))),
            python.script,
        )
        state = "does not exist" if python.script_state == "absent" else "cannot be read"
        evidence, fixes = elsewhere(host)
        finding = build_finding(
            "job-file",
            "error",
            f"the script `{name}` {state}",
            [host.evidence(f"`{python.executable}` looks for `{python.script}`"), *evidence],
            [*fixes, _ADVICE],
            subject=str(name),
        )
        yield host.report_missing(host.report(finding), "file", python.script)

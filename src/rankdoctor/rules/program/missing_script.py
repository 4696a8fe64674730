"""The script, or a file that a shell script sources, is missing on some hosts.

You will have seen:

    python: can't open file '/home/alice/train.py': [Errno 2] No such file or directory

Either the file was not copied to every host, or its path is relative and the rank starts in another directory. A
command that is run through `ssh` starts in the home directory.

    ssh gpu02 python train.py                     # before
    ssh gpu02 env -C /data/run python train.py    # after

A missing sourced file gives a warning if the shell continues to the launch without it.

In a job file, a script that is missing from the image is an error, and so is the `python` in
`torchrun python train.py`. These cases give a warning:

- The script is missing from its ConfigMap.
- It is neither next to the job file nor among the files that the Dockerfile copies, but a similar name is.
- A YAML file that the launch is given is not in its directory of the repository, but a similar name is.
- `python -m` is given the name of a file.
- A batch script looks for it next to `$0`, which is Slurm's copy of the batch script.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.script_location import missing_scripts
from rankdoctor.analysis.working_directory import explain_wrong_directory, lacks_relative_file, lacks_working_directory
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Fix, Unchecked

STAGE = Stage.START
READS = "both"

_ADVICE = Fix("put it where every host can read it, or correct its path")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from missing_scripts(context)
    for group, probe_result in context.probe_results.items():
        for note in dict.fromkeys(note for note in probe_result.notes if note.kind in ("no-file", "no-script")):
            continues = any(view.host == note.host for view in probe_result.views)
            if why := context.why_may_exist(group, "file", note.subject, note):
                yield Unchecked(f"`{note.subject}`, which was not found", why, (note.host,), required=True)
                continue
            then = "continues without it" if continues else "does not reach the launch line"
            is_sourced, missing = note.kind == "no-file", f"the script `{note.subject}` does not exist"
            finding = build_finding(
                "job-file",
                "warning" if continues else "error",
                f"`{note.subject}` is sourced, but does not exist" if is_sourced else missing,
                [Evidence(f"the shell {then}" if is_sourced else "no file of that name can be read", note.host)],
                [_ADVICE],
                confidence="confirmed",
                subject=note.subject,
            )
            # On any node, Slurm's copy of the batch script is alone in its directory.
            is_in_spool = any(note.subject.startswith(f"{sbatch.spool}/") for sbatch, _ in group.each(Sbatch))
            yield context.place_finding(finding, group, note.host, by_model=is_in_spool)
    for host in context.hosts:
        python = host.view.facts.python
        if not python or not python.script or python.script_state == "present":
            continue
        if lacks_working_directory(host) and lacks_relative_file(host):
            continue
        name = next(
            (word for word in host.group.program.words if python.script.endswith(word.removeprefix("./"))),
            python.script,
        )
        state = "does not exist" if python.script_state == "absent" else "cannot be read"
        evidence, fixes = explain_wrong_directory(host)
        finding = build_finding(
            "job-file",
            "error",
            f"the script `{name}` {state}",
            [host.evidence(f"`{python.executable}` looks for `{python.script}`"), *evidence],
            [*fixes, _ADVICE],
            subject=str(name),
        )
        yield host.report_missing(host.report(finding), "file", python.script)

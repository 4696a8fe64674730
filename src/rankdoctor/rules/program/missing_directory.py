"""The job's working directory does not exist on some hosts.

You will have seen one of:

    slurmstepd: error: couldn't chdir to `/data/run': No such file or directory: going to /tmp instead
    unable to change wdir to /data/run (No such file or directory)

Or nothing: Open MPI starts such ranks in the home directory without a word. The directory is on a disk that only one
host has, or on a file system that is not mounted everywhere.

It is an error when the launch fails for it, or the script is then not found. Otherwise it is a warning, since
relative paths lead somewhere else on those hosts.
"""

from collections.abc import Iterator
from posixpath import dirname

from rankdoctor.analysis.working_directory import lacks_relative_file
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked

STAGE = Stage.ENTER


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        if host.group.directory and host.view.facts.workdir_missing:
            launcher, directory = host.group.directory
            failed = context.probe_results[host.group].breakdown is not None
            broken = failed and launcher.needs_directory(dict(host.group.path)[launcher])
            seen = (
                f"{launcher.label} fails to launch"
                if broken
                else f"{launcher.label} starts the ranks in `{host.view.cwd}` instead"
            )
            finding = _finding(directory, broken or lacks_relative_file(host), host.evidence(seen))
            yield host.report_missing(host.report(finding), "directory", directory)
    for group in context.job.groups:
        yield from _in_shell_text(context, group)


def _in_shell_text(context: JobContext, group: Group) -> Iterator[Outcome]:
    for note in dict.fromkeys(note for note in context.probe_results[group].notes if note.kind == "no-folder"):
        there = [host for host in context.hosts if host.group is group and host.name == note.host]
        fails = not there or any(map(lacks_relative_file, there))
        if any(note.subject.rstrip("/.") == dirname(launcher.copy) for launcher, _ in group.each(Sbatch)):
            yield context.place_finding(_in_spool(note.subject), group, note.host)
            continue
        if why := context.why_may_exist(group, "directory", note.subject, note):
            yield Unchecked(f"`{note.subject}`, which was not found", why, (note.host,), required=fails)
            continue
        then = f"the job starts in `{there[0].view.cwd}`" if there else "the launch line is not reached"
        finding = _finding(note.subject, fails, Evidence(f"`cd {note.subject}` fails, and {then}", note.host))
        yield context.place_finding(finding, group, note.host)


def _in_spool(directory: str) -> Finding:
    """The real job has that directory, with nothing in it but the script."""
    return build_finding(
        "job-file",
        "warning",
        f"`cd` leads to `{directory}`, and not to the script's own directory",
        [Evidence("the job's relative paths then lead nowhere")],
        [Fix('use `cd "$SLURM_SUBMIT_DIR"`')],
        subject=directory,
    )


def _finding(directory: str, fails: bool, evidence: Evidence) -> Finding:
    return build_finding(
        "job-file",
        "error" if fails else "warning",
        f"the working directory `{directory}` does not exist",
        [evidence],
        [Fix("launch from a directory that every host has, or create this one there")],
        confidence="confirmed",
        subject=directory,
    )

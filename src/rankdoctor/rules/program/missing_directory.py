"""The job's working directory does not exist on some hosts.

You will have seen one of:

    slurmstepd: error: couldn't chdir to `/data/run': No such file or directory: going to /tmp instead
    unable to change wdir to /data/run (No such file or directory)

There may also be no message, because Open MPI silently starts such ranks in the home directory. The directory is on a
disk that only one host has, or on a file system that is not mounted everywhere.

It is an error if the launch fails as a result, or if the script is then not found. Otherwise it is a warning, because
relative paths point somewhere else on those hosts. It is also a warning if a script makes a new working directory, and
launches a file that it has not copied there.
"""

import re
from collections.abc import Iterator
from posixpath import basename, dirname, join, normpath

from rankdoctor.analysis.working_directory import lacks_relative_file
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.excuses import could_be
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.launcher_env import Note
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked
from rankdoctor.model.skipped import Skipped

STAGE = Stage.ENTER

_ANY_NAME = re.compile(r"(\*|\$\{\w+\??\})+")


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        if host.group.directory and host.view.facts.workdir_missing:
            launcher, directory = host.group.directory
            failed = context.probe_results[host.group].breakdown is not None
            launch_fails = failed and launcher.needs_directory(dict(host.group.path)[launcher])
            detail = (
                f"{launcher.label} fails to launch"
                if launch_fails
                else f"{launcher.label} starts the ranks in `{host.view.cwd}` instead"
            )
            finding = _finding(directory, launch_fails or lacks_relative_file(host), host.evidence(detail))
            yield host.report_missing(host.report(finding), "directory", directory)
    for group in context.job.groups:
        yield from _judge_cd_commands(context, group)


def _judge_cd_commands(context: JobContext, group: Group) -> Iterator[Outcome]:
    for note in dict.fromkeys(note for note in context.probe_results[group].notes if note.kind == "no-folder"):
        reached_hosts = [host for host in context.hosts if host.group is group and host.name == note.host]
        fails = not reached_hosts or any(map(lacks_relative_file, reached_hosts))
        if any(note.subject.rstrip("/.") == dirname(launcher.copy) for launcher, _ in group.each(Sbatch)):
            yield context.place_finding(_spool_directory_finding(note.subject), group, note.host)
            continue
        if why := context.why_may_exist(group, "directory", note.subject, note):
            yield from _judge_new_directory(context, group, note, reached_hosts[:1])
            yield Unchecked(f"`{note.subject}`, which was not found", why, (note.host,), required=fails)
            continue
        then = f"the job starts in `{reached_hosts[0].view.cwd}`" if reached_hosts else "the launch line is not reached"
        finding = _finding(note.subject, fails, Evidence(f"`cd {note.subject}` fails, and {then}", note.host))
        yield context.place_finding(finding, group, note.host)


def _judge_new_directory(context: JobContext, group: Group, note: Note, hosts: list[HostContext]) -> Iterator[Finding]:
    """Report a program or script that was found only because the replay could not enter the new directory."""
    if any(shell.new_directories.get(branch) == "" for shell, branch in group.each(ShellTextLauncher)):
        return
    lines = [line for shell, branch in group.each(ShellTextLauncher) for line in shell.skipped[branch]]
    for host in hosts:
        python, words = host.view.facts.python, group.program.words
        files = [word for word in words[:1] if "/" in word]
        files += [word for word in words if python and python.script == normpath(join(host.view.cwd, word))]
        for word in (each for each in files if not each.startswith(("/", "../"))):
            if not any(_could_supply(line, normpath(join(host.view.cwd, note.subject, word))) for line in lines):
                finding = build_finding(
                    "job-file",
                    "warning",
                    f"`{word}` is looked for in the new directory `{note.subject}`, and no line copies it there",
                    [Evidence("the script creates that directory, and changes to it before the launch", note.host)],
                    [Fix("copy it there first, or give its full path")],
                    subject=word,
                )
                yield context.place_finding(finding, group, note.host)


def _could_supply(line: Skipped, path: str) -> bool:
    """Tell whether a line could create this file. An output whose name is wholly unknown is taken for a log."""
    named = (each for each in line.outputs if each.kind != "text" or not _ANY_NAME.fullmatch(basename(each.pattern)))
    return line.makes in ("files", "software") or any(could_be(each, path) for each in named)


def _spool_directory_finding(directory: str) -> Finding:
    """Report a `cd` into Slurm's spool directory, which exists in the real job but contains only the script."""
    return build_finding(
        "job-file",
        "warning",
        f"`cd` leads to `{directory}` instead of the script's own directory",
        [Evidence("the job's relative paths are then not found")],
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

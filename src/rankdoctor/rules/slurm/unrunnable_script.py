"""sbatch or the shell rejects the script, or Slurm cannot open its log.

You will have seen one of:

    sbatch: error: Batch script contains DOS line breaks (\\r\\n)
    sbatch: error: Invalid directive found in batch script: 8
    job.sh: line 12: syntax error near unexpected token `newline'

Or nothing at all: before Slurm 23.02, a job whose `--output` is in a directory that does not exist fails at once,
with no log to explain why. A `mkdir` in the script comes too late.

    #SBATCH --gpus-per-node = 8    # before
    #SBATCH --gpus-per-node=8      # after

A syntax error is reported only when the script's own shell, run with `-n`, reports it too.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Finding, Fix, Location, Unchecked
from rankdoctor.text.wording import brief

STAGE = Stage.ENTER
EXPLAINS = ("failed-launch",)


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        for launcher, _ in group.each(Sbatch):
            name = str(launcher.script)
            if launcher.faults and launcher.source is None and (why := context.why_may_exist(group, "file", name)):
                yield Unchecked(f"`{name}`, which was not found", why, required=True)
            elif launcher.faults:
                yield _rejected(launcher, group.launch)
            for directory in launcher.missing_log_directories:
                # Only what runs before sbatch can create it.
                before = group.path[: group.launchers.index(launcher)]
                if not context.why_may_exist(replace(group, path=before), "directory", directory):
                    yield _missing_log_directory(launcher, directory)
        for script, _ in group.each(ShellScript):
            if script.syntax_error and script.path:
                yield _syntax_error(script.path, *script.syntax_error, group.launch)


def _rejected(launcher: Sbatch, launch: int) -> Finding:
    first, path = launcher.faults[0], launcher.source.path if launcher.source else None
    advice = "save it as plain UTF-8 with Unix line ends" if re.search("DOS|byte-order", first.text) else None
    return build_finding(
        "job-file",
        "error",
        f"`sbatch` would reject `{launcher.script}`, which {first.text}",
        tuple(Evidence(each.text, None, path, each.line) for each in launcher.faults[:5] if path)
        or (Evidence(f"it is looked for in `{launcher.launcher_env.cwd}`", launcher.launcher_env.host),),
        [Fix(advice or ("correct that line" if path else "correct its path"))],
        subject=launcher.script,
        launch=launch,
        at=Location(path, first.line, first.column) if path else None,
    )


def _missing_log_directory(launcher: Sbatch, directory: str) -> Finding:
    evidence = ["before 23.02, Slurm does not create it: the job fails before its script starts"]
    advice = f"run `mkdir -p {shlex.quote(directory)}` before `sbatch`"
    if literal := re.search(r"(?<=/)~(?=/|$)|\$\{?\w+\}?", directory):
        evidence.append(f"Slurm does not expand `{literal[0]}`")
        advice = f"write out what `{literal[0]}` stands for, and create that directory before `sbatch`"
    return build_finding(
        "job-file",
        "error" if directory.startswith(f"{launcher.launcher_env.cwd}/") else "warning",
        f"`{directory}`, the directory for the job's output, does not exist",
        map(Evidence, evidence),
        [Fix(advice)],
        confidence="likely",
        subject=directory,
        hosts=[launcher.launcher_env.host],
    )


def _syntax_error(path: str, message: str, line: int | None, launch: int) -> Finding:
    return build_finding(
        "job-file",
        "error",
        f"`{path}` has a syntax error",
        [Evidence(f"its shell, run with `-n`, prints: {brief(message.removeprefix(f'{path}: '), 200)}")],
        [Fix("correct that line")],
        subject=path,
        launch=launch,
        at=Location(path, line, 1) if line else None,
    )

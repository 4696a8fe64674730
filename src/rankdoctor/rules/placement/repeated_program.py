"""A launcher starts several copies of a program that does not divide its work, so each does all of it.

You will have seen every line of the output several times, files that the copies overwrite for each other, and no gain
in speed. Often the serial build of an application is loaded in place of the MPI one.

    srun --ntasks=8 gmx mdrun        # before
    srun --ntasks=8 gmx_mpi mdrun    # after

The program's own files are searched. It counts as serial only if it loads no MPI or other communication library, names
no rank variable such as SLURM_PROCID, and is no wrapper around other processes. A Python script must also import only
packages that are known to work alone. So task farms and utilities such as `hostname` are not reported.

It is a warning if the program writes files or loads a numerical library, and a note if it is a script that only
loops. Outside a batch job, only compiled programs with such a library are judged.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import request_of
from rankdoctor.analysis.placement.allocation import attach_to_group, is_probed, tells_ranks_apart
from rankdoctor.analysis.placement.launch_counts import count_launch
from rankdoctor.analysis.placement.programs import RankProgram, program_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.RUN
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        launcher, program = group.numbering, program_of(context, group)
        if not isinstance(launcher, Srun | MpiLauncher) or program.is_idle or not program.may_be_serial:
            continue
        is_in_job = request_of(context, group) is not None and any(group.each(ShellTextLauncher))
        is_utility = program.is_native and not program.is_application and _is_systems(program)
        if is_utility or not (is_in_job or program.is_application) or _tells_copies_apart(group, launcher):
            continue
        copies = _count_copies(context, group)
        if copies > 1:
            yield from program.pending()
            if finding := _judge_program(program, launcher.label, copies):
                yield attach_to_group(context, group, finding)


def _is_systems(program: RankProgram) -> bool:
    return bool(program.facts.program and re.match(r"/(usr/)?s?bin/", program.facts.program.path or ""))


def _tells_copies_apart(group: Group, launcher: Srun | MpiLauncher) -> bool:
    """Tell whether the launch gives each copy a program, arguments, input or output of its own."""
    if tells_ranks_apart(group.launchers[group.launchers.index(launcher) :]):
        return True
    files = [launcher.options.value(name) or "" for name in ("--input", "--output")]
    has_own_files = any(re.search(r"%\d*[tnN]", each) for each in files)
    return has_own_files or len(launcher.children) > 1 or launcher.options.has("--multi-prog", "--task-prolog")


def _count_copies(context: JobContext, group: Group) -> int:
    if is_probed(context, group):
        return sum(len(view.ranks) for view in context.probe_results[group].views)
    return count_launch(context, group)[0].copies or 0


def _judge_program(program: RankProgram, launcher: str, copies: int) -> Finding | None:
    if not program.is_self_contained or program.sign("knows_its_rank") or program.sign("is_utility"):
        return None
    # An application reads its host's name or process id for its log. A small program may choose its work by them.
    if program.sign("knows_its_process") and not program.is_application:
        return None
    does_work = (
        program.is_application
        or program.sign("writes_files")
        or program.packages
        or (program.loads(r"libm\.") and program.is_native)
    )
    if not does_work and not program.sign("loops"):
        return None
    fixes = [Fix("start one copy, or give each copy its own part of the work by SLURM_PROCID")]
    if program.is_native:
        fixes.insert(0, Fix("use a build of the program that has MPI"))
    return build_finding(
        "placement",
        "warning" if does_work else "note",
        f"{launcher} starts {copies} copies of {program.label}, which is not a parallel program",
        [f"{program.label} loads no MPI library and names no rank variable, so every copy does the same work"],
        fixes,
    )

"""A launcher is given a value that its option cannot take.

You will have seen one of:

    srun: error: Invalid numeric value "2python3" for --ntasks.
    Open MPI has detected that a parameter given to a command line option does not match the expected format
    ValueError: Unsupported nproc_per_node value: a100:4
    ValueError: The rendezvous backend 'nccl' is not registered

Counts, ranges, sizes, times and keywords are checked. If a value is missing, the launcher takes the next option for it.

A count is often taken from a variable that holds more than a number: CUDA_VISIBLE_DEVICES lists the GPUs, and
SLURM_GPUS_PER_NODE has their type if the job asks for one.

    #SBATCH --gpus-per-node=a100:4
    torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE ...    # before
    torchrun --nproc_per_node=$SLURM_GPUS_ON_NODE ...     # after

These are warnings: a count of `mpirun` that is not a number, which some MPIs misread and do not reject; two different
values for one such count; and a `--node_rank` that is not below `--nnodes`, since nodes count from 0.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from rankdoctor.analysis.job_files.spelling import is_placeholder
from rankdoctor.analysis.job_files.text import attach_to_line, evidence_at, is_template
from rankdoctor.analysis.launcher_options import option_sets
from rankdoctor.analysis.placement.launch_counts import Agent, agents
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.grammar import Given, Grammar, Options
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import is_known
from rankdoctor.text.words import Expanded

STAGE = Stage.LAUNCH
READS = "both"
EXPLAINS = ("missing-program", "missing-script", "failed-launch", "too-few-slots")

_OPTION = re.compile(r"--?[A-Za-z][\w-]*")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model and is_template(context):
        return
    for group in context.job.groups:
        for launcher in group.launchers:
            for table, options in option_sets(launcher):
                yield from _judge_options(context, group, launcher, table, options)
    for agent in agents(context) if context.model else ():
        yield from _node_rank_out_of_range(context, agent)


def _judge_options(
    context: JobContext, group: Group, launcher: Launcher, table: Grammar, options: Options
) -> Iterator[Finding]:
    given = [each for each in options.given if each.values and all(map(is_known, each.values))]
    if not context.model:
        given = [each for each in given if _is_ours_to_judge(launcher, each)]
    if isinstance(launcher, Torchrun) and launcher.elastic_config().is_standalone:
        given = [each for each in given if each.option.name != "--rdzv_backend"]  # It picks its own backend.
    judged = [(each, _missing_value(launcher, table, each) or _wrong_value(launcher, each)) for each in given]
    if isinstance(launcher, MpiLauncher):
        judged += _repeated_counts(launcher, given)
    for each, finding in judged:
        if finding and context.model:
            yield attach_to_line(context, group, finding, each.values[-1])
        elif finding:
            yield replace(finding, launch=group.launch)


def _is_ours_to_judge(launcher: Launcher, given: Given) -> bool:
    """Return whether a check must judge the value itself, because the real launcher is not shown it.

    A value from a variable is left out, since a model or a skipped line may have given it another than the job has.
    """
    is_shown = not launcher.modelled and given.option.probe == "keep" and not isinstance(launcher, PythonLauncher)
    varies = any(isinstance(word, Expanded) for word in launcher.words)
    return not (is_shown or varies or launcher.unknown)


def _name(given: Given) -> str:
    """Return the option's name as the command spells it."""
    word = str(given.words[0])
    return word if len(given.words) > 1 else word.removesuffix(given.values[-1]).removesuffix("=")


def _missing_value(launcher: Launcher, table: Grammar, given: Given) -> Finding | None:
    following = given.values[-1].partition("=")[0]
    if len(given.words) < 2 or not _OPTION.fullmatch(following) or not table.read([following, "", ""]).given:
        return None
    name = _name(given)
    is_rejected = given.option.type or isinstance(launcher, PythonLauncher)
    return build_finding(
        "job-file",
        "error" if is_rejected else "warning",
        f"`{name}` lacks its value, and is followed by another option of {launcher.label}, `{following}`",
        fixes=[Fix(f"give `{name}` its value")],
        subject=given.option.name,
        at=given.words[0],
    )


def _wrong_value(launcher: Launcher, given: Given) -> Finding | None:
    value = given.values[-1]
    wanted = given.option.wanted_instead(value)
    if not wanted or is_placeholder(value, given.option) or "$" in value:
        return None
    severity: Severity = "error"
    shown = f"`{value}`" if value else "an empty value"
    title = f"{launcher.label} does not accept {shown} for `{_name(given)}`"
    if isinstance(launcher, MpiLauncher):
        severity, title = "warning", f"`{_name(given)}` of {launcher.label} is a count, and is given {shown}"
    edits = replaced(value, "c10d") if given.option.name == "--rdzv_backend" else ()
    fix = Fix(f"give it {wanted}", edits=edits)
    return build_finding("job-file", severity, title, fixes=[fix], subject=given.option.name, at=value)


def _repeated_counts(launcher: MpiLauncher, given: list[Given]) -> Iterator[tuple[Given, Finding]]:
    first: dict[str, Given] = {}
    for each in (each for each in given if each.option.type):
        earlier = first.setdefault(each.option.name, each)
        if earlier.values != each.values:
            title = f"`{' '.join(earlier.words)}` and `{' '.join(each.words)}` set the same count of {launcher.label}"
            why = "depending on its release, the launcher uses one of them or rejects the line"
            fix = Fix("keep one of them")
            if each.option.name == "--npernode":
                fix = Fix("keep one of them: `-N` is the ranks on each node here, and not the nodes as in `srun`")
            yield each, build_finding("mpi", "warning", title, [why], [fix], subject=each.option.name, at=each.words[0])


def _node_rank_out_of_range(context: JobContext, agent: Agent) -> Iterator[Finding]:
    rank, nodes = agent.config.option("node_rank"), agent.config.value("nnodes")
    if not isinstance(agent.launcher, Torchrun) or not agent.is_static or not agent.config.node_range:
        return
    if 1 < agent.config.node_range[1] <= (parse_count(rank) or 0):
        last = agent.config.node_range[1] - 1
        title = f"`--node_rank` is {rank}, and the last of {last + 1} nodes has the number {last}"
        evidence = evidence_at(nodes, f"gives `--nnodes` as {nodes}")
        fix = Fix("number the nodes from 0")
        finding = build_finding("rank-env", "warning", title, evidence, [fix], subject="--node_rank", at=rank)
        yield attach_to_line(context, agent.group, finding, rank, nodes)

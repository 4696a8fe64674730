"""`torchrun` is given a value that its option cannot take.

You will have seen one of:

    ValueError: Unsupported nproc_per_node value: a100:4
    ValueError: invalid literal for int() with base 10: '2,3'
    ValueError: The rendezvous backend 'nccl' is not registered

A count is often taken from a variable that holds more than a number: CUDA_VISIBLE_DEVICES lists the GPUs, and
SLURM_GPUS_PER_NODE has their type if the job asks for one.

    #SBATCH --gpus-per-node=a100:4
    torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE ...    # before
    torchrun --nproc_per_node=$SLURM_GPUS_ON_NODE ...     # after

`--rdzv_backend` says how the nodes find each other; NCCL or Gloo is chosen in the script. Nodes count from 0, so a
`--node_rank` that is not below `--nnodes` is a warning.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, evidence_at, is_template
from rankdoctor.analysis.placement.launch_counts import Agent, agents
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import is_known

STAGE = Stage.LAUNCH
READS = "files"

# Only lists of numbers and counts with a type are judged: any other text may be a placeholder.
_LIST = r"\d+(,\d+)+"
_MISTAKES = {
    "nproc_per_node": (rf"{_LIST}|[\w.-]+:\d+", "the number of ranks on a node, or `gpu`"),
    "nnodes": (_LIST, "the number of nodes, or `MIN:MAX`"),
    "node_rank": (_LIST, "this node's own number"),
    "rdzv_backend": ("nccl|gloo|mpi", "`c10d`"),
}


def judge(context: JobContext) -> Iterator[Outcome]:
    for agent in agents(context):
        if isinstance(agent.launcher, Torchrun) and not is_template(context):
            for finding, values in (*_rejected_values(agent), *_node_rank_out_of_range(agent)):
                yield attach_to_line(context, agent.group, finding, *values)


def _rejected_values(agent: Agent) -> Iterator[tuple[Finding, list[str | None]]]:
    for name, (wrong, wanted) in _MISTAKES.items():
        value, flag = agent.config.option(name) or "", agent.config.flag(name)
        is_backend = name == "rdzv_backend"
        # `--standalone` picks its own backend.
        if is_known(value) and re.fullmatch(wrong, value) and not (is_backend and agent.config.is_standalone):
            fix = Fix(f"give it {wanted}", edits=replaced(value, "c10d") if is_backend else ())
            title = f"{agent.launcher.label} does not accept `{value}` for `{flag}`"
            yield build_finding("job-file", "error", title, fixes=[fix], subject=flag, at=value), [value]


def _node_rank_out_of_range(agent: Agent) -> Iterator[tuple[Finding, list[str | None]]]:
    rank, nodes = agent.config.option("node_rank"), agent.config.value("nnodes")
    if agent.is_static and agent.config.node_range and 1 < agent.config.node_range[1] <= (parse_count(rank) or 0):
        last = agent.config.node_range[1] - 1
        title = f"`--node_rank` is {rank}, and the last of {last + 1} nodes has the number {last}"
        evidence = evidence_at(nodes, f"gives `--nnodes` as {nodes}")
        fix = Fix("number the nodes from 0")
        yield (
            build_finding("rank-env", "warning", title, evidence, [fix], subject="--node_rank", at=rank),
            [rank, nodes],
        )

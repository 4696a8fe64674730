"""How many tasks an `srun` starts on how many nodes, from its options and its job's variables."""

from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import Options
from rankdoctor.text.counts import divide_up, leading_count, parse_count


class StepSize(NamedTuple):
    """A count is None if the cluster or its release of Slurm decides it."""

    tasks: int | None
    nodes: int | None
    per_node: int | None
    """The tasks on the busiest node."""
    origin: str | None
    """The text that decides the number of tasks."""
    likeliest: tuple[int, int]
    """The nodes and the tasks on each, with defaults for what is not known. A check models a step of this shape."""


def size_step(options: Options, env: Mapping[str, str], is_in_job: bool) -> StepSize:
    own_nodes, own_tasks, own_each = map(options.value, ("--nodes", "--ntasks", "--ntasks-per-node"))
    nodes_text = own_nodes or env.get("SLURM_JOB_NUM_NODES")
    tasks_text = own_tasks or env.get("SLURM_NTASKS")
    each_text = own_each or env.get("SLURM_NTASKS_PER_NODE")
    nodes, tasks, each = parse_count(nodes_text), parse_count(tasks_text), parse_count(each_text)

    least_nodes = leading_count(nodes_text) or 1
    least_nodes = min(least_nodes, tasks or least_nodes)
    stated_each = each if own_each or not own_tasks else None
    likeliest = least_nodes, stated_each or divide_up(tasks or 1, least_nodes)

    implied_tasks = nodes * each if nodes and each else 0
    if not own_tasks and tasks_text and (own_nodes or own_each) and implied_tasks != tasks:
        # Releases differ in whether the job's task count or the step's own options win.
        same_nodes = not own_each and own_nodes == env.get("SLURM_JOB_NUM_NODES") and (nodes or not tasks)
        if not same_nodes:
            return StepSize(None, nodes, None, None, likeliest)
    if tasks_text is None and (is_in_job or own_nodes):
        gpus_decide = options.has("--gpus-per-task") or "SLURM_GPUS_PER_TASK" in env
        if not each_text:
            each = None if gpus_decide or not is_in_job else 1
        tasks = nodes * each if nodes and each else None
    if tasks and (nodes or tasks == 1):
        nodes = min(nodes or 1, tasks)
        each = divide_up(tasks, nodes)
    elif own_tasks:
        each = None
    origin = own_tasks or own_each or (each_text if each == parse_count(each_text) else None) or tasks_text
    return StepSize(tasks, nodes, each, origin or nodes_text, likeliest)

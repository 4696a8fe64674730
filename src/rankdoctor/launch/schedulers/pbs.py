"""PBS Professional, OpenPBS and Torque (the manual pages qsub(1B) and pbs_resources(7B))."""

import re

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.request import JobRequest, Resource
from rankdoctor.launch.schedulers.base import ModelledNode, Scheduler
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import Traced, standing_for

_PER_NODE: dict[Resource, tuple[str, str]] = {"tasks_per_node": ("mpiprocs", "ppn"), "gpus_per_node": ("ngpus", "gpus")}
_IN_EVERY_JOB = "PBS_JOBID PBS_JOBNAME PBS_QUEUE PBS_NODEFILE PBS_O_WORKDIR PBS_O_HOST PBS_O_HOME PBS_O_PATH"


class Pbs(Scheduler):
    name = "PBS"
    command = "qsub"
    mark = "#PBS"
    table = "qsub-pbs"
    job_variable = "PBS_JOBID"
    hostfile_variable = "PBS_NODEFILE"
    submit_directory_variable = "PBS_O_WORKDIR"

    def read_request(self, options: Options) -> JobRequest:
        """Count each chunk of `select` as a node, as sites with MPI jobs place them."""
        resources = _resources(options)
        whole = resources.get("select") or resources.get("nodes") or Traced("")
        count, *_ = parts = [whole.cut(*found.span()) for found in re.finditer("[^:]+", whole)] or [whole]
        fields: dict[str, str] = {part.partition("=")[0]: part.partition("=")[2] for part in parts if "=" in part}
        written: dict[Resource, str] = {"nodes": count} if whole else {}
        # Chunks that are joined by `+` may differ, and so have no counts in common.
        is_uniform = "+" not in whole
        for resource, names in _PER_NODE.items():
            if is_uniform and (text := next(filter(None, map(fields.get, names)), None)):
                written[resource] = text
        per_node, cpus = parse_count(written.get("tasks_per_node")), parse_count(fields.get("ncpus"))
        cpus_per_task = cpus // per_node if cpus and per_node and not cpus % per_node else None
        if cpus_per_task:
            written["cpus_per_task"] = standing_for(str(cpus_per_task), fields["ncpus"])
        return JobRequest(
            scheduler=self.name,
            nodes=(1 if "=" in count else parse_count(count)) if is_uniform else None,
            tasks_per_node=per_node,
            cpus_per_task=cpus_per_task,
            gpus_per_node=parse_count(written.get("gpus_per_node")),
            is_exclusive="excl" in resources.get("place", ""),
            is_array=options.has("-J"),
            written=written,
        ).completed()

    def variables(self, request: JobRequest, nodes: list[ModelledNode] | None) -> dict[str, str]:
        values = dict.fromkeys(_IN_EVERY_JOB.split(), UNKNOWN) | {"PBS_ENVIRONMENT": "PBS_BATCH"}
        # PBS Professional sets the first two, and Torque the others.
        values |= dict.fromkeys(("NCPUS", "OMP_NUM_THREADS", "PBS_NP", "PBS_NUM_NODES", "PBS_NUM_PPN"), UNKNOWN)
        if request.is_array:
            values |= dict.fromkeys(("PBS_ARRAY_INDEX", "PBS_ARRAYID"), UNKNOWN)
        if nodes:
            del values["OMP_NUM_THREADS"]
            values |= {"PBS_JOBID": "0.server", "PBS_NUM_NODES": str(len(nodes)), "PBS_NUM_PPN": str(nodes[0].slots)}
            values["PBS_NP"] = str(sum(node.slots for node in nodes))
        return values

    def directory(self, options: Options, submitted_from: str, home: str) -> str:
        return options.value("-d") or home


def _resources(options: Options) -> dict[str, Traced]:
    found: dict[str, Traced] = {}
    for listed in (Traced(each.values[0]) for each in options.all("-l")):
        found |= {each[1]: listed.cut(*each.span(2)) for each in re.finditer(r"(?:^|,)(\w+)=([^,]*)", listed)}
    return found

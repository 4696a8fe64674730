"""What a job asks Slurm for, and the variables that it then starts with."""

import re
from collections.abc import Mapping

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import standing_for

_ALWAYS = """SLURM_JOB_ID SLURM_JOBID SLURM_JOB_NAME SLURM_JOB_NODELIST SLURM_NODELIST SLURM_JOB_PARTITION
    SLURM_SUBMIT_HOST SLURM_CLUSTER_NAME SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE SLURM_TASKS_PER_NODE SLURMD_NODENAME
    SLURM_SUBMIT_DIR SLURM_JOB_USER SLURM_NNODES SLURM_JOB_NUM_NODES"""
_COPIED = {
    "--job-name": "SLURM_JOB_NAME",
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--cpus-per-task": "SLURM_CPUS_PER_TASK",
    "--gpus": "SLURM_GPUS",
    "--gpus-per-node": "SLURM_GPUS_PER_NODE",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK",
    "--ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "--export": "SLURM_EXPORT_ENV",
}
# A type with no count means one (`slurm_get_next_tres`). A word with no digit in it may be a blank to fill in.
_ONE_GPU = re.compile(r"gpu|(?=.*\d)(?=.*[a-zA-Z])[\w.-]+")


def gpus_in(option: str, value: str) -> int | None:
    """How many GPUs the value of `--gres` or of an option such as `--gpus-per-node` asks for."""
    entries = [each.removeprefix("gres/").removeprefix("gres:").split(":") for each in str(value).split(",")]
    lasts = [each[-1] for each in entries if option != "--gres" or each[0] == "gpu"]
    counts = [1 if _ONE_GPU.fullmatch(each) else parse_count(each) for each in lasts]
    return sum(filter(None, counts)) if counts and None not in counts and UNKNOWN not in value else None


class Request:
    """A count is None where the cluster, or a command that is not at hand, decides it."""

    def __init__(self, options: Mapping[str, str | None], is_heterogeneous: bool = False) -> None:
        self.is_heterogeneous = is_heterogeneous
        self.options = {} if is_heterogeneous else options
        """The value that counts, by each option's long name. A heterogeneous job is not modelled."""
        least, _, most = (self.value("--nodes") or "").partition("-")
        self.nodes = parse_count(least) if most in ("", least) else None
        self.tasks, self.tasks_per_node = (
            parse_count(self.value("--ntasks")),
            parse_count(self.value("--ntasks-per-node")),
        )
        if self.nodes and self.tasks and self.tasks < self.nodes:
            self.nodes = self.tasks  # sbatch lowers the count, with a warning.
        if "--nodes" not in self.options and self.tasks and self.tasks_per_node:
            self.nodes = -(-self.tasks // self.tasks_per_node)
        if "--ntasks" not in self.options and self.nodes and self.tasks_per_node:
            self.tasks = self.nodes * self.tasks_per_node

    def value(self, name: str) -> str | None:
        return self.options.get(name)

    @property
    def gpus(self) -> str | None:
        """The number on each node, traced to its option."""
        for name in ("--gpus-per-node", "--gres"):
            if (value := self.value(name)) and (count := gpus_in(name, value)):
                return standing_for(str(count), value)
        if (value := self.value("--gpus-per-task")) and (count := gpus_in("", value)):
            tasks = self.tasks_per_node or (self.tasks if self.nodes == 1 else 1 if self.tasks == self.nodes else None)
            return standing_for(str(count * tasks), value) if tasks and self.tasks else None
        if (value := self.value("--gpus")) and (count := gpus_in("", value)) and self.nodes == 1:
            return standing_for(str(count), value)
        return None

    @property
    def allotted(self) -> str | None:
        """The GPUs that it gets on each node. A job that has its nodes to itself gets all that there are."""
        return None if "--exclusive" in self.options else self.gpus

    def variables(self, is_batch: bool = True) -> dict[str, str]:
        """A batch script runs as task 0 on the first node, and the command of `salloc` as no task at all."""
        values = dict.fromkeys(_ALWAYS.split(), UNKNOWN)
        values |= dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID") if is_batch else (), "0")
        values |= {name: value for option, name in _COPIED.items() if (value := self.value(option))}
        if self.nodes:
            nodes = standing_for(str(self.nodes), self.value("--nodes") or self.value("--ntasks") or "")
            values |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), nodes)
        if origin := self.value("--ntasks") or self.value("--ntasks-per-node"):
            tasks = standing_for(str(self.tasks or UNKNOWN), origin)
            values |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks)
        if is_batch and any(name.startswith(("--gpus", "--gres")) for name in self.options):
            values |= {"SLURM_GPUS_ON_NODE": self.allotted or UNKNOWN, "CUDA_VISIBLE_DEVICES": UNKNOWN}
        return {name: UNKNOWN if "$" in value else value for name, value in values.items()}

"""What a job asks its scheduler for, in terms that every scheduler has."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rankdoctor.text.counts import divide_up
from rankdoctor.text.traced import standing_for

Resource = Literal[
    "nodes", "tasks", "tasks_per_node", "tasks_per_gpu", "cpus_per_task", "gpus", "gpus_per_node", "gpus_per_task"
]


class JobRequest(Struct, frozen=True, eq=False, kw_only=True):
    """A count is None where the cluster decides it, or where its text cannot be evaluated.

    A scheduler's reader fills in what the user wrote and calls `completed`. `lint` judges that request as it is.
    `check` has to imitate a job, so it calls `with_defaults`.
    """

    scheduler: str = "Slurm"
    nodes: int | None = None
    min_nodes: int | None = None
    """The lower end, if the job accepts a range of node counts."""
    tasks: int | None = None
    tasks_per_node: int | None = None
    tasks_per_gpu: int | None = None
    cpus_per_task: int | None = None
    gpus: int | None = None
    """The total over all nodes."""
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    is_exclusive: bool = False
    is_array: bool = False
    is_heterogeneous: bool = False
    """The job has several components with requests of their own. It then has no counts."""
    written: Mapping[Resource, str] = {}
    """The text of each count that the user gave. Text from a job file remembers its position."""
    options: Mapping[str, str | None] = {}
    """Slurm's own options by their long names, for rules about Slurm."""

    @property
    def is_for_slurm(self) -> bool:
        return self.scheduler == "Slurm"

    @property
    def launcher(self) -> str:
        """Return the name of the usual launcher in this scheduler's jobs."""
        return "srun" if self.is_for_slurm else "mpiexec"

    def origin(self, *resources: Resource) -> str | None:
        """Return the text of the first of these counts that the user gave."""
        return next((self.written[each] for each in resources if each in self.written), None)

    def completed(self) -> "JobRequest":
        """Return the request with the counts that follow from those that the user gave."""
        nodes, tasks, gpus_per_node = self.nodes, self.tasks, self.gpus_per_node
        if nodes is None and "nodes" not in self.written and tasks and self.tasks_per_node:
            nodes = divide_up(tasks, self.tasks_per_node)
        if "tasks" not in self.written:
            tasks = self._implied_tasks(nodes)
        if "gpus_per_node" not in self.written:
            gpus_per_node = self._implied_gpus_per_node(nodes, tasks)
        return replace(self, nodes=nodes, tasks=tasks, gpus_per_node=gpus_per_node)

    def _implied_tasks(self, nodes: int | None) -> int | None:
        if nodes and self.tasks_per_node:
            return nodes * self.tasks_per_node
        if self.tasks_per_gpu and self.gpus:
            return self.tasks_per_gpu * self.gpus
        if self.tasks_per_gpu and nodes and self.gpus_per_node:
            return self.tasks_per_gpu * nodes * self.gpus_per_node
        return None

    def _implied_gpus_per_node(self, nodes: int | None, tasks: int | None) -> int | None:
        if not self.gpus_per_task:
            return self.gpus if nodes == 1 else None
        per_node = self._even_tasks_per_node(nodes, tasks)
        return self.gpus_per_task * per_node if per_node and tasks else None

    def _even_tasks_per_node(self, nodes: int | None, tasks: int | None) -> int | None:
        """Return the tasks on each node, unless the scheduler is free to distribute them unevenly."""
        if self.tasks_per_node:
            return self.tasks_per_node
        if nodes == 1:
            return tasks
        return 1 if tasks and tasks == nodes else None

    def with_defaults(self, nodes: int | None = None) -> "JobRequest":
        """Return the smallest job that satisfies the request, on `nodes` nodes if that is given.

        Its `nodes` and `cpus_per_task` are set. Its `tasks` is None only if no task count is requested.
        """
        nodes = nodes or self.nodes or self.min_nodes or 1
        job = replace(self, nodes=nodes, cpus_per_task=self.cpus_per_task or 1).completed()
        if job.gpus_per_node is not None:
            return job
        if job.gpus:
            return replace(job, gpus_per_node=divide_up(job.gpus, nodes))
        if job.gpus_per_task:
            return replace(job, gpus_per_node=job.gpus_per_task * job.busiest_node_tasks)
        # GPUs are requested with no readable count, as when only a type is named.
        return replace(job, gpus_per_node=1) if job.origin("gpus_per_node", "gpus", "gpus_per_task") else job

    @property
    def busiest_node_tasks(self) -> int:
        """Return the tasks on the busiest node when they are spread evenly. A node has at least one."""
        return divide_up(self.tasks or 1, self.nodes or 1)

    @property
    def granted_gpus(self) -> str | None:
        """Return the GPUs that each node gets, traced to their option. An exclusive job gets all that there are."""
        origin = self.origin("gpus_per_node", "gpus_per_task", "gpus")
        if self.is_exclusive or not self.gpus_per_node or not origin:
            return None
        return standing_for(str(self.gpus_per_node), origin)

    @property
    def granted_cpus(self) -> int | None:
        """Return the CPUs that each node gets. An exclusive job gets all that there are."""
        per_node = self._even_tasks_per_node(self.nodes, self.tasks)
        if self.is_exclusive or not per_node or not self.cpus_per_task:
            return None
        return per_node * self.cpus_per_task

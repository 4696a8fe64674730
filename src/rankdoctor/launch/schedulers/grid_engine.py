"""Grid Engine (the manual pages submit(1), sge_request(5) and sge_pe(5))."""

import posixpath

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.schedulers.base import ModelledNode, Scheduler
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import parse_count

_IN_EVERY_JOB = "JOB_ID JOB_NAME QUEUE NSLOTS NHOSTS PE PE_HOSTFILE SGE_TASK_ID SGE_O_WORKDIR SGE_O_HOST SGE_O_HOME"


class GridEngine(Scheduler):
    name = "Grid Engine"
    command = "qsub"
    mark = "#$"
    table = "qsub-sge"
    job_variable = "SGE_O_WORKDIR"
    hostfile_variable = "PE_HOSTFILE"
    submit_directory_variable = "SGE_O_WORKDIR"
    reads_past_commands = True

    def read_request(self, options: Options) -> JobRequest:
        """Read the slots of `-pe`. How they are spread over nodes is part of the parallel environment."""
        slots = options.value("-pe")
        return JobRequest(
            scheduler=self.name,
            tasks=parse_count(slots),
            is_array=options.has("-t"),
            written={"tasks": slots} if slots else {},
        )

    def variables(self, request: JobRequest, nodes: list[ModelledNode] | None) -> dict[str, str]:
        values = dict.fromkeys(_IN_EVERY_JOB.split(), UNKNOWN)
        if request.tasks:
            values["NSLOTS"] = request.written["tasks"]
        if nodes:
            values |= {"JOB_ID": "0", "NHOSTS": str(len(nodes)), "NSLOTS": str(sum(node.slots for node in nodes))}
        return values

    def hostfile(self, nodes: list[ModelledNode]) -> str:
        return "".join(f"{node.host} {node.slots} all.q@{node.host} UNDEFINED\n" for node in nodes)

    def directory(self, options: Options, submitted_from: str, home: str) -> str:
        if not options.has("-cwd", "-wd"):
            return home
        last = options.all("-cwd", "-wd")[-1]
        return posixpath.join(submitted_from, *(each.replace("$HOME", home) for each in last.values))

    def default_files(self, env: dict[str, str]) -> list[str]:
        cell = f"{env.get('SGE_ROOT', '/var/lib/gridengine')}/{env.get('SGE_CELL', 'default')}"
        return [f"{cell}/common/sge_request", "~/.sge_request", ".sge_request"]

"""IBM Spectrum LSF (the manual page bsub(1), and "Environment variables set for job execution")."""

import posixpath
import re

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.request import JobRequest, Resource
from rankdoctor.launch.schedulers.base import ModelledNode, Scheduler
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import Traced

_IN_EVERY_JOB = """LSB_JOBID LSB_JOBNAME LSB_JOBINDEX LSB_QUEUE LSB_HOSTS LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE
    LSB_DJOB_RANKFILE LSB_DJOB_NUMPROC LS_SUBCWD"""


class Lsf(Scheduler):
    name = "LSF"
    command = "bsub"
    mark = "#BSUB"
    table = "bsub"
    job_variable = "LSB_JOBID"
    hostfile_variable = "LSB_DJOB_HOSTFILE"
    submit_directory_variable = "LS_SUBCWD"

    def read_request(self, options: Options) -> JobRequest:
        texts: dict[Resource, str | None] = {
            "nodes": options.value("-nnodes") or _find(options, "-R", r"span\[hosts=(1)\]"),
            "tasks": options.value("-n"),
            "tasks_per_node": _find(options, "-R", r"span\[ptile=(\d+)\]"),
            # A site can make a plain `num` count for each task, so only `/host` is certain.
            "gpus_per_node": _find(options, "-gpu", r"num=(\d+)/host"),
            "gpus_per_task": _find(options, "-gpu", r"num=(\d+)/task"),
        }
        # A compound requirement gives its parts different spans.
        if _find(options, "-R", r"(\d)\*\{"):
            texts["nodes"] = texts["tasks_per_node"] = None
        written = {resource: text for resource, text in texts.items() if text}
        return JobRequest(
            scheduler=self.name,
            nodes=parse_count(written.get("nodes")),
            tasks=parse_count(written.get("tasks")),
            tasks_per_node=parse_count(written.get("tasks_per_node")),
            gpus_per_node=parse_count(written.get("gpus_per_node")),
            gpus_per_task=parse_count(written.get("gpus_per_task")),
            is_exclusive=options.has("-x", "-nnodes"),
            is_array="[" in (options.value("-J") or ""),
            written=written,
        ).completed()

    def variables(self, request: JobRequest, nodes: list[ModelledNode] | None) -> dict[str, str]:
        values = dict.fromkeys(_IN_EVERY_JOB.split(), UNKNOWN)
        if request.tasks and "tasks" in request.written:
            values["LSB_DJOB_NUMPROC"] = request.written["tasks"]
        if nodes:
            values["LSB_HOSTS"] = " ".join(self.hostfile(nodes).split())
            values["LSB_MCPU_HOSTS"] = " ".join(f"{node.host} {node.slots}" for node in nodes)
            values["LSB_JOBID"] = "0"
        return values

    def directory(self, options: Options, submitted_from: str, home: str) -> str:
        named = options.value("-cwd") or ""
        return submitted_from if re.search("[%$]", named) else posixpath.join(submitted_from, named)

    def exports(self, options: Options) -> list[str] | None:
        entries = self.named_exports(options)
        return entries if entries and "all" not in entries else None

    def named_exports(self, options: Options) -> list[str]:
        return [entry.strip() for entry in str(options.value("-env") or "").split(",") if entry.strip()]


def _find(options: Options, name: str, pattern: str) -> str | None:
    """Return the first group of the pattern's match in a value of the option."""
    for value in (Traced(each.values[0]) for each in reversed(options.all(name))):
        if found := re.search(pattern, value):
            return value.cut(*found.span(1))
    return None

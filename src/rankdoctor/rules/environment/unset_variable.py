"""A launcher's count or address is taken from a variable that nothing seems to set.

You will have seen one of:

    ValueError: Unsupported nproc_per_node value:
    torchrun: error: argument --node-rank/--node_rank: invalid int value: ''

    #SBATCH --gres=gpu:8           # before
    #SBATCH --gpus-per-node=8      # after
    srun torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE ...

Three kinds are reported: a variable that Slurm does not have, or sets only for an option which the directives lack;
the index of a Job that is not `Indexed`; and a name that a script never assigns, where it is in lower case or close to
an unused one. Each is a warning, since the caller or the `sbatch` command line may supply it.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from rankdoctor.analysis.job_files.text import (
    attach_to_line,
    commands,
    directives_of,
    is_template,
    model_of,
    readings,
    request_of,
)
from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.workload import Script
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.model.report import Fix
from rankdoctor.text.source import Span
from rankdoctor.text.traced import is_known, spans

STAGE = Stage.LAUNCH
READS = "files"

_SHAPES = re.compile(r"np|node|proc|gpus|machine|addr|port$|endpoint|host")
# The option that sets each, and those which show that the script asks for the same thing in another way.
_BY_OPTION = {
    "SLURM_GPUS_PER_NODE": ("--gpus-per-node", {"--gres", "--gpus", "--gpus-per-task"}),
    "SLURM_GPUS": ("--gpus", {"--gres", "--gpus-per-node", "--gpus-per-task"}),
    "SLURM_NTASKS_PER_NODE": ("--ntasks-per-node", {"--ntasks"}),
}
_MISNAMED = {
    **dict.fromkeys(("SLURM_NUM_NODES", "SLURM_NODES", "SLURM_JOB_NNODES", "SLURM_NNODE"), "SLURM_NNODES"),
    **dict.fromkeys(("SLURM_NODE_ID", "SLURM_NODE_RANK"), "SLURM_NODEID"),
    **dict.fromkeys(("SLURM_PROC_ID", "SLURM_RANK"), "SLURM_PROCID"),
}


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        for span in (span for launcher in group.launchers for span in _unknown_parts(launcher)):
            found = next((each.expansions[span] for each in readings(context) if span in each.expansions), None)
            if found is None or found.given or found.operator or not found.name.isidentifier():
                continue
            cause = _by_slurm(context, group, found.name) or _by_job(context, found.name)
            if cause := cause or _by_slip(context, found.name, span):
                title = f"the launch takes an option from `{found.name}`, which nothing seems to set"
                finding = build_finding(
                    "job-file", "warning", title, [cause[0]], [cause[1]], subject=found.name, at=span
                )
                yield attach_to_line(context, group, finding)


def _unknown_parts(launcher: Launcher) -> Iterator[Span]:
    given = launcher.options.given if isinstance(launcher, PythonLauncher | MpiLauncher) else []
    counts = (each for each in given if _SHAPES.search(each.option.name))
    return (span for each in counts for word in each.words if not is_known(word) for span in spans(word))


def _by_slurm(context: JobContext, group: Group, name: str) -> tuple[str, Fix] | None:
    if (meant := _MISNAMED.get(name)) and not re.search(rf"\b{name}\+?=", model_of(context).workload.source.text):
        return "Slurm has no variable of that name", Fix(f"write `{meant}`")
    request, (option, others) = request_of(context, group), _BY_OPTION.get(name, ("", set()))
    text = model_of(context).workload.source.text
    if not request or not others & request.options.keys() or option in text.replace(f"{option}-", ""):
        return None
    return f"Slurm sets it only for a job that is given `{option}`", Fix(f"ask with `{option}`, or write the number")


def _by_job(context: JobContext, name: str) -> tuple[str, Fix] | None:
    resource = resource_of(context)
    if name != "JOB_COMPLETION_INDEX" or not resource or resource.kind != "Job" or resource.partial:
        return None
    if any(name in role.injected for role in resource.roles):
        return None
    return "Kubernetes sets it only in an indexed Job", Fix("give the Job `completionMode: Indexed`")


def _by_slip(context: JobContext, name: str, span: Span) -> tuple[str, Fix] | None:
    script = model_of(context).workload
    if not isinstance(script, Script) or name.startswith("SLURM") or is_template(context):
        return None
    text = re.sub(r"(?m)^\s*#(?!SBATCH).*", "", script.source.text)
    sourced = (each for each in commands(context) if each.words[0] in ("source", ".", "eval"))
    if re.search(rf"(?<![\w${{]){name}\b|\{{{name}[^\w}}]", text) or any(
        not re.search(r"activate|conda|bashrc", each.span.text) for each in sourced
    ):
        return None
    assigned = {str(each.name) for each in readings(context)[0].settings}
    unused = [each for each in assigned if not re.search(rf"\$\{{?{each}\b|\(\(.*\b{each}\b", text)]
    if near := get_close_matches(name, sorted(unused), 1, 0.84):
        edit = span.edit(span.text.replace(name, near[0]))
        return f"the script sets `{near[0]}`, and never uses that", Fix(f"write `{near[0]}`", edits=(edit,))
    is_own = name.islower() and directives_of(context)
    return ("the script never assigns it", Fix("set it above the launch")) if is_own else None

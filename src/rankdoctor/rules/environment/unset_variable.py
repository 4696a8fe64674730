"""A launcher's count or address is taken from a variable that nothing seems to set.

You will have seen one of:

    ValueError: Unsupported nproc_per_node value:
    torchrun: error: argument --node-rank/--node_rank: invalid int value: ''

    #SBATCH --gres=gpu:8           # before
    #SBATCH --gpus-per-node=8      # after
    srun torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE ...

Three cases are reported:

- Slurm has no such variable, or sets it only for an option that the `#SBATCH` lines do not give.
- The variable is the completion index of a Kubernetes Job that is not `Indexed`.
- The script never assigns the name, and the name is lowercase or resembles one that is assigned but never used.

Each is a warning, because the caller or the `sbatch` command line may supply the variable.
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

_COUNT_OR_ADDRESS = re.compile(r"np|node|proc|gpus|machine|addr|port$|endpoint|host")
# For each variable: the option that sets it, and the options that request the same thing without setting it.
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
            cause = _slurm_cause(context, group, found.name) or _kubernetes_cause(context, found.name)
            if cause := cause or _typo_cause(context, found.name, span):
                title = f"the launch takes an option from `{found.name}`, which nothing seems to set"
                finding = build_finding(
                    "job-file", "warning", title, [cause[0]], [cause[1]], subject=found.name, at=span
                )
                yield attach_to_line(context, group, finding)


def _unknown_parts(launcher: Launcher) -> Iterator[Span]:
    """Yield the places in the launcher's counts and addresses whose values are unknown."""
    given = launcher.options.given if isinstance(launcher, PythonLauncher | MpiLauncher) else []
    counts = (each for each in given if _COUNT_OR_ADDRESS.search(each.option.name))
    return (span for each in counts for word in each.words if not is_known(word) for span in spans(word))


def _slurm_cause(context: JobContext, group: Group, name: str) -> tuple[str, Fix] | None:
    if (meant := _MISNAMED.get(name)) and not re.search(rf"\b{name}\+?=", model_of(context).workload.source.text):
        return "Slurm has no variable of that name", Fix(f"write `{meant}`")
    request, (option, others) = request_of(context, group), _BY_OPTION.get(name, ("", set()))
    text = model_of(context).workload.source.text
    if not request or not others & request.options.keys() or option in text.replace(f"{option}-", ""):
        return None
    return f"Slurm sets it only for a job that is given `{option}`", Fix(
        f"request it with `{option}`, or write the number"
    )


def _kubernetes_cause(context: JobContext, name: str) -> tuple[str, Fix] | None:
    resource = resource_of(context)
    if name != "JOB_COMPLETION_INDEX" or not resource or resource.kind != "Job" or resource.partial:
        return None
    if any(name in role.injected for role in resource.roles):
        return None
    return "Kubernetes sets it only in an indexed Job", Fix("give the Job `completionMode: Indexed`")


def _typo_cause(context: JobContext, name: str, span: Span) -> tuple[str, Fix] | None:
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
    if similar := get_close_matches(name, sorted(unused), 1, 0.84):
        edit = span.edit(span.text.replace(name, similar[0]))
        return f"the script sets `{similar[0]}`, but never uses it", Fix(f"write `{similar[0]}`", edits=(edit,))
    is_scripts_own = name.islower() and directives_of(context)
    return ("the script never assigns it", Fix("set it above the launch")) if is_scripts_own else None

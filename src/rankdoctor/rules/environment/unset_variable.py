"""A script uses a variable that nothing seems to set.

You will have seen one of:

    ValueError: Unsupported nproc_per_node value:
    torchrun: error: argument --node-rank/--node_rank: invalid int value: ''

    #SBATCH --gres=gpu:8           # before
    #SBATCH --gpus-per-node=8      # after
    srun torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE ...

These are warnings, because the caller or the `sbatch` command line may supply the variable:

- Slurm has no such variable, but has one with a similar name.
- A launcher's option is taken from a variable that Slurm sets only for an option that the `#SBATCH` lines do not give.
- The variable is the completion index of a Kubernetes Job that is not `Indexed`.
- The script never assigns the name, and assigns a similar one; or it assigns the name only after a launch has used it.
- A script with few inputs never assigns the name, and has a related name, or one that it never uses.
- A launch's count, address or program comes from a name that the script never assigns.

The last is only a note if the script seems to take the name from its caller: it is no batch script, a comment mentions
the name, or there are several such names. In a script that sources a file of its own, only a misspelt name is reported.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Literal, NamedTuple

from rankdoctor.analysis.job_files.text import (
    attach_to_line,
    commands,
    directives_of,
    is_template,
    launch_at,
    model_of,
    readings,
    request_of,
)
from rankdoctor.analysis.job_files.unassigned import Names, names_of
from rankdoctor.analysis.launcher_options import option_sets
from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.data.slurm_variables import slurm_variables
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.workload import Script
from rankdoctor.launch.job import Group
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Fix, Severity
from rankdoctor.text.source import Span
from rankdoctor.text.traced import is_known, spans
from rankdoctor.text.words import is_python

STAGE = Stage.LAUNCH
READS = "files"

_COUNT_OR_ADDRESS = re.compile(
    r"np|ppn|task|node(?!list|file)|proc|gpus|machine(?!file)|addr|port$|endpoint|host(?!file)"
)
_HOLDS_OPTIONS = re.compile(r"(?i)args|opt|flags|extra|prefix")
_IN_DEFAULT = re.compile(r"\$\{\w+:?[-=]")
_FITTING_VALUES = {"an option": r"\d+", "its program": r"\S+\.py|(\./|srun |mpirun |mpiexec |python|torchrun ).*"}


class _Use(NamedTuple):
    group: Group
    part: Literal["an option", "its program"]


class _Cause(NamedTuple):
    evidence: Evidence | str
    fix: Fix
    severity: Severity = "warning"


def judge(context: JobContext) -> Iterator[Outcome]:
    workload = model_of(context).workload
    names = names_of(context)
    uses = dict(_launch_uses(context))
    first: dict[str, Span] = {}
    for span, name in sorted(names.expansions(), key=lambda each: each[0] not in uses):
        first.setdefault(name, span)
    for name, span in first.items():
        use = uses.get(span)
        cause = _misnamed_slurm_variable(names, name, span)
        if not cause and use:
            cause = _unrequested_slurm_variable(context, use.group, name) or _missing_index(context, name)
        if not cause and isinstance(workload, Script) and not is_template(context):
            cause = _unassigned_name(context, names, name, span, use)
        if cause:
            what = f"the launch takes {use.part} from" if use else "the script uses"
            title = f"{what} `{name}`, which nothing seems to set"
            finding = build_finding(
                "job-file", cause.severity, title, [cause.evidence], [cause.fix], subject=name, at=span
            )
            yield attach_to_line(context, use.group, finding) if use else finding


def _launch_uses(context: JobContext) -> Iterator[tuple[Span, _Use]]:
    """Yield the places in each launch's counts, addresses and program whose values are unknown."""
    for group in context.job.groups:
        given = (each for launcher in group.launchers for _, options in option_sets(launcher) for each in options.given)
        for word in (word for each in given if _COUNT_OR_ADDRESS.search(each.option.name) for word in each.words):
            if not is_known(word):
                yield from ((span, _Use(group, "an option")) for span in spans(word))
        words = group.program.words
        program = words[1:] if words and is_python(words[0]) else words
        # With more words after it, an empty name may be meant as an optional prefix or option.
        if program and program[0] == UNKNOWN and all(each.startswith("-") for each in program[1:2]):
            places = (span for span in spans(program[0]) if not _HOLDS_OPTIONS.search(span.text))
            yield from ((span, _Use(group, "its program")) for span in places)


def _renamed(span: Span, name: str, meant: str) -> Fix:
    return Fix(f"write `{meant}`", edits=(span.edit(span.text.replace(name, meant)),))


def _misnamed_slurm_variable(names: Names, name: str, span: Span) -> _Cause | None:
    if not name.startswith(("SLURM", "SLRUM", "SLUM")):
        return None
    table = slurm_variables()
    known = table.names.split()
    if name in known or re.search("_(HET|PACK)_GROUP_", name) or not names.is_never_assigned(name):
        return None
    meant = table.meant.get(name) or next(iter(get_close_matches(name, known, 1, 0.92)), None)
    return _Cause("Slurm has no variable of that name", _renamed(span, name, meant)) if meant else None


def _unrequested_slurm_variable(context: JobContext, group: Group, name: str) -> _Cause | None:
    request = request_of(context, group)
    rule = slurm_variables().conditional.get(name) if request and request.is_for_slurm else None
    if not request or not rule or request.options.keys().isdisjoint(rule.not_by):
        return None
    # A comment may say that the option is to be given on the command line.
    text = model_of(context).workload.source.text
    if any(
        each in request.options or re.search(rf"{each}(?![\w-])(?![= ]\"?\$\{{?{name})", text) for each in rule.set_by
    ):
        return None
    option = rule.set_by[0]
    fix = Fix(f"request it with `{option}`, or write the number")
    return _Cause(f"Slurm sets it only for a job that is given `{option}`", fix)


def _missing_index(context: JobContext, name: str) -> _Cause | None:
    resource = resource_of(context)
    if name != "JOB_COMPLETION_INDEX" or not resource or resource.kind != "Job" or resource.partial:
        return None
    if any(name in role.injected for role in resource.roles):
        return None
    return _Cause("Kubernetes sets it only in an indexed Job", Fix("give the Job `completionMode: Indexed`"))


def _unassigned_name(context: JobContext, names: Names, name: str, span: Span, use: _Use | None) -> _Cause | None:
    if name.startswith("SLURM") or names.is_expected_from_outside(name):
        return None
    if not names.is_never_assigned(name):
        later = names.later_assignment(name, span) if launch_at(context, span) and not names.sources_settings else None
        return _Cause(later.evidence("assigns it, too late"), Fix("assign it before this line")) if later else None
    if start := names.with_suffix(name, span):
        braced = f"${{{start}}}{name.removeprefix(start)}"
        return _Cause("the shell reads all of it as one name", Fix(f"write `{braced}`", edits=(span.edit(braced),)))
    if similar := names.similar(name):
        return _Cause(f"the script sets `{similar}`", _renamed(span, name, similar))
    if names.sources_settings:
        return None
    has_inputs = names.is_documented(name) or len(names.inputs()) > 2
    if not use:
        is_own = directives_of(context) and name.islower() and "_" in name
        if (
            has_inputs
            or span not in readings(context)[0].expansions
            or _IN_DEFAULT.search(span.source.text, span.lines.start, span.start)
        ):
            return None
        if related := names.related(name, span):
            return _Cause(f"the script never assigns it, and does assign `{related}`", Fix("set it above this line"))
        return _Cause("the script never assigns it", Fix("set it above this line")) if is_own else None
    is_input = has_inputs or not directives_of(context)
    if not is_input and (unused := names.unused_like(_FITTING_VALUES[use.part])):
        return _Cause(f"the script sets `{unused}`, but never uses it", _renamed(span, name, unused))
    # A module may well name its own program in a variable.
    from_module = use.part == "its program" and any(each.words[0] in ("module", "ml") for each in commands(context))
    severity: Severity = "note" if is_input or (from_module and not name.islower()) else "warning"
    return _Cause("the script never assigns it", Fix("set it above the launch"), severity)

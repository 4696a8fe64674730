"""What the rules on scripts and launch lines share: the text that was read, and findings that point into it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rankdoctor.engine.context import JobContext
from rankdoctor.jobfiles.batch import Batch, Directives
from rankdoctor.launch.job import Group
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.schedulers.submit import Submit
from rankdoctor.launch.slurm.base import SlurmAllocator
from rankdoctor.model.report import Evidence, Finding
from rankdoctor.shell.interpret.results import Command, Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent, spans

if TYPE_CHECKING:
    from rankdoctor.jobfiles.model import Model

_TEMPLATE = re.compile(r"[._-](template|tmpl|tpl|in|j2|jinja2?)(\.\w+)?$|(^|/)template[^/]*$|templates?/")
_PLACEHOLDER = re.compile(r"\{(?:\{.*\}\}|%.*%\}|(?<=^\{)\w+\}$)", re.M)


def model_of(context: JobContext) -> "Model":
    assert context.model
    return context.model


def directives_of(context: JobContext) -> Directives | None:
    workload = model_of(context).workload
    return workload.directives if isinstance(workload, Batch) else None


def request_of(context: JobContext, group: Group) -> JobRequest | None:
    """Return the request of the job in which the group runs: the script's own, or that of an `sbatch` line in it."""
    if context.model:
        return context.model.modelled_env(group.path).request
    return next((each.request for each in reversed(group.launchers) if isinstance(each, SlurmAllocator | Submit)), None)


def readings(context: JobContext) -> list[Reading]:
    return model_of(context).readings


def commands(context: JobContext) -> Iterator[Command]:
    return (command for reading in readings(context) for command in reading.commands.values())


def is_template(context: JobContext, span: Span | None = None) -> bool:
    """Return whether the file, or these lines of it, are to be filled in before a shell or Slurm sees them."""
    source = model_of(context).workload.source
    return bool(_TEMPLATE.search(source.path) or _PLACEHOLDER.search(span.lines.text if span else source.text))


def evidence_at(value: str | None, text: str) -> list[Evidence]:
    """Return evidence that points at the line with the value, if the value comes from a file."""
    span = extent(value or "")
    return [span.evidence(text) if span else Evidence(text)]


def attach_to_line(context: JobContext, group: Group, finding: Finding, *values: str | None) -> Finding:
    """Attach the finding to a launch line. It is only a warning if the caller can override one of the `values`."""
    defaults = (reading.assumes(value) for reading in readings(context) for value in values if value)
    if default := next(filter(None, defaults), None):
        remark = default.evidence("gives a default, which applies unless the caller sets the variable")
        severity = "warning" if finding.severity == "error" else finding.severity
        finding = replace(finding, severity=severity, evidence=(*finding.evidence, remark))
    return context.place_finding(finding, group, "", by_model=True)


def launch_at(context: JobContext, span: Span) -> Group | None:
    """Return a group whose launch line has a word that is written within the span."""
    for group in context.job.groups:
        for word in (*(word for launcher in group.launchers[1:] for word in launcher.words), *group.program.words):
            if any(span.start <= each.start < span.end and each.source is span.source for each in spans(word)):
                return group
    return None

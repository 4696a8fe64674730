"""Puts into findings what the scheduler has said about the jobs that a command would queue."""

import re
from collections.abc import Iterator

from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import nodes_of
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.slurm.directives import Directive
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.admission import Admission, Change
from rankdoctor.model.report import Edit, Finding, Fix, Location, Passed, Severity, Unchecked
from rankdoctor.model.slurm_job import Obstacle

_OPTIONS_BY_WORD = {
    "time": ("--time",),
    "mem": ("--mem", "--mem-per-cpu", "--mem-per-gpu"),
    "gres|gpu": ("--gres", "--gpus-per-node", "--gpus", "--gpus-per-task"),
    "cpu": ("--cpus-per-task", "--ntasks-per-node", "--ntasks"),
    "feature": ("--constraint",),
    "account": ("--account",),
    "qos": ("--qos",),
    "reservation": ("--reservation",),
    "licen": ("--licenses",),
    "array": ("--array",),
    "node name|it names": ("--nodelist", "--exclude"),
    "^node": ("--nodes", "--partition"),
    "partition": ("--partition",),
}
"""The options that an obstacle is about, by a pattern for its resource or its title."""


def admission_findings(context: JobContext, effect: str, severity: Severity, consequence: str) -> Iterator[Finding]:
    """Yield a finding for each obstacle that has this effect."""
    for launcher, admission in _admissions(context):
        for obstacle in (each for each in admission.obstacles if each.effect == effect):
            evidence = list(obstacle.evidence)
            if obstacle.topic != "other" and admission.refusal:
                evidence.append(f"`{admission.trial}` says: {admission.refusal}")
            elif not admission.refusal:
                evidence.append("Slurm would accept the job, and leave it in the queue")
            fixes = [_fix(launcher, admission, change) for change in admission.changes]
            yield build_finding(
                "scheduler",
                severity,
                f"the job {consequence}: {obstacle.title}",
                evidence,
                fixes or [Fix(obstacle.change)],
                subject=obstacle.excess[0] if obstacle.excess else obstacle.topic,
                at=_locate(launcher, obstacle),
                confidence="possible" if effect == "unsure" else "confirmed",
                hosts=obstacle.nodes,
                retry="no" if effect == "never" else None,
            )


def admission_coverage(context: JobContext) -> Iterator[Passed | Unchecked]:
    """Yield what the scheduler has confirmed, and what it could not be asked."""
    for _, admission in _admissions(context):
        for gap in admission.gaps:
            yield Unchecked(gap.subject, f"`{gap.command}`: {gap.detail}", prominent=True)
        if admission.trial and not admission.obstacles:
            yield Passed(f"the request, which `{admission.trial}` accepts")


def _admissions(context: JobContext) -> list[tuple[Launcher, Admission]]:
    launchers = (node for _, node in nodes_of(context.job) if isinstance(node, Launcher))
    return [(launcher, launcher.admission) for launcher in launchers if launcher.admission]


def _directive(launcher: Launcher, option: str) -> Directive | None:
    """Return the `#SBATCH` line from which an option has its value."""
    if not isinstance(launcher, Sbatch) or option in launcher.overrides:
        return None
    return next((each for each in reversed(launcher.directives) if each.name == option), None)


def _locate(launcher: Launcher, obstacle: Obstacle) -> Location | None:
    text = obstacle.excess[0] if obstacle.excess else obstacle.title
    options = re.findall(r"--[\w-]+", text)
    options += next((names for word, names in _OPTIONS_BY_WORD.items() if re.search(word, text, re.I)), ())
    directive = next(filter(None, (_directive(launcher, option) for option in options)), None)
    if directive and isinstance(launcher, Sbatch) and launcher.source:
        return Location(launcher.source.path, directive.line, directive.column)
    return None


def _fix(launcher: Launcher, admission: Admission, change: Change) -> Fix:
    """Return the change as an edit to the script, unless the option comes from the command line or a variable."""
    setting = f"{change.option}={change.value}"
    title = f"ask for `{setting}`, which is within the limits and which `{admission.trial}` accepts"
    if not isinstance(launcher, Sbatch) or not launcher.source or change.option in launcher.overrides:
        return Fix(title)
    path, directive = launcher.source.path, _directive(launcher, change.option)
    if directive is None:
        line = max((each.words[-1].line for each in launcher.directives), default=1) + 1
        return Fix(title, edits=(Edit(path, None, line, 1, "", f"#SBATCH {setting}\n", safe=False),))
    word, value = directive.words[-1], directive.value or ""
    if not word.written.endswith(value):
        return Fix(title)
    new = word.written.removesuffix(value) + change.value
    return Fix(title, edits=(Edit(path, None, word.line, word.column, word.written, new, safe=False),))

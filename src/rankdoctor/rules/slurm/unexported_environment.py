"""`sbatch --export=NONE` leaves an MPI launcher's daemons without an environment.

You will have seen Open MPI blame the network:

    An ORTE daemon has unexpectedly failed after launch and before communicating back to mpirun

sbatch passes its `--export` to every `srun` in the job through `SLURM_EXPORT_ENV`, and `mpirun` starts its daemons
with `srun`. They then have no PATH, and are not found.

    mpirun python train.py                            # before
    env -u SLURM_EXPORT_ENV mpirun python train.py    # after

It is reported only when the launch of a program that does nothing has really failed.

In a batch script, this is also reported for `srun` itself: an error if it must then find its program with no PATH, and
a warning if its tasks lose what the script has set up. `export SLURM_EXPORT_ENV=ALL` below the directives fixes both.
`srun --export=NAME=value`, with no `ALL`, has the same effect.
"""

import re
from collections.abc import Iterator, Mapping

from rankdoctor.analysis.job_files.text import attach_to_line, directives_of, model_of, request_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent, is_known
from rankdoctor.text.wording import listed

STAGE = Stage.LAUNCH
READS = "both"
EXPLAINS = ("failed-launch", "missing-daemon", "missing-program", "dropped-setting")

_NAME = "SLURM_EXPORT_ENV"


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _in_files(context)
        return
    for group, probe_result in context.probe_results.items():
        noop = probe_result.breakdown.noop if probe_result.breakdown else None
        for launcher, _ in group.each(MpiLauncher):
            export = launcher.launcher_env.env.get(_NAME, "ALL")
            if noop and noop.status and launcher.starter == "slurm" and not {"ALL", "PATH"} & {*export.split(",")}:
                revision = context.job.amended({launcher: ["env", "-u", _NAME, *launcher.words]})
                yield build_finding(
                    "rank-env",
                    "error",
                    f"{launcher.label} fails to launch, and `{_NAME}={export}` gives its daemons no PATH",
                    [
                        Evidence(f"a launch of a program that does nothing ended with status {noop.status}"),
                        Evidence(f"it starts its daemons with `srun`, which obeys {_NAME}", launcher.launcher_env.host),
                    ],
                    [revision.as_fix(f"unset {_NAME}")],
                    confidence="likely",
                    subject=_NAME,
                    launch=group.launch,
                )


def _in_files(context: JobContext) -> Iterator[Outcome]:
    yield from _in_srun_options(context)
    directives = directives_of(context)
    export = directives.value("--export") if directives else None
    if not directives or not export or not directives.header.end or {"ALL", "PATH"} & {*export.upper().split(",")}:
        return
    losses = [(group, loss) for group in context.job.groups if (loss := _loss(context, group, export))]
    if losses:
        group, (severity, text) = min(losses, key=lambda each: each[1][0])
        first = directives.source.offset(directives.header.end)
        line = f"export {_NAME}=ALL{directives.source.newline}"
        fix = Fix(f"set `{_NAME}=ALL` in the script", edits=(Span(directives.source, first, first).edit(line),))
        title = f"`--export={export}` also applies to every `srun` in the job, whose tasks get no environment"
        evidence = [model_of(context).span_of(group).evidence(text)]
        finding = build_finding("rank-env", severity, title, evidence, [fix], subject=_NAME, at=export)
        yield attach_to_line(context, group, finding)


def _in_srun_options(context: JobContext) -> Iterator[Finding]:
    for group in context.job.groups:
        for at, launcher in enumerate(group.launchers):
            export = launcher.options.value("--export") if isinstance(launcher, Srun) else None
            if not export or not is_known(export) or re.search(r"(?i)(^|,)(ALL|PATH)\b", export):
                continue
            assert isinstance(launcher, Srun)
            if loss := _loss_in_tasks(group, launcher, model_of(context).modelled_env(group.path[:at]).env.values):
                title = f"`srun --export={export}` gives its tasks none of the script's other variables"
                old, new = (export, "ALL") if export.upper() in ("NONE", "NIL") else (export[:1], f"ALL,{export[0]}")
                fix = Fix("have it export `ALL`", edits=replaced(old, new))
                evidence = [model_of(context).span_of(group).evidence(loss[1])]
                finding = build_finding("rank-env", loss[0], title, evidence, [fix], subject="--export", at=export)
                yield attach_to_line(context, group, finding)


def _loss(context: JobContext, group: Group, export: str) -> tuple[Severity, str] | None:
    """Return the severity and the evidence, if the job's `--export` deprives this launch of its environment."""
    at, launcher = next(
        ((at, launcher) for at, launcher in enumerate(group.launchers) if isinstance(launcher, Srun | MpiLauncher)),
        (0, None),
    )
    env = model_of(context).modelled_env(group.path[:at]).env.values
    if (
        launcher is None
        or env.get(_NAME) != export
        or (isinstance(launcher, Srun) and launcher.options.has("--export"))
    ):
        return None
    if isinstance(launcher, MpiLauncher):
        request = request_of(context, group)
        several = request and (request.nodes or 0) > 1 and "/" not in launcher.words[0]
        return (
            ("warning", f"runs {launcher.label}, which starts its daemons with `srun` and so without a PATH")
            if several
            else None
        )
    assert isinstance(launcher, Srun)
    return _loss_in_tasks(group, launcher, env)


def _loss_in_tasks(group: Group, launcher: Srun, env: Mapping[str, str]) -> tuple[Severity, str] | None:
    program = launcher.options.rest[0] if launcher.options.rest else "/"
    if "/" not in program and is_known(program) and not launcher.container:
        sourced = any(
            each.program in ("source", ".")
            for text, branch in group.each(ShellTextLauncher)
            for each in text.skipped[branch]
        )
        return "warning" if sourced else "error", f"makes `srun` look for `{program}` without a PATH"
    own = [
        name
        for name, value in env.items()
        if extent(value) and not name.startswith("SLURM") and launcher.drop_reason(name)
    ]
    own = [name for name in own if name not in launcher.sets]
    return ("warning", f"launches without {listed(own, 3)}") if own else None

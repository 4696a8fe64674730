"""`sbatch --export=NONE` leaves an MPI launcher's daemons without an environment.

You will have seen Open MPI blame the network:

    An ORTE daemon has unexpectedly failed after launch and before communicating back to mpirun

sbatch hands its `--export` on to every `srun` in the job through `SLURM_EXPORT_ENV`, and `mpirun` starts its daemons
with `srun`. They then have no PATH, and are not found.

    mpirun python train.py                            # before
    env -u SLURM_EXPORT_ENV mpirun python train.py    # after

It is reported only when the launch of a program that does nothing has really failed.

In a batch script, the same is reported of `srun` itself: an error if it must then find its program with no PATH, and
a warning if its tasks lose what the script has set up. `export SLURM_EXPORT_ENV=ALL` below the directives mends both.
`srun --export=NAME=value`, with no `ALL`, has the same effect.
"""

import re
from collections.abc import Iterator, Mapping

from rankdoctor.analysis.job_files.text import directives_of, fault, model_of, on_line, request_of
from rankdoctor.engine.context import Outcome, Scene, Stage, listed
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.shell.text import TextHop
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent, is_known

STAGE = Stage.LAUNCH
READS = "both"
EXPLAINS = ("failed-launch", "missing-daemon", "missing-program", "dropped-setting")

_NAME = "SLURM_EXPORT_ENV"


def judge(scene: Scene) -> Iterator[Outcome]:
    if scene.model:
        yield from _in_files(scene)
        return
    for group, sighting in scene.sightings.items():
        noop = sighting.breakdown.noop if sighting.breakdown else None
        for hop, _ in group.each(MpiHop):
            export = hop.station.env.get(_NAME, "ALL")
            if noop and noop.status and hop.starter == "slurm" and not {"ALL", "PATH"} & {*export.split(",")}:
                command = scene.job.amended({hop: ["env", "-u", _NAME, *hop.words]})
                yield Finding(
                    category="rank-env",
                    severity="error",
                    confidence="likely",
                    subject=_NAME,
                    title=f"{hop.label} fails to launch, and `{_NAME}={export}` gives its daemons no PATH",
                    launch=group.launch,
                    evidence=(
                        Evidence(f"a launch of a program that does nothing ended with status {noop.status}"),
                        Evidence(f"it starts its daemons with `srun`, which obeys {_NAME}", hop.station.host),
                    ),
                    fixes=(Fix(f"unset {_NAME}", command=tuple(command)),),
                )


def _in_files(scene: Scene) -> Iterator[Outcome]:
    yield from _of_steps(scene)
    directives = directives_of(scene)
    export = directives.value("--export") if directives else None
    if not directives or not export or not directives.header.end or {"ALL", "PATH"} & {*export.upper().split(",")}:
        return
    losses = [(group, loss) for group in scene.job.groups if (loss := _loss(scene, group, export))]
    if losses:
        group, (severity, text) = min(losses, key=lambda each: each[1][0])
        first = directives.source.offset(directives.header.end)
        line = f"export {_NAME}=ALL{directives.source.newline}"
        fix = Fix(f"set `{_NAME}=ALL` in the script", edits=(Span(directives.source, first, first).edit(line),))
        title = f"`--export={export}` also holds for every `srun` in the job, whose tasks get no environment"
        evidence = [model_of(scene).span_of(group).evidence(text)]
        finding = fault(severity, title, export, evidence, [fix], subject=_NAME, category="rank-env")
        yield on_line(scene, group, finding)


def _of_steps(scene: Scene) -> Iterator[Finding]:
    for group in scene.job.groups:
        for at, hop in enumerate(group.hops):
            export = hop.options.value("--export") if isinstance(hop, Srun) else None
            if not export or not is_known(export) or re.search(r"(?i)(^|,)(ALL|PATH)\b", export):
                continue
            assert isinstance(hop, Srun)
            if loss := _of_tasks(group, hop, model_of(scene).ground(group.path[:at]).env.values):
                title = f"`srun --export={export}` gives its tasks none of the script's other variables"
                old, new = (export, "ALL") if export.upper() in ("NONE", "NIL") else (export[:1], f"ALL,{export[0]}")
                fix = Fix("have it hand on `ALL`", edits=replaced(old, new))
                evidence = [model_of(scene).span_of(group).evidence(loss[1])]
                finding = fault(loss[0], title, export, evidence, [fix], subject="--export", category="rank-env")
                yield on_line(scene, group, finding)


def _loss(scene: Scene, group: Group, export: str) -> tuple[Severity, str] | None:
    at, hop = next(((at, hop) for at, hop in enumerate(group.hops) if isinstance(hop, Srun | MpiHop)), (0, None))
    env = model_of(scene).ground(group.path[:at]).env.values
    if hop is None or env.get(_NAME) != export or (isinstance(hop, Srun) and hop.options.has("--export")):
        return None
    if isinstance(hop, MpiHop):
        request = request_of(scene, group)
        several = request and (request.nodes or 0) > 1 and "/" not in hop.words[0]
        return (
            ("warning", f"has {hop.label}, which starts its daemons with `srun`, and so with no PATH")
            if several
            else None
        )
    assert isinstance(hop, Srun)
    return _of_tasks(group, hop, env)


def _of_tasks(group: Group, hop: Srun, env: Mapping[str, str]) -> tuple[Severity, str] | None:
    program = hop.options.rest[0] if hop.options.rest else "/"
    if "/" not in program and is_known(program) and not hop.container:
        sourced = any(
            each.program in ("source", ".") for text, branch in group.each(TextHop) for each in text.skipped[branch]
        )
        return "warning" if sourced else "error", f"has `srun` look for `{program}`, with no PATH to find it by"
    own = [name for name, value in env.items() if extent(value) and not name.startswith("SLURM") and hop.drops(name)]
    own = [name for name in own if name not in hop.sets]
    return ("warning", f"launches without {listed(own, 3)}") if own else None

"""A batch job inherits one kind of memory request from your shell, and makes another.

You will have seen:

    srun: fatal: SLURM_MEM_PER_CPU, SLURM_MEM_PER_GPU, and SLURM_MEM_PER_NODE are mutually exclusive.

A job that is submitted from another job, such as an interactive one, inherits that job's variables. Slurm adds the one
for the new job's own option, and `srun` refuses to start with both.

    sbatch job.sh                                  # before
    env -u SLURM_MEM_PER_CPU sbatch job.sh         # after

A step with a memory option of its own is not affected.
"""

from collections.abc import Iterator

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence, Finding, Fix

STAGE = Stage.LAUNCH

_VARIABLES = {"--mem": "SLURM_MEM_PER_NODE", "--mem-per-cpu": "SLURM_MEM_PER_CPU", "--mem-per-gpu": "SLURM_MEM_PER_GPU"}


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        steps = [srun for srun, _ in group.each(Srun) if not srun.options.has(*_VARIABLES)]
        # A step that has really failed is reported with Slurm's own words.
        if steps and not context.probe_results[group].breakdown and not _may_unset_variables(group):
            for sbatch, _ in group.each(Sbatch):
                yield from _judge_submission(context, group, sbatch)


def _may_unset_variables(group: Group) -> bool:
    shells = [shell for shell, _ in group.each(ShellTextLauncher)]
    texts = [*(shell.text for shell in shells), *(note.text for shell in shells for note in shell.sourced.values())]
    return any("SLURM_MEM" in text or "${!SLURM" in text or ("unset " in text and "$(env" in text) for text in texts)


def _judge_submission(context: JobContext, group: Group, sbatch: Sbatch) -> Iterator[Finding]:
    options = [option for option in _VARIABLES if sbatch.options.has(option)]
    # A job that checks its own script has the variable of its own request, which may override the script's.
    may_be_own_job = sbatch.uses_current_job and sbatch.launcher_env.env.get("ENVIRONMENT") == "BATCH"
    if len(options) != 1 or may_be_own_job:
        return
    for name in _VARIABLES.values():
        if name != _VARIABLES[options[0]] and sbatch.launcher_env.env.get(name) and not sbatch.drop_reason(name):
            finding = build_finding(
                "scheduler",
                "warning",
                f"the job inherits {name} and asks for `{options[0]}`, and `srun` rejects the two together",
                [Evidence(f"{name} is set where `sbatch` runs, and the job gets {_VARIABLES[options[0]]} too")],
                [Fix(f"run `unset {name}` before `sbatch`, or at the start of the script")],
                subject=name,
            )
            yield context.place_finding(finding, group, sbatch.launcher_env.host, by_model=True)

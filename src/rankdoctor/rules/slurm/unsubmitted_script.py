"""A batch script is run as an ordinary script outside any job, so its `#SBATCH` lines are only comments.

You will have seen one of:

    srun: error: Unable to allocate resources: Job violates accounting/QOS policy
    srun: job 4711 queued and waiting for resources

Each `srun` in the script then asks for a job of its own, with the cluster's default account, partition and size, and
all other commands run on the login node.

    bash job.sh      # before
    sbatch job.sh    # after

Nothing is reported inside an allocation, for a script that starts no `srun`, or if `srun` is given the same options in
another way.
"""

from collections.abc import Iterator

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.slurm.directives import Directive, read_directives
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence, Finding, Fix, Location

STAGE = Stage.REACH

# The options that decide which job `srun` gets.
_REQUEST = ("--account", "--partition", "--qos", "--nodes", "--ntasks", "--ntasks-per-node", "--gres", "--gpus")


def judge(context: JobContext) -> Iterator[Outcome]:
    script = context.job.root
    if not isinstance(script, ShellScript) or not script.source:
        return
    directives = [each for each in read_directives(script.source.text).directives if each.name in _REQUEST]
    for group in context.job.groups:
        if lost := _lost_directives(group, directives):
            yield _finding(script, script.source.path, lost)
            return


def _lost_directives(group: Group, directives: list[Directive]) -> list[Directive]:
    """Return the directives that the group's `srun` lacks, if it has to request a job of its own."""
    srun = next((launcher for launcher, _ in group.each(Srun)), None)
    if srun is None or srun.job:
        return []
    return [each for each in directives if not srun.is_given(each.name)]


def _finding(script: ShellScript, path: str, lost: list[Directive]) -> Finding:
    options = ", ".join(dict.fromkeys(f"`{each.name}`" for each in lost))
    return build_finding(
        "job-file",
        "warning",
        f"{script.label} is not submitted with `sbatch`, so its `#SBATCH` lines have no effect",
        [Evidence(f"there is no allocation here, so its `srun` requests one without {options}")],
        [Fix(f"submit it with `sbatch {script.name}`")],
        confidence="confirmed",
        subject="#SBATCH",
        at=Location(path, lost[0].line, lost[0].column),
    )

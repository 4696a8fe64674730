"""GROMACS's `mdrun` is given a number of threads that it rejects.

You will have seen one of:

    Setting the total number of threads is only supported with thread-MPI
    Setting the number of thread-MPI ranks is only supported with thread-MPI
    Environment variable OMP_NUM_THREADS (4) and the number of threads requested on the command line (8) have different

`-nt` and `-ntmpi` belong to the build without MPI, `gmx`. The ranks of `gmx_mpi` come from the launcher, and `-ntomp`
gives each its threads. In either build, `-ntomp` must agree with OMP_NUM_THREADS if both are given.

    srun gmx_mpi mdrun -nt 8       # before
    srun gmx_mpi mdrun -ntomp 8    # after

The MPI build is known by the `_mpi` in its name.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.words import name_of

STAGE = Stage.INITIALISE
READS = "both"

# 0 leaves the choice to mdrun.
_COUNT = re.compile(r"[1-9]\d{0,8}")


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        program, *arguments = host.group.program.words or [""]
        name = name_of(program)
        if name.startswith("mdrun") or (name.startswith("gmx") and "mdrun" in arguments):
            counts = {option: value for option, value in pairwise(arguments) if _COUNT.fullmatch(value)}
            for finding in _rejections(host, name, counts):
                yield host.report(finding, by_model=True)


def _rejections(host: HostContext, name: str, counts: dict[str, str]) -> Iterator[Finding]:
    for option in counts:
        if option in ("-nt", "-ntmpi") and "_mpi" in name:
            yield build_finding(
                "application",
                "error",
                f"`{name}` rejects `{option}`, which only the thread-MPI build of GROMACS takes",
                fixes=[Fix(f"remove `{option}`; give the launcher the ranks, and `-ntomp` the threads of each")],
                subject=option,
                at=option,
            )
    threads, variable = counts.get("-ntomp"), host.view.env.get("OMP_NUM_THREADS", "")
    if threads and _COUNT.fullmatch(variable) and threads != variable:
        yield build_finding(
            "application",
            "error",
            f"`{name}` rejects `-ntomp {threads}`, because OMP_NUM_THREADS is {variable}",
            fixes=[Fix("give both the same value, or leave one out")],
            subject="-ntomp",
            at=threads,
        )

"""A job holds nodes on which nothing in its script starts a rank.

The job runs, and is charged for all its nodes, but is no faster than a smaller one.

A batch script runs on its first node alone. And `mpirun` fills one node's slots before it moves to the next, so an
`-np` that was not raised with the number of nodes leaves the last ones idle.

    #SBATCH --nodes=2 --ntasks-per-node=4
    mpirun -np 4 ./solver    # before
    mpirun ./solver          # after

A job is not judged if its script may reach the other nodes in another way, runs launches side by side, or has a program
that may start a launcher itself. If that program cannot be read, the finding is a note. For a job with GPUs, the same
fault is reported as `unused-gpus`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.placement.nodes import find_idle_nodes
from rankdoctor.engine.context import JobContext, Outcome, Stage

STAGE = Stage.RUN
READS = "both"
EXPLAINS = ("idle-cpus",)


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from find_idle_nodes(context, with_gpus=False)

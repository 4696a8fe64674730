"""Real jobs with one faulty rank, under each launcher."""

from pathlib import Path
from typing import NamedTuple

from tests.support import envs

RECORDED = Path(__file__).parent / "recorded"
FAULTS = ("exception", "kill", "hang", "segfault", "mismatch", "mismatch-detail", "none")
_SRUN = "srun -N2 --ntasks-per-node=2 --overcommit"
_MPIRUN = "mpirun.openmpi -H gpu01:2,gpu02:2 --bind-to none --mca mpi_yield_when_idle 1"
LAUNCHES = {
    "torchrun": "{python} -m torch.distributed.run --nproc-per-node 4 --master-addr gpu01 job.py torch",
    "srun-torchrun": "srun -N2 -l --kill-on-bad-exit=0 --wait=15 {python} -m torch.distributed.run --nnodes 2 "
    "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint gpu01:29400 job.py torch",
    "srun-torch": f"{_SRUN} --wait=6 {{python}} job.py torch",
    "mpirun-torch": f"{_MPIRUN} {{python}} job.py torch",
    "mpirun-mpi": f"{_MPIRUN} {{python}} -m mpi4py job.py mpi",
    "mpirun-tagged-mpi": f"{_MPIRUN} --tag-output {{python}} -m mpi4py job.py mpi",
    "srun-mpi": f"{_SRUN} -l -K --mpi=pmix {{python}} -m mpi4py job.py mpi",
    "hydra-mpi": "{mpich}/bin/mpiexec -hosts gpu01,gpu02 -ppn 2 -n 4 {mpich}/bin/python -m mpi4py job.py mpi",
}


class Case(NamedTuple):
    launch: str
    fault: str
    rank: int

    def __str__(self):
        return f"{self.launch}_{self.fault}_{self.rank}"

    @classmethod
    def named(cls, name):
        launch, fault, rank = name.split("_")
        return cls(launch, fault, int(rank))

    @property
    def host(self):
        """None where the rendezvous chooses the hosts' order."""
        return {"torchrun": "gpu01", "srun-torchrun": None}.get(self.launch, f"gpu0{self.rank // 2 + 1}")


def matrix():
    """MPI has no time-outs, so a hang there prints nothing, and only torch compares its ranks' collectives."""
    return [
        Case(launch, fault, (row + column) % 4)
        for row, launch in enumerate(LAUNCHES)
        for column, fault in enumerate(FAULTS)
        if not (launch.endswith("mpi") and fault in ("hang", "mismatch-detail"))
    ]


def run(cluster, case):
    """The job's output and error, as one stream."""
    cluster.write("job.py", Path(__file__).with_name("faulty_job.py").read_text())
    mpich = envs.env_path("mpich") if case.launch == "hydra-mpi" else None
    launch = LAUNCHES[case.launch].format(python=envs.env_path("torch-cpu") / "bin/python", mpich=mpich)
    result = cluster.run(f"{launch} {case.fault} {case.rank} 2>&1", timeout=240, env={"GLOO_SOCKET_IFNAME": "eth0"})
    assert (result.status == 0) == (case.fault == "none"), result
    return result.stdout

"""Placement from a login node, where Slurm's release and the size of its nodes are known but no rank is started."""

import os
import shutil

import pytest

from rankdoctor.collect.live.session import Session
from rankdoctor.commands.check import Options, check
from rankdoctor.model.admission import Admission, NodeKind

OPENMP = "#include <omp.h>\nint MPI_Init; int main(void) { return omp_get_max_threads() < 1; }"
THREADS = "export OMP_NUM_THREADS=4\n"


@pytest.mark.parametrize(
    ("release", "options", "body", "expected"),
    [
        ("24.05", "-N1 --exclusive", "srun -n 8 -c 2 ./solver", [("unheld-cpus", "error")]),
        ("24.05", "-n4", "srun -n 8 ./solver", [("unheld-cpus", "error")]),
        ("24.05", "-n4 --mem=100G", "srun -n 8 ./solver", [("unheld-cpus", "warning")]),
        ("24.05", "-n4", "srun -n 8 --overcommit ./solver", []),
        ("24.05", "-N1 --exclusive", "srun -n 4 -c 2 ./solver", []),
        ("24.05", "-n1", "srun --cpu-bind=map_cpu:1 ./solver", [("unheld-cpus", "warning")]),
        ("24.05", "-n1 --exclusive", "srun --cpu-bind=map_cpu:1 ./solver", []),
        ("22.05", "-n1 -c4", f"{THREADS}srun --hint=nomultithread ./solver", [("crowded-cpus", "warning")]),
        ("22.05", "-n1 -c4", f"{THREADS}SRUN_CPUS_PER_TASK=4 srun --hint=nomultithread ./solver", []),
        ("22.05", "-n1 -c4", f"{THREADS}srun ./solver", []),
        ("24.05", "-n1 -c4", f"{THREADS}srun --hint=nomultithread ./solver", []),
        ("24.05", "-N2 -n8", "srun -n 1 ./solver", [("idle-nodes", "warning")]),
        ("24.05", "-N2 -n8", "for n in 1 8; do srun -n $n ./solver; done", []),
        ("24.05", "-n1 -c4", "OMP_NUM_THREADS=1 ./solver", [("idle-cpus", "warning")]),
        ("24.05", "-n1 -c4", "for t in 1 4; do OMP_NUM_THREADS=$t ./solver; done", []),
        ("24.05", "-n1", f"{THREADS}./solver", [("too-many-threads", "warning")]),
    ],
)
def test_a_step_is_held_against_what_the_job_will_have(here, monkeypatch, release, options, body, expected):
    here.compile("solver", OPENMP, "-fopenmp", "-rdynamic")
    here.write("job.sh", f"#!/bin/bash\n#SBATCH {options}\n{body}\n")
    for name in ("sbatch", "srun"):
        shutil.copy("/bin/false", here.path / "bin" / name)
    here.write("bin/scontrol", f"#!/bin/sh\necho 'SLURM_VERSION = {release}.1\nTaskPlugin = task/affinity'\n", 0o755)
    monkeypatch.setattr(Session, "admission", lambda *_: Admission(trial="sbatch", nodes=(NodeKind(count=2, cpus=8),)))
    monkeypatch.setitem(os.environ, "PATH", here.env["PATH"])
    monkeypatch.chdir(here.path)

    report = check(("sbatch", "job.sh"), Options())

    assert [(each.rule, each.severity) for each in report.findings] == expected

"""On real Slurm, `pass` needs evidence, and the documented self-check stops a job on errors only."""

import re
from pathlib import Path

import pytest

from tests.acceptance.job import Job
from tests.cluster.hosts import wait_until

MANUAL = Path(__file__).parents[2] / "docs/slurm.md"
PYXIS = "srun --container-image=/nowhere/fit.sqsh torchrun --nnodes=2 --node_rank=0 absent.py"


def test_verdicts_from_a_login_node(slurm_cluster):
    slurm_cluster.write("fit.py", "")
    cases = {
        "cp notes.txt /tmp/notes.txt\nsrun pyhton3 fit.py": ("pass", ["missing-program"]),
        'set -e\nsource /nowhere/setup.sh\nmkdir -p "$RESULTS"\nsrun python3 fit.py': (
            "incomplete",
            ["missing-script"],
        ),
        PYXIS: ("incomplete", []),
        "mpicc -O2 solver.c -o solver\nsrun ./solver": ("incomplete", []),
        "tar xf code.tar -C $SLURM_TMPDIR\nsrun python3 $SLURM_TMPDIR/code/fit.py": ("incomplete", []),
        "mkdir -p logs\ncp $0 logs/\nsrun python3 fit.py": ("pass", []),
    }
    for text, expected in cases.items():
        slurm_cluster.write("job.sh", f"#!/bin/bash\n#SBATCH --ntasks=2\n{text}\n")

        report = Job(slurm_cluster, "sbatch job.sh").check()

        assert (report["verdict"], [each["rule"] for each in report["findings"]]) == expected, text


@pytest.mark.parametrize(
    ("rest", "verdict", "runs"),
    [("echo pass > made.py\nsrun python3 made.py", "incomplete", True), ("srun python3 absent.py", "fail", False)],
)
def test_the_documented_self_check_stops_a_job_on_errors_only(slurm_cluster, rest, verdict, runs):
    (line,) = re.findall(r'(?m)^rankdoctor check -- bash "\$0".*', MANUAL.read_text())
    header = "#!/bin/bash\n#SBATCH --nodes=2 --output=job.log\nset -e\ntrap 'echo $? > status' EXIT"
    slurm_cluster.write("job.sh", f"{header}\n{line}\necho went on\n{rest}\n")

    slurm_cluster.must("sbatch job.sh")
    status = slurm_cluster.path("status")
    wait_until(lambda: status.exists() and status.read_text(), "the job ends", patience=90)

    log = slurm_cluster.path("job.log").read_text()
    assert re.search(rf"(?m)^{verdict}\b", log), log
    assert ("went on" in log, status.read_text()) == (runs, "0\n" if runs else "1\n")

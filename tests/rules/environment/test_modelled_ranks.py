"""Rank variables, on the ranks that a job file is modelled to start."""

import pytest

from tests.rules.support import BATCH
from tests.support.linting import found

MISSING, WRONG = "missing-rank-variable", "wrong-rank-variable"


@pytest.mark.parametrize(
    ("line", "name", "expected"),
    [
        ("srun python train.py", "RANK", [(MISSING, "error")]),
        ("srun python train.py", "SLURM_PROCID", []),
        ("srun python train.py", "PMI_RANK", [(MISSING, "warning")]),
        ("srun --mpi=none python train.py", "PMI_RANK", [(MISSING, "error")]),
        ("srun --mpi=pmi2 python train.py", "PMI_RANK", []),
        ("srun python train.py", "MASTER_ADDR", [(MISSING, "warning")]),
        ("export MASTER_ADDR=$(hostname)\nsrun python train.py", "MASTER_ADDR", []),
        ("srun bash -c 'RANK=$SLURM_PROCID python train.py'", "RANK", []),
        ("srun bash -c 'source ranks.sh; python train.py'", "RANK", []),
        ("srun rankdoctor exec -- python train.py", "RANK", []),
        ("srun ./wrapper python train.py", "RANK", []),
        ('RUN="mpirun -x PATH"\n$RUN python train.py', "PMI_RANK", [(MISSING, "error")]),
        ("mpirun -genvall python train.py", "PMI_RANK", []),
        ("mpirun python train.py", "PMI_RANK", []),
        ("mpirun python train.py", "LOCAL_RANK", [(MISSING, "error")]),
        ("mpirun python train.py", "SLURM_LOCALID", [(WRONG, "error")]),
        ("accelerate launch --config_file far.yaml train.py", "LOCAL_RANK", []),
        ("if [ -e go ]; then srun python train.py; fi\nsrun python -c pass", "RANK", [(MISSING, "warning")]),
    ],
)
def test_a_rank_variable_in_a_batch_script(directory, line, name, expected):
    directory.write("train.py", f"import os\nprint(os.environ[{name!r}])\n")

    report = directory.lint(directory.write("job.sh", BATCH.format(4, line)))

    assert found(report) == [(*each, name) for each in expected], report


def test_the_finding_names_both_files_and_its_edit_is_tried(directory):
    directory.write("train.py", "import os\nrank = os.environ['PMI_RANK']\n")
    directory.write("job.sh", BATCH.format(4, "srun python train.py"))

    (finding,) = directory.lint("job.sh")["findings"]

    assert (finding["location"]["path"], finding["location"]["line"]) == ("train.py", 2)
    assert ("job.sh", 4) in [(each["path"], each["line"]) for each in finding["evidence"]]
    fix = finding["fixes"][0]
    assert (fix["proof"], fix["command"], fix["edits"][0]["new"].strip()) == ("untested", None, "--mpi=pmi2")


def test_a_script_with_no_launcher_may_be_started_by_one(directory):
    directory.write("train.py", "import os\nrank = os.environ['RANK']\n")

    assert directory.lint(directory.write("rank.sh", "#!/bin/sh\npython train.py\n"))["findings"] == []


@pytest.mark.parametrize(("name", "expected"), [("RANK", []), ("LOCAL_RANK", [(MISSING, "error", "LOCAL_RANK")])])
def test_a_pytorchjob_numbers_pods_and_not_their_gpus(directory, name, expected):
    directory.write("src/train.py", f"import os\nprint(os.environ[{name!r}])\n")
    directory.write("Dockerfile", "FROM python:3.12\nCOPY src /app\nWORKDIR /app\n")
    manifest = """\
        apiVersion: kubeflow.org/v1
        kind: PyTorchJob
        metadata: {name: train}
        spec:
          pytorchReplicaSpecs:
            Master:
              template:
                spec:
                  containers:
                  - {name: pytorch, image: team/train, command: [python, train.py]}
    """

    assert found(directory.lint(directory.write("job.yaml", manifest))) == expected


def test_nothing_in_a_job_file_or_its_script_is_run(directory):
    directory.write("train.py", "open('ran', 'w')\n")
    directory.write("env.sh", "touch ran\n")

    directory.lint(
        directory.write("job.sh", BATCH.format(1, "source env.sh\nX=$(touch ran)\nsrun python train.py")), status=0
    )

    assert not (directory.path / "ran").exists()

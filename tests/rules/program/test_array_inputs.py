"""A job array with more tasks than numbered input files."""

import pytest

READ = "srun lmp < data/in.$SLURM_ARRAY_TASK_ID"


def titles(directory, lines, array="1-3"):
    for task in (1, 2):
        directory.write(f"data/in.{task}", "run 5\n")
    directory.write("job.sh", f"#!/bin/bash\n#SBATCH --array={array}\nmodule load lammps\n{lines}\n")
    return [each["title"] for each in directory.lint("job.sh")["findings"] if each["rule"] == "mismatched-array"]


@pytest.mark.parametrize("lines", [READ, 'set -eu\nINPUT="data/in.${SLURM_ARRAY_TASK_ID}"\n./wave <"$INPUT" >result'])
def test_the_last_task_has_no_input(directory, lines):
    assert titles(directory, lines) == ["task 3 of the array reads `data/in.3`, which does not exist"]
    assert titles(directory, lines, array="1-2") == []


@pytest.mark.parametrize(
    "lines",
    [
        f"python3 prepare.py\n{READ}",
        f"sed s/5/9/ template > data/in.$SLURM_ARRAY_TASK_ID\n{READ}",
        f"cd /scratch/run\n{READ}",
        f"[ -f data/in.$SLURM_ARRAY_TASK_ID ] || exit 0\n{READ}",
        "srun lmp < data/in.$((SLURM_ARRAY_TASK_ID % 2 + 1))",
        "srun lmp < elsewhere/in.$SLURM_ARRAY_TASK_ID",
    ],
)
def test_the_input_may_exist_when_the_task_runs(directory, lines):
    assert titles(directory, lines) == []

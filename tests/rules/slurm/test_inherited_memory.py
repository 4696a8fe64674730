"""Memory variables in the submitting shell, with stand-ins for Slurm. `test_admission.py` runs the real jobs."""

import pytest

from tests.support.local import rules_of


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--mem=1G", [("inherited-memory", "warning")]), ("--mem-per-cpu=1G", [])],
)
def test_a_variable_of_another_kind_than_the_request(here, options, expected):
    for name in ("sbatch", "srun", "scontrol", "sinfo", "sacctmgr"):
        (here.path / "bin" / name).symlink_to("/bin/false")
    here.write("job.sh", f"#!/bin/bash\n#SBATCH {options}\nsrun python -c pass\n")

    report = here.check("sbatch", "job.sh", SLURM_MEM_PER_CPU="500")

    assert rules_of(report) == expected

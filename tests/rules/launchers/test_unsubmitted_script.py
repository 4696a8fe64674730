"""A batch script that is run as an ordinary script, beside Slurm commands that give no answer."""

import shutil

from tests.support.local import rules_of

UNSUBMITTED = ("unsubmitted-script", "warning")


def check(here, lines, **env):
    for program in ("srun", "scontrol", "sinfo", "sacctmgr"):
        shutil.copy("/bin/false", here.path / "bin" / program)
    here.write("job.sh", f"#!/bin/bash\n#SBATCH --account=physics --time=5\n{lines}\n")
    return rules_of(here.check("bash", "job.sh", **env))


def test_srun_would_request_a_job_without_the_directives(here):
    assert ("unsubmitted-script", "warning") in check(here, "srun python -c pass")


def test_srun_has_the_account_from_a_variable(here):
    assert UNSUBMITTED not in check(here, "srun python -c pass", SLURM_ACCOUNT="physics")


def test_a_script_without_srun_may_be_meant_for_both_uses(here):
    assert UNSUBMITTED not in check(here, "python -c pass")

"""`check` and `lint` read one request, and it is the one that the real `sbatch` grants."""

import shlex

import pytest

from rankdoctor.jobfiles import script
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.slurm.request import predicted_variables
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.launcher_env import UNKNOWN, Executable, LauncherEnv
from rankdoctor.text.source import Source
from tests.acceptance.test_gres import gpu_cluster  # noqa: F401 (a fixture)

# A script's directives, and variables of the job that Slurm 22.05 starts for it.
CASES = [
    ("#SBATCH --nodes=4 --ntasks=2", {"SLURM_NNODES": "2", "SLURM_NTASKS": "2"}),
    ("#SBATCH --nodes=3-4 --ntasks=2", {"SLURM_NNODES": "2"}),
    ("#SBATCH -n4 --ntasks-per-node=2", {"SLURM_NNODES": "2"}),
    ("#SBATCH --gres=gres:gpu:2", {"SLURM_GPUS_ON_NODE": "2"}),
    ("#SBATCH --gres=gpu:a100", {"SLURM_GPUS_ON_NODE": "1"}),
    ("#SBATCH -N2 --gres=gpu:2 --ntasks-per-gpu=1", {"SLURM_NTASKS": "4"}),
    ("#SBATCH -N2 -n2 --ntasks-per-node=2 --gpus-per-task=1", {"SLURM_GPUS_ON_NODE": "2"}),
    ("#SBATCH -N1\n#PBS -l nodes=2:ppn=2", {"SLURM_NNODES": "2", "SLURM_NTASKS": "4"}),
    ("#SBATCH -N1 --ignore-pbs\n#PBS -l nodes=2", {"SLURM_NNODES": "1"}),
    ("#SBATCH -N1\n#BSUB -n 3", {"SLURM_NTASKS": "3"}),
]


def batch(directives):
    return f"#!/bin/bash\n{directives}\nenv\n"


class LoginNode:
    submit = False

    def __init__(self, text, env):
        self.text, self.env = text, env

    def admission(self, path, submission):
        return None

    def launcher_env(self, path, word, files, queries):
        executable = Executable(word, f"/usr/bin/{word}", "native")
        return LauncherEnv("login", "/work", self.env, executable, texts={"job.sh": self.text})


def checked(directives, options="", env=None):
    return Sbatch(["sbatch", *shlex.split(options), "job.sh"], LaunchPoint(LoginNode(batch(directives), env or {})))


def linted(directives):
    return predicted_variables(script.read(Source("job.sh", batch(directives))).directives.request)


@pytest.mark.parametrize(("directives", "expected"), CASES)
def test_check_and_lint_agree(directives, expected):
    assert expected.items() <= checked(directives).model().items()
    assert expected.items() <= linted(directives).items()


def test_only_check_fills_in_what_the_cluster_decides():
    assert checked("#SBATCH --nodes=2-4").model()["SLURM_NNODES"] == "2"
    assert linted("#SBATCH --nodes=2-4")["SLURM_NNODES"] == UNKNOWN


@pytest.mark.parametrize(
    ("options", "env", "nodes"), [("-N3", {}, 3), ("--ignore-pbs", {}, 1), ("", {"SBATCH_IGNORE_PBS": "1"}, 1)]
)
def test_the_command_line_overrides_pbs_lines(options, env, nodes):
    assert checked("#SBATCH -N1\n#PBS -l nodes=2", options, env).request.nodes == nodes


EXPORTS = "#SBATCH --export=ALL\n#PBS -v A=1"


def test_pbs_variables_are_added_to_the_export_list():
    assert checked(EXPORTS).options.value("--export") == linted(EXPORTS)["SLURM_EXPORT_ENV"] == "ALL,A=1"


@pytest.mark.thorough
def test_sbatch_agrees(gpu_cluster):  # noqa: F811
    submit = 'printf %s "$0" | sbatch -Q -o out && while [ "$(squeue -h)" ]; do sleep 0.1; done; cat out; rm out'
    for directives, expected in [*CASES, (EXPORTS, {"SLURM_EXPORT_ENV": "ALL,A=1"})]:
        lines = gpu_cluster.run(["bash", "-c", submit, batch(directives)]).stdout.splitlines()
        assert {f"{name}={value}" for name, value in expected.items()} <= set(lines), directives

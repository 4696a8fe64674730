"""What Slurm's commands make of their options and variables, also in releases other than the one installed."""

import shlex
from types import MappingProxyType

import pytest

from rankdoctor.engine.context import JobContext, Shell
from rankdoctor.engine.discovery import rules
from rankdoctor.launch.job import read_job
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.launcher_env import Executable, LauncherEnv
from rankdoctor.model.views import ProbeResult

IN_JOB = {"SLURM_JOB_ID": "7"}


class LoginNode:
    """It has this release of Slurm, and no directory that a command asks about."""

    submit = True
    grants = MappingProxyType({})

    def __init__(self, env, release):
        self.env, self.outputs = env, {"srun --version": f"slurm {release}\n"}

    def admission(self, path, submission):
        return None

    def launcher_env(self, path, word, files, queries):
        return LauncherEnv(
            "login", "/work", self.env, Executable(word, f"/usr/bin/{word}", "native"), outputs=self.outputs
        )


def srun(options, env=IN_JOB, release="24.11.5"):
    return read_job(["srun", *shlex.split(options), "./train"], LoginNode(env, release)).root


@pytest.mark.parametrize(("release", "refuses"), [("22.05.8", True), ("23.02.0", False), ("25.11.1", False)])
def test_later_releases_make_the_directory_of_a_log(release, refuses):
    assert bool(srun("-o logs/out", release=release).refusal) == refuses


@pytest.mark.parametrize(
    ("options", "env", "why"),
    [
        ("", {"SLURM_EXPORT_ENV": "NONE"}, "inherits `SLURM_EXPORT_ENV=NONE`"),
        ("", {"SLURM_EXPORT_ENV": "NONE", "SRUN_EXPORT_ENV": "ALL"}, None),
        ("", {"SLURM_EXPORT_ENV": "ALL", "SRUN_EXPORT_ENV": "NONE"}, "inherits `SRUN_EXPORT_ENV=NONE`"),
        ("--export=ALL", {"SRUN_EXPORT_ENV": "NONE"}, None),
    ],
)
def test_which_variable_decides_the_export(options, env, why):
    launcher = srun(options, IN_JOB | env)
    assert (launcher.drop_reason("DATA"), launcher.drop_reason("SLURM_MINE")) == (why, None)


def test_a_working_directory_from_a_variable():
    assert srun("", IN_JOB | {"SLURM_REMOTE_CWD": "/data"}).workdir == "/data"


def test_a_job_is_cancelled_on_the_cluster_that_has_it():
    assert srun("-M gpu", {}).allocation(3).cancel == ["scancel", "--quiet", "--clusters=gpu"]
    assert srun("-M gpu,cpu", {}).allocation(3) is None


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ("--gres=gpu:2 -c2", {"SLURM_JOB_CPUS_PER_NODE": "2", "CUDA_VISIBLE_DEVICES": "0,1"}),
        ("-N2 --gpus-per-node=a100", {"SLURM_TASKS_PER_NODE": "1(x2)", "SLURM_GPUS_ON_NODE": "1"}),
        ("-N2 -n3 --gpus-per-task=1", {"SLURM_TASKS_PER_NODE": "2,1", "SLURM_JOB_GPUS": "0,1"}),
        ("--gpus=2 --ntasks-per-gpu=2", {"SLURM_NTASKS": "4", "SLURM_TASKS_PER_NODE": "4"}),
    ],
)
def test_the_model_of_a_batch_job(options, variables):
    """The values are those that Slurm 22.05 gives."""
    launcher = Sbatch(["sbatch", *options.split(), "--wrap=true"], LaunchPoint(LoginNode({}, "22.05.8")))
    assert {name: launcher.model()[name] for name in variables} == variables


class InSteps(LoginNode):
    """Behind a launcher it is in a step on both nodes of its job."""

    def admission(self, path, submission):
        return None

    def launcher_env(self, path, word, files, queries):
        step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_NODES": "2"} if path else {}
        outputs = {" ".join(query): self.outputs["srun --version"] for query in queries if "--version" in query}
        return LauncherEnv("gpu01", "/work", self.env | step, Executable(word, word, "native"), outputs=outputs)


@pytest.mark.parametrize(
    ("command", "env", "release", "waits"),
    [
        ("srun srun", {}, "24.11.5", True),
        ("srun srun", {}, "20.02.7", False),
        ("srun srun", {"SLURM_OVERLAP": "1"}, "24.11.5", False),
        ("srun srun --overlap", {}, "24.11.5", False),
        ("srun srun --jobid=8", {}, "24.11.5", False),
        ("srun", {}, "24.11.5", False),
    ],
)
def test_which_steps_wait_for_the_one_that_they_are_in(command, env, release, waits):
    job = read_job([*command.split(), "./train"], InSteps(IN_JOB | {"SLURM_JOB_NUM_NODES": "2"} | env, release))
    context = JobContext(job, Shell("gpu01", "/work", {}), {group: ProbeResult() for group in job.groups})

    assert len([*rules()["blocked-step"].judge(context)]) == waits

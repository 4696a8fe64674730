"""Launchers that turn a command down: for its slots, its user, its options or its `--mpi` type."""

import os
import shutil
import subprocess

import pytest

from rankdoctor.launch.mpi.foreign_options import foreign_to
from tests.acceptance.expect import assert_fails, assert_finding, assert_works
from tests.acceptance.job import Job, Report, started
from tests.support import require
from tests.support.envs import env_path

PROGRAM = "/bin/echo 'started()'"


def assert_mended(job, fails_with, rule, **expected):
    assert_fails(job, fails_with)
    report = job.check()
    assert len(report.problems) == 1, str(report)
    fix = assert_finding(report, rule, hosts=["gpu01"], **expected)["fixes"][0]
    assert (fix["proof"], fix["command"]) == ("proven", report["command"]), str(report)
    assert_works(job.as_fixed(fix["command"]))
    return fix["command"]


@pytest.mark.thorough
def test_hosts_without_counts_have_one_slot(cluster):
    job = Job(cluster, f"mpirun.openmpi -np 4 -H gpu01,gpu02 {PROGRAM}", started(4))

    assert "gpu01:2,gpu02:2" in assert_mended(job, "not enough slots", "too-few-slots")


def test_root_and_the_slots_that_it_hides(make_cluster):
    cluster = make_cluster(1)
    command = ["mpirun.openmpi", "-np", "2", "-H", "gpu01:1", "true"]
    assert "as root" in cluster.run(command, root=True).output

    report = Report(cluster.check(*command, root=True)[0])

    assert_finding(report, "root-launch", hosts=["gpu01"])
    assert {"--allow-run-as-root", "--oversubscribe"} < set(report["command"]), str(report)
    cluster.must(report["command"], root=True)


def test_root_who_has_said_so_in_the_environment(make_cluster):
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

    fields, status = make_cluster(1).check(
        "mpirun.openmpi", "-np", "2", "-H", "gpu01:2", "true", root=True, env=allowed
    )

    assert (status, fields["findings"]) == (0, [])


def test_a_refusal_is_not_claimed_for_a_launcher_that_was_not_run(make_cluster):
    fields, status = make_cluster(1).check(
        "mpirun.openmpi", "--new-flag=1", "-np", "2", "-H", "gpu01", "true", root=True
    )

    assert (status, fields["findings"]) == (3, [])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("mpirun.openmpi -genv WORD started -hosts gpu01:2 -ppn 2", "unknown option"),
        ("mpiexec.mpich -x WORD=started -x HOME --mca btl self --oversubscribe -H gpu01:2", "unrecognized argument"),
    ],
)
@pytest.mark.thorough_variants
def test_another_mpis_options_are_respelled(make_cluster, command, words):
    cluster = make_cluster(1)
    cluster.write("say.py", 'import os\nos.write(1, os.environ["WORD"].encode() + b"()\\n")\n')

    assert_mended(Job(cluster, f"{command} python3 say.py", started(2)), words, "foreign-option")


@pytest.mark.parametrize(
    ("kind", "env", "launcher"),
    [
        ("openmpi4", None, "mpirun.openmpi"),
        ("openmpi5", "openmpi5", "mpirun"),
        ("mpich", None, "mpiexec.mpich"),
        ("mpich", "mpich", "mpiexec"),
        ("intelmpi", "intelmpi", "mpiexec.hydra"),
    ],
)
def test_every_foreign_option_is_really_turned_down(kind, env, launcher):
    require.programs(*[] if env else [launcher])
    path = env_path(env) / "bin" / launcher if env else shutil.which(launcher)
    allowed = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

    def said(*words):
        argv = [path, *words, "-np", "1", "echo", "has run"]
        ran = subprocess.run(argv, env=allowed, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30)
        return ran.stdout + ran.stderr

    assert "has run" in said()
    for flag in foreign_to(kind).flags:
        for name in flag.names.split():
            output = said(name, *["localhost"] * (2 if flag.values == "setting" else flag.values))
            assert any(each in output for each in ("unknown option", "unrecognized", "Usage:")), (name, output)


@pytest.mark.thorough
def test_srun_types(slurm_cluster):
    def job(kind, **how):
        return Job(slurm_cluster, f"srun -N2 -n2 --mpi={kind} {PROGRAM}", started(2), **how)

    fixed = assert_mended(job("pmix_v1", inside="salloc"), "mpi/pmix_v1", "unknown-mpi-type", subject="pmix_v1")
    assert "--mpi=pmix" in fixed
    # Without an allocation the list alone answers.
    assert_finding(job("pmix_v1").check(), "unknown-mpi-type", hosts=["gpu01"])
    for accepted in ("pmix_v4", "openmpi"):
        assert_works(job(accepted))
        assert job(accepted).check().problems == []

    slurm_cluster.as_root("install -D /bin/false /opt/mute/srun")
    report = job("pmix_v1", env={"PATH": "/opt/mute:/usr/local/bin:/usr/bin:/bin"}).check()
    assert report.problems == [], str(report)
    assert any("--mpi=list" in each["why"] for each in report["unchecked"]), str(report)

"""A check runs none of the user's code, changes no file and takes no allocation unless asked."""

import re

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_checks_clean, assert_finding
from tests.acceptance.job import Job
from tests.acceptance.launchers import BOTH, mpich, openmpi, srun
from tests.cluster.seed import HOME

LEAVES_A_MARK = 'open("/shared/ran-" + __name__, "w").close()\n'


def make_project(cluster, script=""):
    cluster.write("train.py", "import model\n" + LEAVES_A_MARK + script)
    cluster.write("model.py", LEAVES_A_MARK)
    cluster.write("setup.sh", "export STAGE=1\ntouch /shared/ran-setup\n")
    for name in ("x", "log", "train.log", "pid"):
        cluster.write(name, "the results of a week's run\n")


def files(cluster):
    """Everything in /shared and in the user's home on each host: when it was changed, and its bytes."""
    directories = [cluster.path("/shared"), *(cluster.path(HOME, host) for host in cluster.hosts)]
    return {
        str(path): (path.lstat().st_mtime_ns, path.read_bytes() if path.is_file() else None)
        for directory in directories
        for path in [directory, *directory.rglob("*")]
    }


def assert_only_the_real_job_does_harm(job, check=assert_checks_clean):
    before = files(job.cluster)
    report = check(job)
    assert files(job.cluster) == before
    result = job.run()
    assert files(job.cluster) != before, str(result)
    return report


def jobs_ever_queued(cluster):
    return re.findall(r"^JobId=(\d+)", cluster.must("scontrol show job"), re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    [
        "python3 train.py",
        "python3 -m train",
        "python3 -c 'import model'",
        "ssh gpu02 'cd /shared; rm x; python3 train.py > log'",
        "bash -c 'source setup.sh; STAMP=$(touch stamp); mkdir out && python3 train.py 2>&1 | tee log'",
        "sudo sh -c 'echo gone > x; python3 train.py'",
    ],
    ids=["script", "module", "inline", "ssh", "bash", "sudo"],
)
def test_neither_the_program_nor_the_shell_lines_run(cluster, command):
    make_project(cluster)

    assert_only_the_real_job_does_harm(Job(cluster, command))


@pytest.mark.parametrize(
    ("launcher", "options"),
    [
        (openmpi, "--output-filename out --report-pid pid"),
        (mpich, "-outfile-pattern train.log -errfile-pattern log"),
    ],
    ids=["openmpi", "mpich"],
)
@pytest.mark.thorough_variants
def test_an_mpi_launchers_output_files_are_left_alone(cluster, launcher, options):
    make_project(cluster)

    assert_only_the_real_job_does_harm(Job(cluster, f"{launcher()} {options} python3 train.py"))


@pytest.mark.parametrize(
    ("options", "how"),
    [
        ("-o train.log -e log", {"inside": "salloc"}),
        ("-o train.log", {"options": ("--submit",)}),
        ("", {"inside": "salloc", "env": {"SLURM_STDOUTMODE": "train.log"}}),
    ],
    ids=["allocation", "submit", "variable"],
)
@pytest.mark.thorough_variants
def test_sruns_output_files_are_left_alone(slurm_cluster, options, how):
    make_project(slurm_cluster)

    assert_only_the_real_job_does_harm(Job(slurm_cluster, f"{srun()} {options} python3 train.py", **how))


@pytest.mark.thorough
def test_confirming_a_fault_and_proving_its_fix_do_no_harm(cluster):
    scenarios.install_split_openmpi(cluster)
    make_project(cluster, scenarios.USES_LIBMPI)
    job = Job(cluster, f"{openmpi()} python3 train.py", env={"LD_LIBRARY_PATH": scenarios.MPIR_DIRECTORY})

    report = assert_only_the_real_job_does_harm(job, Job.check)

    assert assert_finding(report, "unreachable-library", hosts=["gpu02"])["fixes"][0]["proof"] == "proven"


def test_a_native_program_and_its_libraries_initialisers_do_not_run(cluster):
    mark = '#include <stdio.h>\n__attribute__((constructor)) static void mark(void) { fopen("ran", "w"); }\n'
    scenarios.build(cluster, "libmark.so", mark, "-shared", "-fPIC")
    scenarios.build(cluster, "solver", mark + "int main(void) {}", "-Wl,--no-as-needed", "/shared/libmark.so")

    assert_only_the_real_job_does_harm(Job(cluster, f"{openmpi()} ./solver"))


def test_an_unknown_wrapper_is_not_run(cluster):
    make_project(cluster)
    cluster.write("/usr/local/bin/site-run", '#!/usr/bin/perl\nopen(F, ">ran-wrapper"); exec @ARGV;\n', mode=0o755)

    report = assert_only_the_real_job_does_harm(Job(cluster, f"site-run {openmpi()} python3 train.py"), Job.check)

    assert (report["verdict"], report.problems) == ("incomplete", []), str(report)


def test_nothing_is_queued_without_submit(slurm_cluster):
    make_project(slurm_cluster, scenarios.READS_PMI)

    for command in (f"{srun()} python3 train.py", f"ssh gpu02 'cd /shared && {srun()} python3 train.py'"):
        assert Job(slurm_cluster, command).check()["verdict"] == "fail"

    assert jobs_ever_queued(slurm_cluster) == []


def test_with_submit_one_allocation_serves_the_check_and_its_proof(slurm_cluster):
    make_project(slurm_cluster, scenarios.READS_PMI)

    report = Job(slurm_cluster, f"{srun()} python3 train.py", options=("--submit",)).check()

    assert assert_finding(report, "missing-rank-variable", hosts=BOTH)["fixes"][0]["proof"] == "proven"
    assert len(jobs_ever_queued(slurm_cluster)) == 1
    assert slurm_cluster.must("squeue --noheader --states=pending,running") == ""

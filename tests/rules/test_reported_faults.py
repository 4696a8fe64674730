"""Kinds of fault that the matrix of reported faults has shown, on this machine alone."""

import pytest

from rankdoctor.analysis.launcher_errors import explain_launcher_error
from tests.acceptance.scenarios import MPI_C
from tests.support import require
from tests.support.local import rules_of

MPIRUN = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe")


def build_hello(here):
    require.programs("mpicc.openmpi")
    here.write("hello.c", MPI_C)
    assert here.run("mpicc.openmpi", "hello.c", "-o", "hello").returncode == 0


@pytest.mark.parametrize(
    ("said", "category"),
    [
        ("srun: error: invalid partition specified: gpu", "job-file"),
        ("srun: a remark\nsrun: error: Unable to create step: More processors requested than permitted", "job-file"),
        ("A process or daemon was unable to complete a TCP connection", "network"),
        ("[proxy:0:1@b] HYDU_sock_connect (sock.c:111): unable to get host address for a", "rendezvous"),
        ("srun: error: something new", None),
    ],
)
def test_a_launchers_complaint_gives_the_category(said, category):
    known = explain_launcher_error(said)
    assert (known and known.category) == category


@pytest.mark.parametrize(
    ("sourced", "rules"),
    [
        ("gone/bin/activate", [("missing-script", "error")]),
        ("gone/aliases.sh", [("missing-package", "error"), ("missing-script", "warning")]),
    ],
)
def test_a_failed_activation_is_the_cause_of_a_missing_package(here, sourced, rules):
    here.write("train.py", "import fused\n")
    here.write("job.sh", f"source {sourced}\npython train.py\n")
    report = here.check("bash", "job.sh")
    assert rules_of(report) == rules
    assert "no module `fused`" in str(report["findings"][0])


def test_a_32_bit_copy_on_the_path_is_a_mismatch(here):
    here.library("lib64/liba.so.1", "int a(void) { return 0; }")
    here.library("lib/liba.so.1", "int a(void) { return 0; }", "-m32", "-nostdlib")
    here.compile("app", "int a(void); int main(void) { return a(); }", "lib64/liba.so.1")
    assert "wrong ELF class" in here.run("./app", LD_LIBRARY_PATH=f"{here.path}/lib").stderr
    (finding,) = here.check("./app", LD_LIBRARY_PATH=f"{here.path}/lib").problems
    assert (finding["category"], finding["fixes"][0]["proof"]) == ("library-mismatch", "proven")


@pytest.mark.thorough
@pytest.mark.parametrize("framework", ["pml", "btl"])
def test_a_component_that_is_not_installed(here, framework):
    build_hello(here)
    wanted = {"pml": "ob1,absent", "btl": "self,absent"}[framework]
    command = (*MPIRUN, "-n", "1", "--mca", framework, wanted, "./hello")
    assert here.run(*command).returncode != 0
    report = here.check(*command)
    assert [(each["rule"], each["subject"]) for each in report.problems] == [("missing-mpi-component", "absent")]
    assert here.run(*report["command"]).stdout == "started(0 of 1)\n"


def test_a_clean_environment_cuts_ranks_off(here):
    build_hello(here)
    command = (*MPIRUN, "-n", "2", "env", "-i", "PATH=/usr/bin", "./hello")
    assert rules_of(here.check(*command)) == [("cut-off-rank", "error")]

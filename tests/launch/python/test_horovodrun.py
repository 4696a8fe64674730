"""`horovodrun`: its choice of controller, its hosts, and the spelling of fixes."""

import shlex

import pytest

from tests.launch.python.support import assert_table_covers, started, told
from tests.support.envs import env_path

TWO = "horovodrun -np 4 -H gpu01:2,gpu02:2"


@pytest.mark.thorough
def test_the_table_has_every_real_option():
    assert_table_covers("horovodrun", env_path("horovod"), "from horovod.runner.launch import *; parse_args()")


@pytest.mark.parametrize(
    ("options", "printed", "convention"),
    [
        ("", "installed\nlibmpi", "ompi"),
        ("", "installed", "horovod"),
        ("--gloo", "installed\nlibmpi", "horovod"),
        ("--min-np 2", "installed\nlibmpi", "horovod"),
        ("--config-file c.yaml", "installed\nlibmpi", "horovod"),
    ],
)
def test_its_build_and_options_choose_the_controller(options, printed, convention):
    (group,) = told(f"{TWO} {options} python t.py", printed=printed, files={"c.yaml": "controller: gloo"}).groups

    assert (group.numbering.convention, group.program.words) == (convention, ["python", "t.py"])


def test_gloo_logs_in_only_to_other_hosts_that_get_ranks():
    files = {"hosts": "gpu01 slots=1\ngpu02 slots=2\ngpu03 slots=2\n"}
    launcher = told("horovodrun -np 2 --min-np 2 --max-np 2 -hostfile hosts -p 2222 python t.py", files=files).root

    assert [(login.host, "2222" in login.ssh) for login in launcher.logins()] == [("gpu02", True)]
    assert (launcher.count(0), launcher.workdir) == (2, "/work")
    assert launcher.drop_reason("CUDA_VISIBLE_DEVICES")
    assert launcher.drop_reason("LD_LIBRARY_PATH") is None


def test_gloo_on_one_host():
    ranks = started("horovodrun --gloo -np 2 --tcp python t.py", "HOROVOD_RANK", "HOROVOD_SIZE", "NCCL_IB_DISABLE")

    assert ranks == ["0 2 1", "1 2 1"]


@pytest.mark.parametrize("controller", ["--gloo", "--mpi"])
def test_values_stay_out_of_the_arguments(controller):
    job = told(f"{TWO} {controller} python t.py", env={"HF_TOKEN": "hunter2"})
    words = ["payload"]
    for launcher, branch in reversed(job.groups[0].path):
        words = launcher.probe(branch, words)

    assert "HF_TOKEN" in " ".join(words)
    assert "hunter2" not in " ".join(words)
    assert " ".join(words).count("payload") == 1


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--gloo -np 4 -H a:1,b:1", "4 processes on 2 slots"),
        ("-np 2 -H a,b", "HOST:N"),
        ("-np 2 --hostfile nowhere", "nowhere"),
        ("-H a:2", "-np"),
        ("-np 2 --host-discovery-script ./find.sh", "cannot be modelled"),
    ],
)
def test_a_launch_that_is_refused_or_unknown_contacts_no_host(options, why):
    launcher = told(f"horovodrun {options} python t.py").root

    assert why in launcher.modelled
    assert "ssh" not in " ".join(launcher.probe(0, ["payload"]))


@pytest.mark.parametrize(("mpi", "flag"), [("openmpi4", "-x A=1"), ("mpich", "-genv A 1")])
def test_changes_to_its_mpirun_are_spelled_as_its_own(mpi, flag):
    job = told(f"{TWO} --mpi python t.py", mpi=mpi)
    mpirun = job.root.children[0]

    assert list(job.amended({mpirun: mpirun.with_variable("A", "1")}).command) == [
        *TWO.split(),
        *("--mpi", f"--mpi-args={flag}", "python", "t.py"),
    ]
    assert shlex.join(job.amended({mpirun: mpirun.with_prefix(["env", "B=2"], {0})}).command) == (
        f"{TWO} --mpi env B=2 python t.py"
    )

"""Faults of a real Open MPI on this machine alone."""

import pytest
from msgspec.structs import replace

from rankdoctor.model.interfaces import Address, Devices, Interface, Interfaces
from rankdoctor.model.mpi_builds import BarrierResult, TryBarrier
from tests.acceptance.scenarios import MPI_C
from tests.rules.support import judged_with
from tests.support import require
from tests.support.envs import env_path
from tests.support.local import rules_of

MPIRUN = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe")


def build_hello(here):
    require.programs("mpicc.openmpi")
    here.write("hello.c", MPI_C)
    assert here.run("mpicc.openmpi", "hello.c", "-o", "hello").returncode == 0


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


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    ("framework", "wanted", "lacking"),
    [("btl", "self,openib", ["openib"]), ("pml", "nope", ["nope"]), ("pml", "ob1", [])],
)
def test_components_that_open_mpi_5_links_in(here, framework, wanted, lacking):
    programs = env_path("openmpi5") / "bin"
    here.write("job.py", "from mpi4py import MPI\n")
    options = ("--allow-run-as-root", "-n", "1", "--mca", framework, wanted)
    command = (programs / "mpirun", *options, programs / "python", "job.py")

    assert (here.run(*command).returncode != 0) == bool(lacking)
    assert [each["subject"] for each in here.check(*command).problems] == lacking


def test_a_clean_environment_cuts_ranks_off(here):
    build_hello(here)
    command = (*MPIRUN, "-n", "2", "env", "-i", "PATH=/usr/bin", "./hello")
    assert rules_of(here.check(*command)) == [("cut-off-rank", "error")]


def on_two_hosts_with_a_bridge(barrier):
    """Return a change that puts a rank on each of two hosts, both with Docker's bridge, and gives a trial's result."""

    def change(view):
        views = []
        for number, rank in enumerate(view.ranks, 1):
            addresses = {"docker0": "172.17.0.1", "eth0": f"10.0.0.{number}"}
            devices = Devices(
                tuple(Interface(name, ("up", "running"), (Address(at, 16),)) for name, at in addresses.items()), ()
            )
            answers = view.answers | {Interfaces(): devices, TryBarrier(): barrier}
            views.append(replace(view, host=f"n{number}", ranks=[rank], answers=answers))
        return views

    return change


def test_a_bridge_that_every_host_has_is_a_fault_only_if_a_barrier_fails(here):
    build_hello(here)
    for name in ("failed.json", "passed.json"):
        here.check(*MPIRUN, "-n", "2", "./hello", options=["--save", name])
    failure = BarrierResult("MPI_Barrier", calls=("MPI_Allreduce",))

    failed = judged_with(here.path / "failed.json", on_two_hosts_with_a_bridge(failure))
    passed = judged_with(here.path / "passed.json", on_two_hosts_with_a_bridge(BarrierResult()))

    assert rules_of(failed) == [("unusable-mpi-interface", "error")]
    assert "10.0.0.0/16" in failed["findings"][0]["fixes"][0]["title"]
    assert rules_of(passed) == []

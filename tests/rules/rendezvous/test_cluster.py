"""Addresses, ports and host names on the namespace cluster, with real gloo as the truth."""

import pytest

from tests.acceptance.expect import assert_fails, assert_works
from tests.acceptance.job import Job, world
from tests.acceptance.scenarios import activated
from tests.rules.rendezvous.support import (
    ALONE,
    RANKS,
    address_of,
    check,
    found,
    listen,
    on_both,
    passed,
    proven,
    rename,
    script,
)

BOTH = ["gpu01", "gpu02"]
# Hydra ends the other ranks only after a signal, and gloo would have them wait for half an hour.
ENDS_ITS_PEERS = "import sys; sys.excepthook = lambda _, error, __: (print(error, flush=True), os.kill(os.getpid(), 9))"


@pytest.mark.thorough
def test_own_names_that_resolve_to_loopback(cluster):
    cluster.write("train.py", script(ENDS_ITS_PEERS))
    command = on_both(RANKS.format(""))
    env = {"MASTER_ADDR": address_of(cluster, "gpu01"), "MASTER_PORT": "29500"}
    job = Job(cluster, command, world(2), env=activated("torch-cpu") | env)

    rename(cluster, "gpu02", "gpu02", "127.0.1.1")
    assert_works(job)
    assert found(check(cluster, command, **env)) == [("loopback-host-name", "note", ["gpu02"])]

    rename(cluster, "gpu01", "gpu01", "127.0.1.1")
    assert_fails(
        Job(cluster, command, world(2), env=job.env | {"GLOO_DISABLE_CONNECTION_RETRIES": "1"}),
        "Gloo connectFullMesh failed",
    )
    report = check(cluster, command, **env)
    assert found(report) == [("loopback-host-name", "error", BOTH)]
    assert "GLOO_SOCKET_IFNAME=eth0" in proven(report)
    assert_works(job.as_fixed(report["command"]))


@pytest.mark.thorough
def test_the_fix_for_rank_variables_is_mended_where_its_port_and_name_do_not_serve(cluster):
    cluster.write("train.py", script(arguments='"nccl"'))
    listen(cluster, 29500)
    rename(cluster, "gpu02", "gpu01", None)

    command = proven(check(cluster, on_both("python3 train.py").replace("mpich ", "mpich -iface eth0 ", 1)))

    assert "MASTER_PORT=29501" in command and f"MASTER_ADDR={address_of(cluster, 'gpu01')}" in command


@pytest.mark.thorough
def test_a_port_in_use(cluster):
    cluster.write("train.py", script())
    listen(cluster, 29500)
    job = Job(cluster, "python3 train.py", world(1), env=activated("torch-cpu") | ALONE)
    assert_fails(job, "EADDRINUSE")

    report = check(cluster, job.command, **ALONE)

    assert found(report) == [("unavailable-port", "error", ["gpu01"])]
    assert "(`python3`) listens on it" in str(report)
    assert "MASTER_PORT=29501" in proven(report)


@pytest.mark.thorough
def test_torchrun_on_two_nodes_with_no_address(cluster):
    cluster.write("train.py", script())
    listen(cluster, 29500, "gpu02")  # where nothing of the job has to listen

    report = check(cluster, on_both("sh -c 'torchrun --nnodes=2 --node_rank=$PMI_RANK train.py'"), torch=True)

    assert found(report) == [("loopback-master-address", "error", ["gpu02"])]
    assert f"--node_rank=$PMI_RANK --master_addr={address_of(cluster, 'gpu01')} " in proven(report)


def test_a_standalone_agent_whose_host_has_no_address(cluster):
    cluster.write("train.py", script())
    rename(cluster, "gpu01", "gpu01", None)

    report = check(cluster, "torchrun --standalone train.py", torch=True)

    assert found(report) == [("unresolved-host-name", "error", ["gpu01"])]
    assert "--local_addr=127.0.0.1" in proven(report)


@pytest.mark.thorough
def test_a_name_server_that_never_answers(cluster):
    cluster.write("train.py", script())
    cluster.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
    cluster.as_root("rm -f /etc/resolv.conf; echo nameserver 127.0.0.1 >/etc/resolv.conf", ["gpu01"])
    mute = (
        "import os, signal, socket; s = socket.socket(type=2); s.bind(('127.0.0.1', 53)); os.fork() or signal.pause()"
    )
    cluster.must(["python3", "-c", mute], root=True)

    report = check(cluster, "python3 train.py", options=("--timeout", "6"), **ALONE | {"MASTER_ADDR": "head"})

    assert (report["verdict"], found(report)) == ("incomplete", [])
    assert "the rendezvous address" not in passed(report)
    assert any("resolver" in entry["why"] for entry in report["unchecked"]), report

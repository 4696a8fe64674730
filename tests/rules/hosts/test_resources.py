"""Space and limits: real mounts and limits on the cluster, and each rule's edges in this process."""

import pytest
from msgspec.structs import replace

from rankdoctor.model.interfaces import Interfaces, Port, RdmaDevice
from rankdoctor.model.questions import Facts
from rankdoctor.model.resources import Resources, Space
from tests.rules.rendezvous.contexts import Hosts
from tests.rules.rendezvous.support import ALONE, check, found, passed, proven, script

MIB = 2**20
ENV = {"RANK": "$R", "WORLD_SIZE": "4", "MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
NCCL = script(arguments='"nccl"')


def space(total=10_000, free=None, path="/x", **more):
    return Space(path, total * MIB, (total if free is None else free) * MIB, **{"writable": True} | more)


def hosts_with(count=2, **changes):
    hosts = Hosts(count)
    hosts.facts = Facts(room=replace(Resources(space(), space(), (space(),), (1024, 4096), (-1, -1)), **changes))
    hosts.rdma = (RdmaDevice("mlx5_0", "InfiniBand", (Port(1, "ACTIVE"),)),)
    return hosts


def test_full_file_systems_in_a_check_with_no_command(make_cluster):
    cluster = make_cluster(1)
    assert {"/dev/shm", "free disk space", "the limit on open files"} <= passed(check(cluster, ""))
    cluster.as_root(
        "for at in /dev/shm /mnt; do mkdir -p $at; mount -t tmpfs -o size=1m x $at; cat /dev/zero >$at/all; done; true"
    )
    assert "No space left" in cluster.run("echo x >/mnt/x").output

    report = check(cluster, "", TMPDIR="/mnt")

    assert found(report) == [("full-disk", "warning", ["gpu01"]), ("scarce-shared-memory", "warning", ["gpu01"])]
    assert "TMPDIR=/" in proven(report)
    cluster.as_root("mount -o remount,ro /dev/shm")
    assert "`/dev/shm` cannot be written" in str(check(cluster, "", TMPDIR="/var/tmp"))


def test_too_few_files_for_the_store(make_cluster):
    cluster = make_cluster(1)
    cluster.write("train.py", script())

    report = check(cluster, "sh -c 'ulimit -S -n 64; exec python3 train.py'", **ALONE | {"WORLD_SIZE": "100"})

    assert found(report) == [("low-file-limit", "error", ["gpu01"])]
    assert "ulimit -S -n " in proven(report)


def test_memlock_beside_an_rdma_device(make_cluster):
    cluster, command = make_cluster(1), "sh -c 'ulimit -l 64; exec python3 -c pass'"
    assert found(check(cluster, command)) == []
    port = "/sys/class/infiniband/mlx5_0/ports/1"
    cluster.as_root(f"mount -t tmpfs x /sys/class; mkdir -p {port}; echo '4: ACTIVE' >{port}/state")

    report = check(cluster, command)

    assert [each for each in found(report) if each[0] == "low-memlock"] == [("low-memlock", "warning", ["gpu01"])]
    assert "may lock 64 KiB" in str(report)


@pytest.mark.parametrize(
    ("shared", "text", "env", "severity"),
    [
        (space(64), NCCL, {}, "warning"),
        (space(64), NCCL, {"NCCL_SHM_DISABLE": "1"}, "note"),
        (space(64), script(), {}, "note"),
        (space(1024, 100), NCCL, {}, "warning"),
        (space(1024), NCCL, {}, None),
        (space(0), NCCL, {}, None),
        (space(inodes=False), script(), {}, "warning"),
        (Space("/dev/shm", error="No such file or directory", absent=True), script(), {}, "warning"),
    ],
)
def test_shared_memory(shared, text, env, severity):
    expected = [("scarce-shared-memory", severity, "n1", "n2")] * bool(severity)
    assert hosts_with(shared=shared).found(text=text, each=2, **ENV | env) == expected


@pytest.mark.parametrize(
    ("working", "full"),
    [(space(free=10), True), (space(inodes=False), True), (space(32), False), (space(free=0, writable=False), False)],
)
def test_the_working_directory(working, full):
    assert hosts_with(1, working=working).found(text="pass") == [("full-disk", "warning", "n1")] * full


@pytest.mark.parametrize(
    ("count", "changes", "text", "fires"),
    [
        (2, {}, NCCL, True),
        (2, {}, script(), False),
        (1, {}, NCCL, False),
        (2, {"locks_freely": True}, NCCL, False),
        (2, {"memlock": (-1, -1)}, NCCL, False),
    ],
)
def test_memlock(count, changes, text, fires):
    judgement = hosts_with(count, **{"rdma": True, "memlock": (8 * MIB, -1)} | changes).judged(text=text, each=2, **ENV)

    assert [(each.rule, each.severity) for each in judgement.findings] == [("low-memlock", "warning")] * fires
    assert all("--propagate=NONE" in each.fixes[0].command for each in judgement.findings)


@pytest.mark.parametrize(
    ("size", "text", "expected"),
    [
        (256, script(), []),
        (512, script(), [("warning", "n1")]),
        (512, NCCL, []),
        (2048, script(), [("error", "n1")]),
    ],
)
def test_open_files(size, text, expected):
    found = hosts_with().found(text=text, **ENV | {"WORLD_SIZE": str(size)})
    assert found == [("low-file-limit", *each) for each in expected]


def test_what_cannot_be_read_is_neither_found_nor_passed():
    broken = Space("/x", error="Stale file handle")
    hosts = hosts_with(shared=broken, working=broken, temporary=(), rdma=True, memlock=(MIB, MIB))
    hosts.silent = (Interfaces,)

    judgement = hosts.judged(text=NCCL, each=2, **ENV)

    assert judgement.findings == []
    assert {"/dev/shm", "free space in the working directory", Interfaces.about} <= {
        e.what for e in judgement.unchecked
    }
    hosts.facts = Facts()
    assert "the limit on open files" not in {each.what for each in hosts.judged(text="pass").passed}

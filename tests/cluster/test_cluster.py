"""The cluster keeps the promises that other tests rely on."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import boot
from tests.cluster.hosts import ClusterError, wait_until
from tests.support import require


def test_hosts_have_only_the_shared_directory_in_common(cluster):
    own = ["/etc/mark", "/usr/mark", "/var/mark", "/opt/mark", "/tmp/mark", "/home/alice/mark"]
    for path in [*own, "/shared/mark"]:
        cluster.write(path, "x", hosts=["gpu01"])

    assert cluster.run(["ssh", "gpu02", "ls", *own, "/shared/mark"]).stdout == "/shared/mark\n"
    assert cluster.must(["cat", *own]) == "x" * len(own)


def test_clusters_side_by_side_are_apart_and_have_no_route_out(make_cluster):
    first, second = make_cluster(), make_cluster()
    first.write("/opt/name", "first")
    second.write("/opt/name", "second")

    assert first.must("ssh gpu02 cat /opt/name") == "first"
    assert second.must("ssh gpu02 cat /opt/name") == "second"
    assert [line.split()[0] for line in first.must("ip route").splitlines()] == ["10.42.0.0/24"]


def test_the_user_is_unprivileged_and_sudo_resets_the_environment(cluster):
    assert cluster.run("touch /etc/mark").status != 0
    assert cluster.must("sudo printenv USER MINE || true", env={"MINE": "1"}) == "root\n"


@pytest.mark.parametrize("inside", ["salloc", "sbatch"])
def test_an_allocation_passes_on_output_and_status(slurm_cluster, inside):
    result = slurm_cluster.run("srun hostname | sort; exit 7", inside=inside)

    assert (result.stdout.split(), result.status) == (["gpu01", "gpu01", "gpu02", "gpu02"], 7)


def test_stray_processes_are_seen(cluster):
    cluster.must("sleep 600 &", host="gpu02")

    wait_until(lambda: "sleep 600" in [process.command for process in cluster.processes()], "sleep runs")
    assert [process.host for process in cluster.processes()] == ["gpu02"]


def test_a_frozen_host_hangs_and_a_dead_one_refuses(cluster):
    cluster.freeze_sshd("gpu02")
    with pytest.raises(ClusterError, match="no end in 1 s"):
        cluster.run("ssh gpu02 true", timeout=1)

    cluster.kill_sshd("gpu02")
    assert "Connection refused" in cluster.run("ssh gpu02 true").stderr


def test_a_cluster_ends_when_its_starter_is_killed():
    require.root()
    require.programs(*boot.PROGRAMS)
    script = "from tests.cluster.boot import *\nwith running_cluster() as c: print(*c.pids.values()); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", script], cwd=boot.SOURCE.parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as starter:
        roots = [Path(f"/proc/{int(pid)}/root") for pid in starter.stdout.readline().split()]
        assert [root.exists() for root in roots] == [True, True]
        starter.kill()

    wait_until(lambda: not any(root.exists() for root in roots), "the hosts have ended")

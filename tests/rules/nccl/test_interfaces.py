"""The interfaces that NCCL and gloo take, on hosts with some that lead nowhere."""

import pytest

from tests.acceptance.expect import assert_fails, assert_finding, assert_mentions, assert_works
from tests.acceptance.job import Job
from tests.acceptance.launchers import BOTH
from tests.acceptance.scenarios import activated
from tests.rules.nccl.support import add_interface, assert_passed, install_program, on_both, rules_of, set_rdma

GROUP = "import os\nimport torch.distributed as dist\n\n{before}\ndist.init_process_group({backend})\n"
ALONE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


@pytest.fixture
def hosts(cluster):
    install_program(cluster)
    return cluster


def torch_job(cluster, backend, before="", **env):
    cluster.write("train.py", GROUP.format(backend=backend, before=before))
    return Job(cluster, "python train.py", env=activated("torch-cuda") | ALONE | env)


def test_a_name_that_one_host_lacks_stops_the_real_nccl(hosts):
    add_interface(hosts, "gpu01", "ens5", "10.5.0.1/24")
    job = on_both(hosts, NCCL_SOCKET_IFNAME="ens", NCCL_DEBUG="WARN")
    assert_fails(job, "no socket interface found")

    report = job.check()

    assert_finding(report, "unmatched-interface", hosts=["gpu02"])
    assert_works(job.as_fixed(report["command"]))


@pytest.mark.thorough
def test_a_prefix_stops_the_real_gloo_and_nccl_settings_do_not_concern_it(make_cluster):
    job = torch_job(
        make_cluster(1), '"gloo"', GLOO_SOCKET_IFNAME="eth", NCCL_SOCKET_IFNAME="ib0", NCCL_NET_PLUGIN="ofi"
    )
    assert_fails(job, "Unable to find address for: eth")

    report = job.check()

    assert rules_of(report) == [("unmatched-interface", "error", "GLOO_SOCKET_IFNAME")]
    assert "GLOO_SOCKET_IFNAME=eth0" in report["command"]


def test_what_the_script_sets_counts_and_the_shell_then_does_not(make_cluster):
    sets = 'os.environ["NCCL_SOCKET_IFNAME"] = "bond0"'
    job = torch_job(make_cluster(1), '"nccl"', sets, WORLD_SIZE="2", NCCL_SOCKET_IFNAME="eth0")

    (finding,) = [each for each in job.check()["findings"] if each["rule"] == "unmatched-interface"]

    assert finding["severity"] == "error"
    assert [fix["title"] for fix in finding["fixes"]] == ["write `NCCL_SOCKET_IFNAME=eth0` at /shared/train.py:4"]


def test_gloo_needs_every_entry_and_nccl_one_and_an_unseen_start_gives_a_warning(make_cluster):
    env = {"NCCL_SOCKET_IFNAME": "eth0,eth1", "GLOO_SOCKET_IFNAME": "eth0,eth1"}

    report = Job(make_cluster(1), "true", env=env).check()

    assert rules_of(report) == [("unmatched-interface", "warning", "GLOO_SOCKET_IFNAME")]
    assert_passed(report, "NCCL_SOCKET_IFNAME matches")


@pytest.mark.thorough
def test_the_default_lands_on_an_interface_that_leads_nowhere(hosts):
    add_interface(hosts, "gpu02", "ib0", "10.99.0.2/24")
    job = on_both(hosts, NCCL_DEBUG="INFO")
    assert "Using ib0:10.99.0.2" in job.run().output

    report = job.check()

    finding = assert_finding(report, "unreachable-interface", hosts=["gpu02"], severity="warning")
    assert_mentions(finding, "ib0", "10.99.0.2/24", "inferred")
    assert finding["confidence"] == "possible"
    assert "ib0:" not in job.as_fixed(report["command"]).run().output


@pytest.mark.thorough
def test_a_bridge_with_one_address_on_all_hosts_matters_only_to_sockets(hosts):
    for host in BOTH:
        add_interface(hosts, host, "docker0", "172.17.0.1/16")
        add_interface(hosts, host, "br-1f2e", "172.18.0.1/16")

    finding = assert_finding(on_both(hosts).check(), "unreachable-interface", hosts=BOTH, severity="warning")

    assert_mentions(finding, "br-1f2e", "172.18.0.1 too")
    set_rdma(hosts, {"mlx5_0": ("InfiniBand", "ACTIVE")})
    assert rules_of(on_both(hosts).check()) == []


def test_a_fabric_that_is_shared_or_routed_is_no_fault(hosts):
    for number, host in enumerate(BOTH, 1):
        add_interface(hosts, host, "ib0", f"10.99.0.{number}/24")
        add_interface(hosts, host, "ib1", f"10.98.{number}.0/31")

    report = on_both(hosts).check()

    assert rules_of(report) == []
    assert_passed(report, "shares its subnet")


@pytest.mark.thorough
def test_loopback_is_an_error_between_hosts_and_none_on_one(hosts):
    assert_finding(on_both(hosts, NCCL_SOCKET_IFNAME="lo", WORLD_SIZE="2").check(), "unreachable-interface", hosts=BOTH)

    assert rules_of(Job(hosts, "mpiexec.mpich -n 2 ./job", env={"NCCL_SOCKET_IFNAME": "lo"}).check()) == []

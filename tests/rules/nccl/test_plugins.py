"""Plugins, and the network that NCCL comes to, on hosts with stand-ins for RDMA devices."""

from types import SimpleNamespace

import pytest

from rankdoctor.analysis.nccl.network import required_network
from tests.acceptance.expect import assert_finding, assert_mentions
from tests.acceptance.job import Job
from tests.acceptance.launchers import BOTH
from tests.acceptance.scenarios import activated, build
from tests.rules.nccl.support import (
    VERSIONS,
    add_device_files,
    add_verbs_device,
    ask_on,
    assert_passed,
    assert_unchecked,
    compiled,
    install_plugin,
    install_program,
    libnccl,
    on_both,
    rules_of,
    set_rdma,
)

AWS = "/opt/amazon/ofi-nccl/lib"
FABRIC = {"mlx5_0": ("InfiniBand", "ACTIVE"), "mlx5_1": ("InfiniBand", "DOWN")}


@pytest.fixture
def host(make_cluster):
    cluster = make_cluster(1)
    install_program(cluster)
    return cluster


@pytest.fixture
def hosts(cluster):
    install_program(cluster)
    return cluster


def proven_settings(finding):
    fix = finding["fixes"][0]
    assert fix["proof"] == "proven", finding
    return dict(word.split("=", 1) for word in fix["command"] if "=" in word)


def test_a_tuner_that_the_image_has_moved_is_found_by_its_short_name(host, tmp_path):
    install_plugin(host, tmp_path, f"{AWS}/libnccl-tuner-ofi.so", "Tuner2", "Tuner3")
    host.as_root(f"echo {AWS} > /etc/ld.so.conf.d/100_ofinccl.conf && ldconfig")
    stale = {"NCCL_TUNER_PLUGIN": "/opt/aws-ofi-nccl/install/lib/libnccl-ofi-tuner.so"}

    report = Job(host, "python -c 'import torch'", env=activated("torch-cuda") | stale).check()

    finding = assert_finding(report, "unusable-nccl-plugin", hosts=["gpu01"], severity="warning")
    assert_mentions(finding, "NCCL 2.30.7", f"{AWS}/libnccl-tuner-ofi.so")
    fixed = proven_settings(finding)
    assert fixed == {"NCCL_TUNER_PLUGIN": "ofi"}
    real = ask_on(host, "2.30.7", "plugins", [stale, fixed])
    assert real == [[None, None], [None, "libnccl-tuner-ofi.so:ncclTunerPlugin_v3"]]


def test_two_builds_of_a_plugin_are_listed_and_neither_is_proven(host, tmp_path):
    install_plugin(host, tmp_path, f"{AWS}/libnccl-net-ofi.so", "Net8")
    install_plugin(host, tmp_path, "/opt/aws-ofi-nccl/lib/libnccl-net-ofi.so", "Net7", "Net8")

    report = Job(host, "./job", env={"NCCL_NET_PLUGIN": "ofi"}).check()

    finding = assert_finding(report, "unusable-nccl-plugin", hosts=["gpu01"], severity="warning")
    assert_mentions(finding, "several different builds", AWS, "/opt/aws-ofi-nccl/lib")
    assert [fix for fix in finding["fixes"] if fix["proof"] == "proven"] == []


def test_a_path_names_a_plugin_to_one_release_and_not_to_the_next(host, tmp_path):
    install_plugin(host, tmp_path, f"{AWS}/libnccl-net-ofi.so", "Net8")
    job = Job(host, "./job", env={"NCCL_NET_PLUGIN": f"{AWS}/libnccl-net-ofi.so"})
    report = job.check()
    assert rules_of(report) == []
    assert_passed(report, "NCCL 2.21.5 loads the net plugin")

    install_program(host, "2.27.3")

    finding = assert_finding(job.check(), "unusable-nccl-plugin", hosts=["gpu01"], severity="warning")
    assert proven_settings(finding) == {"NCCL_NET_PLUGIN": "ofi", "LD_LIBRARY_PATH": AWS}


@pytest.mark.thorough
def test_a_plugin_that_lacks_a_library_unless_the_job_has_loaded_it(host, tmp_path):
    fabric = install_plugin(
        host, tmp_path, "/opt/amazon/efa/lib/libfabric.so.99", flags=["-Wl,-soname,libfabric.so.99"]
    )
    install_plugin(host, tmp_path, "/usr/lib/libnccl-net-ofi.so", "Net8", flags=["-Wl,--no-as-needed", fabric])
    opens = f"import ctypes\nctypes.CDLL('{libnccl('2.21.5')}')\n"
    job = Job(host, "python3 train.py", env={"NCCL_NET_PLUGIN": "ofi"})
    host.write("train.py", opens)

    finding = assert_finding(job.check(), "unusable-nccl-plugin", hosts=["gpu01"], severity="warning")

    assert_mentions(finding, "tried, and it fails: libfabric.so.99: cannot open")
    assert proven_settings(finding) == {"LD_LIBRARY_PATH": "/opt/amazon/efa/lib"}
    host.write("train.py", opens + "ctypes.CDLL('/opt/amazon/efa/lib/libfabric.so.99')\n")
    assert rules_of(job.check()) == []


def test_an_nccl_that_is_linked_into_the_program_and_too_old_for_the_setting(host):
    build(host, "job", 'int puts(const char *); int main(void) { return puts("NCCL version 2.18.3+cuda12.1") < 0; }')

    report = Job(host, "./job", env={"NCCL_TUNER_PLUGIN": "ofi", "NCCL_NET_PLUGIN": "none"}).check()

    assert [each["title"] for each in report["findings"]] == ["NCCL 2.18.3 is too old to read NCCL_TUNER_PLUGIN"]


def test_a_plugin_that_needs_the_driver_is_unchecked_where_there_is_no_gpu(host, tmp_path):
    driver = compiled("", tmp_path / "driver.so", "-shared", "-Wl,-soname,libcuda.so.99")
    install_plugin(host, tmp_path, "/usr/lib/libnccl-net-ofi.so", "Net8", flags=["-Wl,--no-as-needed", driver])

    report = Job(host, "./job", env={"NCCL_NET_PLUGIN": "ofi"}).check()

    assert rules_of(report) == []
    assert_unchecked(report, "NCCL's net plugin")


@pytest.mark.thorough
def test_a_plugin_of_another_version_is_an_error_when_nccl_net_insists_on_it(hosts, tmp_path):
    install_plugin(hosts, tmp_path, "/usr/lib/libnccl-net.so", "Net8", hosts=["gpu01"])
    install_plugin(hosts, tmp_path, "/usr/lib/libnccl-net.so", "Net9", "Net10", hosts=["gpu02"])

    report = on_both(hosts, NCCL_NET="AWS Libfabric").check()

    finding = assert_finding(report, "unusable-nccl-plugin", hosts=["gpu02"])
    assert_mentions(finding, "ncclNetPlugin_v10", "ncclNetPlugin_v8")
    assert len(rules_of(report)) == 1, str(report)
    assert_unchecked(report, "the network that NCCL_NET names")


def test_nccl_net_insists_on_infiniband_where_one_host_has_none(hosts):
    set_rdma(hosts, FABRIC, ["gpu01"])

    report = on_both(hosts, NCCL_NET="ib").check()

    assert_finding(report, "absent-nccl-network", hosts=["gpu02"])
    assert {"what": "the network that NCCL_NET names", "hosts": ["gpu01"]} in report["passed"]


def test_efa_with_a_plugin_that_the_loader_does_not_find(hosts, tmp_path):
    set_rdma(hosts, {"rdmap16s27": ("EFA", "ACTIVE")})
    install_plugin(hosts, tmp_path, f"{AWS}/libnccl-net.so", "Net8")

    finding = assert_finding(on_both(hosts).check(), "socket-fallback", hosts=BOTH, severity="warning")

    assert_mentions(finding, "EFA", "rdmap16s27", AWS)
    assert finding["fixes"][0]["proof"] == "proven"


@pytest.mark.thorough
def test_infiniband_that_is_switched_off_or_out_of_reach(hosts):
    set_rdma(hosts, FABRIC)
    assert rules_of(on_both(hosts, NCCL_IB_HCA="^mlx5_1").check()) == []
    off = on_both(hosts, NCCL_IB_DISABLE="1", NCCL_IB_HCA="left-over").check()
    assert rules_of(off) == [("socket-fallback", "warning", "NCCL_IB_DISABLE")]

    set_rdma(hosts, FABRIC, ["gpu01"], closed=True)
    hosts.as_root("rm /usr/lib/*/libibverbs.so* && ldconfig -X", ["gpu02"])

    findings = on_both(hosts).check()["findings"]
    found = {each["subject"]: each["hosts"] for each in findings if each["rule"] == "socket-fallback"}
    assert found == {"/dev/infiniband": ["gpu01"], "libibverbs.so.1": ["gpu02"]}


@pytest.mark.thorough
def test_one_host_whose_port_is_down_is_to_be_left_out(hosts):
    set_rdma(hosts, FABRIC, ["gpu01"])
    set_rdma(hosts, {"mlx5_0": ("InfiniBand", "DOWN")}, ["gpu02"])

    finding = assert_finding(on_both(hosts).check(), "socket-fallback", hosts=["gpu02"], severity="warning")

    assert finding["retry"] == "without-hosts"


@pytest.mark.thorough
def test_sockets_are_only_a_note_beside_roce_or_for_a_job_without_nccl(hosts):
    job, note = on_both(hosts, NCCL_IB_DISABLE="1"), [("socket-fallback", "note", "NCCL_IB_DISABLE")]
    set_rdma(hosts, {"mlx5_0": ("RoCE", "ACTIVE")})
    assert rules_of(job.check()) == note

    set_rdma(hosts, FABRIC)
    build(hosts, "job", "int main(void) { return 0; }")
    assert rules_of(job.check()) == note


@pytest.mark.thorough
def test_an_adapter_that_libibverbs_has_no_provider_for(host):
    set_rdma(host, {"mlx5_0": ("InfiniBand", "ACTIVE")})
    add_verbs_device(host, "mlx5_0")
    job = Job(host, "./job", env={"NCCL_NET": "IB"})
    assert_passed(job.check(), "the network that NCCL_NET names")

    host.as_root("rm /usr/lib/*/libmlx5.so* /usr/lib/*/libibverbs/libmlx5-*")

    finding = assert_finding(job.check(), "absent-nccl-network", hosts=["gpu01"], severity="warning")
    assert_mentions(finding, "mlx5_0", "ibverbs-providers")


@pytest.mark.thorough
def test_slingshot_needs_its_devices_and_a_plugin(hosts, tmp_path):
    set_rdma(hosts, {})
    hosts.as_root("mkdir -p /sys/class/cxi/cxi0")
    assert rules_of(on_both(hosts).check()) == [("socket-fallback", "warning", "/dev/cxi0")]

    add_device_files(hosts, "cxi0")
    assert rules_of(on_both(hosts).check()) == [("socket-fallback", "warning", "libnccl-net.so")]

    install_plugin(hosts, tmp_path, "/usr/lib/libnccl-net.so", "Net8")
    site = {"NCCL_NET": "AWS Libfabric", "NCCL_NET_GDR_LEVEL": "PHB", "NCCL_CROSS_NIC": "1", "NCCL_DEBUG": "VERSION"}
    assert rules_of(on_both(hosts, **site).check()) == []
    (finding,) = on_both(hosts, FI_PROVIDER="tcp").check().problems
    assert proven_settings(finding) == {"FI_PROVIDER": "cxi"}


@pytest.mark.parametrize(
    ("version", "value", "name"),
    [((2, 21), "", ""), ((2, 13), "socket", "Socket"), ((2, 12), "socket", "socket"), ((2, 9), "", None)],
)
def test_the_name_that_nccl_net_insists_on(version, value, name):
    assert required_network(SimpleNamespace(version=version, value={"NCCL_NET": value}.get)) == name


@pytest.mark.thorough
def test_an_empty_nccl_net_stops_nccl(hosts):
    for version in VERSIONS:
        assert ask_on(hosts, version, "network", [{}, {"NCCL_NET": "socket"}, {"NCCL_NET": ""}]) == [True, True, False]

    assert rules_of(on_both(hosts, NCCL_NET="").check()) == [("absent-nccl-network", "error", "NCCL_NET")]


def test_adapter_lists(host):
    set_rdma(host, FABRIC)

    def findings(value):
        return Job(host, "./job", env={"NCCL_IB_HCA": value}).check()["findings"]

    (wild,) = findings("mlx5_*")
    assert (wild["rule"], wild["severity"]) == ("unmatched-hca", "warning")
    assert [(fix["proof"], fix["command"][:2]) for fix in wild["fixes"]] == [
        ("untested", ["env", "NCCL_IB_HCA==mlx5_0"])
    ]
    assert [each["title"] for each in findings("=mlx5_0:1,mlx5_1:1")] == [
        "NCCL_IB_HCA lists `mlx5_1`, which is not active"
    ]


@pytest.mark.thorough
def test_values_from_commands_that_are_not_run_are_unchecked(hosts):
    set_rdma(hosts, FABRIC)
    names = ["NCCL_NET_PLUGIN", "NCCL_IB_HCA", "NCCL_NET", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "NCCL_CONF_FILE"]
    exports = " ".join(f"{name}=$(./choose)" for name in [*names, "NCCL_P2P_DISABLE"])

    report = Job(hosts, f"mpiexec.mpich -hosts gpu01,gpu02 bash -c 'export {exports}; ./job'").check()

    assert rules_of(report) == []
    for what in [*names[1:], "NCCL_P2P_DISABLE", "net plugin", "which network NCCL uses", "route to NCCL's interface"]:
        assert_unchecked(report, what)


@pytest.mark.thorough
def test_efa_with_a_plugin_that_leads_elsewhere(hosts, tmp_path):
    set_rdma(hosts, {"rdmap16s27": ("EFA", "ACTIVE")})
    sharp = "/opt/hpcx/nccl_rdma_sharp_plugin/lib"
    for directory in (AWS, sharp):
        install_plugin(hosts, tmp_path, f"{directory}/libnccl-net.so", "Net8")

    assert rules_of(on_both(hosts, LD_LIBRARY_PATH=AWS).check()) == []
    assert rules_of(on_both(hosts, LD_LIBRARY_PATH=sharp).check()) == [
        ("socket-fallback", "warning", "NCCL_NET_PLUGIN")
    ]
    over_tcp = on_both(hosts, LD_LIBRARY_PATH=AWS, FI_PROVIDER="tcp").check()
    assert rules_of(over_tcp) == [("socket-fallback", "warning", "FI_PROVIDER")]


def test_a_plugin_that_is_tried_cannot_write_files(host, tmp_path):
    writes = 'int creat(const char *, int); __attribute__((constructor)) void f(void) { creat("/shared/log", 0644); }'
    needed = install_plugin(host, tmp_path, "/usr/lib/libwriter.so", body=writes, flags=["-Wl,-soname,libwriter.so"])
    faulty = "int absent(void); int (*use)(void) = absent;"
    flags = ["-Wl,--no-as-needed", needed]
    install_plugin(host, tmp_path, "/usr/lib/libnccl-net-ofi.so", "Net8", body=faulty, flags=flags)
    host.write("train.py", f"from ctypes import CDLL\nCDLL('/usr/lib/libwriter.so')\nCDLL('{libnccl('2.21.5')}')\n")
    host.write("log", "kept")

    report = Job(host, "python3 train.py", env={"NCCL_NET_PLUGIN": "ofi"}).check()

    finding = assert_finding(report, "unusable-nccl-plugin", hosts=["gpu01"], severity="warning")
    assert_mentions(finding, "tried, and it fails")
    assert host.path("/shared/log").read_text() == "kept"

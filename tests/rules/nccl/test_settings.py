"""Names, values and configuration files."""

import sys
from contextlib import closing

import pytest

from rankdoctor.collect.live.collector import LiveCollector
from rankdoctor.collect.live.session import Session
from rankdoctor.data.nccl import known_names
from rankdoctor.engine.context import JobContext, Shell
from rankdoctor.engine.judge import judge
from rankdoctor.launch.job import read_job
from rankdoctor.model.nccl import ReadNccl
from rankdoctor.rules.nccl.misread_nccl_value import intended_number
from rankdoctor.rules.nccl.misspelt_nccl_setting import intended_name
from tests.acceptance.expect import assert_cites
from tests.acceptance.job import Job
from tests.rules.nccl.support import assert_passed, install_plugin, install_program, rules_of
from tests.support.envs import env_path


@pytest.fixture
def host(make_cluster):
    cluster = make_cluster(1)
    install_program(cluster)
    return cluster


def first_round(*command):
    with closing(Session(60, False, 1, lambda _: None)) as session:
        job = read_job(list(command), session)
        collectors = {group: LiveCollector(session, group, (), 0) for group in job.groups}
        for collector in collectors.values():
            collector.begin([])
    return lambda: JobContext(
        job, Shell("here", "/", {}), {group: each.probe_result for group, each in collectors.items()}
    )


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("NCCL_SOCKET_IFRAME", "NCCL_SOCKET_IFNAME"),
        ("NCCL_SOCKET_IF_NAME", "NCCL_SOCKET_IFNAME"),
        ("NCCL_DISABLE_P2P", "NCCL_P2P_DISABLE"),
        ("NCCL_IB_RETRY_COUNT", "NCCL_IB_RETRY_CNT"),
        ("NCCL_DBEUG", "NCCL_DEBUG"),
        ("NCCL_IBEXT_DISABLE", None),
        ("NCCL_IB_ENABLE", None),
        ("NCCL_TIMEOUT", None),
        ("NCCL_TUNER_CONFIG_PATH", None),
        ("NCCL_FASTRAK_IFNAME", None),
    ],
)
def test_slips(name, known):
    assert name not in known_names()
    assert intended_name(name) == known


def test_the_number_that_a_value_is_meant_as():
    values = {
        "True": 1,
        "off": 0,
        "8M": 8 << 20,
        "1.5GiB": 3 << 29,
        '"1"': 1,
        "010": 10,
        "0x10": 16,
        "-1": -1,
        "$N": None,
    }

    assert {value: intended_number(value) for value in values} == values


def test_a_misspelt_name_and_a_word_for_a_number_are_mended_together(host):
    report = Job(host, "./job", env={"NCCL_SHM_DISABLED": "1", "NCCL_P2P_DISABLE": "true"}).check()

    assert rules_of(report) == [
        ("misread-nccl-value", "warning", "NCCL_P2P_DISABLE"),
        ("misspelt-nccl-setting", "warning", "NCCL_SHM_DISABLED"),
    ]
    assert {"NCCL_SHM_DISABLE=1", "NCCL_P2P_DISABLE=1"} <= set(report["command"])


def test_names_of_plugins_and_frameworks_and_values_that_come_out_right(host, tmp_path):
    install_plugin(host, tmp_path, "/usr/lib/libnccl-net.so", "Net8", body='const char *own = "NCCL_IB_TIMEOUTS";')
    env = {"NCCL_IB_TIMEOUTS": "1", "NCCL_ASYNC_ERROR_HANDLING": "1", "NCCL_VERSION": "2.21.5", "NCCL_DEBUG": "info"}
    env |= {"NCCL_P2P_DISABLE": "false", "NCCL_BUFFSIZE": "0x400000", "NCCL_P2P_LEVEL": "NVL", "NCCL_CROSS_NIC": ""}

    report = Job(host, "./job", env=env).check()

    assert rules_of(report) == []
    assert_passed(report, "the names of NCCL's settings")
    assert_passed(report, "the values of NCCL's switches")


def test_lines_of_the_files_that_have_no_effect(host):
    user = "/home/alice/.nccl.conf"
    host.write(user, "export NCCL_ALGO=Ring\nNCCL_PROTO=LL\nNCCL_PROTO=Simple\nNCCL_SOCKET_IFNAME=eth0\n")
    host.write("/etc/nccl.conf", 'NCCL_SOCKET_IFNAME=ib0\nNCCL_DEBUG=WARN\nNCCL_CROSS_NIC="1"\n# NCCL_PROTO=LL128\n')

    report = Job(host, "./job", env={"NCCL_DEBUG": "INFO", "NCCL_CONF_FILE": "site.conf"}).check()

    assert rules_of(report) == [
        ("ignored-nccl-conf", "note", "NCCL_DEBUG"),
        ("ignored-nccl-conf", "note", "NCCL_SOCKET_IFNAME"),
        ("ignored-nccl-conf", "warning", "NCCL_ALGO"),
        ("ignored-nccl-conf", "warning", "NCCL_CONF_FILE"),
        ("ignored-nccl-conf", "warning", "NCCL_PROTO"),
        ("misread-nccl-value", "warning", "NCCL_CROSS_NIC"),
    ]
    assert_cites(next(each for each in report["findings"] if each["subject"] == "NCCL_PROTO"), user, 3)


def test_a_named_file_takes_the_place_of_the_users(host):
    install_program(host, "2.27.3")
    host.write("/home/alice/.nccl.conf", "NCCL_SOCKET_IFNAME=ib0\n")
    job = Job(host, "./job", env={"NCCL_CONF_FILE": "site.conf"})
    assert rules_of(job.check()) == [("ignored-nccl-conf", "warning", "NCCL_CONF_FILE")]

    host.write("site.conf", "NCCL_SOCKET_IFNAME=eth0\n")

    report = job.check()
    assert rules_of(report) == []
    assert_passed(report, "NCCL's configuration files")


def test_with_no_answer_nothing_is_claimed():
    context = first_round("env", "NCCL_IB_TIMEOUTS=1", "NCCL_SOCKET_IFNAME=nowhere", sys.executable, "-c", "pass")
    for ask in judge(context()).asks:
        ask.view.refusals[ask.question] = "no answer came in time"

    judgement = judge(context())

    assert judgement.findings == []
    unchecked = {each.what for each in judgement.unchecked}
    assert {ReadNccl.about, "whether NCCL knows `NCCL_IB_TIMEOUTS`", "NCCL_SOCKET_IFNAME"} <= unchecked


def test_one_process_that_only_maps_nccl_is_asked_nothing_more():
    context = first_round(
        "env", "-i", "NCCL_VERSION=2.30.7", str(env_path("torch-cuda") / "bin/python"), "-c", "import torch"
    )

    assert [each for load in context().hosts[0].view.facts.loads for each in load.libraries if "libnccl" in each.path]
    assert [ask.question for ask in judge(context()).asks if isinstance(ask.question, ReadNccl)] == []

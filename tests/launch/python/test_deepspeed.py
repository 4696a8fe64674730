"""`deepspeed`: its hosts, what it hands to them, and the spelling of fixes."""

import shlex

import pytest

from rankdoctor.launch.job import read_job
from rankdoctor.launch.python.deepspeed_hosts import as_received, quote_for_pdsh
from tests.launch.python.support import OnCluster, Told, assert_table_covers, started, told
from tests.support import require
from tests.support.envs import env_path

HOSTS = {"hosts": "# two\na slots=2\n\nb slots=3\n"}
TODAY = "gpus=0\ninstalled\nprocessed_args\n"


def over_pdsh(options="", files=None, **answers):
    return told(f"deepspeed -H hosts {options} t.py", files=HOSTS | (files or {}), **{"printed": TODAY} | answers)


@pytest.mark.thorough
def test_the_table_has_every_real_option():
    statement = "from deepspeed.launcher.runner import parse_args; parse_args([])"
    assert_table_covers("deepspeed", env_path("torch-cpu"), statement)


@pytest.mark.parametrize(
    ("options", "env", "devices"),
    [
        ("", {}, "0,1,2,3"),
        ("", {"CUDA_VISIBLE_DEVICES": "3,1"}, "1,3"),
        ("--num_gpus 2", {"CUDA_VISIBLE_DEVICES": "3"}, "0,1"),
        ("--include localhost:2", {}, "2"),
        ("-e localhost:0,2", {}, "1,3"),
    ],
)
def test_devices_on_one_host(options, env, devices):
    ranks = started(f"ds {options} t.py", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES", env=env, printed="gpus=4")

    assert ranks == [f"{rank} {devices}" for rank in range(len(devices.split(",")))]


def test_each_node_starts_its_own_ranks_without_ssh():
    command = "sh -c 'deepspeed -H hosts --no_ssh --node_rank=$NODE --master_addr m t.py'"
    ranks = started(command, "RANK", "CROSS_RANK", env={"NODE": "0"}, on_node={"NODE": "1"}, files=HOSTS)

    assert ranks == ["2 1", "3 1", "4 1"]


def test_other_hosts_need_the_interpreter_and_the_directory():
    job = over_pdsh("--ssh_port 2222 --launcher_args='-l bob'")
    launcher = job.root

    assert (launcher.is_remote, launcher.workdir, launcher.count(0)) == (True, "/work", 5)
    assert job.groups[0].program.runner == "/venv/bin/python"
    assert [login.ssh[-6:] for login in launcher.logins()] == [("-p", "2222", "-l", "bob", "--", h) for h in "ab"]
    assert not over_pdsh("--include b").root.is_remote


def test_nccl_settings_travel_only_from_a_host_with_a_gpu():
    env = {"NCCL_DEBUG": "INFO", "LD_LIBRARY_PATH": "/lib"}
    without_gpu, with_gpu = over_pdsh(env=env).root, over_pdsh(env=env, printed="gpus=8").root

    assert "GPU" in without_gpu.drop_reason("NCCL_DEBUG")
    assert with_gpu.drop_reason("NCCL_DEBUG") is None
    assert ".deepspeed_env" in with_gpu.drop_reason("LD_LIBRARY_PATH")


def test_the_probe_holds_no_secret_no_substitution_and_one_payload():
    files = {"./.deepspeed_env": "HF_TOKEN=hunter2\nWHEN=$(touch x)\n"}
    probe = " ".join(over_pdsh(env={"MLFLOW_PASSWORD": "hunter2"}, files=files).root.probe(0, ["payload"]))

    assert "hunter2" not in probe
    assert "touch" not in probe
    assert probe.count("payload") == 1


@pytest.mark.parametrize(
    ("options", "answers", "why"),
    [
        ("", {"absent": ["pdsh"]}, "pdsh"),
        ("", {"files": {"hosts": "a\n"}}, "HOST slots=N"),
        ("--include c", {}, "does not name one of its hosts"),
        ("--include a:1,2@b:2", {}, "slot 2 of `a`"),
        ("--include a --num_gpus 1", {}, "do not go with"),
        ("--launcher mpich", {}, "same number of slots"),
    ],
)
def test_a_launch_that_would_be_refused_contacts_no_host(options, answers, why):
    launcher = over_pdsh(options, **answers).root

    assert why in launcher.refusal
    assert why in launcher.modelled
    assert "ssh" not in " ".join(launcher.probe(0, ["payload"]))


@pytest.mark.parametrize("options", ["--autotuning run", "--venv_script setup.sh", "--launcher_args 'rm x;'"])
def test_what_cannot_be_modelled_is_said(options):
    launcher = over_pdsh(options).root

    assert launcher.modelled
    assert (launcher.refusal, launcher.logins()) == (None, [])


@pytest.mark.parametrize("word", ['export A=$B; exec "$@"', "a=$b;c", "100%n", "", "a\\b `c`"])
def test_protected_words_arrive_as_they_were(word):
    assert as_received(quote_for_pdsh(word)) == word


def test_a_forwarded_variable_is_read_back():
    first = over_pdsh("--launcher_args '-l bob'").root.with_variable("LD_LIBRARY_PATH", "/a b")
    second = read_job(first, Told(files=HOSTS)).root.with_variable("FI_PROVIDER", "efa")
    launcher = read_job(second, Told(files=HOSTS)).root

    assert (launcher.modelled, launcher.drop_reason("LD_LIBRARY_PATH"), launcher.drop_reason("FI_PROVIDER")) == (
        None,
        None,
        None,
    )
    assert "bob" in launcher.logins()[0].ssh


def test_a_change_to_its_mpirun_is_spelled_as_its_own_option():
    job = over_pdsh("--launcher OpenMPI")
    mpirun = job.root.children[0]

    assert job.groups[0].numbering is mpirun
    assert job.groups[0].program.words == ["/venv/bin/python", "-u", "t.py"]
    assert shlex.join(job.amended({mpirun: mpirun.with_variable("A", "1")}).command) == (
        "deepspeed -H hosts --launcher OpenMPI '--launcher_args=-x A=1' t.py"
    )


def test_a_tcsh_login_gets_the_ranks_but_not_the_exports(cluster):
    require.programs("tcsh", "pdsh")
    cluster.as_root("usermod -s /usr/bin/tcsh alice", ["gpu02"])
    cluster.write("hosts", "gpu01 slots=1\ngpu02 slots=1\n")
    here = OnCluster(cluster, env_path("torch-cpu"), UCX_TLS="it's\n\\! $x")
    _, ranks = here.modelled(["deepspeed", "-H", "hosts", "show.py"])

    assert [(each["host"], each["env"].get("UCX_TLS")) for each in ranks] == [
        ("gpu01", "it's\n\\! $x"),
        ("gpu02", None),
    ]

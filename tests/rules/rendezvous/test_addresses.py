"""Each rule on addresses, ports and host names: where it fires, its near misses, and with no answer from the hosts."""

import shlex

import pytest

from rankdoctor.model.interfaces import Interfaces
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Facts
from rankdoctor.model.rendezvous import Bind, FileContains, Names
from tests.rules.rendezvous.contexts import Hosts
from tests.rules.rendezvous.support import script

ENV = {"RANK": "$R", "WORLD_SIZE": "2", "MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
NCCL = script(arguments='"nccl"')
C10D = "torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint={} train.py"
OWN_PORT = script("os.environ['MASTER_PORT'] = '29500'")


def commands(judgement):
    return [shlex.join(fix.command) for fix in judgement.findings[0].fixes if fix.command]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"MASTER_ADDR": "10.0.0.1"}, None),
        ({"MASTER_ADDR": UNKNOWN, "MASTER_PORT": UNKNOWN}, None),
        ({"MASTER_ADDR": "localhost", "RANK": "0", "WORLD_SIZE": "1"}, None),
        ({"MASTER_ADDR": "n[1-2]"}, ("unresolved-master-address", "error", "n1", "n2")),
        ({"MASTER_ADDR": ""}, ("unresolved-master-address", "error", "n1", "n2")),
        ({"MASTER_ADDR": "localhost"}, ("loopback-master-address", "error", "n2")),
        ({"MASTER_ADDR": "0.0.0.0"}, ("loopback-master-address", "error", "n2")),
        ({"MASTER_ADDR": "n2"}, ("wrong-master-address", "error", "n1", "n2")),
        ({"MASTER_ADDR": "login"}, ("wrong-master-address", "error", "n1", "n2")),
        ({"MASTER_ADDR": "172.17.0.1"}, ("wrong-master-address", "error", "n2")),
        ({"MASTER_ADDR": "192.0.2.7"}, ("wrong-master-address", "warning", "n1", "n2")),
        ({"MASTER_PORT": "65535"}, None),
        ({"MASTER_PORT": "65536"}, ("invalid-port", "error", "n1", "n2")),
        ({"MASTER_PORT": "tcp://10.96.0.7:29500"}, ("invalid-port", "error", "n1", "n2")),
        ({"MASTER_PORT": "0"}, ("invalid-port", "error", "n1", "n2")),
        ({"MASTER_PORT": "80"}, ("unavailable-port", "error", "n1")),
        ({"MASTER_PORT": "2950$N"}, ("mismatched-port", "error", "n2")),
    ],
)
def test_the_ranks_variables(changes, expected):
    assert Hosts().found(**ENV | changes) == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (None, ("unresolved-master-address", "error", "n2")),
        ("127.0.1.1", ("loopback-master-address", "error", "n2")),
        ("10.0.0.2", ("wrong-master-address", "error", "n2")),
    ],
)
def test_a_name_that_one_host_resolves_otherwise(address, expected):
    hosts = Hosts()
    hosts.names["n2", "n1"] = address

    assert hosts.found(**ENV) == [expected]
    assert any("MASTER_ADDR=10.0.0.1" in each for each in commands(hosts.judged(**ENV)))


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("import torch", "warning"),
        (script(arguments='"mpi", init_method="file:///shared/meet"'), None),
        (script("os.environ['MASTER_ADDR'] = 'n1'"), None),
        (script("os.environ['MASTER_ADDR'] = find()"), None),
        (script("os.environ.setdefault('MASTER_ADDR', 'n1')"), "error"),
        (script(arguments='"gloo", "tcp://localhost:23456"'), "error"),
        ("import torch\nif f(): torch.distributed.init_process_group('gloo')", "warning"),
    ],
)
def test_whether_the_job_uses_the_address(text, severity):
    expected = [("loopback-master-address", severity, "n2")] * bool(severity)
    assert Hosts().found(text=text, **ENV | {"MASTER_ADDR": "localhost"}) == expected


def test_ranks_that_the_script_numbers():
    env = {"MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}
    slurm = '"gloo", rank=int(os.environ["SLURM_PROCID"]), world_size=int(os.environ["SLURM_NTASKS"])'
    assert Hosts().found(text=script(arguments=slurm), **env) == [("loopback-master-address", "error", "n2")]
    assert Hosts().found(text=script(arguments='"gloo", rank=f(), world_size=g()'), **env) == []


def test_a_port_matters_only_where_rank_0_runs():
    hosts = Hosts()
    hosts.busy = {("n2", 29500)}
    assert hosts.found(**ENV) == []
    hosts.busy = {("n1", 29500)}
    assert hosts.found(**ENV) == [("unavailable-port", "error", "n1")]
    assert hosts.found(**ENV | {"RANK": "1$N", "WORLD_SIZE": "16"}) == []


@pytest.mark.parametrize(
    ("command", "torch", "finds_one", "severity"),
    [
        ("torchrun train.py", "2.13.0", False, None),
        ("torchrun train.py", "2.1.0", False, "error"),
        ("torchrun train.py", "2.12.0", True, None),
        ("torchrun --master_port=29500 train.py", "2.13.0", False, "error"),
        ("torchrun --standalone train.py", "2.1.0", False, None),
        ("torchrun --rdzv_backend=c10d --rdzv_endpoint=localhost:0 train.py", "2.13.0", False, None),
        ("torchrun --rdzv_backend=c10d train.py", "2.13.0", False, "warning"),
    ],
)
def test_the_ports_that_torchrun_takes(command, torch, finds_one, severity):
    hosts = Hosts(1)
    hosts.busy, hosts.torch, hosts.source_holds = {("n1", 29500), ("n1", 29400)}, torch, finds_one
    assert hosts.found(command) == [("unavailable-port", severity, "n1")] * bool(severity)


@pytest.mark.parametrize(
    ("options", "text", "torch", "fails"),
    [
        ("", OWN_PORT, "2.13.0", True),
        ("", OWN_PORT, "2.1.0", False),
        ("--master_port=29500", OWN_PORT, "2.13.0", False),
        ("--master_port=29501", OWN_PORT, "2.1.0", True),
        ("--standalone", OWN_PORT, "2.1.0", False),
        ("", script("os.environ['MASTER_PORT'] = os.getenv('MASTER_PORT', '1')"), "2.13.0", False),
        ("", script(arguments='"gloo", "tcp://127.0.0.1:29500"'), "2.13.0", True),
        ("", script(arguments='"gloo", "tcp://127.0.0.1:29500"'), "2.14.1", False),
    ],
)
def test_a_script_with_its_own_port_under_torchrun(options, text, torch, fails):
    hosts = Hosts(1)
    hosts.torch = torch
    assert hosts.found(f"torchrun {options} train.py", text) == [("mismatched-port", "error", "n1")] * fails


@pytest.mark.parametrize("options", ["", "--standalone", "--master_port=29500"])
def test_a_job_of_its_own_on_each_host(options):
    hosts = Hosts()
    hosts.names = {(host, host): "127.0.1.1" for host in hosts.addresses}
    assert hosts.found(f"torchrun --nproc_per_node=2 {options} train.py") == []


def test_port_0_serves_only_a_c10d_agent():
    assert Hosts(1).found("torchrun --master_port=0 train.py") == [("invalid-port", "error", "n1")]
    assert Hosts(1).found("torchrun --master_port=0 train.py", "import torch") == []


def test_spawned_ranks_include_rank_0():
    hosts = Hosts(1)
    hosts.busy = {("n1", 12355)}
    text = "import torch\nfrom torch.distributed import init_process_group\n"
    text += "def work(at): init_process_group('gloo', 'tcp://localhost:12355', None, 2, {})\n"
    text += "torch.multiprocessing.spawn(work, args=(), nprocs=2)"
    assert hosts.found(text=text.format("at")) == [("unavailable-port", "error", "n1")]
    assert hosts.found(text=text.format("first() + at")) == [("unavailable-port", "warning", "n1")]


def test_one_node_of_two():
    command = "torchrun --nnodes=2 --node_rank={} --master_addr={} train.py"
    assert Hosts(1).found(command.format(0, "localhost")) == []
    assert Hosts(1).found(command.format(1, "192.0.2.7")) == []
    assert Hosts(1).found(command.format(UNKNOWN, "192.0.2.7")) == []
    assert Hosts(1).found(command.format(1, "localhost")) == [("loopback-master-address", "warning", "n1")]
    assert Hosts(1).found(command.format(1, "head")) == [("unresolved-master-address", "error", "n1")]
    in_a_pod = Hosts(1).found(command.format(1, "head"), KUBERNETES_SERVICE_HOST="x")
    assert in_a_pod == [("unresolved-master-address", "warning", "n1")]


@pytest.mark.parametrize(
    ("endpoint", "names", "expected"),
    [
        ("n2", {}, None),
        ("10.0.0.1:29400", {}, None),
        ("n1", {("n1", "n1"): "127.0.1.1"}, None),
        ("localhost", {}, ("loopback-master-address", "error", "n2")),
        ("n1", {("n2", "n1"): "127.0.1.1"}, ("loopback-master-address", "error", "n2")),
        ("10.0.0.1", {("n1", "n1"): "127.0.1.1"}, ("wrong-master-address", "error", "n1")),
        ("login", {}, ("wrong-master-address", "error", "n1")),
        ("10.0.0.1", {("n2", "n1"): None}, ("unresolved-host-name", "error", "n2")),
        ("n1", {("n2", "n2"): None}, ("unresolved-host-name", "error", "n2")),
        ("n1:70000", {}, ("invalid-port", "error", "n1", "n2")),
    ],
)
def test_a_c10d_endpoint(endpoint, names, expected):
    hosts = Hosts()
    hosts.names = names
    assert hosts.found(C10D.format(endpoint), NCCL) == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("subnet", "looping", "text", "env", "expected"),
    [
        ("10.0", {"n2": None}, script(), {}, ("note", "n2")),
        ("192.168", {"n2": "127.0.1.1"}, script(), {}, ("error", "n2")),
        ("10.0", {"n1": None, "n2": None}, script(), {}, ("error", "n1", "n2")),
        ("192.168", {"n2": None}, script(arguments="backend()"), {}, ("warning", "n2")),
        ("192.168", {"n2": None}, script(), {"GLOO_SOCKET_IFNAME": "eth0"}, None),
        ("192.168", {"n2": None}, script("os.environ['GLOO_SOCKET_IFNAME'] = 'eth0'"), {}, None),
        ("192.168", {"n2": None}, NCCL, {}, None),
    ],
)
def test_the_address_that_gloo_offers(subnet, looping, text, env, expected):
    hosts = Hosts(subnet=subnet)
    hosts.names = {(host, host): address for host, address in looping.items()}
    found = hosts.found(text=text, **ENV | env | {"MASTER_ADDR": hosts.addresses["n1"]})
    assert found == ([("loopback-host-name", *expected)] if expected else [])


def test_a_choice_of_backends_falls_on_gloo_only_without_a_gpu():
    hosts, text = Hosts(subnet="192.168"), script(arguments="'nccl' if torch.cuda.is_available() else 'gloo'")
    hosts.names["n2", "n2"] = "127.0.1.1"
    assert hosts.found(text=text, **ENV) == [("loopback-host-name", "error", "n2")]
    hosts.facts = Facts(gpus=8)
    assert hosts.found(text=text, **ENV) == []


@pytest.mark.parametrize(
    ("silent", "command", "changes"),
    [
        (Names, "python train.py", {"MASTER_ADDR": "nowhere"}),
        (Names, "python train.py", {"MASTER_ADDR": "localhost"}),
        (Interfaces, "python train.py", {"MASTER_ADDR": "n2"}),
        (Bind, "python train.py", {"MASTER_PORT": "80"}),
        (Names, "torchrun --standalone train.py", {}),
        (FileContains, "torchrun train.py", {}),
    ],
)
def test_a_question_with_no_answer_gives_no_finding(silent, command, changes):
    hosts = Hosts()
    hosts.torch = "2.1.0"
    if command.startswith("torchrun"):
        hosts.names, hosts.busy = {("n1", "n1"): None}, {("n1", 29500)}
    assert hosts.found(command, **ENV | changes) != []
    hosts.silent = (silent,)

    judgement = hosts.judged(command, **ENV | changes)

    assert judgement.findings == []
    assert silent.about in {each.what for each in judgement.unchecked}

"""The pure functions, given what the real collectors read, choose as real NCCLs do."""

import json
import subprocess
from pathlib import Path

import msgspec
import pytest

from rankdoctor.analysis.nccl.plugins import choose_plugin, tuner_in_net
from rankdoctor.analysis.nccl.selection import nccl_interfaces
from rankdoctor.analysis.nccl.settings import conf_settings, parse_integer
from rankdoctor.model.interfaces import Devices
from rankdoctor.model.nccl import NcclSetup
from rankdoctor.probe.context import Context
from rankdoctor.probe.gpu import nccl
from tests.rules.nccl import support
from tests.rules.nccl.support import VERSIONS, add_interface, ask_on, libnccl, plugin
from tests.support.envs import SYSTEM_PYTHON, env_path

COLLECT = """
import json, os, sys
from rankdoctor.probe.gpu import nccl
from rankdoctor.probe.host import interfaces
from rankdoctor.probe.context import Context

context = Context({"seconds": 60}, [], dict(os.environ), os.getcwd())
setups = [nccl.setup(context, [None, [], [sys.argv[1]]], list(env.items())) for env in json.loads(sys.argv[2])]
print(json.dumps([interfaces.devices(context), setups]))
"""


def numbers(version):
    return tuple(map(int, version.split(".")))


def read_setup(library, env):
    context = Context({"seconds": 60}, [], env, "/")
    return msgspec.convert(nccl.setup(context, [SYSTEM_PYTHON, [str(library)], [str(library)]], []), NcclSetup)


def collect_on(cluster, version, cases=()):
    python = Path(__file__).parents[3] / ".venv/bin/python"
    text = cluster.must([python, "-c", COLLECT, libnccl(version), json.dumps(cases)])
    return msgspec.json.decode(text, type=tuple[Devices, list[NcclSetup]])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("plugins")
    gone = plugin(root / "gone/libfabric.so.99", flags=["-Wl,-soname,libfabric.so.99"])
    usual = ("Net6", "Net8", "Net10", "Tuner2", "Tuner3")
    for name in ("libnccl-net.so", "libnccl-net-ofi.so", "libfoo.so", "bare", "libnccl-net-none.so", "away/libx.so"):
        plugin(root / name, *usual)
    plugin(root / "libnccl-tuner-ofi.so", "Tuner1", "Tuner2", "Tuner6")
    plugin(root / "libnccl-net-old.so", "Net4", "Net5")
    plugin(root / "libnccl-net-new.so", "Net12")
    plugin(root / "libnccl-tuner-new.so", "Tuner6")
    plugin(root / "libnccl-net-needy.so", *usual, flags=["-Wl,--no-as-needed", gone])
    plugin(root / "libnccl-net-thin.so", flags=["-Wl,--no-as-needed", f"-L{root}", "-l:libfoo.so"])
    for kind in ("net", "tuner"):
        plugin(root / f"libnccl-{kind}-loose.so", *usual, body="int lost(void); int f(void) { return lost(); }")
    (root / "libnccl-net-text.so").write_text("a pointer to a file that was never fetched, long enough for a header\n")
    return root


@pytest.mark.parametrize("version", VERSIONS)
def test_the_plugins_that_nccl_takes(directory, version):
    values = ["ofi", "libfoo.so", "bare", f"{directory}/away/libx.so", "/stale/libx.so", "none", "", "new", "loose"]
    cases = [{}, *({"NCCL_NET_PLUGIN": value, "NCCL_TUNER_PLUGIN": value} for value in values)]
    cases += [{"NCCL_TUNER_PLUGIN": value} for value in ("/stale/libx.so", "none", "new")]
    cases += [{"NCCL_NET_PLUGIN": value} for value in ("loose", "old", "needy", "thin", "text", "nope,old,ofi", "NONE")]
    env = {"LD_LIBRARY_PATH": str(directory), "PATH": "/usr/bin"}
    command = support.oracle_command(support.ORACLE, version, "plugins", cases)
    real = json.loads(subprocess.check_output(command, env=env, timeout=120))

    for case, taken in zip(cases, real, strict=True):
        setup = read_setup(libnccl(version), env | case)
        assert setup.nccl.version == numbers(version)
        net, tuner = case.get("NCCL_NET_PLUGIN"), case.get("NCCL_TUNER_PLUGIN")
        facts = setup.nccl.accepts, setup.opened
        ours = [
            choose_plugin("net", setup.nccl.version, net, *facts),
            tuner_in_net(setup.nccl.version, net, tuner, *facts)
            or choose_plugin("tuner", setup.nccl.version, tuner, *facts),
        ]
        names = [each.symbol and f"{Path(each.file.path).name}:{each.symbol}" for each in ours]
        # The thin one offers the symbols of the library that it needs.
        assert [name and name.replace("nccl-net-thin", "foo") for name in names] == taken, case
    assert len({net for net, _ in real}) > 2, real


def test_the_version_of_an_nccl_without_a_tuner_or_a_symbol_table():
    found = read_setup(env_path("nccl") / "lib/libnccl.so.2", {}).nccl

    assert (found.version, found.accepts) == ((2, 9, 9), ("ncclNetPlugin_v4",))


def test_torch_itself_holds_no_nccl_when_it_has_the_wheel():
    assert read_setup(libnccl("2.30.7").parents[3] / "torch/lib/libtorch_cuda.so", {}).nccl is None


def test_the_interfaces_that_nccl_takes(make_cluster):
    cluster = make_cluster(1)
    add_interface(cluster, "gpu01", "eth1", "fd01::1/64")
    add_interface(cluster, "gpu01", "eth10", "10.1.0.1/24")
    add_interface(cluster, "gpu01", "docker0", "172.17.0.1/16")
    add_interface(cluster, "gpu01", "virbr0", "192.168.122.1/24")
    add_interface(cluster, "gpu01", "ib0", "10.2.0.1/24", link=False)
    add_interface(cluster, "gpu01", "ens5")
    values = ["eth", "eth1", "=eth1", "=eth", "^eth,lo", "^=eth1,lo", "eth0, lo", "ib0", "ens5", "e", "eth*", "lo,^eth"]
    cases = [{}, *({"NCCL_SOCKET_IFNAME": value} for value in [*values, "eth0:1", ",,", "^,"])]
    cases += [{"NCCL_SOCKET_FAMILY": family} for family in ("AF_INET", "AF_INET6", "ipv6")]
    devices, _ = collect_on(cluster, VERSIONS[0])

    for version in (VERSIONS[0], VERSIONS[-1]):
        ours = [
            nccl_interfaces(
                numbers(version), *map(case.get, ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY")), devices.interfaces
            )
            for case in cases
        ]
        assert [[each.interface.name for each in taken] for taken in ours] == ask_on(
            cluster, version, "interfaces", cases
        )


def test_the_number_that_nccl_reads_from_the_environment_and_its_files(make_cluster):
    cluster = make_cluster(1)
    cluster.write("/etc/nccl.conf", "NCCL_IB_DISABLE=11\n")
    cluster.write("/home/alice/.nccl.conf", "# NCCL_IB_DISABLE=20\nNCCL_IB_DISABLE=21\nNCCL_IB_DISABLE=22\n")
    cluster.write("home/.nccl.conf", "NCCL_IB_DISABLE=31\r\n")
    cluster.write("named", "export NCCL_IB_DISABLE=40\nNCCL_IB_DISABLE =41\n NCCL_IB_DISABLE=42\nNCCL_IB_DISABLE=43")
    values = ["true", "8M", "010", "0x1f", " -3x", '"1"', "09", "1e6", "0x"]
    cases = [{}, {"NCCL_CONF_FILE": "named"}, {"NCCL_CONF_FILE": "absent"}, {"HOME": "/shared/home"}]
    cases += [{"NCCL_IB_DISABLE": value} for value in values]
    _, setups = collect_on(cluster, VERSIONS[0], cases)

    for version in (VERSIONS[0], VERSIONS[-1]):
        ours = []
        for case, setup in zip(cases, setups, strict=True):
            lines = [
                line.value for line in conf_settings(numbers(version), setup.files) if line.name == "NCCL_IB_DISABLE"
            ]
            ours.append(parse_integer(case.get("NCCL_IB_DISABLE", lines[0]))[0])
        assert ours == ask_on(cluster, version, "number", cases), version

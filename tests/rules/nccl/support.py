"""Real NCCLs, small plugins for them, and stand-ins for network hardware on a test cluster."""

import json
import subprocess
from pathlib import Path

from tests.acceptance.job import Job, started
from tests.acceptance.scenarios import build
from tests.support import require
from tests.support.envs import SYSTEM_PYTHON, env_path

ORACLE = Path(__file__).with_name("oracle.py")
VERSIONS = ["2.21.5", "2.27.3", "2.30.7"]

# A real start of NCCL, as far as it goes without a GPU: it chooses an interface and listens on it.
STARTS_NCCL = r"""
#include <stdio.h>
int ncclGetUniqueId(char *);

int main(void) {
    char id[128];
    return ncclGetUniqueId(id) ? 1 : printf("started()\n") < 0;
}
"""


def libnccl(version):
    """2.30.7 is the one that the torch-cuda environment loads."""
    root = env_path("torch-cuda") if version == "2.30.7" else env_path("nccl-wheels") / version
    (path,) = [*root.glob("nvidia/nccl/lib/libnccl.so.2"), *root.glob("lib/*/*/nvidia/nccl/lib/libnccl.so.2")]
    return path


def compiled(source, target, *flags):
    require.programs("cc")
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-xc", "-", "-xnone", "-o", target, *flags], input=source, text=True, check=True)
    return target


def plugin(target, *symbols, body="", flags=()):
    """A plugin whose name is `<FILE:SYMBOL>`, and whose every function fails. A symbol is `Net8` or `Tuner2`."""
    names = [f"nccl{symbol.rstrip('0123456789')}Plugin_v{symbol.lstrip('NetTunr')}" for symbol in symbols]
    tables = "".join(f'void *{name}[64] = {{"<{target.name}:{name}>", [1 ... 63] = fail}};\n' for name in names)
    return compiled(f"static int fail(void) {{ return 3; }}\n{tables}{body}", target, "-shared", "-fPIC", *flags)


def oracle_command(script, version, question, cases):
    require.programs("nm")
    return [SYSTEM_PYTHON, str(script), str(libnccl(version)), question, json.dumps(cases)]


def ask_on(cluster, version, question, cases):
    cluster.write("oracle.py", ORACLE.read_text())
    return json.loads(cluster.must(oracle_command("oracle.py", version, question, cases)))


def add_interface(cluster, host, name, address=None, link=True):
    """An interface that leads nowhere. Its other end has no address."""
    steps = [f"link add {name} type veth peer name zz{name}"]
    steps += [f"link set {each} addrgenmode none" for each in (name, f"zz{name}")]
    steps += [f"address add {address} dev {name}" + " nodad" * (":" in address)] if address else []
    steps += [f"link set {name} up", *[f"link set zz{name} up"] * link]
    script = "\n".join(steps)
    wait = f"until ip link show {name} | grep -q 'state UP'; do sleep 0.02; done" if link else ""
    cluster.as_root(f"ip -batch - <<END\n{script}\nEND\n{wait}", [host])


def set_rdma(cluster, devices, hosts=None, closed=False):
    """Stand in for /sys/class/infiniband. `devices` maps a name to its kind and its port's state."""
    cluster.as_root(
        "mountpoint -q /sys/class || { cp -a /sys/class/net /tmp/net && mount -t tmpfs tmpfs /sys/class "
        "&& mv /tmp/net /sys/class; }; rm -rf /sys/class/infiniband",
        hosts,
    )
    for name, (kind, state) in devices.items():
        directory = f"/sys/class/infiniband/{name}"
        link = {"InfiniBand": "InfiniBand", "RoCE": "Ethernet", "EFA": "Unknown"}[kind]
        cluster.write(f"{directory}/ports/1/state", f"{4 if state == 'ACTIVE' else 1}: {state}\n", hosts=hosts)
        cluster.write(f"{directory}/ports/1/link_layer", f"{link}\n", hosts=hosts)
        if kind == "EFA":
            cluster.as_root(
                f"mkdir -p {directory}/device; ln -s /sys/bus/pci/drivers/efa {directory}/device/driver", hosts
            )
        if closed:
            cluster.write(f"{directory}/device/infiniband_verbs/uverbs99/dev", "231:99\n", hosts=hosts)


def add_verbs_device(cluster, name):
    """Have the real libibverbs find an adapter of `set_rdma`, as a ConnectX-6."""
    files = {
        "infiniband_verbs/abi_version": "6",
        "infiniband_verbs/uverbs0/ibdev": name,
        "infiniband_verbs/uverbs0/dev": "231:192",
        "infiniband_verbs/uverbs0/abi_version": "1",
        f"infiniband/{name}/device/modalias": "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00",
    }
    for path, text in files.items():
        cluster.write(f"/sys/class/{path}", f"{text}\n")
    add_device_files(cluster, "infiniband/uverbs0")


def add_device_files(cluster, *names):
    """In a /dev that is each host's own from then on."""
    cluster.as_root(
        "test -d /tmp/dev || { cp -ax /dev /tmp/dev && mount --bind /dev/pts /tmp/dev/pts "
        "&& mount --bind /dev/shm /tmp/dev/shm && mount --rbind /tmp/dev /dev; } "
        f"&& for name in {' '.join(names)}; do install -D -m 666 /dev/null /tmp/dev/$name; done"
    )


def install_program(cluster, version="2.21.5"):
    """./job, which is linked against that NCCL and starts it."""
    library = libnccl(version)
    build(cluster, "job", STARTS_NCCL, str(library), f"-Wl,-rpath,{library.parent}")


def install_plugin(cluster, scratch, path, *symbols, hosts=None, **how):
    built = plugin(scratch / Path(path).name, *symbols, **how)
    cluster.write(path, built.read_bytes(), hosts=hosts)
    return built


def on_both(cluster, **env):
    """./job on gpu01 and gpu02, with these variables."""
    require.programs("mpiexec.mpich")
    # The test hosts may lock little memory, which matters once they seem to have RDMA.
    options = ("--ignore", "low-memlock")
    return Job(cluster, "mpiexec.mpich -hosts gpu01,gpu02 ./job", started(2), env=env, options=options)


def rules_of(report):
    """The rule, severity and subject of each finding, less those on the limits and GPUs of the test hosts."""
    findings = (each for each in report["findings"] if each["category"] not in ("resources", "cuda", "gpu-assignment"))
    return sorted((each["rule"], each["severity"], each["subject"]) for each in findings)


def assert_unchecked(report, what):
    assert [each for each in report["unchecked"] if what in each["what"]], str(report)


def assert_passed(report, what):
    assert [each for each in report["passed"] if what in each["what"]], str(report)

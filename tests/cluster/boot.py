"""Start a cluster's namespaces, and make sure that they end with the process that started them.

A hub owns the bridge and a private tmpfs that holds every host's files. The hub and each host's
process 1 wait on a pipe from their starter, so even SIGKILL leaves no process, mount or file behind.
"""

import compileall
import contextlib
import os
import subprocess
import sys
from pathlib import Path

from tests.cluster.hosts import ROOT_PATH, Cluster, ClusterError
from tests.cluster.seed import UID, write_seed
from tests.support import envs

PROGRAMS = ("ip", "unshare", "nsenter", "setpriv", "pivot_root", "ssh", "ssh-keygen", "sshd", "sudo")
MOST_HOSTS = 254

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1] / "src"
HUB = "mount -t tmpfs -o mode=755 tmpfs /run && echo $$ && read -r _"


@contextlib.contextmanager
def running_cluster(count=2, prefix="gpu"):
    """Yield a Cluster of `count` hosts, named gpu01, gpu02 and so on, with sshd running."""
    if not 1 <= count <= MOST_HOSTS:
        raise ClusterError(f"a cluster has 1 to {MOST_HOSTS} hosts, not {count}")
    addresses = {f"{prefix}{number:02}": f"10.42.0.{number}" for number in range(1, count + 1)}
    # The hosts cannot write bytecode for the checkout, and would compile it in every run.
    compileall.compile_dir(SOURCE, quiet=2)
    with contextlib.ExitStack() as started:
        hub = ready_pid(started.enter_context(tethered("unshare", "--net", "--mount", "sh", "-c", HUB)))
        in_hub = ["nsenter", f"--target={hub}", "--net", "--mount"]
        lay_out(Path(f"/proc/{hub}/root/run"), addresses)
        subprocess.run(
            [*in_hub, "ip", "-batch", "-"],
            input=wiring(addresses),
            text=True,
            env={"PATH": ROOT_PATH},
            check=True,
        )
        booting = {
            host: started.enter_context(tethered(*in_hub, *boot_command(host, address)))
            for host, address in addresses.items()
        }
        yield Cluster({host: ready_pid(process) for host, process in booting.items()})


def lay_out(state, addresses):
    previous = os.umask(0o022)
    try:
        write_seed(state / "seed", addresses)
        for name in ("shared", "common"):
            (state / name).mkdir()
            os.chown(state / name, UID, UID)
    finally:
        os.umask(previous)


def wiring(hosts):
    """Commands for `ip` that give each host a network namespace, joined to the hub's bridge alone."""
    lines = ["link add switch up type bridge"]
    for number, host in enumerate(hosts):
        lines += [
            f"netns add {host}",
            f"link add port{number} up master switch type veth peer name eth0 netns {host}",
        ]
    return "\n".join(lines) + "\n"


def boot_command(host, address):
    return [
        *("nsenter", f"--net=/run/netns/{host}"),
        *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"),
        *("bash", HERE / "host.sh", host, address, *visible_directories()),
    ]


def visible_directories():
    """What the hosts see of the machine beside /etc, /usr and /var: rankdoctor and the environments."""
    directories = {SOURCE, Path(sys.prefix), Path(sys.base_prefix), envs.ROOT}
    return sorted(directory for directory in directories if directory.is_dir() and not directory.is_relative_to("/usr"))


def tethered(*argv):
    """Start a process that ends when its standard input closes, as leaving its `with` block does."""
    return subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd="/",
        env={"PATH": ROOT_PATH},
        start_new_session=True,
    )


def ready_pid(process):
    line = process.stdout.readline()
    if not line:
        raise ClusterError(f"ended with status {process.wait()} while starting: {process.args}")
    return int(line)

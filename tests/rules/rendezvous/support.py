"""Checks on the test cluster, of jobs that start a process group."""

import shlex

from tests.acceptance.job import Report
from tests.acceptance.scenarios import activated
from tests.support import require

TRAIN = """\
import os
import torch
import torch.distributed as dist
{before}
dist.init_process_group({arguments})
ranks = torch.ones(1, dtype=torch.int64)
dist.all_reduce(ranks)
os.write(1, f"started({{dist.get_rank()}} of {{ranks.item()}})\\n".encode())
dist.destroy_process_group()
"""
RANKS = "sh -c 'export RANK=$PMI_RANK WORLD_SIZE=$PMI_SIZE {}; exec python3 train.py'"
ALONE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


def script(before="", arguments='"gloo"'):
    return TRAIN.format(before=before, arguments=arguments)


def on_both(command):
    require.programs("mpiexec.mpich")
    return f"mpiexec.mpich -hosts gpu01,gpu02 -n 2 {command}"


def check(cluster, command, *, torch=False, options=(), **env):
    """Without `torch` the script is read all the same, and much sooner."""
    options = (*options, *(() if torch else ("--ignore", "missing-package")))
    env = (activated("torch-cpu") if torch else {}) | env
    return Report(cluster.check(*shlex.split(command), options=options, env=env)[0])


def found(report):
    return [(finding["rule"], finding["severity"], finding["hosts"]) for finding in report["findings"]]


def proven(report):
    assert report["findings"][0]["fixes"][0]["proof"] == "proven", report
    return shlex.join(report["findings"][0]["fixes"][0]["command"])


def passed(report):
    return {entry["what"] for entry in report["passed"]}


def rename(cluster, host, name, address):
    """On `host`, `name` resolves to this address from now on; with None, to nothing."""
    file = cluster.path("/etc/hosts", host)
    kept = [line for line in file.read_text().splitlines() if name not in line.split()]
    file.write_text("".join(f"{line}\n" for line in [*kept, *[f"{address} {name}"] * bool(address)]))


def address_of(cluster, host):
    return cluster.must(["hostname", "-I"], host=host).split()[0]


def listen(cluster, port, host="gpu01"):
    """Leave a process listening, until the cluster ends."""
    code = f"import os, signal, socket; s = socket.create_server(('', {port})); os.fork() or signal.pause()"
    cluster.must(["python3", "-c", code], host=host)

"""A cluster to try things on by hand. Needs root.

python -m tests.cluster up NAME [N] [--no-slurm]    start hosts NAME01, NAME02, ... (default: 2)
python -m tests.cluster up NAME [N] --accounting    the same, with Slurm's accounting database
python -m tests.cluster exec HOST COMMAND...        run as the unprivileged user, in /shared
python -m tests.cluster root HOST COMMAND...        run as root
python -m tests.cluster down NAME                   end it, and forget all its files
"""

import json
import os
import re
import signal
import sys
from pathlib import Path

from tests.cluster.boot import running_cluster
from tests.cluster.hosts import Cluster, ClusterError, wait_until

RECORDS = Path("/run/rankdoctor-clusters")


def start_time(pid):
    """When a live process began, which tells it from a later one with the same id; None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else fields[19]


def live_records():
    records = {path.stem: json.loads(path.read_text()) for path in RECORDS.glob("*.json")}
    return {name: record for name, record in records.items() if start_time(record["keeper"]) == record["since"]}


def up(name, count, options):
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise ClusterError(f"{name!r} cannot begin a host name")
    if name in live_records():
        raise ClusterError(f"{name} is already up")
    RECORDS.mkdir(exist_ok=True)
    log = RECORDS / f"{name}.log"
    keeper = os.fork()
    if keeper == 0:
        keep(name, count, options, log)
    wait_until(lambda: name in live_records() or not start_time(keeper), f"{name} is up", patience=300)
    if name not in live_records():
        raise ClusterError(log.read_text())
    print(*live_records()[name]["pids"])


def keep(name, count, options, log):
    """Hold the cluster, away from the terminal, until a signal ends this process."""
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with running_cluster(count, name) as cluster:
        if "--no-slurm" not in options:
            cluster.start_slurm(accounting="--accounting" in options)
        draft = RECORDS / f"{name}.draft"
        draft.write_text(json.dumps({"keeper": os.getpid(), "since": start_time(os.getpid()), "pids": cluster.pids}))
        draft.replace(RECORDS / f"{name}.json")
        while True:
            signal.pause()


def down(name):
    if record := live_records().get(name):
        os.kill(record["keeper"], signal.SIGTERM)
        wait_until(lambda: not start_time(record["keeper"]), f"{name} is down")
    for suffix in (".json", ".log"):
        (RECORDS / f"{name}{suffix}").unlink(missing_ok=True)


def enter(host, command, root):
    for record in live_records().values():
        if host in record["pids"]:
            terminal = {"TERM": os.environ["TERM"]} if "TERM" in os.environ else {}
            os.execvp("nsenter", Cluster(record["pids"]).entry(command, host=host, root=root, env=terminal))
    raise ClusterError(f"no cluster that is up has a host named {host}")


def main(arguments):
    if os.geteuid() != 0:
        sys.exit(__doc__)
    match arguments:
        case ["up", name, *rest] if re.fullmatch(r"(\d+)?(--no-slurm|--accounting)?", "".join(rest)):
            up(name, int(rest[0]) if rest and rest[0].isdigit() else 2, rest)
        case ["exec" | "root" as verb, host, *command] if command:
            enter(host, command, verb == "root")
        case ["down", name]:
            down(name)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except ClusterError as error:
        sys.exit(f"tests.cluster: {error}")

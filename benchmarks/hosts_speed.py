"""`check --hosts` beside `clush`, on 64 hosts with one odd and one dead: `python -m benchmarks.hosts_speed`.

It needs root, for the namespace cluster. The dead host refuses connections, so no time-out is in either figure.
"""

import json
import statistics
import sys
import time

from tests.acceptance.test_host_list import OLDER_SYSTEM
from tests.cluster.boot import running_cluster

HOSTS, ODD, DEAD = "gpu[01-64]", "gpu17", "gpu42"
ROUNDS = 3


def timed(cluster, argv):
    started = time.perf_counter()
    result = cluster.run(argv, timeout=600)
    return time.perf_counter() - started, result


def main():
    with running_cluster(64) as cluster:
        cluster.as_root(OLDER_SYSTEM, [ODD])
        cluster.kill_sshd(DEAD)
        # The hosts' `rankdoctor` starts the only Python there that has ClusterShell.
        launcher = cluster.must('cat "$(dirname "$(readlink -f "$(command -v rankdoctor)")")/.rankdoctor-main"')
        cluster.write("clush", launcher.replace("rankdoctor.cli", "ClusterShell.CLI.Clush"), mode=0o755)
        checks, peers = [], []
        for _ in range(ROUNDS):
            seconds, result = timed(cluster, ["rankdoctor", "check", "--format", "json", "--hosts", HOSTS])
            report = json.loads(result.stdout)
            named = [(finding["rule"], finding["hosts"]) for finding in report["findings"]]
            if named != [("unreachable-host", [DEAD]), ("odd-host", [ODD])] or len(report["hosts"]) != 63:
                sys.exit(f"the check is wrong:\n{result}")
            checks.append(seconds)
            seconds, result = timed(cluster, ["./clush", "-w", HOSTS, "python3", "-c", "pass"])
            if result.stderr.count("exited with") != 1:
                sys.exit(f"clush did not run:\n{result}")
            peers.append(seconds)
    check, peer = statistics.median(checks), statistics.median(peers)
    print(f"both hosts are named, in {check:.1f} s; clush takes {peer:.1f} s; ratio {check / peer:.2f}")


if __name__ == "__main__":
    main()

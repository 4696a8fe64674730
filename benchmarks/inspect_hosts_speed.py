"""`inspect` beside an empty `clush`, on 64 hosts with one stopped rank: `python -m benchmarks.inspect_hosts_speed`.

It needs root, for the namespace cluster. The other ranks sleep, since 63 that spin would leave no CPU for either tool.
The status is 1 unless `inspect` takes no more than its sampling time plus four times what `clush` takes.
"""

import json
import os
import statistics
import sys

from benchmarks.hosts_speed import timed
from tests.cluster.boot import running_cluster
from tests.cluster.hosts import wait_until

HOSTS, STOPPED_RANK, SECONDS, ROUNDS = 64, 17, 3, 3
PROGRAM = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    dprintf(1, "ready\n");
    if (atoi(getenv("PMI_RANK")) == atoi(argv[1])) raise(SIGSTOP);
    pause();
}
"""


def main():
    with running_cluster(HOSTS) as cluster:
        hosts = ",".join(cluster.hosts)
        launcher = cluster.must('cat "$(dirname "$(readlink -f "$(command -v rankdoctor)")")/.rankdoctor-main"')
        cluster.write("clush", launcher.replace("rankdoctor.cli", "ClusterShell.CLI.Clush"), mode=0o755)
        cluster.write("job.c", PROGRAM)
        cluster.must("cc -g job.c -o job; touch log")
        pid = cluster.must(f"setsid mpiexec.mpich -hosts {hosts} -n {HOSTS} ./job {STOPPED_RANK} &>log & echo $!")
        wait_until(lambda: cluster.path("log").read_text().count("ready") == HOSTS, "every rank is ready", 300)
        inspect = ["rankdoctor", "inspect", "--format=json", f"--seconds={SECONDS}", f"--pid={pid.strip()}"]
        load = os.getloadavg()[0]
        inspections, peers = [], []
        for _ in range(ROUNDS):
            seconds, result = timed(cluster, inspect)
            report = json.loads(result.stdout)
            named = [(finding["rule"], finding["ranks"]) for finding in report["findings"]]
            if named != [("stopped-rank", [STOPPED_RANK])] or report["ranks"] != HOSTS:
                sys.exit(f"the inspection is wrong, after {seconds:.1f} s:\n{result}")
            inspections.append(seconds)
            seconds, result = timed(cluster, ["./clush", "-w", hosts, "true"])
            if result.status or "exited with" in result.stderr:
                sys.exit(f"clush did not run:\n{result}")
            peers.append(seconds)
    inspection, peer = statistics.median(inspections), statistics.median(peers)
    print(f"the rank is named in {inspection:.1f} s; clush takes {peer:.1f} s, which allows {SECONDS + 4 * peer:.1f} s")
    print(f"{os.cpu_count()} CPUs, with a load of {load:.1f} at the start")
    return 0 if inspection <= SECONDS + 4 * peer else 1


if __name__ == "__main__":
    sys.exit(main())

"""Times the wait-for analysis on 16,384 ranks: `python -m benchmarks.hang_speed`.

Each job is a recording of four real ranks. The odd rank is kept once and the others are repeated, eight to a host.
The time includes decoding the sample from JSON. The status is 1 if a job takes over 5 s or another rank is named.
"""

import sys
import time

import msgspec
from msgspec.structs import replace

from rankdoctor.analysis.hang.diagnose import diagnose
from rankdoctor.model.live import JobSample
from tests.analysis.hang.recordings import recordings, without_ptrace

RANKS, RANKS_PER_HOST, ODD_RANK, TARGET_SECONDS = 16384, 8, 7777, 5


def enlarge(sample):
    usual = [process for _, process, rank in sample.ranks() if rank.number != 2]
    [odd] = [process for _, process, rank in sample.ranks() if rank.number == 2]
    processes = []
    for number in range(RANKS):
        model = odd if number == ODD_RANK else usual[number % len(usual)]
        processes.append(replace(model, pid=number + 1, rank=replace(model.rank, number=number, size=RANKS)))
    hosts = [
        replace(
            sample.hosts[0], name=f"gpu{at // RANKS_PER_HOST}", processes=tuple(processes[at : at + RANKS_PER_HOST])
        )
        for at in range(0, RANKS, RANKS_PER_HOST)
    ]
    return replace(sample, hosts=tuple(hosts))


def main():
    jobs = {name: recordings()[name] for name in ("sleep", "barrier", "openmpi-recv", "slow", "ok", "openmpi-ok")}
    jobs["sleep, /proc alone"] = without_ptrace(jobs["sleep"])
    passed = True
    for name, sample in jobs.items():
        data = msgspec.json.encode(enlarge(sample))
        started = time.process_time()
        diagnosis = diagnose(msgspec.json.decode(data, type=JobSample))
        seconds = time.process_time() - started
        named = [number for cause in diagnosis.causes for number in cause.ranks]
        print(f"{name:20} {seconds:5.2f} s of CPU   {diagnosis.state:12} ranks named: {named[:8]}")
        passed &= seconds < TARGET_SECONDS and named == ([] if name.endswith("ok") else [ODD_RANK])
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

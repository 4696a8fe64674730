"""How long rankdoctor takes beside what it stands in for: `python -m benchmarks.check_speed [ROUNDS]`.

Each pair of commands takes turns, so that both meet the same load. Memory is read in a run of its
own, since sampling it slows a small machine down.
"""

import contextlib
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import envs

RANKDOCTOR = str(Path(sys.prefix, "bin/rankdoctor"))
IMPORT_TORCH = ["python", "-c", "import torch"]


def seconds(argv, **how):
    started = time.perf_counter()
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True, **how)
    return time.perf_counter() - started


def resident_bytes(pid, parents_statm=None):
    """The resident memory of a process and all its descendants. Shared pages count once for each."""
    total = 0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        statm = Path(f"/proc/{pid}/statm").read_text()
        # Between vfork and exec, a child reports its parent's memory as its own.
        if statm != parents_statm:
            total += int(statm.split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(resident_bytes(child, statm) for child in children.read_text().split())
    return total


def peak_megabytes(argv, **how):
    peak = 0
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, **how) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.001)
    return peak / 1e6


def side_by_side(commands, rounds, **how):
    """Print a row for each named command, and return their median times."""
    times = {name: [] for name in commands}
    # The first round only warms the caches.
    for _ in range(1 + rounds):
        for name, argv in commands.items():
            times[name].append(seconds(argv, **how))
    medians = []
    for name, argv in commands.items():
        timed = times[name][1:]
        medians.append(statistics.median(timed))
        spread = f"({min(timed):.3f} to {max(timed):.3f})"
        print(f"{name:48} {medians[-1]:6.3f} s {spread} {peak_megabytes(argv, **how):5.0f} MB")
    return medians


def main(rounds):
    if not envs.is_built("torch-cuda"):
        sys.exit("the torch-cuda environment is not built: run `make envs ENVS=torch-cuda`")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"median of {rounds} rounds (range), and the whole process tree's peak resident memory\n")
    with tempfile.TemporaryDirectory() as directory:
        env = {"PATH": f"{envs.env_path('torch-cuda')}/bin:{os.defpath}", "HOME": directory}
        pair = {
            'rankdoctor check -- python -c "import torch"': [RANKDOCTOR, "check", "--", *IMPORT_TORCH],
            'python -c "import torch"': IMPORT_TORCH,
        }
        check, real = side_by_side(pair, rounds, env=env, cwd=directory)
        print(f"the check takes {check / real:.2f} of the import's time\n")

        pair = {"rankdoctor --help": [RANKDOCTOR, "--help"], "python -c pass": [sys.executable, "-c", "pass"]}
        usage, bare = side_by_side(pair, rounds, env=env, cwd=directory)
        print(f"--help takes {(usage - bare) * 1000:.0f} ms more than bare Python ({usage / bare:.1f} times)\n")

        pair = {}
        for lines in (400, 4000):
            Path(directory, f"{lines}.sh").write_text(
                "".join(f"echo step {n}\n" for n in range(lines)) + "python -c pass\n"
            )
            pair[f"rankdoctor check -- bash SCRIPT, {lines} lines"] = [RANKDOCTOR, "check", "--", "bash", f"{lines}.sh"]
        short, long = side_by_side(pair, rounds, env=env, cwd=directory)
        print(f"ten times the lines take {long / short:.1f} times the time")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)

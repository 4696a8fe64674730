"""Passes a job's output through `rankdoctor run` and through `tee`, and compares speed and memory.

    python benchmarks/run_speed.py [--megabytes 1000] [--runs 3]

The job prints training-log lines as fast as it can, and `cat` reads them. `tee` keeps its copy in a file, as its
users do; `tee /dev/null` is timed too. Speeds leave out each command's time with no output, which for `run` is the
check. Memory is the peak of the largest process. The status is 1 if `run` has less than half the speed of
`tee /dev/null`, or if its memory grows by more than a quarter from a quarter of the output to all of it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = """\
import sys
line = "[rank%d]: epoch 3 | step %06d | loss 2.%04d | lr 3.0e-04 | 1843.2 tokens/s | grad_norm 0.91\\n"
block = "".join(line % (n % 8, n, n * 7 % 10000) for n in range(11000)).encode()[: 10**6 - 1] + b"\\n"
for _ in range(int(sys.argv[1])):
    sys.stdout.buffer.write(block)
"""
GUARDIAN = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1); os.system(sys.argv[1])\nwhile 1: os.wait()"
"""As a subreaper, it is charged for the processes that outlive their parents."""


def measure(pipeline, megabytes):
    """Wall seconds, CPU seconds, and peak megabytes."""
    started = time.perf_counter()
    argv = [sys.executable, "-c", GUARDIAN, pipeline.format(megabytes) + " | cat >/dev/null"]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as guardian:
        _, guardian.returncode, used = os.wait4(guardian.pid, 0)
    return time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    size = options.megabytes
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        Path("job.py").write_text(JOB)
        job = f"{sys.executable} job.py {{}}"
        pipelines = {
            "tee FILE": f"{job} | tee copy",
            "tee /dev/null": f"{job} | tee /dev/null",
            "rankdoctor run": f"{Path(sys.executable).with_name('rankdoctor')} run -- {job}",
        }
        passed = subprocess.check_output(pipelines["rankdoctor run"].format(size) + " | wc -c", shell=True)
        if int(passed) != size * 10**6:
            sys.exit(f"{int(passed)} bytes came through")
        runs = {name: [] for name in pipelines}
        for _ in range(options.runs):
            for name, pipeline in pipelines.items():
                runs[name].append((measure(pipeline, 0), measure(pipeline, size)))
        quarter = measure(pipelines["rankdoctor run"], size // 4)[2]
    speeds = {}
    for name, pairs in runs.items():
        idle, busy = ([min(column) for column in zip(*each, strict=True)] for each in zip(*pairs, strict=True))
        speeds[name] = size / (busy[0] - idle[0])
        print(f"{name:15} {speeds[name]:6.0f} MB/s, {busy[1] - idle[1]:.2f} CPU s, {idle[0]:.2f} s with no output")
    peak = max(busy[2] for _, busy in runs["rankdoctor run"])
    ratios = {name: speeds["rankdoctor run"] / speeds[name] for name in ("tee FILE", "tee /dev/null")}
    print("run's speed: " + ", ".join(f"{ratio:.2f} of {name}" for name, ratio in ratios.items()))
    print(f"run's memory: {quarter:.0f} MB for {size // 4} MB of output, {peak:.0f} MB for {size} MB")
    sys.exit(ratios["tee /dev/null"] < 0.5 or peak > quarter * 1.25)


if __name__ == "__main__":
    main()

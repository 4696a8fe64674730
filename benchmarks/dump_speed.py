"""Times the reader of flight-recorder dumps beside torch's `torchfrtrace`.

    python benchmarks/dump_speed.py [--ranks 1024] [--peer-ranks 1024]

The dumps are copies of a real gloo job's, with 2,000 entries each and the default group widened to all the ranks.
torchfrtrace needs about 4 GB for 1,024 of them. With fewer `--peer-ranks`, the reader is timed on that set too, and the
two are compared there. Starting Python and importing are left out of both times. The status is 1 unless the reader
takes an eighth of torchfrtrace's CPU time and under 100 MB.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import envs

WRITER = Path(__file__).resolve().parents[1] / "tests/logs/dumps/write_dumps.py"
MEASURE = """
import re, sys, time
{}
started = time.process_time()
{}
print(time.process_time() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
OURS = MEASURE.format(
    "import glob; from rankdoctor.logs.dumps import find_dumps, read_dumps",
    "dumps = read_dumps(find_dumps(glob.glob(sys.argv[1] + '/*'))); assert dumps.paths and not dumps.unread",
)
THEIRS = MEASURE.format("from torch.distributed.flight_recorder.fr_trace import main", "main()")


def pickled(text):
    return pickle.BINUNICODE + len(text).to_bytes(4, "little") + text.encode()


def widen(source, directory, ranks):
    """Write a set of dumps in which the last rank is one collective behind.

    torch's own bytes are edited, since Python would pickle the same content in another way. torchfrtrace needs the
    group's name and the entries' state as NCCL writes them.
    """
    directory.mkdir()
    for name, rank in (("rank_0", 0), ("rank_2", ranks - 1)):
        data = (source / name).read_bytes()
        for old, new in (("[0, 1, 2]", str(list(range(ranks)))), ("", "0"), ("scheduled", "completed")):
            assert pickled(old) in data
            data = data.replace(pickled(old), pickled(new), 1)
        (directory / f"rank_{rank}").write_bytes(data)
    for rank in range(1, ranks - 1):
        os.link(directory / "rank_0", directory / f"rank_{rank}")


def measure(title, python, program, directory):
    result = subprocess.run([python, "-c", program, directory], capture_output=True, text=True, check=True)
    seconds, kilobytes = map(float, result.stdout.splitlines()[-1].split())
    print(f"{title}, {directory.name} dumps: {seconds:.2f} s of CPU, {kilobytes / 1024:.0f} MB", flush=True)
    return seconds, kilobytes / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--peer-ranks", type=int, default=1024)
    options = parser.parse_args()
    torch_python = envs.env_path("torch-cpu") / "bin/python"
    with tempfile.TemporaryDirectory() as name:
        directory, ours = Path(name), {}
        subprocess.run([torch_python, WRITER, directory, "1999", "--one-group"], check=True)
        for ranks in {options.ranks, options.peer_ranks}:
            widen(directory, directory / str(ranks), ranks)
            ours[ranks] = measure("rankdoctor", sys.executable, OURS, directory / str(ranks))
        theirs, _ = measure("torchfrtrace", torch_python, THEIRS, directory / str(options.peer_ranks))
    share = ours[options.peer_ranks][0] / theirs
    print(f"rankdoctor takes {share:.3f} of torchfrtrace's time")
    return 0 if share <= 1 / 8 and ours[options.ranks][1] < 100 else 1


if __name__ == "__main__":
    sys.exit(main())

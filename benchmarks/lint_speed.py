"""Times `rankdoctor lint` on 200 job files, beside PyYAML's loading and `bash -n` of the same files.

    python -m benchmarks.lint_speed [DIRECTORY]

Without a directory, the files are made from the examples: half manifests and half batch scripts, one in ten with
faults. Times are CPU seconds of whole processes. The status is 1 if `lint` takes more than 2 s.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/job-files"
FILES, RUNS, TARGET = 200, 5, 2.0
PEER = """
import pathlib, subprocess, sys, yaml
for path in pathlib.Path(sys.argv[1]).rglob("*"):
    if path.suffix == ".yaml":
        list(yaml.safe_load_all(path.read_text()))
    elif path.suffix == ".sbatch":
        subprocess.run(["bash", "-n", path], check=True)
"""


def seconds(argv):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(argv, stdout=subprocess.DEVNULL)
    assert done.returncode in (0, 1), argv
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fill(directory):
    for number in range(FILES):
        name = "stale/mpijob.yaml" if number % 10 == 0 else ("mpijob.yaml", "train.sbatch")[number % 2]
        text = (EXAMPLES / name).read_text().replace("bench", f"bench-{number}")
        (directory / f"{number}-{Path(name).name}").write_text(text)
    (directory / "Dockerfile").write_text((EXAMPLES / "Dockerfile").read_text())


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory:
        if sys.argv[1:]:
            directory = sys.argv[1]
        else:
            fill(Path(directory))
        commands = [
            [Path(sys.executable).with_name("rankdoctor"), "lint", directory],
            [sys.executable, "-c", PEER, directory],
        ]
        rounds = [[seconds(argv) for argv in commands] for _ in range(RUNS)]
    ours, peer = map(min, zip(*rounds, strict=True))
    print(f"rankdoctor lint: {ours:.2f} s, the best of {RUNS}")
    print(f"PyYAML and bash -n: {peer:.2f} s; lint takes {ours / peer:.2f} of it")
    sys.exit(ours > TARGET)


if __name__ == "__main__":
    main()

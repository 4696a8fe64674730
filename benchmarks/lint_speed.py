"""Times `rankdoctor lint` on 200 job files, beside PyYAML's loading and `bash -n` of the same files.

    python -m benchmarks.lint_speed [DIRECTORY]

Without a directory, the files are made from the examples: half manifests and half batch scripts, one in ten with
faults. It then times repositories of 5,000 and 50,000 files that hold few jobs, beside `grep -r`. Times are CPU seconds
of whole processes. The status is 1 if `lint` takes more than 2 s on the job files.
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
OTHER_FILES = {
    "module.py": "def double(value):\n    return 2 * value\n" * 100,
    "kernel.cpp": "int twice(int value) { return 2 * value; }\n" * 100,
    "notes.md": "A line of prose.\n" * 100,
    "config.yaml": "# A model.\n" + "".join(f"layer{n}:\n  width: 64\n  command: relu\n" for n in range(50)),
    "results.json": "[\n" + '  {"step": 1, "loss": 0.25},\n' * 200 + "  {}\n]\n",
    "build.sh": "#!/bin/bash\n" + "# Build it.\nmake -C src all\n" * 40,
    "solver.f90": "      real :: value = 1.0\n" * 200,
    "Makefile": "all:\n\tcc -o main main.c\n" * 40,
    "picture.png": "PNG\0" * 2000,
    "table.dat": "1.0 2.0 3.0\n" * 2000,
}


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


def fill_repository(directory, files):
    for number in range(files // len(OTHER_FILES)):
        package = directory / f"part{number // 100}" / f"package{number}"
        package.mkdir(parents=True)
        for name, text in OTHER_FILES.items():
            (package / name).write_text(text)
        if number % 100 == 0:
            (package / "train.sbatch").write_text((EXAMPLES / "train.sbatch").read_text())


def time_repository(files):
    with tempfile.TemporaryDirectory() as directory:
        fill_repository(Path(directory), files)
        ours = seconds([Path(sys.executable).with_name("rankdoctor"), "lint", directory])
        peer = seconds(["grep", "-rl", "SBATCH", directory])
    print(f"a repository of {files:,} files: {ours:.2f} s; grep -r: {peer:.2f} s")
    return ours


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
    if not sys.argv[1:]:
        small, large = time_repository(5_000), time_repository(50_000)
        print(f"ten times the files take {large / small:.1f} times the time")
    sys.exit(ours > TARGET)


if __name__ == "__main__":
    main()

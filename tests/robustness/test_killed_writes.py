"""A signal comes at the worst moment, when a file is written and does not yet have its name."""

import os
import sys
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import pytest

from rankdoctor.text.atomic_write import replacing
from tests.robustness.job_files import MPI_JOB
from tests.support import images

KILLED = """\
import os, sys
from rankdoctor.cli import main

number = int(sys.argv.pop(1))
sys.addaudithook(lambda event, _: event in ("os.link", "os.rename") and os.kill(os.getpid(), number))
main()
"""
COMMANDS = {
    "snapshot": ["check", "--save", "snapshot", "--", "true"],
    "fix": ["lint", "--fix", "job.sh"],
    "image": ["lint", "--image", "image", "job.yaml"],
}
QUICK = [("fix", SIGTERM), ("image", SIGKILL)]


@pytest.mark.parametrize(
    ("command", "number"),
    [
        pytest.param(command, number, marks=() if (command, number) in QUICK else pytest.mark.thorough)
        for command in COMMANDS
        for number in (SIGTERM, SIGINT, SIGHUP, SIGKILL)
    ],
)
def test_a_file_is_whole_or_as_it_was(here, command, number):
    here.write("snapshot", "an earlier one")
    here.write("job.sh", "#!/bin/bash\nmpirun -n 2 python train.py \\ \n  --resume\n")
    here.write("job.yaml", MPI_JOB)
    if command == "image":
        images.build(here.path / "image", {"linux/amd64": here.write("root/etc/hostname", "a").parents[1]})
    before = here.files()

    killed = here.run(sys.executable, "-B", "-c", KILLED, str(number.value), *COMMANDS[command])

    assert killed.returncode in (128 + number, -number) and "Traceback" not in killed.stderr
    after = here.files()
    assert {path: after[path] for path in before} == before
    new = [path.name for path, data in after.items() if path not in before and data is not None]
    # The thread that reads a layer may finish it, whole, while the signal is handled.
    assert [name for name in new if not name.endswith(".pack")] == []
    assert here.rankdoctor(*COMMANDS[command]).returncode in (0, 1)


def test_a_file_system_without_nameless_files_is_served_as_well(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", 0)
    path = tmp_path / "file"
    with replacing(path) as file:
        file.write(b"whole")
    with pytest.raises(KeyboardInterrupt), replacing(path):
        assert len(os.listdir(tmp_path)) == 2
        raise KeyboardInterrupt

    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"whole")

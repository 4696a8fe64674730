"""Output below a fatal exception does not excuse it. The programs are real, and so is their buffering."""

import os
import subprocess
import sys

import pytest

from tests.logs.support import TRAINING, explained, first, traceback, uncaught

PRELUDE = """
import itertools, logging, sys, traceback
clock = itertools.count(1_700_000_000)
class Clock(logging.Formatter):
    def format(self, record):
        record.created = next(clock)
        return super().format(record)
handler = logging.StreamHandler()
handler.setFormatter(Clock("%(asctime)s %(levelname)s %(message)s"))
logging.basicConfig(level="INFO", handlers=[handler])
def steps(low, high, say=logging.info):
    for step in range(low, high):
        say(f"step {step} loss {1 / (step + 1):.3f}")
def upload():
    try:
        {}["token"]
    except KeyError:
        raise ValueError("the sample has no label")
def attempt(words):
    try:
        upload()
    except ValueError:
        logging.exception(words)
def work(*lines):
    for line in lines:
        logging.info(line)
"""
AT_TOP_LEVEL = "try:\n    upload()\nexcept ValueError:\n    {}\n"
LOGGED = AT_TOP_LEVEL.format("logging.exception('the upload went wrong')")
WORK = "work('read the grid', 'solved the system', 'wrote out.csv')\n"


def run(tmp_path, *programs):
    """Run the programs one after another, and return their output and whether all succeeded."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    statuses = []
    with open(tmp_path / "log", "w") as log:
        for program in programs:
            (tmp_path / "job.py").write_text(PRELUDE + program)
            statuses.append(subprocess.run([sys.executable, tmp_path / "job.py"], env=env, stdout=log, stderr=log))
    return (tmp_path / "log").read_text(), not any(each.returncode for each in statuses)


@pytest.mark.parametrize(
    "programs",
    [
        [f"steps(0, 5)\nsteps(5, 9, print)\n{LOGGED}sys.exit(1)"],
        [f"steps(0, 5)\n{LOGGED}sys.exit(1)", "steps(0, 9)"],
        [f"steps(0, 5)\n{LOGGED}steps(5, 9)\nsteps(9, 14, print)\nupload()"],
        ["attempt('the upload went wrong')\nsteps(0, 9)\nsteps(9, 14, print)\nupload()"],
        ["steps(0, 5)\nlogging.warning('skipping a sample')\nupload()", WORK],
        ["steps(0, 5)\nsteps(0, 5)\nupload()", "steps(5, 9)"],
        [f"attempt('the upload went wrong')\n{WORK}sys.exit(1)"],
        [f"attempt('not continuing')\n{WORK}sys.exit(1)"],
        ["attempt('skipping the rest')\nwork('saving', 'shutting down', 'bye')\nsys.exit(1)"],
        [f"attempt('skipping the sample')\n{WORK}attempt('out of samples')\nsys.exit(1)"],
        [f"steps(0, 5)\n{LOGGED}sys.exit(1)", "steps(5, 9)"],
        [f"attempt('training crashed, skipping the evaluation')\n{WORK}sys.exit(1)"],
    ],
    ids=[
        "steps from a buffer",
        "the next command's steps",
        "caught and then not",
        "caught in a function and then not",
        "a warning above a crash",
        "another process's steps",
        "a handler that exits",
        "words that deny it",
        "winding up",
        "the second time is fatal",
        "the rank that logs goes on",
        "a handler that saves its work",
    ],
)
def test_a_job_that_did_not_go_on_fails(tmp_path, programs):
    log, succeeded = run(tmp_path, *programs)

    assert not succeeded and explained(log).verdict == "fail", log


def test_one_rank_s_recovery_does_not_excuse_another_s_crash():
    assert first(traceback("KeyError: 'x'") + TRAINING, uncaught("KeyError: 'x'") + TRAINING).subject == "KeyError"

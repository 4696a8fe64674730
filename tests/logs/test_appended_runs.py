"""Runs appended to one file, with no word from a scheduler between them."""

import pytest

from tests.logs import faults
from tests.logs.support import MEMORY, PEER, explained, traceback, uncaught

EXITED = "srun: error: gpu02: task 1: Exited with exit code 1\n"
STOPPED = EXITED + "srun: Terminating StepId=12.0\n"
DONE = "Training completed.\n"
STARTED, FINISHED = "Job started on gpu01 at 10:00:00\n", "Job finished at 10:00:09\n"


def steps(count=6, hour=None, first=0):
    stamps = [f"2026-05-04 {hour:02}:00:{step:02} " if hour else "" for step in range(count)]
    return "".join(f"{stamp}step {step} loss 0.{count}{step}\n" for step, stamp in enumerate(stamps, first))


def outcomes(log):
    return [each.outcome for each in explained(log).attempts]


@pytest.mark.parametrize("launcher", ["torchrun", "srun-torchrun"])
def test_a_recorded_failure_and_then_a_run_that_succeeds(launcher):
    logs = {path.name.split("_")[1]: path.read_text() for path in faults.RECORDED.glob(f"{launcher}_*")}
    healthy = logs.pop("none") + DONE

    assert {fault: outcomes(log + healthy) for fault, log in logs.items()} == {
        fault: ["failed", "succeeded"] for fault in logs
    }


def test_an_opening_below_rulers_begins_a_run():
    opening = "=====\n\n" * 4 + STARTED
    log = opening + uncaught(MEMORY) + opening + steps()

    assert (outcomes(log), explained(log).verdict) == (["failed", "unknown"], "pass")


@pytest.mark.parametrize(
    "log",
    [
        steps() + uncaught(MEMORY) + steps(9) + DONE,
        steps() + uncaught(MEMORY) + EXITED + steps(9) + DONE,
        steps(hour=10) + uncaught(MEMORY) + EXITED + steps(9, hour=10) + DONE,
        steps(hour=10) + uncaught(MEMORY) + EXITED + steps(9, hour=11, first=6) + DONE,
        steps() + uncaught(MEMORY) + STOPPED + steps(9),
        steps() + uncaught(MEMORY) + STOPPED + steps(9) + traceback(PEER),
        steps() + uncaught(MEMORY) + STOPPED + steps(9).replace("loss", "accuracy") + DONE,
        "training the first stage\n" + steps() + uncaught(MEMORY) + STOPPED + steps(9) + DONE,
        STARTED + uncaught(MEMORY) + FINISHED + STARTED + "exit status: 0\n",
        STARTED + uncaught(MEMORY) + (STARTED + FINISHED) * 3,
        steps() + uncaught(MEMORY) + STOPPED + steps(9) + DONE,
        steps(hour=10) + uncaught(MEMORY) + steps(9, hour=11),
        f"Processing subject 1001\n{uncaught(MEMORY)}{FINISHED}Processing subject 1002\nwrote out.csv\n{FINISHED}",
    ],
    ids=[
        "another rank's buffer",
        "a task that srun lets run",
        "a buffer with times",
        "a task that goes on",
        "output on its way",
        "a victim's buffer",
        "the next command",
        "the next stage",
        "an epilogue",
        "other tasks that finish",
        "the same steps from the next command",
        "a slow rank",
        "the next input of a loop",
    ],
)
def test_what_is_no_new_start(log):
    assert (outcomes(log), explained(log).findings[0].rule) == (["failed"], "cuda-out-of-memory")


@pytest.mark.parametrize("line", ["running on the nodes{}", "step 0 loss{}"])
def test_a_first_line_with_many_numbers_is_compared_at_once(line):
    opening = line.format("".join(f" gpu{number}" for number in range(100, 180)))

    assert outcomes(f"{opening}\n{uncaught(MEMORY)}{STOPPED}{opening} (busy)\n") == ["failed"]

"""A match whose cause is only `possible` does not fail a job by itself, and does not let one pass that stops on it."""

import pytest

from tests.logs.support import TRAINING, command, explained, first, traceback

GUESSES = {
    "Error: listen failed: address already in use": "errno-address-in-use",
    "CUDA error: misaligned address": "cuda-illegal-address",
    "Attempting to use an MPI routine before initializing MPICH": "mpi-not-initialised",
}


@pytest.mark.parametrize("lead", ["", TRAINING], ids=["pasted", "after work"])
@pytest.mark.parametrize("line", GUESSES)
def test_a_log_that_stops_on_one_is_left_open(line, lead):
    report = explained(f"{lead}{line}\n")

    assert (report.verdict, report.outcome) == ("incomplete", "unknown")
    assert [(each.rule, each.severity) for each in report.findings] == [(GUESSES[line], "warning")]
    assert command("-", stdin=f"{lead}{line}\n").exit_code == 3


@pytest.mark.parametrize("line", GUESSES)
def test_it_is_the_cause_of_a_failure_that_something_else_shows(line):
    assert first(f"{line}\nsrun: error: gpu01: task 0: Exited with exit code 1\n").rule == GUESSES[line]
    assert first(traceback(f"RuntimeError: {line}")).rule == GUESSES[line]
    assert explained(f"{line}\n", failed=True).findings[0].severity == "error"


@pytest.mark.parametrize("line", GUESSES)
def test_a_job_that_goes_on_past_it_passes(line):
    assert explained(f"{line}\n{TRAINING}").verdict == "pass"
    assert explained(f"{line}\nTraining completed.\n").verdict == "pass"
    assert explained(f"{line}\n", failed=False).verdict == "pass"


@pytest.mark.parametrize(
    "line",
    [
        "An ORTE daemon has unexpectedly failed after launch and before",
        "It looks like MPI_INIT failed for some reason; your parallel process is",
        "train.py: error: unrecognized arguments: --fast",
    ],
)
def test_words_with_which_a_program_gives_up_fail_the_job_whatever_the_cause(line):
    assert first(f"{line}\n").confidence == "possible"


@pytest.mark.parametrize("line", ["ssh: records written = 1", "ssh: mean height 0.4", "ssh: rms error = 0.1"])
def test_a_variable_named_ssh_is_no_match(line):
    report = explained(f"reading the grid\n{line}\n")

    assert (report.verdict, report.findings) == ("pass", [])

"""The scorer of whole logs, `python -m benchmarks.log_score`, tells right reports from wrong ones."""

import json

import pytest

from benchmarks.log_score import main

CRASH = "step 1\nmpirun noticed that process rank 3 with PID 77 on node n7 exited on signal 11 (Segmentation fault).\n"


@pytest.fixture
def score(tmp_path, capsys):
    def run(log=CRASH, **label):
        (tmp_path / "job.out").write_text(log)
        (tmp_path / "labels.jsonl").write_text(json.dumps({"path": "job.out", **label}) + "\n")
        main(["--misses", str(tmp_path / "labels.jsonl")])
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


def test_a_right_report_has_no_misses(score):
    lines = score(outcome="failed", decisive=["not in the log", "Exited on  signal 11"], rank=3)
    assert len(lines) == 6
    assert all(line.endswith("1 of 1 100.0%") for line in lines)


def test_another_line_and_another_rank_are_misses(score):
    lines = score(outcome="failed", decisive=["out of memory"], rank=2)
    assert lines[0].endswith("in the first finding; decisive line leads it; rank named; no wrong rank named")
    assert "rank named 0 of 1 0.0%" in lines


def test_a_line_in_a_later_note_does_not_lead(score):
    lines = score(
        "ValueError: no data\nsrun: error: n7: task 0: Exited with exit code 1\n", outcome="failed", decisive=["srun"]
    )
    assert lines[0].endswith("job.out: missed decisive line leads it")


def test_an_error_on_a_healthy_job_is_a_miss(score):
    assert "healthy jobs that pass 0 of 1 0.0%" in score(outcome="healthy")


def test_a_missing_log_is_rejected_and_not_scored(score):
    with pytest.raises(SystemExit, match="2"):
        score(path="absent.out", outcome="failed")

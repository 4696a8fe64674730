"""`explain` on flight-recorder dumps, alone and beside logs. Rank 2 never calls the sixth all_reduce."""

import json
import pickle

import pytest

from tests.support.local import rules_of

TIMEOUT = "[rank0]:[E ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout\n"
OUT_OF_MEMORY = "[rank2]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def dump(count, finished):
    entries = [
        {
            "record_id": number - 1,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": number,
            "p2p_seq_id": 0,
            "is_p2p": False,
            "profiling_name": "nccl:all_reduce",
            "input_sizes": [[4]],
            "input_dtypes": ["Float"],
            "state": "completed" if number <= finished else "scheduled",
            "retired": number <= finished,
            "frames": [{"name": "step", "filename": "/shared/train.py", "line": 37}],
        }
        for number in range(1, count + 1)
    ]
    groups = {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}}
    return pickle.dumps({"version": "2.10", "pg_config": groups, "pg_status": {}, "entries": entries}, 2)


@pytest.fixture
def dumps(here):
    return [here.write(f"out/nccl_trace_rank_{rank}", dump(5 if rank == 2 else 6, 5)) for rank in range(4)]


def explain(here, *paths):
    result = here.rankdoctor("explain", "--format=json", *paths)
    return json.loads(result.stdout), result.returncode


def test_dumps_are_read_as_files_or_in_a_directory(here, dumps):
    for paths in (dumps, ["out"]):
        report, status = explain(here, *paths)
        assert (status, rules_of(report), report["findings"][0]["ranks"]) == (1, [("stuck-rank", "error")], [2])
        assert [group["ranks"] for group in report["stacks"]] == [[2], [0, 1, 3]]
        assert report["stacks"][1]["frames"] == [{"function": "step", "path": "/shared/train.py", "line": 37}]


def test_a_time_out_in_the_log_becomes_evidence_and_a_real_cause_comes_first(here, dumps):
    here.write("out/job.log", TIMEOUT)
    report, _ = explain(here, "out")
    assert rules_of(report) == [("stuck-rank", "error")]
    assert report["findings"][0]["evidence"][-1]["path"] == "out/job.log"

    here.write("out/job.log", OUT_OF_MEMORY + TIMEOUT)
    first, second = explain(here, "out")[0]["findings"]
    assert (first["category"], first["ranks"], second["rule"]) == ("resources", [2], "stuck-rank")


def test_a_dump_that_is_cut_short_is_named(here, dumps):
    dumps[2].write_bytes(dumps[2].read_bytes()[:200])
    report, status = explain(here, "out")
    assert (status, rules_of(report), report["findings"][0]["ranks"]) == (1, [("missing-rank", "error")], [2])
    assert "nccl_trace_rank_2" in report["unchecked"][0]["why"]


def test_dumps_that_show_no_wait_are_no_pass(here, dumps):
    for path in dumps:
        path.write_bytes(dump(5, 5))
    report, status = explain(here, "out")
    assert (status, report["findings"]) == (3, [])


def test_the_dumps_of_two_jobs_are_not_mixed(here, dumps):
    here.write("out/older/nccl_trace_rank_2", dump(3, 3))
    report, status = explain(here, "out")
    assert (status, report["findings"]) == (3, [])
    assert "name one job's dumps" in report["unchecked"][0]["why"]


def test_the_report_does_not_replace_a_dump(here, dumps):
    before = dumps[0].read_bytes()
    assert here.rankdoctor("explain", "--output", dumps[0], "out").returncode == 2
    assert dumps[0].read_bytes() == before

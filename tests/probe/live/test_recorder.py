"""The flight recorder as read from live gloo jobs, compared with torch's own dumps."""

import itertools
import os
import pickle
import signal
import sys

import msgspec
import pytest

from rankdoctor.data.flight_recorder import layouts
from rankdoctor.model.live import CollectiveLog
from rankdoctor.probe.live.memory import Memory
from rankdoctor.probe.live.recorder import Recorder, _Ring
from tests.probe.live.jobs import gloo_job, started, state, wait_until

FIELDS = ["record_id", "collective_seq_id", "p2p_seq_id", "is_p2p", "input_sizes", "input_dtypes", "time_created_ns"]


@pytest.fixture(scope="module", params=["torch-cpu", pytest.param("torch-cuda", marks=pytest.mark.thorough)])
def hung(request, tmp_path_factory):
    """Give each rank's pid and dump. The ring of rank 1 alone has wrapped."""
    store = tmp_path_factory.mktemp("gloo") / "store"
    with gloo_job(request.param, store, 300, 303, "dumped") as pids:
        yield [(pid, pickle.loads(store.with_suffix(f".{rank}").read_bytes())) for rank, pid in enumerate(pids)]


def test_every_entry_equals_the_dump(hung):
    recorder = Recorder(layouts())
    for pid, dump in hung:
        (record,) = recorder.read(pid, recent=1000)
        assert record["entries"] == [
            {
                **{name: entry[name] for name in (*FIELDS, "retired")},
                "group": entry["process_group"][0],
                "operation": entry["profiling_name"],
            }
            for entry in dump["entries"]
        ]
        assert record["recorded"] == dump["entries"][-1]["record_id"] + 1
        groups = {(group["name"], group["description"]) for group in record["groups"]}
        assert groups == {tuple(entry["process_group"]) for entry in dump["entries"]}
        assert msgspec.convert(record, CollectiveLog).backend == "gloo"


def test_short_read_keeps_what_the_analysis_needs(hung):
    def summary(pid):
        (record,) = Recorder(layouts()).read(pid, recent=1)
        return [(entry["group"], entry["collective_seq_id"], entry["retired"]) for entry in record["entries"]]

    assert summary(hung[0][0]) == [("0", 301, False), ("0", 303, False)]
    assert summary(hung[2][0]) == [("1", 1, True), ("0", 300, True)]


def test_table_of_members_equals_the_dump_but_gloos_wrong_ranks_are_not_reported(hung):
    pid, dump = hung[2]
    data, memory = layouts(), Memory(pid)
    recorder = Recorder(data)
    ring = _Ring(memory, recorder._find(memory, data["backends"][0]), data["layouts"][0], [])
    members = {name: str(ranks) for name, (_, ranks) in ring.members().items()}
    assert members == {name: group["ranks"] for name, group in dump["pg_config"].items()}
    truth = {"0": [0, 1, 2], "1": [1, 2]}
    assert all(group["members"] in (None, truth[group["name"]]) for group in recorder.read(pid)[0]["groups"])


def test_stopped_process(hung):
    pid = hung[2][0]
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state(pid) == "T")
    assert Recorder(layouts()).read(pid)[0]["recorded"] == 301
    assert state(pid) == "T"


def test_layout_with_a_field_added_or_removed_is_rejected(hung):
    """Another version of torch would move a field and all that follow it."""
    data = layouts()
    recorder, right = Recorder(data), data["layouts"][0]
    for part, shift in itertools.product(("recorder", "entry"), (-8, 8, 32)):
        for first in right[part].values():
            moved = {name: offset + shift if offset >= first else offset for name, offset in right[part].items()}
            data["layouts"] = [{**right, part: moved}]
            with pytest.raises(OSError, match="unknown layout"):
                recorder.read(hung[0][0])


def test_process_without_torch():
    with started(sys.executable, "-c", "print(flush=True); input()") as process:
        process.stdout.readline()
        assert Recorder(layouts()).read(process.pid) == []


@pytest.mark.thorough
def test_ring_that_is_being_overwritten(tmp_path):
    with gloo_job("torch-cpu", tmp_path / "store", 10**9, 100, "running") as pids:
        recorder, recorded = Recorder(layouts()), 0
        while recorded < 1000:
            (record,) = recorder.read(pids[0], recent=100)
            recorded = record["recorded"]
            assert record["entries"][-1]["record_id"] == recorded - 1
            for entry in record["entries"]:
                assert entry["collective_seq_id"] == entry["record_id"] + 1
                assert entry["input_sizes"] == [[entry["record_id"] % 7 + 1]]

"""Flight-recorder dumps of a real gloo job: whole, renamed, damaged and replaced by hostile pickles."""

import json
import pickle
import random
import subprocess
import tracemalloc
from pathlib import Path

import msgspec
import pytest

from rankdoctor.logs.dumps import UnclearNames, find_dumps, read_dumps
from rankdoctor.logs.dumps.formats import decode
from tests.support import envs

PROGRAM = Path(__file__).with_name("write_dumps.py")
STEPS = 90


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Give the bytes of each rank's dump, by the form's extension."""
    directory = tmp_path_factory.mktemp("dumps")
    subprocess.run([envs.env_path("torch-cpu") / "bin/python", PROGRAM, directory, str(STEPS)], check=True)
    return {form: [(directory / f"rank_{rank}{form}").read_bytes() for rank in range(3)] for form in ("", ".json")}


def read(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return read_dumps(find_dumps(str(directory / name) for name in files))


def numbered(dumps, name="rank_{}"):
    return {name.format(rank): data for rank, data in enumerate(dumps)}


def logs(dumps):
    return {rank.number: process.collectives for _, process, rank in dumps.sample.ranks()}


def with_members(data, size):
    """Return the dump with its groups listed as NCCL lists them."""
    config = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(size)))}}
    config["1"] = {"name": "1", "desc": "pair", "ranks": "[1, 2]"}
    return pickle.dumps(pickle.loads(data) | {"pg_config": config}, 2)


def test_a_pickle_gives_the_latest_entries_and_each_groups_newest(real, tmp_path):
    dumps = read(tmp_path, numbered(real[""]))
    assert not dumps.unread
    assert [log.recorded for (log,) in logs(dumps).values()] == [STEPS + 1, STEPS + 6, STEPS + 5]
    (log,) = logs(dumps)[1]
    first, *_, last = log.entries
    assert (log.backend, len(log.entries)) == ("gloo", 65)
    assert {(group.name, group.description, group.members) for group in log.groups} == {
        ("0", "default_pg", None),
        ("1", "pair", None),
    }
    assert (first.operation, first.input_sizes, first.input_dtypes) == ("gloo:broadcast", ((2, 3),), ("Long",))
    assert first.collective_seq_id == 5
    assert (last.group, last.collective_seq_id, last.retired) == ("0", STEPS + 1, False)
    caller = next(frame for frame in dumps.sample.stacks[last.stack] if frame.function == "train")
    assert PROGRAM.read_text().splitlines()[caller.line - 1].endswith("# unfinished")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_gives_the_same_without_stacks(real, tmp_path, encoding):
    texts = [json.dumps(json.loads(data), indent=2).encode(encoding) for data in real[".json"]]
    for rank, (log,) in logs(read(tmp_path, numbered(real[""]))).items():
        entries = tuple(msgspec.structs.replace(entry, stack=None) for entry in log.entries)
        for files in (texts, real[".json"]):
            assert logs(read(tmp_path, numbered(files)))[rank] == (msgspec.structs.replace(log, entries=entries),)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_dump_that_python_pickled_again_reads_the_same(real, tmp_path, protocol):
    again = [pickle.dumps(pickle.loads(data), protocol) for data in real[""]]
    assert read(tmp_path, numbered(again)) == read(tmp_path, numbered(real[""]))


def test_old_finished_entries_of_a_pickle_are_not_built(real):
    assert len(decode(real[""][0])["entries"]) < 70 < len(pickle.loads(real[""][0])["entries"])


def test_an_old_unfinished_entry_is_kept(real, tmp_path):
    dump = pickle.loads(real[""][0])
    dump["entries"][2]["retired"] = dump["entries"][3]["retired"] = False
    (log,) = logs(read(tmp_path, {"rank_0": pickle.dumps(dump)}))[0]
    assert [entry.record_id for entry in log.entries if not entry.retired] == [2, STEPS]


@pytest.mark.parametrize(
    ("name", "has_host"),
    [
        ("comm_lib_trace_rank_{rank}", False),
        ("_dump_{rank}", False),
        ("trace{rank}.pkl", False),
        ("rank_{rank}_trace", False),
        ("job77_rank{rank:05}_step9.pickle", False),
        ("fr_rank_{rank}_local_rank_0", False),
        ("rank{rank}/fr_v2.pkl", False),
        ("{host}/nccl_trace_rank_{rank}", True),
        ("{host}_rank_{rank}", True),
        ("fr_{host}_{rank}", True),
        ("rank_{rank}_{host}.pkl", True),
    ],
)
def test_names_give_ranks_and_hosts(real, tmp_path, name, has_host):
    hosts = ["gpu-09", "gpu-09", "gpu-10"]
    names = [name.format(rank=rank, host=host) for rank, host in enumerate(hosts)]
    dumps = read(tmp_path, dict(zip(names, real[""], strict=True)))
    assert dumps.paths == {rank: str(tmp_path / name) for rank, name in enumerate(names)}
    assert [host.name for host, _, _ in dumps.sample.ranks()] == (hosts if has_host else [""] * 3)


def test_a_job_id_that_runs_into_the_rank(real, tmp_path):
    assert list(read(tmp_path, numbered([with_members(data, 3) for data in real[""]], "fr_4711{}")).paths) == [0, 1, 2]
    with pytest.raises(UnclearNames, match="cannot be the dump of rank 47110"):
        read(tmp_path, numbered(real[""], "fr_4711{}"))


def test_unclear_names_are_rejected(real, tmp_path):
    data = real[""][1]
    for files, message in [
        ({"trace.pkl": data}, "does not say which rank"),
        ({"first/rank_1": data, "second/rank_1": data}, "both named for rank 1"),
        ({"rank_0": with_members(data, 3)}, "cannot be the dump of rank 0"),
        ({"rank_1": with_members(data, 3), "rank_2": with_members(data, 4)}, "jobs with 3 and 4 ranks"),
    ]:
        with pytest.raises(UnclearNames, match=message):
            read(tmp_path, files)


def test_the_pickle_is_preferred_where_a_rank_wrote_both_forms(real, tmp_path):
    dumps = read(tmp_path, numbered(real[".json"], "rank_{}.json") | numbered(real[""]) | {"rank_1": b""})
    assert [Path(path).name for path in dumps.paths.values()] == ["rank_0", "rank_1.json", "rank_2"]


def test_other_files_are_not_dumps(real, tmp_path):
    others = {"job_0.out": b'KeyError: "pg_config"\n', "model_0.pkl": pickle.dumps({"a": 1}), "1.json": b'{"a": 1}'}
    dumps = read(tmp_path, others | {"empty_1": b""} | numbered(real[""]))
    assert (list(dumps.paths), dumps.unread) == ([0, 1, 2], {})


def test_missing_and_empty_dumps_are_named(real, tmp_path):
    dumps = read(tmp_path, {"rank_1": with_members(real[""][1], 4), "rank_2": b""})
    assert dumps.unread == {0: "no dump was found", 2: f"{tmp_path}/rank_2 is empty", 3: "no dump was found"}
    assert [bool(process.refusals) for _, process, _ in dumps.sample.ranks()] == [True, False, True, True]
    assert [group.members for group in logs(dumps)[1][0].groups] == [(1, 2), (0, 1, 2, 3)]


@pytest.mark.parametrize("form", ["", ".json"])
def test_a_dump_that_is_cut_short_is_not_used(real, tmp_path, form):
    whole = real[form][1]
    for size in [*range(1, 40), *range(40, len(whole), 997), len(whole) - 1]:
        dumps = read(tmp_path, {"rank_0": real[form][0], "rank_1": whole[:size]})
        assert "cut short" in dumps.unread[1]
        assert logs(dumps)[1] == ()


@pytest.mark.parametrize("form", ["", ".json"])
def test_changed_bytes_never_raise(real, tmp_path, form):
    chance, rejected = random.Random(1), 0
    for _ in range(200):
        data = bytearray(real[form][1])
        data[chance.randrange(1500)] = chance.randrange(256)
        (tmp_path / "rank_1").write_bytes(data)
        rejected += 1 in read_dumps([str(tmp_path / "rank_1")]).unread
    assert rejected


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(b"cos\nmkdir\n(X\x03\x00\x00\x00ranto.", id="call"),
        pytest.param(b"\x8c\x02os\x8c\x05mkdir\x93\x8c\x03ran\x85R.", id="call by protocol 4"),
        pytest.param(b"]r\x00\x00\x00\x02" + b"N" * 20 + b".", id="memo index"),
        pytest.param(b"B\xff\xff\xff\x7f.", id="length"),
        pytest.param(b"\x8e\x00\x00\x00\x00\x01\x00\x00\x00.", id="long length"),
        pytest.param(b"})" + b"\x85" * 5000 + b"Ns.", id="nested key"),
        pytest.param(b"})q\x00" + b"h\x00\x86q\x00" * 64 + b"Ns.", id="doubling key"),
    ],
)
def test_a_hostile_pickle_runs_nothing_and_allocates_little(tmp_path, monkeypatch, program):
    monkeypatch.chdir(tmp_path)
    Path("rank_0").write_bytes(b"\x80\x02" + program)
    tracemalloc.start()
    try:
        dumps = read_dumps(["rank_0"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(dumps.unread) == [0]
    assert peak < 4 << 20
    assert not Path("ran").exists()

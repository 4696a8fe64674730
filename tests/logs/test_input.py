"""Files, directories, packing and bad input, through the command."""

import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tarfile
import zipfile

import pytest
from click.testing import CliRunner

from rankdoctor.cli.rules import rules
from tests.logs.support import MEMORY, MISSING, PEER, TRAINING, command, reported, traceback

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOG = (TRAINING + traceback(MISSING)).encode()
PACKERS = [gzip.compress, zstd.compress, lzma.compress, bz2.compress]
SITE = """
[[signature]]
id = "site-scratch-offline"
role = "cause"
category = "resources"
confidence = "confirmed"
title = "the file system `{subject}` is offline"
patterns = ['mount-guard: (?P<subject>/\\S+) is offline']
retry = "yes"
source = "our prolog"
examples = ["mount-guard: /scratch is offline"]
"""


@pytest.fixture(autouse=True)
def _in_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)


@pytest.mark.parametrize(
    "data",
    [LOG, *(pack(LOG[:50]) + pack(LOG[50:]) for pack in PACKERS), LOG.decode().encode("utf-16")],
    ids=["plain", "gzip", "zstd", "xz", "bzip2", "utf-16"],
)
def test_a_file_and_standard_input_are_read_alike(tmp_path, data):
    write(tmp_path, {"job.out": data})

    for report, name in ((reported("job.out"), "job.out"), (reported("-", stdin=data), "standard input")):
        evidence = report["findings"][0]["evidence"][0]
        assert (report["findings"][0]["subject"], evidence["path"], evidence["line"]) == ("libcudart.so.12", name, 9)


@pytest.mark.parametrize(
    "layout", ["none_x/attempt_0/{}/stderr.log", "1/rank.0{}/stderr", "out.prterun-gpu01-7@1.{}.err", "rank_{}.log"]
)
def test_a_directory_names_the_rank(tmp_path, layout):
    write(tmp_path / "logs", {layout.format(rank): traceback(MEMORY if rank == 2 else PEER) for rank in range(4)})
    write(tmp_path / "logs", {"train.py": f"print('{MISSING}')", "model.bin": bytes(range(256)), "empty.out": ""})

    report = reported("logs")

    assert [(each["category"], each["ranks"]) for each in report["findings"]] == [("resources", [2])]
    assert [(each["what"], each["required"]) for each in report["unchecked"]] == [("logs/model.bin and 1 more", False)]


def test_the_local_ranks_of_two_hosts_name_no_rank(tmp_path):
    write(tmp_path, {"a/attempt_0/1/stderr.log": traceback(PEER), "b/attempt_0/1/stderr.log": traceback(MEMORY)})

    assert reported(".")["findings"][0]["ranks"] == []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (random.Random(1).randbytes(5000), "binary data"),
        (b"\x1f\x8bnot really", "damaged"),
        (b"\x28\xb5\x2f\xfdnot really", "damaged"),
        (b"\xfd7zXZ\0not really", "damaged"),
        (b"PK\x03\x04not really", "damaged"),
        (b"7z\xbc\xaf\x27\x1c", "packed with 7z"),
        (None, "No such file"),
    ],
    ids=["binary", "gzip", "zstd", "xz", "zip", "7z", "absent"],
)
def test_what_is_no_log_is_refused_and_the_rest_is_read(tmp_path, data, words):
    write(tmp_path, {"good": LOG} | ({} if data is None else {"bad": data}))

    alone, beside = command("bad"), command("bad", "good")

    assert (alone.exit_code, alone.stdout, beside.exit_code) == (2, "", 2)
    assert "cannot read bad" in alone.stderr and words in alone.stderr
    assert "libcudart.so.12" in beside.stdout


def test_a_job_id_is_sent_to_inspect():
    assert "`rankdoctor inspect 4711_3`" in command("4711_3").stderr


@pytest.mark.parametrize("pack", PACKERS[:3])
def test_a_packed_log_that_is_cut_short_gives_what_it_holds(tmp_path, pack):
    write(tmp_path, {"job": pack(LOG + random.Random(1).randbytes(80_000).hex("\n", 40).encode())[:-100]})

    result = command("job")

    assert (result.exit_code, "libcudart.so.12" in result.stdout, "cut short" in result.stderr) == (2, True, True)


@pytest.mark.parametrize("nothing", [b"", b"\n \n\0\0", gzip.compress(b"")], ids=["empty", "blank", "gzip"])
def test_an_empty_file_is_refused_only_if_there_is_no_other(tmp_path, nothing):
    write(tmp_path, {"job.out": nothing, "job.err": LOG})

    alone, beside = command("job.out"), command("job.out", "job.err")

    assert (alone.exit_code, "it is empty" in alone.stderr) == (2, True)
    assert (beside.exit_code, beside.stderr, command(".").exit_code) == (1, "", 1)


def tar(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        for name, target in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


RANKS = {f"logs/rank_{rank}.log": traceback(MEMORY if rank == 2 else PEER).encode() for rank in (3, 0, 1)}
RANKS |= {"logs/rank_2.log.xz": lzma.compress(traceback(MEMORY).encode()), "logs/train.py": MISSING.encode()}
RANKS |= {"__MACOSX/logs/._rank_0.log": bytes(range(256)), "logs/empty.out": b""}


@pytest.mark.parametrize(
    "data",
    [tar(RANKS), *(pack(tar(RANKS)) for pack in PACKERS), zipped(RANKS), gzip.compress(zipped(RANKS))],
    ids=["tar", "gzip", "zstd", "xz", "bzip2", "zip", "zip in gzip"],
)
def test_an_archive_is_read_as_the_unpacked_directory_is(tmp_path, data):
    write(tmp_path / "unpacked", RANKS)
    write(tmp_path, {"packed.zip": data})
    before = sorted(tmp_path.rglob("*"))
    wanted = command("unpacked").stdout

    assert "rank 2\n" in wanted
    assert command("packed.zip").stdout.replace("packed.zip", "unpacked") == wanted
    assert command("-", stdin=data).stdout.replace("standard input", "unpacked") == wanted
    assert sorted(tmp_path.rglob("*")) == before


def test_an_archive_in_a_directory_or_in_another_archive_is_read_and_never_overwritten(tmp_path):
    write(tmp_path, {"all/old.tgz": gzip.compress(tar({"./node.zip": zipped({"../job.err": LOG})}))})

    assert reported("all")["findings"][0]["evidence"][0]["path"] == "all/old.tgz/node.zip/../job.err"
    assert command("all", "--output", "all/old.tgz").exit_code == 2


@pytest.mark.parametrize("length", [512 + len(LOG) - 2, 1024, 1100], ids=["in a file", "after it", "in a header"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_archive_that_is_cut_short_gives_what_it_holds(tmp_path, length, pack):
    write(tmp_path, {"logs": pack(tar({"a.err": LOG, "b.err": LOG})[:length])})

    result = command("logs")

    assert (result.exit_code, "libcudart.so.12" in result.stdout, "cut short" in result.stderr) == (2, True, True)


def test_links_are_followed_and_each_file_is_read_once(tmp_path):
    write(tmp_path, {"scratch/run/job.err": LOG, "logs/job.out": TRAINING, "another-job.err": traceback(MEMORY)})
    for name, target in {"a": "../scratch/run", "b": "../scratch/run", "a.out": "job.out", "up": ".."}.items():
        (tmp_path / "logs" / name).symlink_to(target)
    (tmp_path / "scratch/run/loop").symlink_to("../../logs")

    assert reported("logs")["files"] == ["logs/job.out", "logs/a/job.err"]


def test_a_hidden_file_is_read_if_it_is_named_like_a_log(tmp_path):
    write(tmp_path, {"work/.command.err": LOG, "work/.bash_history": MEMORY, "work/.git/x.log": MEMORY})

    assert reported("work")["files"] == ["work/.command.err"]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("job.err", random.Random(1).randbytes(5000), "binary data"),
        ("errors.lz4", b"\x04\x22\x4d\x18", "packed with lz4"),
        ("linked.tar", tar({}, [("job.err", "/scratch/job.err")]), "outside the archive"),
        ("dumps.tar", tar({"trace_0": b"\x80\x02}q\0pg_config"}), "flight-recorder dump"),
        ("job.err", None, "link to a file that is not here"),
    ],
    ids=["binary", "lz4", "a link in an archive", "a dump in an archive", "a broken link"],
)
def test_a_healthy_log_beside_one_that_is_not_read_is_no_pass(tmp_path, name, data, words):
    write(tmp_path, {"job.out": TRAINING, "a.out": random.Random(1).randbytes(5000)})
    assert command(".").exit_code == 0
    if data:
        write(tmp_path, {name: data})
    else:
        (tmp_path / name).symlink_to("elsewhere")

    result = command(".")

    assert (result.exit_code, words in result.stdout) == (3, True)


def test_exit_statuses_and_ignore():
    slow = "rank 0 of 1\n" * 2

    assert [command("-", stdin=text).exit_code for text in (TRAINING, LOG, "x: error: odd")] == [0, 1, 3]
    assert [command(*flags, "-", stdin=slow).exit_code for flags in ((), ("--strict",))] == [0, 1]
    assert reported("--ignore", "ranks-each-alone", "-", stdin=slow)["findings"] == []
    assert command("--ignore", "loader-library-not-found", "-", stdin=LOG).exit_code == 0
    assert command("--ignore", "no-such-thing", "-", stdin=LOG).exit_code == 2


def test_controls_and_secrets_stay_out_of_the_report():
    token = "hf_" + "aB3" * 12
    log = traceback(f"ValueError: \x1b]0;title\x07\x1b[2J\x9b1m\x08\u202e bad HF_TOKEN={token}")

    text = command("-", stdin=log).stdout

    assert "ValueError" in text and text.replace("\n", "").isprintable()
    assert token not in text + json.dumps(reported("-", stdin=log))


def test_a_site_adds_signatures_which_have_pages(tmp_path, monkeypatch):
    write(tmp_path, {"site/ours.toml": SITE})
    monkeypatch.setenv("RANKDOCTOR_SIGNATURES", "site")

    (finding,) = reported("-", stdin="mount-guard: /data is offline")["findings"]

    assert (finding["rule"], finding["title"]) == ("site-scratch-offline", "the file system `/data` is offline")
    assert "site-scratch-offline  " in CliRunner().invoke(rules).stdout
    assert "    mount-guard: /scratch is offline" in CliRunner().invoke(rules, ["site-scratch-offline"]).stdout


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("retry", "retries", "unknown field `retries`"),
        ('"resources"', '"disks"', "'disks'"),
        ("(?P<subject>", "((?P<subject>", "not a regular expression"),
        ("/scratch is", "/scratch was", "matches none of its examples"),
    ],
)
def test_a_bad_signature_is_named(tmp_path, monkeypatch, old, new, words):
    write(tmp_path, {"site/ours.toml": SITE.replace(old, new)})
    monkeypatch.setenv("RANKDOCTOR_SIGNATURES", "site")

    result = command("-", stdin=LOG)

    assert result.exit_code == 2 and "site/ours.toml" in result.stderr and words in result.stderr

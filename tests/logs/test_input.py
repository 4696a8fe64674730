"""Files, directories, packing and bad input, through the command."""

import gzip
import json
import random
import sys

import pytest
from click.testing import CliRunner

from rankdoctor.cli.rules import rules
from tests.logs.support import MEMORY, MISSING, PEER, TRAINING, command, reported, traceback

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOG = (TRAINING + traceback(MISSING)).encode()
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
    [LOG, gzip.compress(LOG[:50]) + gzip.compress(LOG[50:]), zstd.compress(LOG), LOG.decode().encode("utf-16")],
    ids=["plain", "gzip", "zstd", "utf-16"],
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
        (b"", "it is empty"),
        (b"\n \n\0\0", "it is empty"),
        (random.Random(1).randbytes(5000), "binary data"),
        (b"\x1f\x8bnot really", "damaged"),
        (b"\x28\xb5\x2f\xfdnot really", "damaged"),
        (None, "No such file"),
    ],
    ids=["empty", "blank", "binary", "gzip", "zstd", "absent"],
)
def test_what_is_no_log_is_refused_and_the_rest_is_read(tmp_path, data, words):
    write(tmp_path, {"good": LOG} | ({} if data is None else {"bad": data}))

    alone, beside = command("bad"), command("bad", "good")

    assert (alone.exit_code, alone.stdout, beside.exit_code) == (2, "", 2)
    assert "cannot read bad" in alone.stderr and words in alone.stderr
    assert "libcudart.so.12" in beside.stdout


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_a_packed_log_that_is_cut_short_gives_what_it_holds(tmp_path, pack):
    write(tmp_path, {"job": pack(LOG + random.Random(1).randbytes(80_000).hex("\n", 40).encode())[:-100]})

    result = command("job")

    assert (result.exit_code, "libcudart.so.12" in result.stdout, "cut short" in result.stderr) == (2, True, True)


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

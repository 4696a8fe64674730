"""Snapshot files: the stored one of version 1, bad ones, and those of other releases."""

import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from rankdoctor.model.questions import Repairs
from rankdoctor.redact.variables import VariableFilter
from rankdoctor.snapshot import file
from tests.snapshot.support import VERSION_1, altered, rankdoctor, stored, views_of, with_views

FOUND = [("unreachable-library", "error", ["gpu02"]), ("dropped-setting", "warning", ["gpu02"])]


def judged(path, *options):
    result = rankdoctor("report", path, "--format", "json", *options)
    return json.loads(result.stdout) | {"status": result.exit_code}


def found(report):
    return [
        (each["rule"], each["severity"], each["hosts"]) for each in report["findings"] if each["severity"] != "note"
    ]


def saved(snapshot, directory):
    file.save(snapshot, str(directory / "saved.json"))
    return directory / "saved.json"


def test_version_1_opens_whole_and_is_judged_with_no_launch(monkeypatch, tmp_path):
    monkeypatch.delattr(subprocess, "Popen")
    snapshot, unread = file.load(str(VERSION_1))
    assert unread == []

    report = judged(VERSION_1)

    assert (report["status"], found(report), report["ranks"]) == (1, FOUND, 4)
    assert report["findings"][0]["fixes"][0]["proof"] == "proven"
    assert "-x LD_LIBRARY_PATH" in report["command"][2]
    # It is today's rules that find them, and not the saved report that is shown.
    anew = judged(saved(replace(snapshot, report=replace(snapshot.report, findings=[])), tmp_path))
    assert found(anew) == FOUND
    assert (anew["findings"][0]["fixes"][0]["proof"], anew["command"]) == ("untested", None)


def test_ignore_and_strict_apply():
    assert found(judged(VERSION_1, "--ignore", "dropped-setting")) == FOUND[:1]
    assert judged(VERSION_1, "--ignore", "unreachable-library")["verdict"] != "fail"
    assert judged(VERSION_1, "--ignore", "unreachable-library", "--strict")["verdict"] == "fail"


def test_an_answer_that_is_not_held_is_listed_and_loses_no_finding(tmp_path):
    snapshot = stored()
    for view in views_of(snapshot):
        view.answers = {question: each for question, each in view.answers.items() if not isinstance(question, Repairs)}

    report = judged(saved(snapshot, tmp_path))

    assert Repairs.about in [each["what"] for each in report["unchecked"]]
    assert found(report)[0] == FOUND[0]
    assert "not judged again" in report["findings"][0]["evidence"][-1]["text"]


def test_a_command_that_is_read_differently_keeps_its_saved_findings(tmp_path):
    report = judged(saved(replace(stored(), expansions=()), tmp_path))

    assert found(report) == FOUND
    assert any("reads the command differently" in each["why"] for each in report["unchecked"])


def test_fields_and_needs_of_a_later_release_are_passed_over(tmp_path):
    document = json.loads(VERSION_1.read_text())
    head = {name: document.pop(name) for name in ("rankdoctor_snapshot", "version", "sha256")}
    document["snapshot"]["groups"][0]["later"] = document["values"][0]["later"] = 1
    document["needs"].append(["Later", {}])
    document["views"][0]["answers"].append([len(document["needs"]) - 1, 0])
    (tmp_path / "later").write_text(json.dumps(head | {"sha256": file._digest(document)} | document))

    report = judged(tmp_path / "later")

    assert found(report) == FOUND
    assert "the answers to `Later`" in [each["what"] for each in report["unchecked"]]


def test_another_layout_and_encoding_read_the_same(tmp_path):
    text = json.dumps(json.loads(VERSION_1.read_text()), indent=2)
    (tmp_path / "mailed").write_text(text, encoding="utf-16", newline="\r\n")

    assert judged(tmp_path / "mailed") == judged(VERSION_1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace('"rankdoctor_snapshot":1', '"rankdoctor_snapshot":2'), "newer rankdoctor"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace("gpu02", "gpu03", 1), "changed since it was written"),
        (lambda text: "", "not a snapshot"),
        (lambda text: '{"schema": 1, "findings": []}', "not a snapshot"),
        (lambda text: "[" * 100_000, "not a snapshot"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, words):
    (tmp_path / "bad").write_text(change(VERSION_1.read_text()))

    for argv in (["report", tmp_path / "bad"], ["check", "--against", tmp_path / "bad", "--", "true"]):
        result = rankdoctor(*argv)
        assert (result.exit_code, result.stdout) == (2, "")
        assert words in result.stderr


def test_an_endless_or_absent_file_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(file, "MAX_BYTES", 1 << 20)

    assert "larger than 1 MB" in rankdoctor("report", "/dev/zero").stderr
    assert "No such file" in rankdoctor("report", tmp_path / "none").stderr


def test_a_report_does_not_replace_its_snapshot(tmp_path):
    path = saved(stored(), tmp_path)

    assert rankdoctor("report", path, "--output", path).exit_code == 2
    assert file.load(str(path))


def test_a_write_that_fails_leaves_the_old_file(monkeypatch, tmp_path):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "saved.json").write_text("yesterday")
    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(file.SnapshotError, match="No space left"):
        saved(stored(), tmp_path)

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"saved.json": "yesterday"}


def test_variables_enter_by_the_list_or_because_the_job_names_them():
    snapshot = stored()
    env = {"NCCL_ALGO": "Ring", "NCCL_AUTH": "hunter-two", "CUSTOMER": "acme", "DATA_DIR": "bucket of acme"}
    snapshot = with_views(snapshot, [altered(views_of(snapshot)[0], env=env)])

    kept = views_of(VariableFilter(snapshot).rewrite(snapshot))[0].env

    assert [kept.get(name) for name in env] == ["Ring", "__masked__", None, "__masked__"]

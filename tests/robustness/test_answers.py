"""The answers of a real check, and its snapshot, mutated and judged again."""

import itertools
import json
import os

import msgspec
import pytest

from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.session import Session
from rankdoctor.snapshot import file
from tests.robustness import mutations, sessions
from tests.robustness.commands import FORMATS, answered
from tests.snapshot.support import rankdoctor
from tests.support.local import Directory

SCRIPT = 'import ctypes, os\n\nos.environ["RANK"]\nctypes.CDLL("libkernels.so.1")\nimport absent\n'
COMMAND = ["env", "MASTER_PORT=29500", "sh", "-c", "cd . && python train.py"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """What each launch of a check printed, and the check's snapshot."""
    here = Directory(tmp_path_factory.mktemp("job"))
    here.write("train.py", SCRIPT)
    here.library("lib/libkernels.so.1", "int f;")
    outputs = []

    class Recording(Inbox):
        def __init__(self):
            super().__init__()
            outputs.append(lines := [])
            self.lines = lines

        def take(self, line):
            self.lines.append(line)
            super().take(line)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(here.path)
        patch.setattr(os, "environ", here.env)
        patch.setattr(f"{Session.__module__}.Inbox", Recording)
        done = rankdoctor("check", "--save", "snapshot", "--", *COMMAND)
    assert done.exit_code == 1, done.output
    return outputs, (here.path / "snapshot").read_bytes()


def replay(monkeypatch, form, outputs):
    with monkeypatch.context() as patch:
        sessions.use(patch, sessions.Replayed, outputs=list(outputs))
        return answered("check", form, "--", *COMMAND)


def messages_of(lines):
    inbox = Inbox()
    for line in lines:
        inbox.take(line)
    return msgspec.to_builtins(inbox.messages)


@pytest.mark.thorough
def test_mutated_output_never_hides_a_fault(for_all, monkeypatch, recorded):
    outputs, _ = recorded
    noise = [b"@rankdoctor:j1:%s:@" % (b"9" * 5000), b"@rankdoctor:s1:0:@", b"@host:\xff ", b"\x1b[1m\0\xfe"]

    def make(chance):
        damaged = [list(lines) for lines in outputs]
        lines = chance.choice([lines for lines in damaged[:3] if lines])
        at = chance.randrange(len(lines))
        match chance.randrange(3):
            case 0:
                lines[at] = mutations.of_bytes(chance, lines[at].rstrip())
            case 1:
                lines[at] = chance.choice(noise) + lines[at]
            case 2:
                lines[:] = mutations.of_list(chance, lines, noise)
        return chance.choice(FORMATS), damaged

    outcomes = for_all(8, make, lambda case: replay(monkeypatch, *case))

    assert outcomes["fail"] and set(outcomes) <= {"fail", "incomplete"}


def test_an_answer_with_a_mutated_value_is_judged_or_left_unchecked(for_all, monkeypatch, recorded):
    launches = [messages_of(lines) for lines in recorded[0]]
    places = [(at, each) for at, messages in enumerate(launches[:3]) for each in messages if "value" in each]

    def make(chance):
        at, old = chance.choice(places)
        return chance.choice(FORMATS), at, old, old | mutations.of_tree(chance, {"value": old["value"]})

    def holds(case):
        form, at, old, new = case
        names, outputs = itertools.count(), list(recorded[0])
        sent = [new if each is old else each for each in launches[at]]
        outputs[at] = [line for each in sent for line in sessions.framed(each, next(names))]
        return replay(monkeypatch, form, outputs)

    outcomes = for_all(6, make, holds)

    assert outcomes["fail"] and "refused" not in outcomes


def test_a_snapshot_with_mutated_bytes_is_refused(for_all, tmp_path, recorded):
    def holds(data):
        (tmp_path / "snapshot").write_bytes(data)
        return answered("report", "json", tmp_path / "snapshot")

    outcomes = for_all(20, lambda chance: mutations.of_bytes(chance, recorded[1]), holds)

    assert outcomes["refused"] and set(outcomes) <= {"refused", "fail"}


def test_a_mutated_snapshot_with_a_right_checksum_is_judged_or_refused(for_all, tmp_path, recorded):
    """As another release might write it."""
    body = json.loads(recorded[1])
    head = {name: body.pop(name) for name in ("rankdoctor_snapshot", "version", "sha256")}

    def holds(case):
        form, changed = case
        (tmp_path / "snapshot").write_text(json.dumps(head | {"sha256": file._digest(changed)} | changed))
        return answered("report", form, tmp_path / "snapshot")

    outcomes = for_all(10, lambda chance: (chance.choice(FORMATS), mutations.of_tree(chance, body)), holds)

    assert outcomes["fail"]

"""Programs and scripts that cannot start, also behind a wrapper."""

import pytest

from tests.rules.support import assert_fixed
from tests.support.local import rules_of


def test_syntax_is_judged_by_the_jobs_python(here):
    here.write("train.py", 'print "old"\n')

    assert rules_of(here.check("python", "train.py")) == [("invalid-syntax", "error")]


@pytest.mark.parametrize(
    ("text", "mode", "words"),
    [
        ("#!/usr/bin/env python\npass\n", 0o644, "not executable"),
        ("#!/nowhere/python\npass\n", 0o755, "no file `/nowhere/python`"),
        ("#!/usr/bin/env python\r\npass\r\n", 0o755, "carriage return"),
        ("\ufeff#!/usr/bin/env python\nprint()\n", 0o755, "byte-order mark"),
        ("print()\n", 0o755, "does not start with `#!`"),
    ],
)
@pytest.mark.thorough_variants
def test_a_script_that_cannot_be_started(here, text, mode, words):
    here.write("train.py", text, mode)
    assert here.run("sh", "-c", "./train.py").returncode != 0

    report = here.check("./train.py")

    assert rules_of(report) == [("missing-program", "error")]
    assert words in str(report)


def test_an_interpreter_that_does_not_start(here):
    report = here.check("env", "PYTHONHOME=/nowhere", "python", "-c", "pass")

    assert rules_of(report) == [("missing-program", "error")]
    assert_fixed(here, report)


@pytest.mark.parametrize(
    "command",
    [
        ("chrt", "-b", "0", "python", "x.py"),
        ("./tool", "python", "x.py"),
        ("bash", "wrap.sh"),
    ],
)
def test_what_lies_behind_an_unknown_wrapper_is_unchecked(here, command):
    here.write("wrap.sh", '#!/bin/sh\ntouch ran; exec "$@"\n', 0o755)
    here.compile("tool", "int main(void) { return 0; }")

    report = here.check(*command)

    assert (report["verdict"], report["findings"]) == ("incomplete", [])
    assert not (here.path / "ran").exists()


@pytest.mark.parametrize("wrapper", [("./wrap.sh",), ("taskset", "1")])
def test_what_lies_behind_a_known_wrapper_is_checked(here, wrapper):
    here.write("wrap.sh", '#!/bin/sh\ntouch ran; exec "$@"\n', 0o755)

    report = here.check(*wrapper, "python", "x.py")

    assert [(each["rule"], each["subject"]) for each in report["findings"]] == [("missing-script", "x.py")]
    assert not (here.path / "ran").exists()


def test_a_plain_wrapper_is_seen_through(here):
    report = here.check("nohup", "timeout", "-k", "1", "5", "nice", "-n", "5", "python", "absent.py")

    assert rules_of(report) == [("missing-script", "error")]


@pytest.mark.parametrize(
    ("sourced", "rules"),
    [
        ("gone/bin/activate", [("missing-script", "error")]),
        ("gone/aliases.sh", [("missing-package", "error"), ("missing-script", "warning")]),
    ],
)
def test_a_failed_activation_is_the_cause_of_a_missing_package(here, sourced, rules):
    here.write("train.py", "import fused\n")
    here.write("job.sh", f"source {sourced}\npython train.py\n")
    report = here.check("bash", "job.sh")
    assert rules_of(report) == rules
    assert "no module `fused`" in str(report["findings"][0])


def test_a_relative_import_in_a_script_is_fixed_by_running_it_as_a_module(here):
    here.write("app/util.py", "")
    here.write("app/train.py", "from . import util\n")
    assert "no known parent package" in here.run("python", "app/train.py").stderr

    report = here.check("python", "app/train.py")

    assert rules_of(report) == [("broken-import", "error")]
    assert_fixed(here, report)
    assert rules_of(here.check("python", "-m", "app.train")) == []

"""Rules that one host is enough for: where each fires, a near miss, and where its fact cannot be read."""

import pytest

from tests.support.local import rules_of

LOADS = "import ctypes\n" + "ctypes.CDLL({!r})\n"


def assert_cured(here, report, **env):
    assert report["findings"][0]["fixes"][0]["proof"] == "proven", report
    assert here.run(*report["command"], **env).returncode == 0, report


def test_a_library_that_an_earlier_load_has_fixed(here):
    here.library("old/libcore.so.1", "int old(void) { return 0; }")
    here.library("new/libcore.so.1", "int old(void) { return 0; } int new(void) { return 0; }")
    here.library(
        "libfirst.so", "int old(void); int f(void) { return old(); }", "old/libcore.so.1", "-Wl,-rpath,$ORIGIN/old"
    )
    here.library(
        "libsecond.so", "int new(void); int s(void) { return new(); }", "new/libcore.so.1", "-Wl,-rpath,$ORIGIN/new"
    )
    here.write("bad.py", LOADS.format("./libfirst.so") + 'ctypes.CDLL("./libsecond.so")\n')
    here.write("good.py", LOADS.format("./libsecond.so") + 'ctypes.CDLL("./libfirst.so")\n')
    assert "undefined symbol: new" in here.run("python", "bad.py").stderr

    report = here.check("python", "bad.py")

    assert rules_of(report) == [("shadowed-library", "error")]
    assert "resolved by an earlier load" in report["findings"][0]["title"]
    assert_cured(here, report)
    assert rules_of(here.check("python", "good.py")) == []


def test_two_libraries_in_one_directory_are_one_cause(here):
    here.library("lib/liba.so.1", "int a(void) { return 0; }")
    here.library("lib/libb.so.1", "int b(void) { return 0; }")
    here.compile("app", "int a(void), b(void); int main(void) { return a() + b(); }", "lib/liba.so.1", "lib/libb.so.1")

    report = here.check("./app")

    assert rules_of(report) == [("unreachable-library", "error")]
    assert_cured(here, report)


def test_a_copy_brings_the_directories_that_it_needs_in_its_turn(here):
    here.library("two/lib/libb.so.1", "int b(void) { return 0; }")
    here.library("one/lib/liba.so.1", "int b(void); int a(void) { return b(); }", "two/lib/libb.so.1")
    here.compile("app", "int a(void); int main(void) { return a(); }", "one/lib/liba.so.1", "-Wl,-rpath-link,two/lib")

    assert_cured(here, here.check("./app"))


def test_a_fix_after_which_the_import_still_fails_is_not_offered(here):
    here.library("lib/libdep.so.1", "#include <stdlib.h>\n__attribute__((constructor)) void dep(void) { abort(); }")
    here.write("train.py", LOADS.format("libdep.so.1"))

    report = here.check("python", "train.py")

    assert rules_of(report) == [("unreachable-library", "error")]
    assert [fix for fix in report["findings"][0]["fixes"] if fix["command"]] == []
    assert report["command"] is None


def test_a_missing_soname_link_is_mended_by_a_preload(here):
    here.library("lib/libk.so.1.2", "int k(void) { return 0; }", soname="libk.so.1")
    here.compile("app", "int k(void); int main(void) { return k(); }", "lib/libk.so.1.2")

    report = here.check("./app", LD_LIBRARY_PATH=f"{here.path}/lib")

    assert rules_of(report) == [("missing-library-link", "error")]
    assert_cured(here, report)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("LD_LIBRARY_PATH", "~/lib", "warning"),
        ("LD_LIBRARY_PATH", "/usr/lib:$LD_LIBRARY_PATH", "warning"),
        ("LD_LIBRARY_PATH", "{}/lib/file", "warning"),
        ("LD_LIBRARY_PATH", "{}/cuda/stubs", "warning"),
        ("PYTHONPATH", "~/lib", "warning"),
        ("LD_PRELOAD", "libnowhere.so", "warning"),
        ("PATH", "~/lib:{}/bin", "note"),
        ("LD_LIBRARY_PATH", "/nowhere::$ORIGIN/../lib:{}/lib", None),
        ("PYTHONPATH", "{}/lib/file", None),
    ],
)
@pytest.mark.thorough_variants
def test_search_path_entries(here, name, value, expected):
    here.write("lib/file", "")
    here.write("cuda/stubs/libcuda.so", "")

    report = here.check("env", f"{name}={value.format(here.path)}", "python", "-c", "pass")

    assert rules_of(report) == [("broken-search-path", expected)] * bool(expected)


def test_a_variable_that_nobody_has(here):
    here.write("train.py", 'import os\nos.environ.get("OUT", "out")\nos.environ["DATA"]\n')

    report = here.check("python", "train.py")

    assert rules_of(report) == [("missing-variable", "error")]
    assert (report["findings"][0]["subject"], report["findings"][0]["location"]["line"]) == ("DATA", 3)
    assert rules_of(here.check("python", "train.py", DATA="x")) == []


def test_a_variable_that_a_hop_drops_and_the_job_needs(here):
    here.write("train.py", 'import os\nos.environ["DATA"]\n')

    report = here.check("env", "-i", str(here.python), "train.py", DATA="a b")

    assert rules_of(report) == [("dropped-setting", "error")]
    assert_cured(here, report)


def test_a_credential_is_never_spelt_into_a_fix(here):
    here.write("train.py", 'import os\nos.environ["HF_TOKEN"]\n')

    report = here.check("env", "-i", str(here.python), "train.py", HF_TOKEN="hf_planted")

    assert rules_of(report) == [("dropped-setting", "error")]
    assert "hf_planted" not in str(report)
    assert report["command"] is None


def test_a_setting_that_is_removed_by_name_is_meant_to_be(here):
    assert rules_of(here.check("env", "-u", "UCX_TLS", "python", "-c", "pass", UCX_TLS="tcp")) == []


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
    assert_cured(here, report)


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


@pytest.mark.parametrize(("port", "expected"), [("99999", [("invalid-port", "warning")]), ("29517", [])])
def test_a_port_in_the_environment_is_judged_with_no_call_in_sight(here, port, expected):
    assert rules_of(here.check(MASTER_PORT=port)) == expected

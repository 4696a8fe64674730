"""Variables that a job lacks, that a launcher drops, or that hold a broken search path."""

import pytest

from tests.rules.support import assert_fixed
from tests.support.local import rules_of


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("LD_LIBRARY_PATH", "~/lib", "warning"),
        ("LD_LIBRARY_PATH", "/usr/lib:$LD_LIBRARY_PATH", "warning"),
        ("LD_LIBRARY_PATH", "{}/lib/file", "warning"),
        ("LD_LIBRARY_PATH", "{}/cuda/stubs", "warning"),
        ("PYTHONPATH", "~/lib", "warning"),
        ("LD_PRELOAD", "libnowhere.so", "warning"),
        ("PATH", "~/lib:{}-venv/bin", "note"),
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


def test_a_variable_that_a_launcher_drops_and_the_job_needs(here):
    here.write("train.py", 'import os\nos.environ["DATA"]\n')

    report = here.check("env", "-i", str(here.python), "train.py", DATA="a b")

    assert rules_of(report) == [("dropped-setting", "error")]
    assert_fixed(here, report)


def test_a_credential_is_never_spelt_into_a_fix(here):
    here.write("train.py", 'import os\nos.environ["HF_TOKEN"]\n')

    report = here.check("env", "-i", str(here.python), "train.py", HF_TOKEN="hf_planted")

    assert rules_of(report) == [("dropped-setting", "error")]
    assert "hf_planted" not in str(report)
    assert report["command"] is None


def test_a_setting_that_is_removed_by_name_is_meant_to_be(here):
    assert rules_of(here.check("env", "-u", "UCX_TLS", "python", "-c", "pass", UCX_TLS="tcp")) == []

"""The lines with which a test run ends."""

from tests.conftest import count_skips


def test_skips_are_counted_by_the_kind_of_reason():
    reasons = ["needs root", "not installed: zsh", "not installed: tcsh, zsh"]

    assert count_skips(reasons) == ["    2  not installed: tcsh, zsh", "    1  needs root"]

"""The one parser of counts, and the launchers for which 0 means their default."""

import pytest

from rankdoctor.launch.mpi.hosts import Host, host_list
from rankdoctor.text.counts import leading_count, parse_count


@pytest.mark.parametrize(("text", "count"), [("0", 0), ("08", 8), (16, 16), ("9" * 9, 999_999_999)])
def test_a_count_is_parsed(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", [None, True, "", "-1", "2-4", "4\n", "1.0", "\u0663", "9" * 10])
def test_anything_else_is_no_count(text):
    assert parse_count(text) is None


def test_the_leading_count_of_a_range():
    assert [leading_count(text) for text in ("2-4", "x2", None)] == [2, 0, 0]


def test_zero_slots_in_a_host_list_are_left_to_the_launcher():
    assert host_list("a:0,b:2,c") == [Host("a", None), Host("b", 2), Host("c", 1)]

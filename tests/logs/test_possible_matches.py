"""A line that only resembles an error does not fail a job."""

from tests.logs.support import explained


def test_a_log_that_stops_on_a_possible_match_with_no_word_of_an_error():
    assert explained("reading the grid\nsst: records written = 1\nssh: records written = 1\n").verdict == "pass"

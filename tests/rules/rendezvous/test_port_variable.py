"""MASTER_PORT is judged even where no call to it is seen."""

import pytest

from tests.support.local import rules_of


@pytest.mark.parametrize(("port", "expected"), [("99999", [("invalid-port", "warning")]), ("29517", [])])
def test_a_port_in_the_environment_is_judged_with_no_call_in_sight(here, port, expected):
    assert rules_of(here.check(MASTER_PORT=port)) == expected

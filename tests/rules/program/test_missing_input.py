"""The file after a launch line's `<`."""

import pytest

from tests.support.local import rules_of


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("python -c pass < absent.in", [("missing-input", "error")]),
        ("cd bin\npython -c pass < train.py > log", [("missing-input", "error")]),
        ("python -c pass < train.py", []),
        ("echo 1 > made.in\npython -c pass < made.in", []),
        ("python -c pass < $(mktemp)", []),
    ],
)
def test_standard_input(here, lines, expected):
    here.write("train.py", "")
    here.write("job.sh", f"#!/bin/bash\n{lines}\n")

    assert rules_of(here.check("bash", "job.sh")) == expected

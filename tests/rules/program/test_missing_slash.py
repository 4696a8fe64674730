"""An absolute path that is written as a relative one, compared with the real script."""

import pytest

from tests.support.local import rules_of


@pytest.mark.parametrize(
    ("before", "argument", "fails"),
    [
        ("", "{relative}/in.txt", True),
        ("", "/{relative}/in.txt", False),
        ("mkdir -p {relative}; cp in.txt {relative}", "{relative}/in.txt", False),
        ("cd /", "{relative}/in.txt", False),
    ],
)
def test_an_argument_without_its_first_slash(here, before, argument, fails):
    here.write("in.txt", "")
    here.write("fit.py", "import sys\nopen(sys.argv[1])\n")
    text = f"#!/bin/bash\n{before}\npython {here.path}/fit.py {argument}\n"
    here.write("job.sh", text.format(relative=str(here.path).lstrip("/")))

    assert rules_of(here.check("bash", "job.sh")) == ([("missing-slash", "warning")] if fails else [])
    assert (here.run("bash", "job.sh").returncode != 0) == fails

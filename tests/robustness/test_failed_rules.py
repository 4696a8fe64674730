"""A failure inside one rule costs that rule alone, in every command that judges."""

import json
import sys

import pytest

WITH_A_BROKEN_RULE = """\
import importlib, sys
from rankdoctor.cli import main

def judge(context):
    yield from ()
    raise KeyError("planted")

for name in ("hosts.low_memlock", "slurm.unawaited_launch"):
    importlib.import_module(f"rankdoctor.rules.{name}").judge = judge
main()
"""


def broken(here, *arguments):
    return here.run(sys.executable, "-c", WITH_A_BROKEN_RULE, *arguments)


@pytest.mark.parametrize(
    ("command", "failed", "others"),
    [
        (["lint", "."], "unawaited-launch", "invalid-directive"),
        (["check", "--", "python", "-c", "import absent"], "low-memlock", "missing-package"),
        (["report", "snapshot"], "low-memlock", "missing-package"),
        (["explain", "--job", "a.sh", "a.log"], "unawaited-launch", "python-module-missing"),
        (["explain", "--here", "a.log"], "low-memlock", "missing-package"),
    ],
    ids=["lint", "check", "report", "job", "here"],
)
def test_the_other_findings_are_reported(here, command, failed, others):
    here.write("a.sh", "#!/bin/bash\n#SBATCH nodes=2\nsrun ./a\n")
    here.write("a.log", "Traceback (most recent call last):\nModuleNotFoundError: No module named 'absent'\n")
    if "snapshot" in command:
        here.rankdoctor("check", "--save", "snapshot", "--", "python", "-c", "import absent")

    done = broken(here, command[0], "--format", "json", *command[1:])

    report = json.loads(done.stdout)
    assert (done.returncode, report["findings"][0]["rule"]) == (70, others)
    (gap,) = (each for each in report["unchecked"] if "planted" in each["why"])
    assert failed in gap["what"] and gap["required"]


def test_run_still_launches_the_job(here):
    done = broken(here, "run", "--", "python", "-c", "print('ran')")

    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "`low-memlock`" in done.stderr

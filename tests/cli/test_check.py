"""The command's contract: exit statuses, JSON, the manual pages, and what reaches a terminal."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

from rankdoctor.render.hosts import folded, ranges
from rankdoctor.render.json import schema
from tests.cluster.hosts import wait_until

SCHEMA = files("rankdoctor").joinpath("report.schema.json").read_text()
BROKEN = ("python", "-c", 'import os; os.environ["RANK"]')
WARNED = ("env", "LD_LIBRARY_PATH=~/lib", "python", "-c", "pass")


def test_the_shipped_schema_is_that_of_the_report():
    assert schema() == SCHEMA, "run `make schema`"


@pytest.mark.parametrize(
    ("command", "options", "verdict"),
    [
        ((), (), "pass"),
        (BROKEN, (), "fail"),
        (BROKEN, ("--ignore", "missing-rank-variable"), "pass"),
        (WARNED, (), "pass"),
        (WARNED, ("--strict",), "fail"),
        (("env", "--frobnicate", "python"), (), "incomplete"),
        ((), ("--import", "absent"), "fail"),
        (("python", "-c", "pass"), ("--timeout", "0.001"), "incomplete"),
    ],
)
def test_a_report_has_its_verdict_and_fits_the_schema(here, command, options, verdict):
    report = here.check(*command, options=options)

    assert report["verdict"] == verdict
    jsonschema.validate(report, json.loads(SCHEMA))


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (("check", "--ignore", "nonsense"), "no rule 'nonsense'"),
        (("check", "--import", "a;b"), "not a module name"),
        (("check", "--timeout", "0"), "--timeout"),
        (("check", "--output", "nowhere/report"), "cannot be created"),
        (("check", "--", "ssh", "-p"), "lacks its value"),
        (("check", "--hosts", "n[1-20000000]"), "at most 16384"),
        (("check", "--hosts", "r[1-200]n[1-200]"), "at most 16384"),
        (("check", "--hosts", "n[1-"), "not a valid node set"),
        (("check", "--hosts=-oProxyCommand=x"), "not a valid host name"),
        (("check", "--hosts", "a", "--", "mpirun", "x"), "chooses its own hosts"),
        (("rules", "unreachable"), "unreachable-host"),
    ],
)
def test_bad_usage_is_named(here, argv, words):
    result = here.rankdoctor(*argv)

    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_the_report_goes_to_a_file_if_asked(here):
    result = here.rankdoctor("check", "--output", "report.txt", "--", *BROKEN)

    assert (result.returncode, result.stdout) == (1, "")
    assert (here.path / "report.txt").read_text().startswith("error[missing-rank-variable]: the job reads `RANK`")


def test_colour_is_for_a_terminal_and_the_users_text_never_acts_on_it(here):
    name = "a\x1b]0;title\x07\udcff.py"
    reader, terminal = pty.openpty()
    subprocess.run([sys.executable, "-m", "rankdoctor", "check", "python", name], stdout=terminal, env=here.env)
    shown = os.read(reader, 65536).decode()

    assert "\x1b[31m" in shown
    assert "\x1b" not in re.sub(r"\x1b\[\d+m", "", shown)
    assert "\x1b" not in here.rankdoctor("check", "python", name).stdout


@pytest.mark.parametrize("ending", ["--timeout", signal.SIGTERM, signal.SIGINT])
@pytest.mark.thorough_variants
def test_a_launcher_that_hangs_is_ended_with_all_that_it_started(here, ending):
    here.write(".profile", "setsid sleep 600 & echo $! > pid.new; mv pid.new pid; wait\n")
    argv = ["check", "--timeout", "3" if ending == "--timeout" else "100", "--", "bash", "-lc", "python -c pass"]
    with subprocess.Popen([sys.executable, "-m", "rankdoctor", *argv], env=here.env, cwd=here.path) as check:
        wait_until((here.path / "pid").exists, "the login shell has started")
        if ending != "--timeout":
            check.send_signal(ending)

    assert check.returncode == (3 if ending == "--timeout" else 128 + ending)
    command = Path("/proc", (here.path / "pid").read_text().strip(), "cmdline")
    wait_until(lambda: not command.exists() or not command.read_bytes(), "the sleep has ended", patience=5)


def test_hosts_and_ranks_fold():
    assert folded(["gpu04", "gpu02", "gpu03", "login"]) == "gpu[02-04],login"
    assert folded(["10.0.0.1", "::1"]) == "10.0.0.1,::1"
    assert ranges([8, 0, 1, 2, 3]) == "0-3,8"


def test_the_jobs_pythonpath_does_not_reach_rankdoctors_own_imports(here):
    for name in ("json", "zlib", "click", "msgspec"):
        here.write(f"{name}.py", "open('ran', 'w')\n")
    before = here.files()

    assert here.check("python", "-c", "pass", PYTHONPATH=str(here.path))["verdict"] == "pass"
    assert here.files() == before

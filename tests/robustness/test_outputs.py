"""What is written is whole, keeps what the file had, and never takes the place of an input."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.support import require

RANKDOCTOR = f"{shlex.quote(sys.executable)} -m rankdoctor"
BROKEN = "#!/bin/bash\n#SBATCH nodes=2\nsrun ./a\n"
CORRECTED = BROKEN.replace("nodes", "--nodes")


def shell(here, text):
    return here.run("bash", "-c", f'rankdoctor() {{ {RANKDOCTOR} "$@"; }}\n{text}')


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    "command",
    [
        "lint jobs/a.sh --fix --output jobs/a.sh",
        "lint jobs --fix --output hard-link",
        "lint - --output symbolic-link <jobs/a.sh",
        "lint jobs --output rankdoctor.toml",
        "explain logs/a.log --output logs/../logs/a.log",
        "explain logs --output logs/a.log",
        "check --output train.py -- python train.py",
        "check --output settings.sh -- bash launch.sh",
        "check --save helper.py -- python train.py",
        "run --output train.py -- python train.py",
        slow("explain logs --job jobs/a.sh --output hard-link"),
        slow("check --output helper.py -- bash launch.sh"),
        slow("check --save launch.sh -- bash launch.sh"),
        slow("lint jobs/a.sh --output /dev/stdout >>jobs/a.sh"),
    ],
)
def test_an_input_is_not_overwritten(here, command):
    os.link(here.write("jobs/a.sh", BROKEN), here.path / "hard-link")
    os.symlink("jobs/a.sh", here.path / "symbolic-link")
    here.write("rankdoctor.toml", "strict = true\n")
    here.write("logs/a.log", "Segmentation fault (core dumped)\n")
    here.write("train.py", "import helper\n")
    here.write("helper.py", "import os\n")
    here.write("settings.sh", "export A=1\n")
    here.write("launch.sh", "source ./settings.sh\npython train.py\n")
    here.env["XDG_CACHE_HOME"] = str(here.path.parent / "cache")
    before = here.files()

    done = shell(here, f"rankdoctor {command}")

    assert done.returncode == 2 and "is an input of this command" in done.stderr, done.stderr
    assert here.files() == before


def test_run_goes_on_where_its_report_cannot_be_written(here):
    here.write("train.py", "import helper\nprint('trained')\n")
    helper = here.write("helper.py", "import os\n")

    spared = here.rankdoctor("run", "--output", "helper.py", "--", "python", "-B", "train.py")
    stopped = here.rankdoctor("run", "--output", "/dev/full", "--", "python", "-c", "print('ran'); import absent")

    assert (spared.returncode, spared.stdout, helper.read_text()) == (0, "trained\n", "import os\n")
    assert (stopped.returncode, stopped.stdout) == (125, "") and "missing-package" in stopped.stderr


def test_an_earlier_report_among_the_inputs_is_replaced(here):
    here.write("a.sh", BROKEN)
    report = here.write("report.json", "an earlier one")

    for _ in range(2):
        assert here.rankdoctor("lint", ".", "--format", "json", "--output", "report.json").returncode == 1
        assert json.loads(report.read_text())["files"] == ["a.sh"]


@pytest.mark.parametrize(
    "command",
    [
        "{ echo first; LINT --output /dev/stdout; echo last; } >out",
        "{ echo first; LINT --output >(cat); wait $!; echo last; } | cat >out",
        "mkfifo pipe; { echo first; cat pipe; echo last; } >out & LINT --output pipe; wait",
        "{ echo first; LINT --output /dev/null </dev/null; LINT --output -; echo last; } >out",
    ],
)
def test_streams_are_written_as_they_are(here, command):
    here.write("a.sh", CORRECTED)

    done = shell(here, command.replace("LINT", "rankdoctor lint a.sh"))

    assert (done.returncode, done.stderr) == (0, "")
    assert (here.path / "out").read_text() == "first\npass: no fault found; looked at a.sh\nlast\n"


@pytest.mark.parametrize("is_linked", [False, True])
def test_fix_keeps_links_mode_and_attributes(here, is_linked):
    script = here.write("a.sh", BROKEN, mode=0o2750)
    os.setxattr(script, "user.origin", b"kept")
    if is_linked:
        os.link(script, here.path / "b.sh")

    assert here.rankdoctor("lint", "--fix", "a.sh").returncode == 0

    assert {path.read_text() for path in here.path.glob("*.sh")} == {CORRECTED}
    assert (script.stat().st_mode & 0o7777, script.stat().st_nlink) == (0o2750, 1 + is_linked)
    assert os.getxattr(script, "user.origin") == b"kept"


@pytest.mark.parametrize("link", [":", "ln a.sh b.sh; ln report copy"])
def test_a_full_disk_loses_nothing(here, link):
    require.root()
    require.programs("unshare", "mount")
    page = os.sysconf("SC_PAGESIZE")
    faults = "".join(f"#SBATCH --ntasks_per_node={number}\n" for number in range(1, 41))
    script = here.write("a.sh", BROKEN.ljust(page, "#"))
    here.write("many.sh", f"#!/bin/bash\n{faults}srun ./a\n")
    steps = f"""
        mkdir disk; mount -t tmpfs -o size={4 * page} tmpfs disk; cd disk
        cp ../a.sh .; echo earlier >report; {link}; cat /dev/zero >filler 2>/dev/null
        {RANKDOCTOR} lint --fix a.sh >&2; echo $?
        {RANKDOCTOR} lint ../many.sh --format html --output report; echo $?
        cat report a.sh; ls -A | grep partial
    """

    done = here.run("unshare", "--mount", "bash", "-c", steps)

    assert done.stdout == f"2\n2\nearlier\n{script.read_text()}"
    assert done.stderr.count("No space left on device") == 2


@pytest.mark.parametrize(
    "command",
    [
        "lint a.sh >/dev/full",
        "lint a.sh >&-",
        "lint a.sh --diff >/dev/full",
        "lint a.sh --diff >&-",
        "rules >/dev/full",
        "rules >&-",
        "--help >/dev/full",
    ],
)
def test_a_full_or_closed_standard_output_gets_a_message(here, command):
    here.write("a.sh", BROKEN)

    done = shell(here, f"rankdoctor {command}")

    assert done.returncode == 2
    assert done.stderr.startswith("Error: cannot write to standard output") and done.stderr.count("\n") == 1


def test_the_exit_status_tells_where_the_message_cannot_be_written_either(here):
    here.write("a.sh", CORRECTED)

    assert shell(here, "rankdoctor lint a.sh >/dev/full 2>&1").returncode == 2


def test_a_pipe_with_no_reader_is_not_taken_for_a_verdict(here):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "rankdoctor", "lint", here.write("a.sh", CORRECTED)]

    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)

    assert (done.returncode, done.stderr) == (2, "Error: cannot write to standard output: Broken pipe\n")

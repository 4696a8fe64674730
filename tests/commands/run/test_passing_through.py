"""Under `run`, a job meets what it would have met alone, whatever happens to rankdoctor."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.cluster.hosts import wait_until

# Most tests are not about the check, and replace it. `fault` is a statement that they run in its place.
STANDING_IN = """\
import os, sys, time
from rankdoctor.cli import main
from rankdoctor.commands.run import decision

def checked(command, options):
    {fault}
    return command

decision._check_and_choose, decision._OVERTIME = checked, 0.2
main()
"""
COUNTS_SIGNALS = """\
import os, signal, sys
wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), *map(os.isatty, (0, 1, 2)), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    if number != signal.SIGWINCH:
        print(number.name, flush=True)
    elif os.get_terminal_size(1) == (132, 50) and not os.environ.get("TOLD"):
        print(os.environ.setdefault("TOLD", "resized"), flush=True)
sys.exit(7)
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
OUT_OF_MEMORY = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"


def under_run(*command, fault="pass", options=()):
    return [sys.executable, "-c", STANDING_IN.format(fault=fault), "run", *options, "--", *command]


def finished(argv, **how):
    return subprocess.run(argv, **{"capture_output": True, "timeout": 60, **how})


@contextlib.contextmanager
def started(argv, **how):
    with subprocess.Popen(argv, **{**PIPES, "start_new_session": True, **how}) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def state(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return "Z"


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_bytes_environment_open_files_and_dispositions_are_the_job_s_own(tmp_path):
    data = bytes(range(256)) * 20_000
    job = ["sh", "-c", "cat; { env; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; } >&2"]
    shell = ["sh", "-c", 'trap "" HUP; exec "$@" 5</dev/null', "sh"]

    alone, under = (finished([*shell, *argv], input=data, env={"A": "1"}) for argv in (job, under_run(*job)))

    assert (under.returncode, under.stdout == data, under.stderr) == (0, True, alone.stderr)


def test_an_error_stops_the_launch_with_its_report_on_standard_error(tmp_path):
    (tmp_path / "train.py").write_text("open('ran', 'w')\nimport absent\n")
    run = [sys.executable, "-m", "rankdoctor", "run", "--format=json", "--"]

    stopped = finished([*run, sys.executable, "train.py"], cwd=tmp_path, text=True)

    assert (stopped.returncode, stopped.stdout, (tmp_path / "ran").exists()) == (125, "", False)
    assert json.JSONDecoder().raw_decode(stopped.stderr)[0]["findings"][0]["rule"] == "missing-package"


@pytest.mark.parametrize("fault", ["pass", "return None"])
def test_a_program_that_cannot_start_has_a_shell_s_status(fault):
    results = [finished(under_run(program, fault=fault)) for program in ("no-such-program", "/etc/passwd")]

    assert [each.returncode for each in results] == [127, 126]
    assert not any(b"from its output" in each.stderr for each in results)


@pytest.mark.parametrize("to_file", [False, True])
def test_a_failure_is_explained_after_the_job_s_own_output(tmp_path, to_file):
    log = tmp_path / "log"
    log.write_text("ImportError: libold.so.1: cannot open shared object file: No such file or directory\n")
    job = ["sh", "-c", f"seq 20000; echo '{OUT_OF_MEMORY}' >&2; echo last; kill -ABRT $$"]

    with log.open("a") as file:
        sink = file if to_file else subprocess.PIPE
        result = finished(under_run(*job), capture_output=False, stdout=sink, stderr=subprocess.STDOUT, cwd=tmp_path)

    own, _, explained = (log.read_bytes() if to_file else result.stdout).decode().partition("rankdoctor: ")
    assert result.returncode == -signal.SIGABRT
    assert own.endswith(f"20000\n{OUT_OF_MEMORY}\nlast\n")
    assert ("cuda-out-of-memory" in explained, "libold" in explained) == (True, False)


def test_a_job_that_is_killed_without_a_word_is_explained_by_its_signal():
    result = finished(under_run("sh", "-c", "kill -KILL $$"))

    assert result.returncode == -signal.SIGKILL
    assert b"error[system-killed]" in result.stderr


@pytest.mark.parametrize("fault", ["raise KeyError('bug')", "os.kill(os.getpid(), 9)", "time.sleep(600)"])
def test_a_check_that_fails_or_hangs_does_not_stop_the_job(fault):
    result = finished(under_run("echo", "ran", fault=fault, options=["--timeout=0.2"]))

    assert (result.returncode, result.stdout) == (0, b"ran\n")
    assert b"launching unchecked" in result.stderr


def test_a_signal_during_the_check_launches_nothing():
    with started(under_run("echo", "ran", fault="print('checking', flush=True); time.sleep(600)")) as run:
        assert run.stderr.readline() == b"checking\n"
        run.terminate()

        assert (run.stdout.read(), run.wait(30)) == (b"", -signal.SIGTERM)


def test_each_signal_reaches_the_job_once_and_its_helpers_may_die():
    with started(under_run(sys.executable, "-c", COUNTS_SIGNALS)) as run:
        job = int(run.stdout.readline().split()[0])
        for send, number in ((os.kill, signal.SIGUSR1), (os.killpg, signal.SIGINT), (os.kill, signal.SIGINT)):
            send(run.pid, number)
            assert run.stdout.readline().decode() == f"{number.name}\n"
            wait_until(lambda: "sigtimedwait" in Path(f"/proc/{run.pid}/wchan").read_text(), "it waits again")
        for helper in set(children(run.pid)) - {job}:
            os.kill(helper, signal.SIGKILL)
        # By the second, what has taken the relay's place has met an empty pipe.
        for number in (signal.SIGUSR2, signal.SIGUSR1):
            run.send_signal(number)
            assert run.stdout.readline().decode() == f"{number.name}\n"
        run.terminate()

        assert (run.stdout.read(), run.stderr.read(), run.wait(30)) == (b"", b"", 7)


def test_sigkill_ends_the_job_as_it_would_have_and_what_that_started_can_still_write():
    with started(under_run("sh", "-c", "exec 3<&0; (read l <&3; echo $l) & echo $$; wait")) as run:
        job = int(run.stdout.readline())
        run.kill()
        wait_until(lambda: state(job) == "Z", "the job is killed")

        assert run.communicate(b"late\n", 30)[0] == b"late\n"


def test_a_process_that_outlives_the_job_does_not_hold_up_its_status():
    with started(under_run("sh", "-c", "exec 3<&0; (read l <&3; echo $l) & echo early")) as run:
        assert run.wait(30) == 0
        assert run.communicate(b"late\n", 30)[0] == b"early\nlate\n"


def test_a_closed_pipe_is_the_job_s_to_meet():
    with started(under_run("yes")) as run:
        run.stdout.read(10)
        run.stdout.close()

        assert (run.wait(30), run.stderr.read()) == (-signal.SIGPIPE, b"")


def test_on_a_terminal_the_job_has_one_with_its_size_and_keys():
    master, slave = os.openpty()
    # An interactive shell in miniature: the job's group is in the foreground, and it is told of a stop.
    shell = ["setsid", "--ctty", "bash", "-mc", '"$@"; echo stopped $?; fg >/dev/null; echo ended $?', "bash"]
    terminal = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": False}
    with started([*shell, *under_run(sys.executable, "-c", COUNTS_SIGNALS)], **terminal), open(master, "r+b", 0) as tty:
        os.close(slave)
        job, *are_terminals = tty.readline().split(b" ")
        assert are_terminals == [b"True", b"True", b"True\r\n"]
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
        assert tty.readline() == b"resized\r\n"
        tty.write(b"\x03")
        assert tty.readline().replace(b"^C", b"") == b"SIGINT\r\n"
        tty.write(b"\x1a")
        assert next(line for line in tty if line.startswith(b"stopped")) == b"stopped 148\r\n"
        os.kill(int(job), signal.SIGTERM)

        assert tty.readline() == b"ended 7\r\n"


@pytest.mark.parametrize(
    "command",
    [
        """python3 <(echo 'print("ran")')""",
        "bash <(echo echo ran)",
        "bash /dev/stdin <<<'echo ran'",
        "/dev/fd/7 ran 7</bin/echo",
    ],
)
def test_a_script_that_the_job_inherits_is_left_for_it_to_read(command, tmp_path):
    done = finished(["bash", "-c", f'"$0" -m rankdoctor run -- {command}', sys.executable], cwd=tmp_path, text=True)

    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert "an open file of the calling shell" in done.stderr


def test_the_job_keeps_a_home_that_rankdoctor_s_python_is_told_to_ignore(tmp_path):
    command = [sys.executable, "-E", "-m", "rankdoctor", "run", "--", "printenv", "PYTHONHOME"]

    done = finished(command, env={**os.environ, "PYTHONHOME": str(tmp_path)}, text=True)

    assert (done.returncode, done.stdout) == (0, f"{tmp_path}\n"), done.stderr

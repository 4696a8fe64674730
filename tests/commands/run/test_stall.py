"""`run --stall` puts the evidence of a hang into the log, and leaves the job alone."""

import json
import math
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rankdoctor.cli import run as cli
from rankdoctor.commands.run.stall import Schedule
from tests.cluster.hosts import wait_until
from tests.commands.inspect.sampling import jobs
from tests.commands.run.test_passing_through import children, finished, started, under_run

# These replace the inspection, where a test is about when it happens. `{}` is the statement that runs in its place.
INSPECTS = (
    "from rankdoctor.commands.run import stall; from rankdoctor.model.report import Report;"
    "stall._Watcher._take_report = lambda _: {}\n"
)
HUNG = "Report(verdict='fail', made_by='inspect', summary='the job is hung', outcome='running')"


def watched(script, inspection=HUNG, options=()):
    argv = under_run("sh", "-c", script, options=["--stall=1s", *options])
    argv[2] = INSPECTS.format(inspection) + argv[2]
    return argv


def read_until(stream, text):
    seen = b""
    while text not in seen:
        data = os.read(stream, 1 << 16)
        assert data, seen
        seen += data
    return seen


def test_a_job_with_many_pauses_is_inspected_ever_more_rarely():
    schedule, lengths = Schedule(90), []
    for _ in range(1000):
        if schedule.due <= 600:
            lengths.append(schedule.due)
            schedule.note_inspection(schedule.due, is_hung=False)
        schedule.note_output()
    assert lengths == [90, 90, 90, 180, 360]


def test_a_silence_is_inspected_again_only_until_a_hang_is_found():
    schedule = Schedule(90)
    schedule.note_inspection(100, is_hung=False)
    assert (schedule.due, schedule.is_repeat) == (400, True)
    schedule.note_inspection(400, is_hung=True)
    assert schedule.due == math.inf


@pytest.mark.parametrize("duration", ["", "0", "0.5s", "-1", "10 m", "1d", "nan", "1e9"])
def test_a_bad_duration_launches_nothing(duration):
    result = CliRunner().invoke(cli.run, ["--stall", duration, "--", "true"])
    assert (result.exit_code, "such as 90s" in result.output) == (2, True)


@pytest.mark.thorough_variants
@pytest.mark.parametrize("open_pair", [os.pipe, os.openpty])
def test_each_silence_is_reported_once_through_a_relay(open_pair):
    reader, writer = open_pair()
    with started(watched("read _; echo step; read _; exit 7"), stdout=writer, stderr=writer) as run:
        os.close(writer)
        for expected in (b"no output for", b"step"):
            seen = read_until(reader, b"the job is hung")
            assert (expected in seen, seen.count(b"no output for")) == (True, 1)
            os.write(run.stdin.fileno(), b"\n")
        assert run.wait(60) == 7
    os.close(reader)


def test_the_report_in_the_job_s_file_starts_no_new_silence(tmp_path):
    log = tmp_path / "log"
    script = "until grep -q 'is hung' log; do sleep 0.1; done; sleep 2"
    with log.open("w") as file:
        subprocess.run(watched(script), stdout=file, stderr=file, cwd=tmp_path, check=True, timeout=60)
    assert log.read_text().count("no output for") == 1


def test_a_job_that_keeps_writing_is_not_inspected():
    result = finished(watched("for n in $(seq 20); do printf . >&2; sleep 0.1; done"))
    assert (result.returncode, result.stderr) == (0, b"." * 20)


@pytest.mark.thorough_variants
@pytest.mark.parametrize("fault", ["time.sleep(600)", "1 / 0", "os.kill(os.getppid(), 9)", "os.killpg(0, 9)"])
def test_a_fault_in_the_inspection_does_not_reach_the_job(fault):
    with started(watched("read _; echo done", f"(print('inspecting'), {fault})")) as run:
        read_until(run.stderr.fileno(), b"inspecting")
        output, _ = run.communicate(b"\n", timeout=30)
    assert (run.returncode, output) == (0, b"done\n")


def test_nothing_outlives_a_killed_run():
    with started(watched("read _", "(print('inspecting'), time.sleep(600))")) as run:
        read_until(run.stderr.fileno(), b"inspecting")
        assert any(children(child) for child in children(run.pid))
        run.send_signal(signal.SIGKILL)
        # The pipes end only once every process that holds them has gone.
        run.communicate(timeout=30)


def test_the_file_has_the_last_report_and_how_the_job_ended(tmp_path):
    report = tmp_path / "report.json"
    with started(watched("read _", options=["--format=json", f"--output={report}"])) as run:
        read_until(run.stderr.fileno(), b"the job is hung")
        wait_until(report.exists, "the report is written")
        assert json.loads(report.read_text())["outcome"] == "running"
        run.communicate(b"\n", timeout=60)
    written = json.loads(report.read_text())
    assert (written["summary"], written["outcome"]) == ("the job is hung", "succeeded")


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    ("ending", "outcome"),
    [("pass", "succeeded"), ("exit(3)", "failed"), ("os.kill(os.getppid(), 15); signal.pause()", "cancelled")],
)
def test_the_check_s_report_gets_the_outcome(tmp_path, ending, outcome):
    program = f"import json, os, signal; print(json.load(open('report'))['outcome'], flush=True); {ending}"
    run = [sys.executable, "-m", "rankdoctor", "run", "--format=json", "--output=report", "--"]
    result = finished([*run, sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert (result.stdout, json.loads((tmp_path / "report").read_text())["outcome"]) == ("pending\n", outcome)


def test_the_report_lists_the_attempts_of_a_job_that_recovered(tmp_path):
    lines = ["failed (exitcode: 1) local_rank: 0 (pid: 7)", *(f"step {step} loss 0.5" for step in range(5))]
    run = [sys.executable, "-m", "rankdoctor", "run", "--format=json", "--output=report", "--"]
    finished([*run, "printf", "%s\\n", *lines], cwd=tmp_path, text=True)

    attempts = json.loads((tmp_path / "report").read_text())["attempts"]
    assert [(each["outcome"], each["line"]) for each in attempts] == [("failed", 1), ("succeeded", 2)]


def await_report(cluster, patience=120):
    log = cluster.path("/shared/log")
    wait_until(lambda: log.exists() and "looked at" in log.read_text(), "the report is in the log", patience)
    return log.read_text()


def prepare(cluster):
    cluster.write("job.py", jobs.PYTHON_PROGRAM)
    cluster.write("job.c", jobs.MPI_PROGRAM)
    cluster.write("wrap.sh", '#!/bin/sh\n"$@"\nexit $?\n', mode=0o755)


def submit(cluster, line, *options):
    prepare(cluster)
    sbatch = ["sbatch", "--parsable", "-N2", "--ntasks-per-node=2", "--output=log", *options]
    return cluster.must([*sbatch, f"--wrap={line}"]).strip()


STOPS = "python3 /shared/job.py stop plain"


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    "line", [f"rankdoctor run --stall 3s -- srun {STOPS}", f"srun rankdoctor run --stall 10s -- {STOPS}"]
)
def test_a_stopped_rank_is_named_in_the_batch_log(slurm_cluster, line):
    job = submit(slurm_cluster, line)
    log = await_report(slurm_cluster)
    assert "error[stopped-rank]: rank 2 is stopped" in log, log
    assert (log.count("no output for"), "looked at 4 ranks" in log) == (2, True), log
    assert slurm_cluster.must(["squeue", "--noheader", "--format=%T", f"--jobs={job}"]).strip() == "RUNNING"


@pytest.mark.thorough
def test_an_array_task_is_inspected_before_its_time_limit(slurm_cluster):
    job = submit(slurm_cluster, f"rankdoctor run --stall 1h -- srun {STOPS}", "--time=1", "--array=3")
    log = await_report(slurm_cluster, 60)
    assert ("Slurm's time limit is" in log, "rank 2 is stopped" in log) == (True, True), log
    inspected = slurm_cluster.run(["rankdoctor", "inspect", "--format=json", "--seconds=0.5", f"{job}_3"])
    first = json.loads(inspected.stdout)["findings"][0]
    assert (first["rule"], first["ranks"]) == ("stopped-rank", [2])


@pytest.mark.thorough
@pytest.mark.parametrize("launcher", ["openmpi", "torchrun"])
def test_a_sleeping_rank_is_named_behind_a_pipe(cluster, launcher):
    prepare(cluster)
    line = jobs.launch_line(cluster, launcher, "sleep")
    cluster.must(f"setsid sh -c 'rankdoctor run --stall 5s -- {line} 2>&1 | cat >log' &>/dev/null &")
    log = cluster.path("/shared/log")
    wait_until(lambda: log.exists() and "is hung" in log.read_text(), "the hang is in the log", 300)
    assert "error[stuck-rank]: rank 2 is sleeping" in log.read_text()

"""What Slurm 22.05 cannot show: the formats of newer releases, reused ids, and commands that misbehave.

The rows are written by hand after the printing code of Slurm 26.05 (src/squeue/print.c, src/sacct/print.c).
"""

import os
import re
import time
from pathlib import Path

import pytest

from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered
from rankdoctor.launch.slurm.client.logs import find_logs
from rankdoctor.launch.slurm.client.lookup import find_job
from rankdoctor.model.slurm_job import ExitStatus

UID = str(os.getuid())
NEW_FIELDS = "SubmitLine FailedNode StdOut StdErr Restarts SLUID"
QUEUED = {
    "JobID": "70",
    "ArrayJobID": "70",
    "ArrayTaskID": "N/A",
    "HetJobID": "N/A",
    "UserID": UID,
    "UserName": "kim",
    "Name": "train",
    "Partition": "gpu",
    "State": "FAILED",
    "SubmitTime": "1000",
    "StartTime": "1010",
    "EndTime": "1100",
    "NodeList": "n[1-2]",
    "BatchHost": "n1",
    "BatchFlag": "1",
    "RestartCnt": "0",
}
RECORDED = {
    "JobID": "70",
    "JobIDRaw": "70",
    "JobName": "train",
    "User": "kim",
    "UID": UID,
    "State": "FAILED",
    "Submit": "1000",
    "Start": "1010",
    "End": "1100",
    "NodeList": "n[1-2]",
    "ExitCode": "1:0",
    "SubmitLine": "sbatch job.sh",
}


class Transcript(Slurm):
    """Answers from tables, in whatever layout is asked for."""

    def __init__(self, queue=(), accounting=(), fields=NEW_FIELDS, texts=None):
        super().__init__(env={})
        self.tables = {"squeue": queue, "sacct": accounting}
        self.texts = {"sacct --helpformat": fields} | (texts or {})
        self.asked = []

    def ask(self, command, *arguments):
        line = " ".join([command, *arguments])
        self.asked.append(line)
        layout = re.search(r"--[fF]ormat=(\w\S*)", line)
        if not layout or "--steps" in line:
            return next((text for start, text in self.texts.items() if line.startswith(start)), "")
        fields = [field.partition(":")[0] for field in layout[1].split(",")]
        assert command != "sacct" or set(fields) & set(NEW_FIELDS.split()) <= set(
            self.texts["sacct --helpformat"].split()
        )
        rows = self.tables.get(command, ())
        return "".join("".join(row.get(field, "") + self.separator for field in fields) + "\n" for row in rows)


def logs_of(facts, directory):
    return [(os.path.relpath(log.path, directory), log.exists, log.source) for log in find_logs(facts, facts.jobs[0])]


def test_new_squeue_gives_exit_codes_as_pairs_and_gres_with_a_slash():
    row = QUEUED | {"exit_code": "0:9", "DerivedEC": "2:0", "tres-per-node": "gres/gpu:h100:8", "WorkDir": "/w"}
    (job,) = find_job("70", Transcript([row])).jobs

    assert (job.last.exit, job.last.worst_step_exit) == (ExitStatus(0, 9), ExitStatus(2))
    assert job.request.gres_per_node == {"gres/gpu": 8, "gres/gpu:h100": 8}
    assert job.stdout == "slurm-%j.out"


def test_new_scontrol_names_the_failed_node():
    shown = "JobId=70 JobName=train\n   JobState=NODE_FAIL Reason=NodeDown FailedNode=n2 Dependency=(null)\n"
    slurm = Transcript([QUEUED | {"State": "NODE_FAIL"}], texts={"scontrol show job": shown})

    assert find_job("70", slurm).jobs[0].last.failed_node == "n2"


def test_new_accounting_gives_the_patterns_of_each_attempt_and_step(tmp_path):
    for name in ("run-0-sAB.log", "run-1-sCD.log", "rank0.txt", "rank1.txt", "rankings.txt"):
        (tmp_path / name).touch()
    job = RECORDED | {"WorkDir": str(tmp_path), "StdOut": "run-%r-%S.log"}
    rows = [
        job | {"State": "NODE_FAIL", "FailedNode": "n2", "Restarts": "0", "SLUID": "sAB"},
        job | {"State": "OUT_OF_MEMORY", "ExitCode": "0:125", "Submit": "1100", "Restarts": "1", "SLUID": "sCD"},
        {"JobID": "70.0", "State": "OUT_OF_MEMORY", "NodeList": "n2", "StdOut": f"{tmp_path}/rank%t.txt"},
    ]
    facts = find_job("70", Transcript(accounting=rows))

    first, second = facts.jobs[0].attempts
    assert (first.failed_node, second.exit, facts.jobs[0].outcome) == ("n2", ExitStatus(0), "failed")
    names = ["run-0-sAB.log", "run-1-sCD.log", "rank0.txt", "rank1.txt"]
    assert logs_of(facts, tmp_path) == [(name, True, "slurm") for name in names]


@pytest.mark.parametrize("older", [{"UID": "99999"}, {"Submit": "1", "End": "2"}])
def test_an_older_job_with_the_same_id_is_no_earlier_attempt(older):
    rows = [RECORDED | {"Submit": "899000", "End": "899900"} | older, RECORDED | {"Submit": "900000", "End": "900100"}]

    assert [each.submitted for each in find_job("70", Transcript(accounting=rows)).jobs[0].attempts] == [900000]


def test_a_new_job_takes_nothing_from_an_older_one_with_its_id():
    (job,) = find_job("70", Transcript([QUEUED | {"SubmitTime": "900000"}], [RECORDED])).jobs

    assert (len(job.attempts), job.submit_line) == (1, None)


def test_an_older_array_with_the_same_number_is_left_out():
    rows = [RECORDED | {"JobID": "70_1", "JobIDRaw": "71"}, RECORDED | {"Submit": "900000"}]

    assert [job.id for job in find_job("70", Transcript(accounting=rows)).jobs] == ["70"]


def test_a_task_that_starts_between_two_questions_is_not_a_runaway():
    waiting = QUEUED | {"ArrayTaskID": "1-3", "State": "PENDING"}
    started = RECORDED | {"JobID": "70_1", "JobIDRaw": "71", "State": "RUNNING", "End": "Unknown"}

    assert [job.id for job in find_job("70", Transcript([waiting], [started])).jobs] == ["70_[1-3]"]


def test_a_resized_job_is_one_attempt():
    rows = [RECORDED | {"State": "RESIZING", "ElapsedRaw": "90"}, RECORDED | {"Submit": "1100", "ElapsedRaw": "10"}]
    (attempt,) = find_job("70", Transcript(accounting=rows)).jobs[0].attempts

    assert (attempt.state, attempt.elapsed) == ("FAILED", 100)


def test_the_controller_outranks_accounting_unless_it_hides_the_end():
    lagging = Transcript([QUEUED], [RECORDED | {"State": "RUNNING", "End": "Unknown"}])
    completing = Transcript([QUEUED | {"State": "COMPLETING"}], [RECORDED | {"State": "TIMEOUT"}])

    assert find_job("70", lagging).jobs[0].outcome == "failed"
    assert find_job("70", completing).jobs[0].last.state == "TIMEOUT"
    assert find_job("70", Transcript([QUEUED | {"State": "COMPLETING"}])).jobs[0].outcome == "unknown"


def test_a_runaway_job_is_not_said_to_be_running():
    facts = find_job("70", Transcript(accounting=[RECORDED | {"State": "RUNNING", "End": "Unknown"}]))

    assert (facts.jobs[0].outcome, facts.gaps[0].subject) == ("unknown", "how job 70 ended")


def test_the_number_of_commands_does_not_grow_with_an_array():
    def count_commands(tasks):
        rows = [
            QUEUED | {"JobID": str(71 + task), "ArrayTaskID": str(task), "State": "RUNNING"} for task in range(tasks)
        ]
        slurm = Transcript(rows)
        assert len(find_job("70", slurm).jobs) == tasks
        return len(slurm.asked)

    assert count_commands(2) == count_commands(2000) <= 8


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("sbatch job.sh", ["from-script-70.log"], [("from-script-70.log", True, "script")]),
        ("sbatch job.sh -o result.txt", ["result.txt"], [("from-script-70.log", False, "script")]),
        ("sbatch -J my train -oa.log job.sh", ["a.log"], [("a.log", True, "submit-line")]),
        ("sbatch --out=a.log --error b.log job.sh", [], [(name, False, "submit-line") for name in ("a.log", "b.log")]),
        ("sbatch -o /dev/null job.sh", [], []),
        ("sbatch gone.sh", ["slurm-70.out"], [("slurm-70.out", True, "default")]),
        ("sbatch --wrap cc -o prog prog.c", ["prog"], [("slurm-70.out", False, "default")]),
        ("sbatch --wrap python a.py -o %j.log", ["70.log"], [("70.log", True, "submit-line")]),
        ("sbatch -o %b-%r.log job.sh", ["%b-%r.log"], [("%b-%r.log", True, "submit-line")]),
        (r"sbatch -o a\%j.log job.sh", ["a%j.log"], [("a%j.log", True, "submit-line")]),
        ("srun -o %j-%t.log python", [], []),
    ],
)
def test_old_accounting_leaves_the_logs_to_be_worked_out(tmp_path, line, files, expected):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -o from-script-%j.log\n")
    for name in files:
        (tmp_path / name).touch()
    row = RECORDED | {"WorkDir": str(tmp_path), "SubmitLine": line, "JobName": "my train"}

    assert logs_of(find_job("70", Transcript(accounting=[row], fields="SubmitLine")), tmp_path) == expected


def test_each_component_of_a_step_has_its_own_output_option(tmp_path):
    (tmp_path / "second-71.0-2.log").touch()
    line = "srun -o first-%J-%t.log -e all.err ./ocean : -o second-%J-%t.log ./air"
    rows = [
        RECORDED | {"JobID": "70+1", "JobIDRaw": "71", "WorkDir": str(tmp_path), "SubmitLine": "salloc -n2 : -n1"},
        {"JobID": "70+1.0", "State": "FAILED", "NodeList": "n2", "SubmitLine": line},
    ]

    assert logs_of(find_job("70+1", Transcript(accounting=rows)), tmp_path) == [
        ("second-71.0-2.log", True, "submit-line"),
        ("all.err", False, "submit-line"),
    ]


def test_a_script_read_from_disk_says_that_it_may_have_changed(tmp_path):
    (tmp_path / "my job.sh").write_text("#!/bin/sh\n")
    row = RECORDED | {"WorkDir": str(tmp_path), "SubmitLine": "sbatch -N2 my job.sh --epochs 3"}
    facts = find_job("70", Transcript(accounting=[row]))

    assert (facts.script.source, facts.script.may_have_changed) == ("file", True)
    assert facts.script.path == f"{tmp_path}/my job.sh"
    assert [gap.cause for gap in facts.gaps] == ["not-recorded"]


def install(directory, name, body):
    (directory / name).write_text(f"#!/bin/sh\n{body}\n")
    (directory / name).chmod(0o755)
    return {"PATH": f"{directory}:/usr/bin:/bin"}


def test_without_slurm_the_job_is_unanswered_and_not_unknown(tmp_path):
    found = find_job("70", Slurm({"PATH": str(tmp_path)}))

    assert (found.cause, {gap.cause for gap in found.gaps}) == ("unanswered", {"not-installed"})


def test_a_slow_command_is_ended_with_its_children_and_not_tried_again(tmp_path):
    slurm = Slurm(install(tmp_path, "squeue", f"sleep 60 & echo $! >>{tmp_path}/pids; wait"), timeout=0.5)
    for _ in range(2):
        with pytest.raises(Unanswered, match="no answer"):
            slurm.ask("squeue")

    (pid,) = (tmp_path / "pids").read_text().split()
    deadline = time.monotonic() + 5
    while is_alive(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def test_a_wrapper_that_ignores_the_format_does_not_make_a_job_unknown(tmp_path):
    install(tmp_path, "sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    found = find_job("70", Slurm(install(tmp_path, "squeue", "echo '70 gpu train kim R 1:00'")))

    assert (found.cause, found.gaps[0].cause) == ("unanswered", "failed")

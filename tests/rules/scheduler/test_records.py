"""The rules on jobs that wait or have ended, on records that the test cluster cannot give or that need no root."""

import pytest

from rankdoctor.commands.inspect.ended import report_ended
from rankdoctor.commands.inspect.pending import report_pending
from rankdoctor.model.slurm_job import (
    Attempt,
    ExitStatus,
    JobFacts,
    Node,
    Obstacle,
    Prospect,
    Request,
    SlurmJob,
    Step,
)

TRACEBACK = """\
Traceback (most recent call last):
  File "/shared/train.py", line 7, in <module>
    print(config["lr"])
KeyError: 'lr'
"""
PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4000\n"
STOPPED = "slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 {}***\n"


def step(number, state="COMPLETED", code=0, **fields):
    return Step(id=str(number), name="python", state=state, nodes="gpu01", exit=ExitStatus(code), **fields)


@pytest.fixture
def ended(tmp_path):
    def job(state, log="step 1\n", code=0, job_id="7", earlier=(), **fields):
        path = tmp_path / f"{job_id}.out"
        if log is not None:
            path.write_text(log)
        fields = {"start": 100, "end": 160, "elapsed": 60, "nodes": "gpu[01-02]", "exit": ExitStatus(code), **fields}
        return SlurmJob(
            id=job_id,
            raw_id=7,
            name="train",
            user="alice",
            uid=1000,
            phase="ended",
            request=Request(total={"mem": 4 << 30}, time_limit=60),
            attempts=(*earlier, Attempt(number=len(earlier), state=state, **fields)),
            directory=str(tmp_path),
            stdout=str(path),
        )

    return job


def report_of(*jobs, **facts):
    return report_ended(JobFacts(id="7", jobs=jobs, is_own=True, **facts))


def found(report):
    return [(each.rule, each.severity) for each in report.findings]


def evidence(finding):
    return "\n".join(each.text for each in finding.evidence)


@pytest.mark.parametrize(
    ("verdict", "effect", "findings", "expected"),
    [
        ("never", "never", [("unstartable-job", "error")], "fail"),
        ("blocked", "blocked", [("blocked-job", "warning")], "pass"),
        ("unsure", "unsure", [("blocked-job", "warning")], "incomplete"),
        ("unsure", None, [("waiting-job", "note")], "incomplete"),
        ("waiting", None, [("waiting-job", "note")], "pass"),
        (None, None, [], "incomplete"),
    ],
)
def test_only_a_job_that_can_never_start_is_an_error(verdict, effect, findings, expected):
    job = SlurmJob(id="7", raw_id=7, name="a", user="b", uid=1, phase="pending", attempts=(Attempt(state="PENDING"),))
    obstacles = (Obstacle(topic="partition", effect=effect, title="too long", change="ask for less"),) if effect else ()
    prospects = {"7": Prospect(verdict=verdict, meaning="others come first", obstacles=obstacles)} if verdict else {}

    report = report_pending(JobFacts(id="7", jobs=(job,), is_own=True, prospects=prospects))

    assert (found(report), report.verdict, report.outcome) == (findings, expected, "pending")


@pytest.mark.parametrize(
    ("state", "rule", "outcome"),
    [
        ("TIMEOUT", "exceeded-time-limit", "failed"),
        ("DEADLINE", "exceeded-time-limit", "failed"),
        ("OUT_OF_MEMORY", "exceeded-memory", "failed"),
        ("NODE_FAIL", "failed-node", "failed"),
        ("CANCELLED", "cancelled-job", "cancelled"),
        ("PREEMPTED", "cancelled-job", "cancelled"),
    ],
)
@pytest.mark.parametrize("log", [None, "", PEER_LOST + STOPPED.format("")])
def test_slurms_verdict_outranks_the_log(ended, state, rule, outcome, log):
    report = report_of(ended(state, log))

    assert (found(report), report.outcome, report.verdict) == ([(rule, "error")], outcome, "fail")


def test_the_failed_node_is_the_one_that_slurm_recorded(ended):
    job = ended("NODE_FAIL", STOPPED.format("DUE TO NODE FAILURE "), failed_node="gpu02")

    report = report_of(job, nodes={"gpu02": Node(name="gpu02", state="down*", reason="Not responding")})

    assert (report.findings[0].hosts, report.exclude) == (("gpu02",), "gpu02")
    assert "Not responding" in evidence(report.findings[0])


def test_an_exception_before_the_time_limit_is_shown_too(ended):
    report = report_of(ended("TIMEOUT", TRACEBACK + STOPPED.format("DUE TO TIME LIMIT ")))

    assert found(report) == [("exceeded-time-limit", "error"), ("uncaught-exception", "warning")]


def test_the_logs_cause_leads_and_slurms_record_backs_it(ended):
    report = report_of(ended("FAILED", TRACEBACK, code=1))

    assert found(report) == [("uncaught-exception", "error")]
    assert "Slurm records FAILED with exit code 1 after 00:01:00 on gpu[01-02]" in evidence(report.findings[0])


@pytest.mark.parametrize("log", [None, "", "step 1\n"])
def test_a_failure_that_no_log_explains_is_still_a_failure(ended, log):
    report = report_of(ended("FAILED", log, code=3))

    assert [(each.rule, each.title) for each in report.findings] == [("failed-job", "job 7 failed with exit code 3")]
    assert bool(report.unchecked) == (log is None)


@pytest.mark.parametrize(
    ("fields", "findings", "outcome"),
    [
        ({"steps": (step(0),)}, [("uncaught-exception", "warning")], "succeeded"),
        ({"steps": (step(0), step(1, "FAILED", 1))}, [("uncaught-exception", "error")], "failed"),
        ({"worst_step_exit": ExitStatus(1)}, [("uncaught-exception", "error")], "failed"),
        (
            {"steps": (step(0, "FAILED", 1), step(1))},
            [("failed-job", "warning"), ("uncaught-exception", "warning")],
            "succeeded",
        ),
        (
            {"steps": (step(0, "OUT_OF_MEMORY", peak_memory=4 << 30),)},
            [("exceeded-memory", "error")],
            "failed",
        ),
    ],
)
def test_a_script_that_exited_with_0_is_judged_by_its_steps(ended, fields, findings, outcome):
    log = "step 1\n" if findings[0][0] == "exceeded-memory" else TRACEBACK

    report = report_of(ended("COMPLETED", log, **fields))

    assert (found(report), report.outcome) == (findings, outcome)


def test_an_earlier_attempts_error_is_not_blamed_for_the_last(ended):
    first = Attempt(state="NODE_FAIL", start=1, end=50, elapsed=49, nodes="gpu03")
    earlier_output = "CUDA error: uncorrectable ECC error encountered\n" + STOPPED.format("DUE TO NODE FAILURE ")

    report = report_of(ended("FAILED", earlier_output + TRACEBACK, code=1, earlier=(first,)))

    assert found(report) == [("uncaught-exception", "error")]
    assert report.findings[0].evidence[0].line == 6
    assert [(each.outcome, each.title.split()[0]) for each in report.attempts] == [
        ("failed", "NODE_FAIL"),
        ("failed", "FAILED"),
    ]


def test_array_tasks_that_ended_alike_make_one_finding(ended):
    failed = [ended("FAILED", TRACEBACK, code=1, job_id=f"7_{task}") for task in (2, 3, 5)]

    report = report_of(ended("COMPLETED", job_id="7_1"), *failed)

    assert found(report) == [("uncaught-exception", "error")]
    assert "tasks 2-3,5 have the same record" in evidence(report.findings[0])
    assert report.summary == "job 7 failed in 3 of the 4 tasks that have ended"

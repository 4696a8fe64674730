"""The Slurm client against the real Slurm, with and without accounting.

Each fixture takes one cluster through a story, and keeps the client's answers at each stage for the tests to judge.
"""

import contextlib
import json
import sys
import time
from types import SimpleNamespace

import msgspec
import pytest

from rankdoctor.model import slurm_job
from rankdoctor.model.slurm_job import Choice, ExitStatus, LogFile, NoJob
from tests.cluster import boot, slurm
from tests.cluster.hosts import wait_until
from tests.support import require

ASK = """
import json, sys, msgspec
from concurrent.futures import ThreadPoolExecutor
from rankdoctor.launch.slurm.client.commands import Slurm
from rankdoctor.launch.slurm.client.logs import find_logs
from rankdoctor.launch.slurm.client.lookup import find_job

def answer(wanted):
    found = find_job(wanted, Slurm(timeout=float(sys.argv[2])))
    logs = [log for job in found.jobs for log in find_logs(found, job)] if hasattr(found, "script") else []
    return type(found).__name__, found, logs

questions = json.loads(sys.argv[1])
answers = dict(zip(questions, ThreadPoolExecutor(12).map(answer, questions.values())))
sys.stdout.buffer.write(msgspec.json.encode(answers))
"""
PREFERENCES = {
    "SQUEUE_STATES": "SUSPENDED",
    "SQUEUE_USERS": "root",
    "SQUEUE_PARTITION": "other",
    "SQUEUE_FORMAT2": "Name",
    "SACCT_FORMAT": "JobName",
    "SINFO_PARTITION": "other",
    "SLURM_TIME_FORMAT": "relative",
    "SLURM_BITSTR_LEN": "1",
}
AWKWARD_NAME = "a b|c\n   JobState=COMPLETED"
FAILING_SCRIPT = """#!/bin/bash
#SBATCH --nodes=2 --mem=300M --acctg-freq=task=1
#SBATCH --output="out put-%4j-%N.log" --error=100%%-%u.err
srun --output=step-%J-%2t-%N.log hostname
srun -N1 -n1 python3 -c 'import os, time; held = b"x" * (80 << 20); time.sleep(2.2); os.kill(os.getpid(), 11)'
exit 3
"""
LAYOUT = [
    "NodeName=gpu01 CPUs=32 RealMemory=4096 Features=fast",
    "NodeName=gpu02 CPUs=16 RealMemory=2048",
    "PartitionName=batch Nodes=ALL Default=YES",
    "PartitionName=short Nodes=ALL MaxTime=10 MaxNodes=1",
    "PartitionName=closed Nodes=ALL State=DOWN",
    "PartitionName=shrinking Nodes=ALL",
]
ACCOUNTS = """\
add qos small MaxWall=10 MaxTRESPerUser=cpu=2
add account school GrpTRES=cpu=20
add account lab Parent=school
add user alice Account=lab QOS=normal,small DefaultQOS=normal
"""


class Story:
    def __init__(self, cluster):
        self.cluster = cluster
        self.ids = {}

    def submit(self, name, *arguments, **where):
        self.ids[name] = self.cluster.must(["sbatch", "--parsable", *arguments], **where).strip()
        return self.ids[name]

    def wait(self, command, expected):
        wait_until(lambda: self.cluster.must(command).split() == expected, f"`{command}` gives {expected}", 30)

    def wait_for(self, name, field, *expected):
        self.wait(f"squeue -h -t all -j {self.ids[name]} -O {field}:100", list(expected))

    def ask(self, wanted, timeout=15, env=None, **where):
        """Return the client's answer and logs for each name in `wanted`, with the user's settings in its way."""
        command = [sys.executable, "-c", ASK, json.dumps(wanted), timeout]
        answers = {}
        output = self.cluster.must(command, env=PREFERENCES | (env or {}), **where)
        for name, (kind, found, logs) in json.loads(output).items():
            facts = msgspec.convert(found, getattr(slurm_job, kind))
            answers[name] = SimpleNamespace(facts=facts, logs=msgspec.convert(logs, list[LogFile]))
            answers[name].job = next(iter(getattr(facts, "jobs", ())), None)
        return answers

    def signal_daemon(self, daemon, signal):
        self.cluster.as_root(f'kill -{signal} "$(</run/{daemon}.pid)"', self.cluster.hosts[:1])

    def forget_jobs(self):
        """Restart the controller with an empty queue, which is quicker than waiting for MinJobAge."""
        stop = "pid=$(</run/slurmctld.pid); kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.01; done\n"
        self.cluster.as_root(stop + slurm.START_CONTROLLER, self.cluster.hosts[:1])


@contextlib.contextmanager
def new_story(accounting=False):
    require.root()
    require.programs(*boot.PROGRAMS, *slurm.PROGRAMS)
    with boot.running_cluster() as cluster:
        settings = {"SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1"}
        if accounting:
            settings["AccountingStorageEnforce"] = "limits,qos"
        cluster.start_slurm(accounting, settings, LAYOUT)
        yield Story(cluster)


def submit_ending_jobs(story):
    story.cluster.write("my jobs/fail.sh", FAILING_SCRIPT)
    story.submit("failed", "-J", AWKWARD_NAME, "--comment=x\nJobId=1", "fail.sh", cwd="/shared/my jobs")
    story.submit("array", "--array=1-3", "--wrap=exit $((SLURM_ARRAY_TASK_ID == 2))")


def paths(answer):
    return [log.path for log in answer.logs if log.exists]


@pytest.fixture(scope="module")
def plain():
    """The answers of a cluster with no accounting."""
    with new_story() as story:
        cluster, ids = story.cluster, story.ids
        answers = story.ask({"no jobs": None})
        story.submit("running", "-N2", "-t5", "--wrap=srun sleep 600")
        story.wait(f"squeue -h -s -j {ids['running']} -o %j", ["sleep", "batch"])
        answers |= story.ask({"only job": None})
        submit_ending_jobs(story)
        story.submit("parts", "-n1", ":", "-n1", "-wgpu02", "--wrap=srun --het-group=1 sleep 600")
        story.submit("root's", "--hold", "--wrap=true", root=True)
        story.submit("too long", "-pshort", "-t60", "--wrap=true")
        story.submit("too wide", "-pshort", "-N2", "--wrap=true")
        story.submit("too many", "-N3", "--wrap=true")
        story.submit("either", "-pshort,batch", "-t60", "--begin=now+1hour", "--wrap=true")
        story.submit("closed", "-pclosed", "--wrap=true")
        story.submit("held", "--hold", "--array=1-999:2", "--wrap=true")
        story.submit("orphan", f"-dafterok:{ids['failed']}", "--wrap=true")
        story.submit("chained", f"-dafterok:{ids['orphan']}", "--wrap=true")
        story.submit("follower", f"-dafterok:{ids['running']}", "--wrap=true")
        story.submit("no feature", "-pshrinking", "-Cfast", "--mem=3G", "--begin=now+1hour", "--wrap=true")
        story.wait_for("parts", "State", "RUNNING", "RUNNING")
        story.wait_for("orphan", "Reason", "DependencyNeverSatisfied")
        story.submit("busy", "-wgpu01", "--exclusive", "--wrap=true")
        story.wait_for("busy", "Reason", "Resources")
        cluster.as_root("scontrol update PartitionName=shrinking Nodes=gpu02", ["gpu01"])
        cluster.as_root("scontrol update NodeName=gpu02 State=DRAIN Reason='bad disk | fan=1'", ["gpu01"])
        story.submit("drained", "-xgpu01", "--wrap=true")
        answers |= story.ask(
            ids
            | {"several jobs": None, "unknown": "999999", "malformed": "--help", "task": f"{ids['array']}_2"}
            | {"part": f"{ids['parts']}+1", "part by number": str(int(ids["parts"]) + 1)}
            | {"no such part": f"{ids['parts']}+7", "held task": f"{ids['held']}_5", "no such task": f"{ids['held']}_4"}
        )
        answers |= story.ask({"allocation": None}, env={"SLURM_JOB_ID": ids["running"]})
        story.signal_daemon("slurmctld", "STOP")
        started = time.monotonic()
        answers |= story.ask({"frozen": ids["running"]}, timeout=0.5)
        answers["frozen"].seconds = time.monotonic() - started
        return SimpleNamespace(ids=ids, answers=answers)


@pytest.fixture(scope="module")
def recorded():
    """The answers of a cluster with accounting and limits, before and after its controller forgets the jobs."""
    require.programs(*slurm.ACCOUNTING_PROGRAMS)
    with new_story(accounting=True) as story:
        cluster, ids = story.cluster, story.ids
        cluster.as_root(f"sacctmgr --immediate <<END\n{ACCOUNTS}END", ["gpu01"])
        wait_until(lambda: cluster.run("sbatch --test-only --wrap=true").status == 0, "alice may submit")
        submit_ending_jobs(story)
        story.submit("spaced", "-o", "two words.log", "--wrap=echo -o wrong.log")
        story.submit("requeued", "-N2", "-o", "try-%j.log", "--wrap=srun sleep 600")
        story.submit("within", "-wgpu01", "-qsmall", "-n2", "-t5", "--wrap=sleep 600")
        story.submit("queued", "-wgpu01", "-qsmall", "-n2", "-t5", "--wrap=true")
        story.submit("over user", "-qsmall", "-n3", "-t5", "--wrap=true")
        story.submit("over time", "-qsmall", "-t60", "--wrap=true")
        story.submit("over parent", "-n21", "--wrap=true")
        story.submit("masked", "-qsmall", "-t60", "--hold", "--wrap=true")
        story.submit("parts", "-n1", "-o", "het-%j.log", ":", "-n1", "--hold", "--wrap=true")
        story.submit("unstarted", "--array=1-9", "-pclosed", "--wrap=true")
        story.wait_for("failed", "State", "FAILED")
        story.wait_for("queued", "Reason", "QOSMaxCpuPerUserLimit")
        story.wait_for("over parent", "Reason", "AssocGrpCpuLimit")
        cluster.as_root("scontrol update NodeName=gpu02 State=DOWN Reason=power", ["gpu01"])
        story.wait_for("requeued", "State", "PENDING")
        story.wait(f"sacct -nXD -j {ids['requeued']} -o State", ["NODE_FAIL", "PENDING"])
        before = story.ask(ids)

        cluster.must(["scancel", *(ids[name] for name in ("requeued", "unstarted", "parts", "queued"))])
        cluster.as_root(["scancel", ids["within"]], ["gpu01"])
        story.wait(f"sacct -n -j {ids['within']} -o State%9", ["CANCELLE+", "CANCELLED"])
        story.forget_jobs()
        after = story.ask(
            ids | {"task": f"{ids['array']}_2", "unstarted task": f"{ids['unstarted']}_4", "unknown": "999999"}
        )
        story.signal_daemon("slurmdbd", "KILL")
        after |= story.ask({"no database": ids["failed"]}, timeout=3)
        return SimpleNamespace(ids=ids, before=before, after=after)


def test_with_no_id_the_allocation_or_the_only_job_is_meant(plain):
    answers, ids = plain.answers, plain.ids

    assert answers["no jobs"].facts == Choice(())
    assert answers["only job"].facts.id == answers["allocation"].facts.id == ids["running"]
    listed = {str(job.base_id) for job in answers["several jobs"].facts.jobs}
    assert listed == {job for name, job in ids.items() if name not in ("failed", "array", "root's")}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("unknown", "unknown"), ("no such part", "unknown"), ("no such task", "unknown"), ("malformed", "malformed")],
)
def test_an_id_that_names_no_job_says_so(plain, name, cause):
    assert plain.answers[name].facts.cause == cause


def test_a_frozen_controller_is_not_taken_for_an_unknown_job(plain):
    answer = plain.answers["frozen"]

    assert (answer.facts.cause, answer.facts.gaps[0].cause) == ("unanswered", "timed-out")
    assert answer.seconds < 8


def test_a_running_job_has_its_nodes_steps_and_time(plain):
    answer = plain.answers["running"]
    job = answer.job

    assert (job.outcome, job.last.nodes, job.last.batch_host) == ("running", "gpu[01-02]", "gpu01")
    assert {(step.id, step.nodes) for step in job.last.steps} == {("batch", "gpu01"), ("0", "gpu[01-02]")}
    assert abs(job.last.start - time.time()) < 300
    node = answer.facts.nodes["gpu02"]
    assert (node.state, node.reason, node.memory) == ("draining", "bad disk | fan=1", 2 << 30)
    assert paths(answer) == [f"/shared/slurm-{job.id}.out"]


def assert_failed_job_is_whole(answer):
    job = answer.job
    assert (job.name, job.directory) == (AWKWARD_NAME, "/shared/my jobs")
    assert (job.outcome, job.last.exit, job.last.worst_step_exit) == ("failed", ExitStatus(3), ExitStatus(0, 11))
    assert answer.facts.script.text == FAILING_SCRIPT
    assert [(log.path.removeprefix("/shared/my jobs/"), log.exists, log.streams, log.task) for log in answer.logs] == [
        (f"out put-{job.raw_id:04}-gpu01.log", True, ("stdout",), None),
        ("100%-alice.err", True, ("stderr",), None),
        (f"step-{job.id}.0-00-gpu01.log", True, ("stdout", "stderr"), 0),
        (f"step-{job.id}.0-01-gpu02.log", True, ("stdout", "stderr"), 1),
    ]


def test_without_accounting_an_ended_job_says_what_is_missing(plain):
    answer = plain.answers["failed"]

    assert_failed_job_is_whole(answer)
    assert [(gap.command, gap.cause) for gap in answer.facts.gaps] == [("sacct", "disabled")]
    assert answer.job.last.peak_memory is None


@pytest.mark.parametrize("stage", ["before", "after"])
def test_accounting_gives_the_steps_and_the_memory(recorded, stage):
    answer = getattr(recorded, stage)["failed"]
    job = answer.job

    assert_failed_job_is_whole(answer)
    assert (job.is_in_queue, answer.facts.gaps) == (stage == "before", ())
    assert {step.id: step.exit for step in job.last.steps} == {
        "batch": ExitStatus(3),
        "0": ExitStatus(0),
        "1": ExitStatus(0, 11),
    }
    assert job.request.total["mem"] == 600 << 20
    assert 80 << 20 < job.last.peak_memory < 120 << 20


def test_each_task_of_an_array_has_its_outcome_and_its_log(plain, recorded):
    for answers, number in ((plain.answers, plain.ids["array"]), (recorded.after, recorded.ids["array"])):
        outcomes = [(job.array_task, job.outcome) for job in answers["array"].facts.jobs]
        assert outcomes == [(1, "succeeded"), (2, "failed"), (3, "succeeded")]
        assert paths(answers["array"]) == [f"/shared/slurm-{number}_{task}.out" for task in (1, 2, 3)]
        assert [job.id for job in answers["task"].facts.jobs] == [f"{number}_2"]
        assert "SLURM_ARRAY_TASK_ID" in answers["task"].facts.script.text


def test_a_task_that_never_started_is_found_in_its_range(plain, recorded):
    assert plain.answers["held task"].job.id == f"{plain.ids['held']}_5"
    job = recorded.after["unstarted task"].job
    assert (job.array_task, job.outcome, job.last.start, job.last.exit) == (4, "cancelled", None, None)


def test_a_component_has_the_script_and_the_log_of_its_leader(plain, recorded):
    number = plain.ids["parts"]

    assert [job.id for job in plain.answers["parts"].facts.jobs] == [f"{number}+0", f"{number}+1"]
    for answer in (plain.answers["part"], plain.answers["part by number"]):
        assert ([job.id for job in answer.facts.jobs], answer.job.last.nodes) == ([f"{number}+1"], "gpu02")
        assert "--het-group=1" in answer.facts.script.text
        assert paths(answer) == [f"/shared/slurm-{number}.out"]
        assert [step.name for step in answer.job.last.steps] == ["sleep"]
    assert {prospect.verdict for prospect in recorded.before["parts"].facts.prospects.values()} == {"blocked"}


def test_another_users_job_is_marked_and_its_script_is_refused(plain):
    facts = plain.answers["root's"].facts

    assert (facts.is_own, facts.jobs[0].user, facts.script) == (False, "root", None)
    assert ("scontrol", "refused") in [(gap.command, gap.cause) for gap in facts.gaps]


def assert_prospect(answer, verdict, words):
    (prospect,) = answer.facts.prospects.values()
    assert prospect.verdict == verdict, prospect
    if words is None:
        assert prospect.obstacles == ()
    else:
        assert words in "\n".join(f"{each.title} {each.evidence} {each.change}" for each in prospect.obstacles)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("too long", "never", "it asks for 01:00:00, but partition `short` allows 00:10:00"),
        ("too wide", "never", "MaxNodes=1"),
        ("too many", "never", "it needs 3 nodes, but partition `batch` has 2 nodes"),
        ("no feature", "never", "with 3G of memory and with the features `fast`"),
        ("orphan", "never", "(failed)"),
        ("chained", "never", "it waits for job"),
        ("closed", "blocked", "State=DOWN"),
        ("held", "blocked", "scontrol release"),
        ("drained", "blocked", "gpu02 is draining: bad disk | fan=1"),
        ("either", "waiting", None),
        ("follower", "waiting", None),
        ("busy", "waiting", None),
    ],
)
def test_whether_a_job_can_start(plain, name, verdict, words):
    assert_prospect(plain.answers[name], verdict, words)


def test_a_deferred_job_has_an_expected_start(plain):
    job = plain.answers["either"].job

    assert abs(job.expected_start - job.last.submitted - 3600) < 5


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("queued", "waiting", None),
        ("over user", "never", "it asks for 3 CPUs, but QOS `small` allows 2 CPUs for one user"),
        ("over time", "never", "`--time=00:10:00`"),
        ("over parent", "never", "account `school` has a GrpTRES of 20 CPUs"),
        ("masked", "blocked", "does not confirm this"),
    ],
)
def test_a_limit_that_the_job_alone_exceeds_differs_from_one_that_others_fill(recorded, name, verdict, words):
    assert_prospect(recorded.before[name], verdict, words)


@pytest.mark.parametrize(("stage", "state"), [("before", "PENDING"), ("after", "CANCELLED")])
def test_a_requeued_job_has_each_attempt_and_the_node_that_failed(recorded, stage, state):
    answer = getattr(recorded, stage)["requeued"]

    attempts = [(each.number, each.state, each.failed_node) for each in answer.job.attempts]
    assert attempts == [(0, "NODE_FAIL", "gpu02"), (1, state, None)]
    assert [(log.path, log.attempts) for log in answer.logs] == [(f"/shared/try-{answer.job.id}.log", (0,))]


def test_who_cancelled_a_job_is_named(recorded):
    assert recorded.after["within"].job.last.cancelled_by == "root"
    assert recorded.after["queued"].job.last.cancelled_by == "alice"


def test_a_path_with_a_space_is_found_from_the_submit_line(recorded):
    assert paths(recorded.after["spaced"]) == ["/shared/two words.log"]


def test_a_job_that_the_controller_lost_is_not_said_to_be_waiting(recorded):
    facts = recorded.after["over user"].facts

    assert (facts.jobs[0].outcome, facts.prospects) in (("unknown", {}), ("cancelled", {}))


def test_a_dead_database_is_not_taken_for_an_unknown_job(recorded):
    assert recorded.after["unknown"].facts == NoJob(
        "unknown", "Slurm has no job 999999 that you may see, in the queue or in accounting"
    )
    facts = recorded.after["no database"].facts
    assert (facts.cause, [gap.cause for gap in facts.gaps]) == ("unanswered", ["unreachable"])

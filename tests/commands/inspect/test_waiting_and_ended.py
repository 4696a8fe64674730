"""`inspect` on real Slurm jobs that wait or have ended, with accounting and without."""

import json

import pytest

from tests.cluster import slurm
from tests.launch.slurm.client.test_real_slurm import new_story
from tests.support import require

TRAIN = 'import os\nif os.environ["SLURM_PROCID"] == "1":\n    raise KeyError("lr")\n'
BATCH = "#!/bin/bash\n#SBATCH --nodes=2 --ntasks=2\nsrun --label python3 train.py\n"


def inspect(story, job_id):
    result = story.cluster.run(["rankdoctor", "inspect", "--format", "json", job_id])
    report = json.loads(result.stdout)
    found = [(each["rule"], each["severity"]) for each in report["findings"]]
    return report | {"status": result.status, "found": found}


@pytest.fixture(scope="module", params=[pytest.param(False, marks=pytest.mark.thorough), True], ids=["plain", "sacct"])
def reports(request):
    if request.param:
        require.programs(*slurm.ACCOUNTING_PROGRAMS)
    with new_story(accounting=request.param) as story:
        cluster, ids = story.cluster, story.ids
        if request.param:
            cluster.as_root("sacctmgr --immediate add account lab; sacctmgr -i add user alice Account=lab", ["gpu01"])
            story.wait("sbatch --test-only --wrap=true 2>/dev/null && echo may", ["may"])
        cluster.write("train.py", TRAIN)
        cluster.write("fails.sh", BATCH)
        cluster.write("goes-on.sh", BATCH + "echo done\n")
        story.submit("failed", "fails.sh")
        story.submit("went on", "goes-on.sh")
        story.submit("succeeded", "--wrap=srun true")
        story.submit("array", "--array=1-3", "--wrap=exit $((SLURM_ARRAY_TASK_ID == 2))")
        story.submit("too long", "-pshort", "-t60", "--wrap=true")
        story.submit("held", "--hold", "--wrap=true")
        story.submit("later", "--begin=now+1hour", "--wrap=true")
        story.submit("dependent", f"--dependency=afterok:{ids['later']}", "--wrap=true")
        cluster.must(["scancel", story.submit("cancelled", "--hold", "--wrap=true")])
        story.wait("squeue -h -o %i --sort=i", [ids[name] for name in ("too long", "held", "later", "dependent")])
        if request.param:
            story.wait(f"sacct -n -j {ids['went on']} -o State", ["COMPLETED", "COMPLETED", "FAILED"])
        answers = {name: inspect(story, job_id) for name, job_id in ids.items()}
        if request.param:
            story.forget_jobs()
            answers["forgotten"] = inspect(story, ids["failed"])
        return answers


@pytest.mark.parametrize(
    ("name", "status", "outcome", "found"),
    [
        ("failed", 1, "failed", [("uncaught-exception", "error")]),
        ("went on", 1, "failed", [("uncaught-exception", "error")]),
        ("succeeded", 0, "succeeded", []),
        ("array", 1, "failed", [("failed-job", "error")]),
        ("cancelled", 1, "cancelled", [("cancelled-job", "error")]),
        ("too long", 1, "pending", [("unstartable-job", "error")]),
        ("held", 0, "pending", [("blocked-job", "warning")]),
        ("later", 0, "pending", [("waiting-job", "note")]),
    ],
)
def test_each_state_gets_its_verdict(reports, name, status, outcome, found):
    report = reports[name]

    assert (report["status"], report["outcome"], report["found"]) == (status, outcome, found), report


def test_a_job_that_waits_for_another_names_it(reports):
    (finding,) = reports["dependent"]["findings"]

    assert any("its dependency is `afterok:" in each["text"] for each in finding["evidence"])


def test_the_log_is_found_and_names_the_rank_also_once_the_controller_has_forgotten_the_job(reports):
    for report in (reports["failed"], reports.get("forgotten", reports["failed"])):
        (finding,) = report["findings"]
        assert (finding["ranks"], finding["location"]["line"]) == ([1], 3)
        assert any("Slurm records FAILED with exit code 1" in each["text"] for each in finding["evidence"])


def test_without_accounting_the_report_says_what_could_not_be_learnt(reports):
    gaps = [each["what"] for each in reports["failed"]["unchecked"]]

    assert any("peak memory" in each for each in gaps) == ("forgotten" not in reports)


REQUEUES = """#!/bin/bash
#SBATCH --requeue --open-mode=append
if [ -z "$SLURM_RESTART_COUNT" ]; then
    python3 -c 'raise KeyError("lr")'
    scontrol requeue "$SLURM_JOB_ID"
    sleep 60
fi
python3 -c 'raise IndexError("shard 7")'
"""


@pytest.mark.thorough
def test_only_the_last_attempt_of_a_requeued_job_is_blamed():
    with new_story(accounting=False) as story:
        story.cluster.write("requeues.sh", REQUEUES)
        job_id = story.submit("requeued", "requeues.sh")
        story.wait(f"scontrol show job {job_id} | grep -o 'Restarts=[0-9]*'", ["Restarts=1"])
        story.wait_for("requeued", "State", "PENDING")
        # Slurm holds a requeued job back until the credential of its last launch has expired.
        story.cluster.as_root(f"scontrol update JobId={job_id} StartTime=now", ["gpu01"])
        story.wait_for("requeued", "State", "FAILED")

        inspected = inspect(story, job_id)
        explained = story.cluster.run(["rankdoctor", "explain", "--format", "json", f"slurm-{job_id}.out"]).stdout

    for report in (inspected, json.loads(explained)):
        assert [each["subject"] for each in report["findings"]] == ["IndexError"], report
    assert [each["outcome"] for each in json.loads(explained)["attempts"]] == ["failed", "failed"]

"""Whether a job can start, on clusters that the test cluster cannot imitate, and the table of reasons."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from rankdoctor.data.slurm_reasons import explain_reason, reasons
from rankdoctor.launch.slurm.client.prospects import assess_all
from rankdoctor.launch.slurm.client.values import JobId, parse_gres, parse_job_id
from rankdoctor.model.slurm_job import Attempt, Capacity, Limits, Node, Partition, Request, SlurmJob

CODES = (Path(__file__).parent / "reason_codes.txt").read_text().split()
NODES = {
    name: Node(name=name, cpus=64, memory=1 << 39, gres=parse_gres(gres), features=frozenset(features))
    for name, gres, features in [("n1", "gpu:a100:4(S:0,1)", ["ib"]), ("n2", "gpu:h100:8(S:0-1),shard:64", ["nvl"])]
}
CLUSTER = Capacity(partitions={"gpu": Partition(name="gpu", nodes="n[1-2]")}, nodes=NODES, qos={}, associations=())


def pending(reason="None", id="70", **request):
    return SlurmJob(
        id=id,
        raw_id=70,
        name="train",
        user="kim",
        uid=1,
        qos="normal",
        account="lab",
        partitions=("gpu",),
        phase="pending",
        reason=reason,
        attempts=(Attempt(state="PENDING"),),
        request=Request(**request),
    )


def verdict(job, **changes):
    return assess_all([job], replace(CLUSTER, **changes))[job.id].verdict


def test_every_reason_code_of_slurm_has_a_meaning():
    assert len(CODES) > 190
    assert [code for code in CODES if explain_reason(code) is None] == []
    assert [code for code in CODES if "<" in explain_reason(code).meaning] == []


def test_each_record_is_reached_by_a_code_or_is_for_a_sentence():
    reached = {explain_reason(code).pattern for code in CODES}

    assert [each.pattern for each in reasons().reasons if each.pattern not in reached and " " not in each.pattern] == []


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("QOSGrpGRESRunMinutes", "remaining time"),
        ("AssocGrpCPUMinutesLimit", "budget of CPUs"),
        ("QOSMaxMemoryPerUser", "more memory than its QOS allows for one user"),
        ("AssocMaxNodePerJobLimit", "more nodes than its account allows for one job"),
        ("ReqNodeNotAvail, Reserved for maintenance", "maintenance"),
    ],
)
def test_a_reason_is_put_in_its_own_words(code, words):
    assert words in explain_reason(code).meaning


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"gres_per_node": parse_gres("gres:gpu:8")}, "waiting"),
        ({"gres_per_node": parse_gres("gres/gpu:a100:8")}, "never"),
        ({"gres_per_node": parse_gres("gres/gpu:8"), "total": {"node": 2}}, "never"),
        ({"total": {"node": 2, "gres/gpu": 12}}, "waiting"),
        ({"total": {"node": 2, "gres/gpu": 13}}, "never"),
        ({"total": {"node": 2, "mem": 1 << 50}}, "waiting"),
        ({"features": "ib|nvl", "total": {"node": 2}}, "waiting"),
        ({"features": "ib&nvl"}, "never"),
        ({"features": "[ib*1&nvl*1]", "total": {"node": 2}}, "waiting"),
        ({"required_nodes": "n1", "features": "nvl"}, "never"),
        ({"required_nodes": "n[1-2]", "features": "nvl"}, "waiting"),
        ({"excluded_nodes": "n[1-2]"}, "never"),
        ({"dependency": "afterok:1(failed)?afterok:2(unfulfilled)"}, "waiting"),
        ({"dependency": "afterok:1(failed),afterok:2(unfulfilled)"}, "never"),
    ],
)
def test_a_request_is_measured_against_the_nodes(request_, expected):
    assert verdict(pending(**request_)) == expected


def test_missing_facts_or_a_scheduler_that_disagrees_make_it_unsure():
    too_many = {"total": {"node": 3}}

    assert verdict(pending("PartitionNodeLimit", **too_many)) == "never"
    assert verdict(pending("PartitionNodeLimit", **too_many), nodes=None) == "unsure"
    assert verdict(pending("PartitionNodeLimit", **too_many), nodes={"n1": NODES["n1"]}) == "unsure"
    assert verdict(pending("Resources", **too_many)) == "unsure"
    assert verdict(pending("QOSMaxGRESPerUser"), qos=None) == "unsure"
    assert verdict(pending("AssocGrpGRES"), associations=(Limits(name="lab", user="kim"),)) == "unsure"
    assert verdict(pending("AReasonOfTheFuture")) == "unsure"


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("idle~", "waiting"),
        ("allocated", "waiting"),
        ("down^", "waiting"),
        ("down*", "blocked"),
        ("drained", "blocked"),
    ],
)
def test_only_a_node_that_needs_an_administrator_blocks_a_job(state, expected):
    nodes = NODES | {"n2": replace(NODES["n2"], state=state)}

    assert verdict(pending(total={"node": 2}), nodes=nodes) == expected


@pytest.mark.parametrize(("flags", "expected"), [([], "never"), (["OverPartQOS"], "waiting")])
def test_the_partitions_qos_comes_first_unless_the_jobs_overrides_it(flags, expected):
    qos = {
        "tight": Limits(name="tight", amounts={"MaxTRESPerUser": {"gres/gpu": 2}}),
        "normal": Limits(name="normal", flags=frozenset(flags), amounts={"MaxTRESPerUser": {"gres/gpu": 8}}),
    }
    partitions = {"gpu": Partition(name="gpu", nodes="n[1-2]", qos="tight")}

    assert verdict(pending("QOSMaxGRESPerUser", total={"gres/gpu": 4}), qos=qos, partitions=partitions) == expected


def test_a_limit_that_slurm_does_not_confirm_is_not_never():
    partitions = {"gpu": Partition(name="gpu", nodes="n[1-2]", max_time=60)}

    assert verdict(pending("PartitionTimeLimit", time_limit=120), partitions=partitions) == "never"
    assert verdict(pending("BeginTime", time_limit=120), partitions=partitions) == "unsure"
    assert verdict(pending("BeginTime", time_limit=120, minimum_time=60), partitions=partitions) == "waiting"


def test_waiting_for_a_held_job_is_being_blocked():
    job = pending("Dependency", dependency="afterany:60_*(unfulfilled)")
    other = replace(pending("JobHeldUser", id="60_[1-4]"), is_held=True)

    assert verdict(job, queue=(other,)) == "blocked"
    assert verdict(job, queue=(pending("Priority", id="60_[1-4]"),)) == "waiting"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4711", JobId(4711)),
        ("4711_0", JobId(4711, task=0)),
        ("4711+0", JobId(4711, component=0)),
        ("4711_3.batch", JobId(4711, task=3)),
        ("4711_[4-9%2]", JobId(4711)),
        *((text, None) for text in ("", "0", "1,2", "-1", "4711_", "9" * 10, "\u0664")),
    ],
)
def test_job_ids(text, expected):
    assert parse_job_id(text) == expected

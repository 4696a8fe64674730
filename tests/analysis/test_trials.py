"""The reading of `--deep`'s reports, for endings that a small real cluster cannot be made to give at will."""

import pytest

from rankdoctor.analysis.trials.all_reduce import _Reports
from rankdoctor.analysis.trials.connections import Connection
from rankdoctor.analysis.trials.process_groups import ProcessGroup, Stack
from rankdoctor.model.streams import TrialEvent, TrialLog
from rankdoctor.rules.rendezvous.failed_connection import _hosts_at_fault

HOSTS = {0: "a", 1: "a", 2: "b", 3: "b"}


def read(events, status=None, said="", backend="gloo"):
    world = ProcessGroup(None, [], HOSTS, None, [], None, {})
    stack = Stack("torch" if backend else "mpi", "it", backend=backend)
    return _Reports(world, stack, TrialLog(tuple(events), status, said)).read()


def told(kind, ranks, seconds=1, **more):
    return [TrialEvent(HOSTS[rank], kind, rank, seconds, **more) for rank in ranks]


@pytest.mark.parametrize(
    ("loaded_in", "until", "backend", "outcome"),
    [(1, 20, "gloo", "absent"), (1, 4, "gloo", "unknown"), (30, 60, "gloo", "unknown"), (1, 20, "nccl", "unknown")],
    ids=["long-wait", "short-wait", "slow-hosts", "nccl-starts-slowly"],
)
def test_only_a_long_wait_is_a_hang_but_any_names_the_rank(loaded_in, until, backend, outcome):
    there = range(3)
    events = told("began", there, 0) + told("arrived", there, loaded_in) + told("waiting", there, until)

    reduction = read(events, backend=backend)

    assert (reduction.outcome, reduction.ranks, reduction.hosts) == (outcome, (3,), ("b",))
    assert reduction.facts[0].startswith("rank 3 had not arrived")


def test_a_world_of_the_wrong_size():
    reduction = read(told("reduced", HOSTS, values={"size": 1, "sums": [1, 1], "carriers": []}), 0)

    assert (reduction.outcome, reduction.facts) == ("wrong", ("rank 0 found a world size of 1 instead of 4",))


@pytest.mark.parametrize(("others", "hosts"), [(told("waiting", [0, 1, 2], 3), ("b",)), ([], ("a", "b"))])
def test_ranks_that_the_launcher_ended_are_not_cleared(others, hosts):
    reduction = read(told("arrived", HOSTS) + told("failed", [3], text="it ended with status 1") + others, 0)

    assert (reduction.outcome, reduction.hosts) == ("failed", hosts)


@pytest.mark.parametrize(
    "ending",
    [
        {"events": told("failed", [0], text="DistNetworkError: address already in use"), "status": 0},
        {"events": [], "status": 143, "said": "STEP 1.0 CANCELLED DUE TO TIME LIMIT", "backend": ""},
        {"events": [TrialEvent("a", "error", text="the probe failed", fatal=True)], "status": 0},
    ],
    ids=["port-taken", "time-limit", "probe"],
)
def test_the_trials_own_mishaps_are_no_fault(ending):
    assert read(**ending | {"events": told("arrived", HOSTS) + ending["events"]}).outcome == "unknown"


@pytest.mark.parametrize("ends", [("source",), ("target",), ("source", "target")])
def test_a_cut_off_host_is_named_and_its_neighbours_are_not(ends):
    ring = [Connection("peer", f"n{n}", f"n{(n + step) % 6}", "", 0, "") for n in range(6) for step in (1, 2)]
    tried = [link._replace(error="no answer" * any(getattr(link, end) == "n3" for end in ends)) for link in ring]

    assert _hosts_at_fault(tried, [link for link in tried if link.error]) == ("n3",)

"""What /proc alone says of ranks that all spin, or that have not all reached torch's store."""

import pytest

from rankdoctor.analysis.hang.diagnose import diagnose
from rankdoctor.model.live import Activity, Connection, HostSample, JobSample, Process, Rank, Thread, Wait

OPEN_MPI = ("/lib/libmpi.so.40", "/lib/libopen-pal.so.40")


def spinning(system_seconds, cpu_seconds=1.0, page_faults=0):
    running = (Activity("R", "", 50),)
    return Thread(1, "app", running, cpu_seconds, 0, system_seconds=system_seconds, page_faults=page_faults)


def asleep(kind, channel):
    return Thread(1, "python", (Activity("S", channel, 50),), wakeups=0, wait=Wait(kind))


# The figures are those of real ranks of Open MPI over TCP.
POLLS, POLLS_AT_TIMES, COMPUTES = spinning(0.65), spinning(0.1), spinning(0)
NAPS = (Activity("R", "", 24), Activity("S", "hrtimer_nanosleep", 22), Activity("S", "", 4))
FINALIZES = Thread(1, "app", NAPS, 0.12, 8300, system_seconds=0.08)


def judge(threads, libraries=OPEN_MPI, connections=None, size=None):
    processes = tuple(
        Process(
            pid=100 + number,
            parent=1,
            role="rank",
            name="app",
            rank=Rank(number, size or len(threads), launcher="torch"),
            threads=(thread,),
            libraries=0,
            environment=0,
            connections=connections[number] if connections else (),
        )
        for number, thread in enumerate(threads)
    )
    host = HostSample("gpu01", processes, seconds=3)
    sample = JobSample((host,), libraries=(libraries,), environments=({"MASTER_PORT": "29500"},))
    return [(cause.kind, cause.severity, cause.ranks) for cause in diagnose(sample).causes if cause.ranks]


@pytest.mark.parametrize(
    ("threads", "kind", "rank"),
    [
        ([POLLS, COMPUTES, POLLS], "busy-rank", 1),
        ([POLLS_AT_TIMES, POLLS, COMPUTES], "straggler", 2),
        ([FINALIZES, POLLS, POLLS], "collective-mismatch", 0),
        ([FINALIZES, POLLS, FINALIZES], "collective-mismatch", 1),
    ],
)
def test_the_rank_that_spins_in_another_way_gets_a_warning(threads, kind, rank):
    assert judge(threads) == [(kind, "warning", (rank,))]


@pytest.mark.parametrize(
    "threads",
    [
        pytest.param([POLLS, POLLS, POLLS], id="all wait"),
        pytest.param([COMPUTES, COMPUTES, COMPUTES], id="shared memory"),
        pytest.param([POLLS, COMPUTES, COMPUTES], id="a master waits for its workers"),
        pytest.param([POLLS, POLLS, COMPUTES, COMPUTES], id="no majority"),
        pytest.param([FINALIZES, FINALIZES, COMPUTES], id="the last to finish"),
        pytest.param([FINALIZES, POLLS_AT_TIMES, POLLS_AT_TIMES], id="the first to finish"),
        pytest.param([FINALIZES] * 3 + [POLLS] * 2, id="two still talk"),
        pytest.param([spinning(0.5, page_faults=9000)] * 2 + [COMPUTES], id="the kernel supplies memory"),
        pytest.param([POLLS, POLLS, spinning(0, cpu_seconds=0.05)], id="too few ticks"),
    ],
)
def test_no_rank_is_named_where_the_signs_fit_a_healthy_job_or_any_rank(threads):
    assert judge(threads) == []


def test_spinners_are_not_compared_with_gpus_or_with_ranks_unseen():
    assert judge([POLLS, COMPUTES, POLLS], (*OPEN_MPI, "/lib/libcuda.so.1")) == []
    assert judge([POLLS, COMPUTES, POLLS], size=8) == []
    assert judge([FINALIZES, POLLS, POLLS], ("/lib/libmpich.so.12",)) == []


def test_a_blocked_rank_that_has_not_reached_the_store_is_named():
    store = (Connection("10.0.0.2:40000", "10.0.0.1:29500", "established"),)
    polls, reads = asleep("poll", "poll_schedule_timeout"), asleep("socket", "wait_woken")
    assert judge([polls, polls, reads], (), [store, store, ()]) == [("stuck-rank", "warning", (2,))]
    assert judge([polls, polls, reads], (), [store, store, store]) == []
    assert judge([polls, reads, reads], (), [store, (), ()]) == []

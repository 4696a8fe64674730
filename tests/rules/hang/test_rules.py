"""The rules about a running job, on samples of real gloo and MPI jobs in which rank 2 is the odd one."""

import os

import pytest
from msgspec.structs import replace

from rankdoctor.model.live import Activity, Progress, SilentHost, Thread
from tests.analysis.hang.recordings import change_processes, marked_line, recordings
from tests.commands.inspect.recorded import change_ranks, inspect, summarize


@pytest.mark.parametrize(
    ("name", "rule", "severity", "verdict"),
    [
        ("barrier", "collective-mismatch", "error", "fail"),
        ("openmpi-recv", "collective-mismatch", "error", "fail"),
        ("sleep", "stuck-rank", "error", "fail"),
        ("worker", "stuck-worker", "error", "fail"),
        ("stop", "stopped-rank", "error", "fail"),
        ("slow", "straggler", "warning", "pass"),
    ],
)
def test_the_rank_and_its_line_are_named(name, rule, severity, verdict):
    report = inspect(recordings()[name])
    assert summarize(report) == (verdict, [(rule, severity, (2,))])
    place = report.findings[0].location
    assert (os.path.basename(place.path), place.line) == marked_line(name)
    assert [group.ranks for group in report.stacks if group.at_fault] == [(2,)]
    assert inspect(recordings()[name], ignored=[rule]).findings == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lock", ("fail", [("held-lock", "error", (2,))])),
        ("mpich-ring", ("fail", [("deadlock", "error", ())])),
        ("checkpoint", ("pass", [("busy-rank", "note", (2,))])),
        ("loop", ("incomplete", [("busy-rank", "warning", (2,))])),
        ("ok", ("pass", [])),
        ("openmpi-ok", ("pass", [])),
        ("mpich-master", ("pass", [])),
    ],
)
def test_other_hangs_and_healthy_jobs(name, expected):
    assert summarize(inspect(recordings()[name])) == expected


def test_a_rank_is_missing_only_if_its_host_answered():
    sample = change_processes(recordings()["mpich-sleep"], lambda e: None if e.rank and e.rank.number == 2 else e)
    assert summarize(inspect(sample)) == ("fail", [("missing-rank", "error", (2,))])

    report = inspect(replace(sample, silent=(SilentHost("gpu02", "no answer in 10 s"),)))
    assert summarize(report) == ("incomplete", [("missing-rank", "warning", ())])
    assert report.findings[0].hosts == ("gpu02",)
    assert ("no answer in 10 s", ("gpu02",)) in [(gap.why, gap.hosts) for gap in report.unchecked]


@pytest.mark.parametrize(
    ("mask", "threads", "load", "host_cpus", "is_crowded"),
    [
        ("0", 1, 0.25, "0-7", True),
        ("{rank}", 4, 1, "0-7", True),
        ("{rank}", 1, 1, "0-7", False),
        ("{rank}", 4, 4, "0-15", False),  # OMP_PROC_BIND gives each thread a CPU of its own.
        ("0-1", 1, 0.5, "0-1", False),
        ("0", 1, 0.25, None, False),
    ],
)
def test_busy_threads_on_too_few_cpus(mask, threads, load, host_cpus, is_crowded):
    busy = Thread(1, "solver", (Activity("R", "", 50),), cpu_seconds=3 * load / threads)
    progress = (Progress(0, 0), Progress(3, 3 * load))
    sample = change_ranks(
        recordings()["openmpi-ok"],
        lambda rank: {"cpus": mask.format(rank=rank), "threads": (busy,) * threads, "progress": progress},
    )
    report = inspect(replace(sample, hosts=tuple(replace(host, cpus=host_cpus) for host in sample.hosts)))
    assert summarize(report)[1] == ([("crowded-cpus", "warning", (0, 1, 2, 3))] if is_crowded else [])

"""The rank at fault, wherever the log has it."""

import pytest

from rankdoctor.commands.explain import Explainer
from tests.logs.support import MEMORY, PEER, TRAINING, first, traceback

TIMED_OUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 40000ms for recv operation"
PACKAGES = "/env/lib/python3.11/site-packages"


@pytest.mark.parametrize(
    ("lead", "ranks"),
    [
        ("[2026-03-01 10:01:00 DP3 TP3 EP3] Scheduler hit an exception: ", (3,)),
        ("[2026-03-01 10:01:00 TP3] Scheduler hit an exception: ", (3,)),
        ("[2026-03-01 10:01:00 PP1 TP3] Scheduler hit an exception: ", ()),
        ("[2026-03-01 10:01:00,123][train][RANK 3][ERROR] the step failed\n", (3,)),
        ("2026-03-01 10:01:00 - rank 3 - ERROR - the step failed\n", (3,)),
        ("[2026-03-01 10:01:00,123][train][RANK 3][INFO] saved\n", ()),
        ("[local_rank 3] the step failed: ", ()),
    ],
)
def test_a_logger_names_the_rank_above_a_traceback(lead, ranks):
    assert first(TRAINING + lead + traceback("AttributeError: no slots")).ranks == ranks


@pytest.mark.parametrize(
    ("prefix", "ranks"),
    [
        ("(VllmWorker rank=3 pid=71) ERROR 03-01 10:00:00 [multiproc_executor.py:5] ", (3,)),
        ("(Worker_TP3 pid=71) ERROR 03-01 10:00:00 [multiproc_executor.py:5] ", (3,)),
        ("(Worker_PP1_TP3 pid=71) ERROR 03-01 10:00:00 [multiproc_executor.py:5] ", ()),
        ("[rank1]:[rank9]: ", (9,)),
    ],
)
def test_a_prefix_names_the_rank(prefix, ranks):
    assert first(traceback("AttributeError: no slots", prefix)).ranks == ranks


def test_a_rank_in_the_text_of_an_exception_is_not_its_writer():
    assert first(traceback("ValueError: bad shard (rank 3)")).ranks == ()


def waiting(rank, path):
    return traceback(TIMED_OUT, f"{rank}: [rank{rank}]: ", path)


@pytest.mark.parametrize(
    ("paths", "ranks"),
    [("aaba", (2,)), ("aaaa", ()), ("aabb", ()), ("abca", ()), ("ab", ()), ("a" * 12 + "b", (12,))],
)
def test_the_rank_whose_traceback_differs(paths, ranks):
    tracebacks = [waiting(rank, f"/project/{path}.py").splitlines(True) for rank, path in enumerate(paths)]
    interleaved = "".join(line for lines in zip(*tracebacks, strict=True) for line in lines)

    assert first(TRAINING + interleaved).ranks == ranks


def test_a_rank_whose_output_was_filtered_out():
    report = "  rank      : 0 (local_rank: 0)\n  exitcode  : -15 (pid: 92)\n"
    report += "  rank      : 1 (local_rank: 1)\n  exitcode  : 1 (pid: 93)\n"

    finding = first(TRAINING + traceback(PEER, "[rank0]:[rank0]: ") + report)

    assert (finding.ranks, "its own error is not in the log" in finding.title) == ((1,), True)


def test_a_rank_that_lost_its_loaders_worker_did_not_lose_a_peer():
    frames = [f"{PACKAGES}/torch/utils/data/dataloader.py", "/usr/lib/python3.11/multiprocessing/connection.py"]
    last = "".join(f'  File "{path}", line 9, in get\n[rank2]: ' for path in frames)
    log = traceback(f"{last}ConnectionResetError: [Errno 104] Connection reset by peer", "[rank2]: ")

    finding = first(TRAINING + log + "".join(traceback(PEER, f"[rank{rank}]: ") for rank in (0, 1, 3)))

    assert (finding.rule, finding.ranks) == ("lost-loader-worker", (2,))


def test_an_unsigned_error_is_that_of_the_only_rank_that_did_not_wait():
    log = "dist_world_size=2\n" + TRAINING + traceback(MEMORY) + traceback(TIMED_OUT, "[rank1]: ")

    assert first(log).ranks == (0,)


def test_ranks_that_survived_an_error_are_not_blamed_for_it():
    explainer = Explainer()
    for rank in range(4):
        explainer.feed(f"rank_{rank}.log", (traceback(MEMORY) + TRAINING * (rank != 2)).encode())

    assert explainer.report().findings[0].ranks == (2,)


@pytest.mark.parametrize("size", [4096, pytest.param(100_000, marks=pytest.mark.thorough)])
def test_the_silent_rank_of_a_very_large_job(size, monkeypatch):
    if size < 100_000:
        monkeypatch.setattr("rankdoctor.logs.ledger.MOST_SPEAKERS", 3000)
    waits = "".join(f"[rank{rank}]: {TIMED_OUT}\n" for rank in range(size) if rank != size - 9)

    assert first(TRAINING + waits).ranks == (size - 9,)


@pytest.mark.thorough
@pytest.mark.parametrize("odd", [waiting(99_000, "/project/b.py"), traceback("KeyError: 'x'", "[rank99000]: ")])
def test_the_odd_rank_of_a_very_large_job(odd):
    log = "".join(odd if rank == 99_000 else waiting(rank, "/project/a.py") for rank in range(100_000))

    assert first(TRAINING + log).ranks == (99_000,)


def crashed(pid):
    return f"stencil:{pid} terminated with signal 11 at PC=4019ee SP=7fffffffc640.  Backtrace:\n"


@pytest.mark.parametrize(("crashes", "ranks"), [(crashed(801), (15,)), (crashed(801) + crashed(802), ())])
def test_a_crash_is_tied_to_a_rank_by_its_process_id(crashes, ranks):
    report = "mpirun has exited due to process rank 15 with PID 801 on\nnode gpu02 exiting improperly. There are\n"

    finding = first(TRAINING + crashes + report)

    assert (finding.rule, finding.ranks) == ("crashed-rank", ranks)


@pytest.mark.parametrize(("copies", "ranks"), [(1, (24,)), (72, ())])
def test_the_first_to_exit_is_not_blamed_for_an_error_that_all_printed(copies, ranks):
    log = traceback("KeyError: 'x'") * copies + "  Process name: [[41892,1],24]\n  Exit code:    1\n"

    assert first(log).ranks == ranks


ABORTED = "mpirun noticed that process rank 2 with PID 0 on node gpu01 exited on signal 6 (Aborted).\n"
EXITED = "srun: error: gpu01: task 2: Exited with exit code 1\n"


def received(pid):
    return f"[gpu01:{pid}] *** Process received signal ***\n"


@pytest.mark.parametrize(
    ("log", "ranks"),
    [
        (received(801) + ABORTED, (2,)),
        (received(801) + received(802) + ABORTED, ()),
        ("free(): invalid pointer\n" + ABORTED, (2,)),
        ("free(): invalid pointer\n" * 3 + ABORTED, ()),
        (EXITED + "srun: Terminating job step 1.0\nsrun: error: gpu01: tasks 0-1,3: Terminated\n", (2,)),
        (ABORTED.replace("6 (Aborted)", "7 (Bus error)") + "Open RTE was unable to open the hostfile:\n", ()),
        (f"{MEMORY}\n{ABORTED}[n1:4711] 3 more processes have sent help message help-mpi-errors.txt / x\n", ()),
        (EXITED + EXITED.replace("2", "3"), ()),
        (traceback(PEER) + EXITED, ()),
        ("slurmstepd: error: Detected 1 oom_kill event\nsrun: error: gpu01: task 2: Out Of Memory\n", (2,)),
        ("[gpu01:801] *** reported by process [2891317249,2]\n[gpu01:801] *** MPI_ERR_RANK: invalid rank\n", (2,)),
        ("[gpu01:801] *** reported by process [28913,2]\n[gpu01:801] *** MPI_ERR_TRUNCATE: message truncated\n", ()),
    ],
)
def test_the_only_rank_that_ended_by_itself(log, ranks):
    assert first(TRAINING + log).ranks == ranks


SPAWN_STOPS = "".join(
    f"W0504 10:00:00.1 9 torch/multiprocessing/spawn.py:165] Terminating process {pid} via signal SIGTERM\n"
    for pid in (10, 11, 13)
)


def spawn_raised(error, local=2):
    parent = traceback("torch.multiprocessing.spawn.ProcessRaisedException: ", function="<module>")
    return f"{SPAWN_STOPS}{parent}\n-- Process {local} terminated with the following error:\n{traceback(error)}"


def spawn_exited(how):
    error = f"torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with {how}"
    return SPAWN_STOPS + traceback(error, function="<module>")


def local_ranks(finding):
    return [each.text.split()[2] for each in finding.evidence if each.text.startswith("local rank")]


@pytest.mark.parametrize(
    "log", [spawn_raised("KeyError: 'labels'"), spawn_exited("signal SIGSEGV"), spawn_exited("exit code 3")]
)
def test_spawn_gives_a_local_rank_which_is_global_only_on_one_host(log):
    unknown, alone, one_of_two = first(log), first(f"world_size=4\n{log}"), first(f"world_size=8\n{log}")

    assert (unknown.ranks, local_ranks(unknown)) == (one_of_two.ranks, local_ranks(one_of_two)) == ((), ["2"])
    assert (alone.ranks, local_ranks(alone)) == ((2,), [])


def test_the_process_that_spawn_reports_may_be_a_victim():
    victim = spawn_raised("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:41", 1)

    alone, with_cause = first(f"world_size=4\n{victim}"), first(victim, spawn_raised("KeyError: 'labels'"))

    assert (alone.ranks, local_ranks(alone)) == ((), [])
    assert (with_cause.subject, local_ranks(with_cause)) == ("KeyError", ["2"])

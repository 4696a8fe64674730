"""Who waits for whom, by flight-recorder entries and RAS counts that are written out here."""

from msgspec.structs import replace

from rankdoctor.analysis.hang.diagnose import diagnose
from rankdoctor.model import live
from tests.analysis.hang.recordings import change_processes, recordings

GROUPS = {"0": (0, 1, 2, 3), "a": (0, 1), "b": (2, 3), "p": (1, 3)}


def call(group, number, operation="all_reduce", done=False, size=8):
    is_p2p = operation.startswith(("send", "recv"))
    return live.Collective(0, group, number, operation, done, is_p2p=is_p2p, input_sizes=((size,),))


def judge(*ranks, backend="nccl"):
    """Return the state and the ranks of each cause. Each argument is a rank's calls, or None for a missing dump."""
    processes = []
    for number, calls in enumerate(ranks):
        logs = ()
        if calls is not None:
            entries = [
                replace(each, record_id=at, operation=f"{backend}:{each.operation}") for at, each in enumerate(calls)
            ]
            groups = [live.ProcessGroup(name, "", members) for name, members in GROUPS.items() if number in members]
            logs = (
                live.CollectiveLog(backend, len(calls), tuple(groups) if backend == "nccl" else (), tuple(entries)),
            )
        processes.append(live.Process(0, 0, "rank", "", rank=live.Rank(number, len(ranks)), collectives=logs))
    diagnosis = diagnose(live.JobSample((live.HostSample("", tuple(processes)),)))
    return diagnosis.state, [cause.ranks for cause in diagnosis.causes]


WAITING, IDLE = [call("0", 6)], [call("0", 5, done=True)]


def test_blame_passes_through_a_rank_that_waits_in_a_subgroup():
    for backend in ("nccl", "gloo"):
        assert judge(WAITING, WAITING, [call("b", 5, done=True)], [call("b", 6)], backend=backend) == ("hung", [(2,)])


def test_blame_follows_a_receive_to_its_peer_in_the_group():
    assert judge([call("a", 6)], [call("p", 0, "recv 0<-1")], [call("b", 5, done=True)], IDLE) == ("hung", [(3,)])


def test_a_gpu_is_at_its_oldest_entry_however_far_the_cpu_ran_ahead():
    ahead = [call("b", 6), call("0", 6), call("b", 7)]
    assert judge(WAITING, WAITING, [call("b", 5, done=True)], ahead) == ("hung", [(2,)])


def test_a_rank_that_has_not_finished_what_its_peer_has_is_at_fault():
    faulted = [call("b", 6), call("0", 6), call("b", 7)]
    assert judge(WAITING, WAITING, faulted, [call("0", 6), call("b", 7)]) == ("hung", [(2,)])


def test_a_rank_whose_collective_timed_out_does_not_put_the_blame_on_those_still_in_it():
    for backend in ("nccl", "gloo"):
        assert judge([call("0", 6, done=True)], WAITING, IDLE, WAITING, backend=backend) == ("hung", [(2,)])


def test_different_sizes_are_a_mismatch_only_where_they_must_be_equal():
    assert judge(WAITING, WAITING, [call("0", 6, size=4)], WAITING) == ("hung", [(2,)])
    uneven = [[call("0", 6, "all_to_all", size=size)] for size in (8, 8, 4, 8)]
    assert judge(*uneven) == ("hung", [()])


def test_a_mismatch_is_found_after_it_has_timed_out():
    failed = [call("0", 6, done=True)]
    assert judge(failed, failed, [call("0", 6, "barrier", done=True)], failed, backend="gloo") == ("hung", [(2,)])


def test_an_even_split_and_a_cycle_within_a_pair_name_nobody():
    barrier = [call("0", 6, "barrier")]
    assert judge(WAITING, WAITING, barrier, barrier) == ("hung", [()])
    assert judge(WAITING, WAITING, [call("b", 6)], WAITING) == ("hung", [()])


def test_a_missing_dump_is_blamed_only_if_nothing_else_explains_the_wait():
    assert judge(WAITING, WAITING, None, WAITING) == ("hung", [(2,)])
    assert judge(WAITING, None, IDLE, WAITING) == ("hung", [(2,)])
    assert judge(WAITING, None, None, WAITING) == ("hung", [()])


def test_dumps_with_nothing_unfinished_show_no_hang():
    assert judge(IDLE, IDLE, IDLE, IDLE) == ("undecided", [])


def test_ras_counts_that_move_show_progress():
    sample = recordings()["mpich-ring"]
    sample = replace(sample, hosts=(replace(sample.hosts[0], addresses=("10.0.0.1",)),))

    def status(count):
        ranks = [
            live.RasRank(rank.number, "10.0.0.1", each.pid, {"AllReduce": count}) for _, each, rank in sample.ranks()
        ]
        return live.RasStatus("2.30", (live.RasCommunicator("ab", 4, tuple(ranks)),))

    assert diagnose(replace(sample, ras=(status(5), status(5)))).state == "hung"
    assert diagnose(replace(sample, ras=(status(5), status(9)))).state == "progressing"


def test_ranks_in_a_cuda_synchronisation_wait_for_the_one_that_sleeps():
    sample = recordings()["mpich-sleep"]

    def to_cuda(frame):
        return replace(frame, function="cudaStreamSynchronize") if frame.function.endswith("MPI_Allreduce") else frame

    sample = replace(sample, stacks=tuple(tuple(map(to_cuda, stack)) for stack in sample.stacks))
    assert [(cause.severity, cause.ranks) for cause in diagnose(sample).causes] == [("error", (2,))]
    waiters = change_processes(
        sample,
        lambda each: replace(each, rank=replace(each.rank, size=2)) if each.rank and each.rank.number < 2 else None,
    )
    assert diagnose(waiters).state == "undecided"

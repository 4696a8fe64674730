"""The analysis on samples of real gloo and MPI jobs, in which rank 2 is the odd one."""

import os

import pytest
from msgspec.structs import replace

from rankdoctor.analysis.hang.diagnose import diagnose
from rankdoctor.analysis.hang.places import Places
from rankdoctor.model.live import Frame, SilentHost, StackCount
from tests.analysis.hang.recordings import change_processes, marked_line, recordings, with_window, without_ptrace


def place_of(cause):
    return os.path.basename(cause.location.path), cause.location.line


def change_rank_2(sample, change):
    return change_processes(sample, lambda each: change(each) if each.rank and each.rank.number == 2 else each)


def without_recorder(sample):
    return change_processes(sample, lambda each: replace(each, collectives=()))


HANGS = {
    "sleep": "stuck-rank",
    "event": "stuck-rank",
    "late": "stuck-rank",
    "pipeline": "stuck-rank",
    "stop": "stopped-rank",
    "child": "stuck-worker",
    "worker": "stuck-worker",
    "barrier": "collective-mismatch",
    "recv": "collective-mismatch",
    "mpich-sleep": "stuck-rank",
    "openmpi-recv": "collective-mismatch",
    "openmpi-finalize": "collective-mismatch",
}


@pytest.mark.parametrize("prepare", [lambda sample: sample, without_recorder], ids=["recorder", "stacks"])
@pytest.mark.parametrize("name", HANGS)
def test_a_hang_is_an_error_with_its_rank_and_line(name, prepare):
    diagnosis = diagnose(prepare(recordings()[name]))
    [cause] = diagnosis.causes
    assert (diagnosis.state, cause.severity, cause.kind) == ("hung", "error", HANGS[name])
    assert (cause.ranks, cause.hosts) == ((2,), ("gpu01",))
    assert place_of(cause) == marked_line(name)
    assert [group.ranks for group in diagnosis.groups if group.at_fault] == [(2,)]


def test_ranks_that_spin_in_one_call_form_one_group():
    groups = diagnose(recordings()["openmpi-recv"]).groups
    assert [(group.ranks, group.doing) for group in groups] == [((2,), "MPI_Recv"), ((0, 1, 3), "MPI_Allreduce")]


def test_a_mismatch_is_worded_as_a_finding():
    [cause] = diagnose(recordings()["barrier"]).causes
    assert cause.title == "rank 2 calls `barrier` while ranks 0-1,3 call `all_reduce`, so the job cannot continue"


@pytest.mark.parametrize("prepare", [lambda sample: sample, without_ptrace], ids=["stacks", "proc"])
def test_the_holder_of_a_lock_is_at_fault_and_not_the_rank_that_needs_it(prepare):
    [cause] = diagnose(prepare(recordings()["lock"])).causes
    assert (cause.kind, cause.severity, cause.ranks) == ("held-lock", "error", (2,))


def test_a_ring_of_receives_is_a_hang_with_no_rank_named():
    diagnosis = diagnose(recordings()["mpich-ring"])
    assert diagnosis.state == "hung"
    assert [(cause.kind, cause.ranks) for cause in diagnosis.causes] == [("deadlock", ())]


def test_a_silent_server_is_a_warning_until_the_wait_has_lasted():
    sample = recordings()["socket"]
    diagnosis = diagnose(sample)
    [cause] = diagnosis.causes
    assert (diagnosis.state, cause.severity, cause.ranks) == ("undecided", "warning", (2,))
    assert place_of(cause) == marked_line("socket")
    assert diagnose(with_window(sample, cause.seconds_needed + 0.01)).state == "hung"


def test_a_long_silence_counts_only_where_the_recorder_gives_no_age():
    sample = recordings()["socket"]
    assert diagnose(sample, silent_seconds=3600).state == "undecided"
    assert diagnose(with_window(without_recorder(sample), 31), silent_seconds=3600).state == "hung"


def test_a_pause_of_seconds_is_no_hang_in_a_job_whose_output_is_buffered():
    [cause] = diagnose(without_recorder(recordings()["socket"]), silent_seconds=86400).causes
    assert (cause.severity, cause.seconds_needed) == ("warning", 30)


def later(sample, seconds):
    """Return what the same window would show that much later, if nothing moved."""
    return replace(sample, hosts=tuple(replace(host, started=host.started + seconds) for host in sample.hosts))


def change_entries(sample, **fields):
    def change(process):
        logs = [replace(log, entries=tuple(replace(e, **fields) for e in log.entries)) for log in process.collectives]
        return replace(process, collectives=tuple(logs))

    return change_processes(sample, change)


def test_a_loop_is_an_error_once_a_silent_training_loop_has_waited_for_minutes():
    [cause] = diagnose(later(recordings()["loop"], 900), silent_seconds=900).causes
    assert (cause.kind, cause.severity, cause.ranks) == ("stuck-rank", "error", (2,))


def test_long_work_that_a_healthy_job_may_wait_for_is_no_error():
    def swap_ranks_0_and_2(process):
        number = process.rank and {0: 2, 2: 0}.get(process.rank.number, process.rank.number)
        return replace(process, rank=process.rank and replace(process.rank, number=number))

    old = later(recordings()["loop"], 900)
    for sample, silence in (
        (later(recordings()["loop"], 120), 900),
        (old, 5),
        (change_entries(old, operation="gloo:barrier"), 900),
        (change_processes(old, swap_ranks_0_and_2), 900),
        (without_recorder(old), 86400),
        (later(recordings()["checkpoint"], 900), 900),
    ):
        assert [cause.kind for cause in diagnose(sample, silent_seconds=silence).causes] == ["busy-rank"]


def test_a_functions_name_excuses_a_silent_wait_only_for_minutes():
    sample = recordings()["loop"]
    stacks = tuple(
        tuple(replace(frame, function="evaluate") if frame.function == "compute" else frame for frame in stack)
        for stack in sample.stacks
    )
    sample = replace(sample, stacks=stacks)
    for age, silence, state in ((0, 900, "progressing"), (900, 5, "progressing"), (900, 900, "undecided")):
        assert diagnose(later(sample, age), silent_seconds=silence).state == state


@pytest.mark.parametrize(
    ("frame", "activity"),
    [
        (Frame("write", library="/usr/lib/libc.so.6"), ""),
        (Frame("write_restart", library="/shared/md"), "writing a checkpoint"),
        (Frame("evaluate_forces", "md.c", 9, "/shared/md"), ""),
        (Frame("evaluate", "/shared/train.py", 9), "evaluating"),
        (Frame("<module>", "/venv/torch/_dynamo/convert_frame.py", 9), ""),
        (Frame("_compile", "/venv/torch/_dynamo/convert_frame.py", 9), "compiling"),
    ],
)
def test_an_activity_is_named_only_from_a_frame_that_shows_it(frame, activity):
    assert Places(((frame,),)).at(0).activity == activity


def test_a_long_wait_for_most_of_the_ranks_is_not_progress():
    sample = recordings()["loop"]
    looping = next(process for _, process, rank in sample.ranks() if rank.number == 2)

    def loop_too(process):
        is_changed = process.rank and process.rank.number in (1, 3)
        return replace(looping, pid=process.pid, rank=process.rank) if is_changed else process

    sample = change_processes(sample, loop_too)
    assert diagnose(sample).state == "progressing"
    assert [cause.ranks for cause in diagnose(later(sample, 900), silent_seconds=900).causes] == [(1, 2, 3)]
    assert diagnose(without_recorder(sample), silent_seconds=900).state == "undecided"


@pytest.mark.parametrize("name", ["nap", "loop", "checkpoint", "mpich-master", "ok", "openmpi-ok", "slow"])
def test_work_and_short_sleeps_are_no_error_however_silent_the_job(name):
    assert diagnose(with_window(recordings()[name], 4), silent_seconds=86400).state != "hung"


@pytest.mark.parametrize("name", ["ok", "openmpi-ok", "mpich-master"])
def test_a_healthy_job_has_no_cause(name):
    diagnosis = diagnose(recordings()[name])
    assert (diagnosis.state, diagnosis.causes) == ("progressing", ())
    assert diagnose(without_ptrace(recordings()[name])).causes == ()


def test_a_checkpoint_is_a_note_and_unexplained_work_a_warning():
    checkpoint, loop = diagnose(recordings()["checkpoint"]), diagnose(recordings()["loop"])
    assert (checkpoint.state, checkpoint.causes[0].severity) == ("progressing", "note")
    assert "model.ckpt" in checkpoint.causes[0].title
    assert (loop.state, loop.causes[0].severity, loop.causes[0].ranks) == ("undecided", "warning", (2,))


@pytest.mark.parametrize("name", ["slow", "openmpi-slow"])
def test_a_rank_that_is_a_fifth_slower_is_named_with_its_line(name):
    diagnosis = diagnose(recordings()[name])
    [cause] = diagnosis.causes
    assert (diagnosis.state, cause.kind, cause.severity, cause.ranks) == ("progressing", "straggler", "warning", (2,))
    assert place_of(cause) == marked_line(name)


def test_a_host_whose_clock_is_ahead_is_no_straggler():
    def delay(process):
        [log] = process.collectives
        entries = tuple(replace(each, time_created_ns=each.time_created_ns + 30_000_000) for each in log.entries)
        return replace(process, collectives=(replace(log, entries=entries),))

    sample = recordings()["ok"]
    [host] = sample.hosts
    odd = next(process for _, process, rank in sample.ranks() if rank.number == 2)
    rest = replace(host, processes=tuple(each for each in host.processes if each is not odd))
    assert diagnose(replace(sample, hosts=(rest, replace(host, name="gpu02", processes=(delay(odd),))))).causes == ()


@pytest.mark.parametrize("name", ["sleep", "stop", "socket", "child", "worker", "pipeline", "mpich-sleep"])
def test_proc_alone_names_a_rank_that_waits_unlike_the_others(name):
    diagnosis = diagnose(with_window(without_ptrace(recordings()[name]), 31))
    assert (diagnosis.state, diagnosis.causes[0].ranks) == ("hung", (2,))


def test_proc_alone_never_names_another_rank():
    for name, sample in recordings().items():
        for cause in diagnose(with_window(without_ptrace(sample), 600)).causes:
            assert cause.ranks in ((), (2,)), name


def test_a_rank_that_is_gone_is_named_only_if_its_host_answered():
    sample = change_rank_2(recordings()["mpich-sleep"], lambda process: None)
    [cause] = diagnose(sample).causes
    assert (cause.kind, cause.severity, cause.ranks) == ("missing-rank", "error", (2,))
    diagnosis = diagnose(replace(sample, silent=(SilentHost("gpu02", "no answer"),)))
    [cause] = diagnosis.causes
    assert (diagnosis.state, cause.ranks, cause.hosts) == ("undecided", (), ("gpu02",))
    assert diagnosis.unexamined == ("gpu02 gave no sample: no answer", "rank 2 was not examined")


def test_a_rank_below_another_torchrun_is_not_taken_to_have_exited():
    sample = change_rank_2(recordings()["sleep"], lambda process: None)
    sample = change_processes(
        sample, lambda each: each.rank and replace(each, rank=replace(each.rank, launcher="torch", inferred=False))
    )
    assert [cause.ranks for cause in diagnose(sample).causes] == [()]
    assert [cause.ranks for cause in diagnose(sample, has_every_host=True).causes] == [(2,)]


def test_one_rank_against_one_names_neither():
    def keep_two(process):
        if process.rank and process.rank.number in (0, 2):
            return replace(process, rank=replace(process.rank, number=process.rank.number // 2, size=2))
        return None

    for name in ("barrier", "openmpi-recv"):
        diagnosis = diagnose(change_processes(recordings()[name], keep_two))
        assert (diagnosis.state, [cause.ranks for cause in diagnosis.causes]) == ("hung", [()])


def change_odd_stacks(sample, change):
    """Pass each native stack of rank 2 through `change`."""
    stacks = (*sample.stacks, *map(change, sample.stacks))

    def point_to_changed(process):
        main = process.threads[0]
        native = tuple(replace(each, stack=each.stack + len(sample.stacks)) for each in main.native)
        return replace(process, threads=(replace(main, native=native),))

    return replace(change_rank_2(sample, point_to_changed), stacks=stacks)


def test_the_messages_of_mpi4pys_allreduce_count_as_one_collective():
    calls = ("MPI_Recv", "MPI_Bcast", "MPI_Finalize", "MPI_Bcast")
    stacks = [(Frame(call, library="/lib/libmpi.so.12"),) for call in calls] + [(Frame("main", "/shared/sim.py", 9),)]

    def wait(process):
        python = () if process.rank.number == 2 else (StackCount(4, 48),)
        main = replace(process.threads[0], native=(StackCount(process.rank.number, 48),), python=python)
        return replace(process, threads=(main,))

    sample = change_processes(recordings()["openmpi-finalize"], lambda each: each.rank and wait(each))
    [cause] = diagnose(replace(sample, stacks=tuple(stacks))).causes
    assert (cause.severity, cause.ranks) == ("error", (2,))
    assert "ranks 0-1,3 wait in `an MPI collective`" in cause.title


def test_a_stack_that_ends_inside_mpi_is_a_wait():
    cut = (Frame("read", library="/lib/libc.so.6"), Frame("libmpi.so.12+0x10", library="/lib/libmpi.so.12"))
    [cause] = diagnose(change_odd_stacks(recordings()["openmpi-recv"], lambda stack: cut)).causes
    assert (cause.kind, cause.severity, cause.ranks) == ("collective-mismatch", "error", (2,))


def test_a_rank_that_runs_other_code_than_the_rest_is_no_straggler():
    def move(stack):
        return tuple(
            replace(frame, function="master", line=1) if frame.function == "main" else frame for frame in stack
        )

    assert diagnose(change_odd_stacks(recordings()["openmpi-slow"], move)).causes == ()


@pytest.mark.parametrize("name", ["openmpi-recv", "openmpi-finalize", "mpich-ring"])
def test_mpi_ranks_that_spin_without_stacks_are_not_taken_to_progress(name):
    assert diagnose(without_ptrace(recordings()[name])).state == "undecided"

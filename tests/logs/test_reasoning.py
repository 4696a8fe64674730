"""From lines to the cause and the rank."""

import pytest

from rankdoctor.commands.explain import Explainer
from tests.logs.disguises import DISGUISES
from tests.logs.support import MEMORY, MISSING, PEER, TRAINING, explained, first, traceback, uncaught

FOUNDING = {
    "A": (
        traceback(
            "OSError: libopen-orted-mpir.so: cannot open shared object file: No such file or directory",
            path="/opt/venv/lib/python3.8/site-packages/torch/__init__.py",
        ),
        ("library-missing", "libopen-orted-mpir.so"),
    ),
    "B": (
        "[gpu02:00986] [[35047,0],1] ORTE_ERROR_LOG: Data unpack would read past end of buffer in file "
        "grpcomm_direct.c at line 355\nAn internal error has occurred in ORTE:\n",
        ("mpi", None),
    ),
    "C": (
        "Error: Failed to find dynamic library: libnccl.so, which the job needs on several GPUs\n"
        "W0301 10:00:01.5 77 dynamic_loader.cc:120] Failed to find dynamic library: libnccl.so "
        "( libcudart.so.8.0: cannot open shared object file: No such file or directory )\n"
        "terminate called after throwing an instance of 'paddle::platform::EnforceNotMet'\n",
        ("library-missing", "libcudart.so.8.0"),
    ),
    "D": (traceback("KeyError: 'PMI_RANK'", code='rank = os.environ["PMI_RANK"]'), ("rank-env", "PMI_RANK")),
}


TIME_LIMIT = "slurmstepd: error: *** JOB 12 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n"
CHATTER = "gpu01:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/IPC\n" * 400
WORKER_DIED = "E0301 10:00:00.1 7 api.py:874] failed (exitcode: 1) local_rank: 1 (pid: 9) of binary: /usr/bin/python\n"


def watchdog(rank, call="ALLREDUCE"):
    return (
        f"[rank{rank}]:[E301 10:30:00.1 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum=90, OpType={call}, NumelIn=1, Timeout(ms)=600000) ran for 600001 milliseconds\n"
    )


def roster(size, per_host):
    line = "gpu0{}:{}:1 [0] NCCL INFO comm 0x55 rank {} nranks {} cudaDev 0 busId 1000 - Init COMPLETE\n"
    return "".join(line.format(rank // per_host + 1, 100 + rank, rank, size) for rank in range(size))


@pytest.mark.parametrize("case", FOUNDING)
def test_founding_cases_however_they_are_pasted(case):
    log, wanted = FOUNDING[case]
    cut = [log.split("\n", 1)[1]] * (case != "B") + [log[: log.rindex("\n", 0, -1) + 8]] * (case in "BC")
    for text in (log, *cut, *(disguise(log) for disguise in DISGUISES.values())):
        report = explained(text)

        assert [(each.category, each.subject) for each in report.findings] == [wanted], text


def test_case_b_offers_both_causes():
    offered = " ".join(each.title for each in first(FOUNDING["B"][0]).candidates)

    assert "zlib" in offered and "hwloc" in offered


def test_a_cause_comes_before_the_fallout_that_was_printed_first():
    victims = "".join(traceback(PEER, f"[rank{rank}]: ") for rank in (0, 1, 3))

    (finding,) = explained(victims + roster(4, 2) + traceback(MEMORY, "[rank2]: ")).findings

    assert (finding.category, finding.ranks, finding.hosts) == ("resources", (2,), ("gpu02",))
    assert any("fallout (3 times)" in each.text for each in finding.evidence)


def test_equal_errors_fold_and_different_ones_stay_apart():
    log = "".join(traceback(MISSING, f"[rank{rank}]: ") for rank in (4, 5, 6)) + traceback(MEMORY, "[rank1]: ")

    assert [(each.category, each.ranks) for each in explained(log).findings] == [
        ("library-missing", (4, 5, 6)),
        ("resources", (1,)),
    ]


def test_times_order_the_errors_of_different_files():
    late = traceback(MISSING, "2026-03-01 10:00:09 [rank0]: ")
    early = traceback("IndexError: list index out of range", "2026-03-01 10:00:02 [rank1]: ")

    assert first(late, early).ranks == (1,)


def test_interleaved_tracebacks_keep_their_own_frames():
    own = traceback("ZeroDivisionError: division by zero", "[rank1]: ", "/home/alice/metrics.py").splitlines(True)
    victim = traceback(PEER, "[rank0]: ", "/home/alice/loop.py").splitlines(True)

    finding = first("".join(line for pair in zip(own, victim, strict=True) for line in pair))

    assert (finding.rule, finding.confidence, finding.ranks) == ("uncaught-exception", "confirmed", (1,))
    assert (finding.location.path, finding.location.line) == ("/home/alice/metrics.py", 12)


def test_a_wrapper_is_opened():
    chain = "\nDuring handling of the above exception, another exception occurred:\n\n"
    inner = "CUDA error: uncorrectable ECC error encountered"

    assert first(traceback("KeyError: 'cache'") + chain + traceback(MISSING)).category == "library-missing"
    assert first(traceback(MISSING) + chain + traceback("TypeError: no torch")).category == "library-missing"
    assert first(f"[rank3]: NCCL watchdog thread terminated with exception: {inner}").category == "hardware"


def test_quoted_code_is_not_a_message():
    log = (
        "TypeError                                 Traceback (most recent call last)\n"
        "Cell In[3], line 2\n"
        "----> 2 model.to(device)\n"
        "File /opt/venv/lib/python3.11/site-packages/torch/cuda/__init__.py:289, in _lazy_init()\n"
        '    288     raise RuntimeError("No CUDA GPUs are available")\n'
        "--> 289 return call(device)\n"
        "TypeError: 'str' object is not callable\n"
    )

    finding = first(log)

    assert (finding.subject, finding.location.path) == ("TypeError", "In[3]")


def test_an_exception_of_any_name_counts():
    assert first(traceback("data.shards.ShardMissing: shard 7")).subject == "data.shards.ShardMissing"


@pytest.mark.parametrize(
    ("line", "rule", "subject"),
    [
        ("ModuleNotFoundError: No module named 'einops'", "python-module-missing", "einops"),
        ("ImportError: cannot import name 'Cache' from 'lm' (/opt/lm.py)", "python-name-not-importable", "Cache"),
    ],
)
def test_missing_python_code_is_the_applications(line, rule, subject):
    finding = first(traceback(line))

    assert (finding.rule, finding.category, finding.subject) == (rule, "application", subject)


@pytest.mark.parametrize(
    ("log", "ranks", "hosts"),
    [
        (roster(8, 4) + "".join(watchdog(rank) for rank in range(8) if rank != 5), (5,), ("gpu02",)),
        (roster(8, 2) + "".join(watchdog(rank) for rank in range(6)), (6, 7), ("gpu04",)),
        ("".join(watchdog(rank, "BROADCAST" if rank == 2 else "ALLREDUCE") for rank in range(4)), (2,), ()),
        (roster(8, 4) + "".join(map(watchdog, range(8))), (), ()),
        (roster(8, 4) + "".join(map(watchdog, (0, 1, 2, 4, 5, 7))), (), ()),
        (roster(8, 4) + "".join(map(watchdog, range(4))), (), ()),
        ("".join(map(watchdog, (0, 1, 3))), (), ()),
    ],
    ids=["one rank", "one host", "another call", "all waited", "two are missing", "one host's log", "size unknown"],
)
def test_who_stayed_silent(log, ranks, hosts):
    finding = first(log)

    assert (finding.category, finding.ranks, finding.hosts) == ("unknown", ranks, hosts)


def ended(rank, how):
    return f"srun: error: gpu01: task {rank}: {how}\n"


@pytest.mark.parametrize(
    "tail",
    [
        "".join(watchdog(rank) for rank in (0, 1, 3, 4)) + ended(0, "Aborted"),
        ended(2, "Killed"),
        ended(2, "Segmentation fault"),
        ended(2, "Segmentation fault") + ended(0, "Exited with exit code 1") + ended(1, "Killed"),
        "".join(traceback(PEER, f"[rank{rank}]: ") for rank in (0, 1, 3)) + ended(2, "Aborted"),
    ],
    ids=["silent", "killed", "crashed", "another failed too", "aborted"],
)
def test_a_suspect_is_blamed_only_if_the_log_reaches_back_to_before_the_trouble(tail):
    explainer = Explainer()
    explainer.feed("slurm-7.err", tail.encode())
    whole = [explainer.report(), explained(TRAINING + tail), explained(CHATTER + tail), explained(tail, failed=True)]

    assert [report.findings[0].ranks for report in whole] == [(2,)] * 4
    assert (first(tail).ranks, first(tail).hosts) == ((), ())
    assert any("rank 2 may be at fault or a victim" in each.text for each in first(tail).evidence)


@pytest.mark.parametrize(
    "tail",
    [
        "mpirun noticed that process rank 2 with PID 0 on node gpu01 exited on signal 9 (Killed).\n",
        ended(2, "Segmentation fault") + ended("0-1", "Terminated"),
        ended(2, "Killed") + traceback(PEER, "[rank0]: ") + ended(0, "Exited with exit code 1"),
        "".join(map(watchdog, (0, 1, 3, 4))) + ended("0-1,3-4", "Aborted"),
        "".join(watchdog(rank) for rank in range(8) if rank != 2),
    ],
    ids=["the first to die", "the rest were stopped", "the rest lost it", "the rest exited", "the rest timed out"],
)
def test_a_tail_that_accounts_for_the_other_ranks_is_enough(tail):
    assert first(tail).ranks == (2,)


def test_a_local_rank_or_a_task_is_not_taken_for_a_rank():
    died = "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: -9) local_rank: 1 (pid: 77)\n"
    summary = "  host      : gpu02\n  rank      : 9 (local_rank: 1)\n  exitcode  : -9 (pid: 77)\n"

    assert first(died).ranks == ()
    assert (first(died + summary).ranks, first(died + summary).hosts) == ((9,), ("gpu02",))
    assert first(traceback(MEMORY, "1: ")).ranks == (1,)
    assert first(traceback(MEMORY, "1: ") + "1: torch.distributed.elastic.ChildFailedError:\n").ranks == ()


def test_ranks_that_the_launcher_killed_are_not_blamed():
    log = "slurmstepd: error: *** STEP 7.0 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 ***\n"

    assert first(log + "srun: error: gpu02: task 3: Killed\n").ranks == ()


def test_hydra_gives_the_true_signal_only_in_its_last_words():
    banner = "=   PID 237 RUNNING AT gpu01\n=   EXIT CODE: 9\n"
    last = "YOUR APPLICATION TERMINATED WITH THE EXIT STRING: Segmentation fault (signal 11)\n"

    assert (first(banner).rule, first(banner + last).rule) == ("killed-rank", "crashed-rank")


REFUSED = (
    "WARNING: Open MPI failed to TCP connect to a peer MPI process.  This\nshould not happen.\n\n"
    "  Local host: gpu02\n  PID:        64\n"
)


@pytest.mark.parametrize(
    ("label", "crashed", "rule"),
    [
        ("2: ", "gpu01: task 0", "crashed-rank"),
        ("2: ", "gpu02: task 3", "crashed-rank"),
        ("", "gpu01: task 0", "crashed-rank"),
        ("2: ", "gpu02: task 2", "openmpi-tcp-connect"),
        ("", "gpu02: task 3", "openmpi-tcp-connect"),
    ],
)
def test_a_refused_connection_explains_only_the_crash_of_the_rank_that_met_it(label, crashed, rule):
    complaint = "".join(f"{label}{line}\n" for line in REFUSED.splitlines())

    assert first(f"{complaint}srun: error: {crashed}: Segmentation fault\n").rule == rule


def test_line_numbers_are_not_taken_for_ranks():
    numbered = DISGUISES["numbered"](uncaught("KeyError: 'labels'"))
    labelled = "".join(f"{rank}: {MEMORY}\n" for rank in (1, 2, 3))

    assert (first(numbered).ranks, first(numbered).location.line) == ((), 12)
    assert first(labelled).ranks == (1, 2, 3)


def test_a_broken_host_is_left_out_of_a_retry():
    kernel = "Mar  1 10:00:03 gpu07 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n"

    report = explained(traceback("RuntimeError: CUDA error: unspecified launch failure", "[rank3]: "), kernel)

    assert (report.findings[0].category, report.findings[0].retry) == ("hardware", "without-hosts")
    assert report.exclude == "gpu07"


@pytest.mark.parametrize(
    "log",
    [
        "solver: the flux capacitor is flat\nsrun: error: gpu02: task 3: Exited with exit code 7\n",
        "Traceback (most recent call last):\n" + '  File "train.py", line 3, in <module>\n',
        traceback("RuntimeError: NCCL has a complaint that nobody has seen"),
    ],
)
def test_a_failure_that_nothing_knows_is_unknown(log):
    finding = first(log)

    assert (finding.rule, finding.category, finding.confidence) == ("unknown-failure", "unknown", "possible")
    assert all(each.check for each in finding.candidates) and finding.candidates


def test_an_exception_with_its_text_on_the_next_line():
    assert first(traceback("RuntimeError:") + "   CUDA Setup failed despite GPU being available\n").category == "cuda"


def test_a_traceback_with_no_start_and_no_end_is_no_pass():
    assert explained('  File "train.py", line 3, in <module>\n    main()\n').verdict == "incomplete"


def test_an_unknown_last_error_is_no_pass_and_no_error():
    assert explained("solver: error: the flux capacitor is flat\n").verdict == "incomplete"
    assert explained("### ERROR in the flux capacitor\n").verdict == "incomplete"
    assert explained("solver: error: the flux capacitor is flat\n" + TRAINING).verdict == "pass"


@pytest.mark.parametrize(
    "alarming",
    [
        "W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: "
        "cannot open shared object file: No such file or directory\n",
        "gpu01:7:7 [0] NCCL INFO NET/Plugin : No plugin found (libnccl-net.so), using internal implementation\n",
        traceback("OSError: the logging server is away") + TRAINING,
        traceback(MEMORY) + "halving the batch\n" + TRAINING,
        "Exception ignored in: <function Pool.__del__>\n" + traceback("AttributeError: no attribute 'dumps'"),
        traceback(PEER) + "Training completed.\n",
        "WARNING: CUDA out of memory. Tried to allocate 2.00 GiB, so the batch is skipped\n" + TRAINING,
        traceback("OSError: the logging server is away") + CHATTER + TRAINING + CHATTER,
        uncaught("KeyError: 'labels'", "[rank1]: ") + WORKER_DIED + TRAINING,
        traceback("ImportError: no kernels", "(EngineCore pid=7) WARNING 03-01 10:00:00 [imports.py:4] "),
        "WARNING 03-01 10:00:00 [imports.py:4] Traceback (most recent call last):\n",
        traceback("RuntimeError: no compiler", "[rank0]:W0301 10:00:00.1 7 torch/_dynamo/convert_frame.py:4] "),
        traceback("OSError: busy", path="/usr/lib/python3.11/multiprocessing/util.py", function="_run_finalizers"),
        traceback("KeyError: '/psm_1'", path="/usr/lib/python3.11/multiprocessing/resource_tracker.py"),
        "+ trap 'echo \"ERROR: the job failed with exit code 1\"' ERR\n",
        "#   size   time   busbw   error\n      8   45.8    0.00     N/A\n",
        "WARNING: Could not generate an xpmem segment id.\n\n  Local host: gpu01\n  Error code: 2 (No such file)\n",
    ],
    ids=lambda log: log[:40],
)
def test_a_job_that_ran_well_passes(alarming):
    assert explained(TRAINING + alarming).verdict == "pass"


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        (uncaught("KeyError: 'x'") + "num_epoch: 3\nsave_step: 500\neval_step: 100\n", "uncaught-exception"),
        (uncaught("KeyError: 'x'") + "Training completed.\n", "uncaught-exception"),
        (uncaught("KeyError: 'x'", "[rank1]: ") + TRAINING, "uncaught-exception"),
        (f"{MISSING}\nJob finished.\n", "loader-library-not-found"),
        (f"{MEMORY}\nTraining completed.\n{MEMORY}\n", "cuda-out-of-memory"),
        (TIME_LIMIT + TRAINING, "slurm-time-limit"),
    ],
    ids=["settings", "an echo", "another rank's progress", "a script's last words", "again", "a flushed buffer"],
)
def test_what_follows_a_failure_does_not_excuse_it(log, rule):
    finding = first(log)

    assert (finding.rule, finding.confidence) == (rule, "confirmed")


def test_a_success_excuses_a_caught_exception_in_the_same_jobs_other_file():
    def verdict(errors, name):
        explainer = Explainer()
        explainer.feed("slurm-7.out", b"Training completed.\n")
        explainer.feed(name, errors.encode())
        return explainer.report().verdict

    assert verdict(traceback("OSError: no server"), "slurm-7.err") == "pass"
    assert verdict(traceback("OSError: no server"), "slurm-8.err") == "fail"
    assert verdict(uncaught("OSError: no server"), "slurm-7.err") == "fail"


def test_a_time_limit_is_fallout_once_the_job_is_broken():
    assert first(uncaught("KeyError: 'labels'") + TIME_LIMIT).subject == "KeyError"
    assert first(roster(4, 2) + "".join(map(watchdog, (0, 1, 3))) + TIME_LIMIT).ranks == (2,)
    assert first(traceback("KeyError: 'wandb'") + TRAINING + TIME_LIMIT).rule == "slurm-time-limit"


def test_an_error_that_was_survived_does_not_take_the_blame_from_a_silent_rank():
    log = roster(4, 2) + f"0: {MEMORY}\n" + TRAINING.replace("step", "0: step") + "".join(map(watchdog, (0, 1, 3)))

    assert (first(log).category, first(log).ranks) == ("unknown", (2,))


@pytest.mark.parametrize(("status", "ranks"), [("1", ()), ("-6", ()), ("3", (2,))])
def test_the_first_to_exit_is_named_only_for_a_status_that_no_victim_has(status, ranks):
    assert first(f"  rank      : 2 (local_rank: 2)\n  exitcode  : {status} (pid: 77)\n").ranks == ranks


@pytest.mark.parametrize(
    ("log", "subject", "ranks"),
    [
        ("KeyErrorKeyError: : 'PMI_RANK''PMI_RANK'\n", "PMI_RANK", ()),
        ("KeyError: 'labels'W0301 10:00:00.1 7 api.py:897] Sending process 9 closing signal SIGTERM\n", "KeyError", ()),
        (f"[rank0]: saving the model[rank3]: {MISSING}\n", "libcudart.so.12", (3,)),
        (traceback(f"KeyError: '{'x' * 60}'") + "api.py:897] Sending process 9 closing signal\n", "KeyError", ()),
    ],
    ids=["in unison", "before a notice", "after another rank", "above a short notice"],
)
def test_lines_that_run_together_are_told_apart(log, subject, ranks):
    assert (first(log).subject, first(log).ranks) == (subject, ranks)


def test_a_program_is_not_taken_for_a_host():
    message = "error while loading shared libraries: libx.so.1: cannot open shared object file"

    assert (first(f"solver2: {message}").hosts, first(f"gpu02: solver2: {message}").hosts) == ((), ("gpu02",))


def test_the_exception_that_matters_is_taken_from_a_chain():
    library = "/opt/venv/lib/python3.11/site-packages/lm/cache.py"
    during = "\nDuring handling of the above exception, another exception occurred:\n\n"
    relayed = traceback("IndexError: Caught IndexError in DataLoader worker process 0.", path=library) + "Original "

    assert first(traceback("KeyError: 'x'", path=library) + during + traceback("ValueError: x")).subject == "ValueError"
    assert first(relayed + traceback("IndexError: 7", path="/home/alice/data.py")).location.path.endswith("data.py")


def test_an_exception_that_was_survived_does_not_hide_the_last_one():
    log = traceback("KeyError: 'wandb'") + TRAINING + traceback("IndexError: 7 is out of range")

    assert first(log).subject == "IndexError"


def test_sockets_are_a_warning_only_beside_fast_hardware():
    sockets = "gpu01:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/Socket/0\n"
    infiniband = "gpu01:7:7 [0] NCCL INFO NET/Socket : Using [0]ib0:10.1.0.1<0>\n"

    slow = explained(infiniband + sockets + TRAINING)

    assert (slow.verdict, [(each.severity, each.category) for each in slow.findings]) == (
        "pass",
        [("warning", "network")],
    )
    assert explained(sockets + TRAINING).findings == []


def test_ranks_that_are_each_alone():
    assert explained("rank 0 of 1\n").findings == []
    assert [each.rule for each in explained("rank 0 of 1\n" * 4).findings] == ["ranks-each-alone"]


def test_how_the_job_ended_outweighs_its_log():
    assert explained(TRAINING, failed=True).findings[0].rule == "unknown-failure"
    assert explained(traceback(MISSING), failed=False).verdict == "pass"

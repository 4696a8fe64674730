"""How a job ended: its attempts, their outcomes, and the evidence that decides them."""

import os
import subprocess
import sys

import pytest

from rankdoctor.commands.explain import Explainer
from rankdoctor.logs.reader import BLOCK
from tests.logs.support import MEMORY, MISSING, PEER, command, explained, first, reported, traceback, uncaught
from tests.support import envs

OPENING = "loading the configuration from conf/large.yaml\n"
EXITED = "srun: error: gpu02: task 1: Exited with exit code 1\n"
SERVED = 'INFO:     10.0.0.9:5100 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n' * 6
MONITOR_THREAD = (
    "Exception in thread NetStatThr:\nTraceback (most recent call last):\n"
    '  File "/usr/lib/python3.11/threading.py", line 9, in _bootstrap_inner\n'
    '  File "/opt/venv/lib/python3.11/site-packages/wandb/sdk/run.py", line 9, in check_status\n'
    "BrokenPipeError: [Errno 32] Broken pipe\n"
)
DONE = "Training completed.\n"


def steps(low=0, high=8, loss="0.5", prefix=""):
    return "".join(f"{prefix}step {step} loss {loss}\n" for step in range(low, high))


def timed_steps(minutes):
    return "".join(f"2026-05-04 {at // 60:02}:{at % 60:02}:00 step {at} loss 0.5\n" for at in minutes)


def bars(count=6):
    return "".join(f"\r{n}%|#   | {n}/100 [00:0{n}<01:00, 1.0it/s]" for n in range(count)) + "\n"


def cancelled(reason="", at="10:00:00"):
    return f"slurmstepd: error: *** JOB 31 ON gpu01 CANCELLED AT 2026-05-04T{at} {reason}***\n"


LIMIT, REQUEUE = cancelled("DUE TO TIME LIMIT "), cancelled("DUE TO JOB REQUEUE ")


def of_files(files, **options):
    explainer = Explainer(**options)
    for name, text in files.items():
        explainer.feed(name, text.encode())
    return explainer.report()


def outcomes(report):
    return [(each.outcome, each.line) for each in report.attempts]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run.sh: line 9: 7021 Segmentation fault      ./solver", "native code"),
        ("run.sh: line 9: 7021 Aborted                 ./solver", ""),
        ("run.sh: Zeile 9: 7021 Getötet                ./solver", "SIGKILL"),
        ("run.sh : ligne 9 : 7021 Erreur de segmentation  (core dumped) ./solver", "SIGSEGV"),
        ("run.sh: 第 9 行： 7021 段错误               （核心已转储）./solver", "SIGSEGV"),  # noqa: RUF001
        ("Убито", "SIGKILL"),
        ("x3006c0s1b0n0.hsn.example.org: rank 6 died from signal 11 and dumped core", "rank 6 crashed"),
        ("nid0042: rank 6 exited with code 3", ""),
        ("ERROR:  One or more process (first noticed rank 6) terminated with signal 9", "rank 6 was killed"),
        ("  exit status of rank 6: killed by signal 11", "rank 6 crashed"),
        ("[gpu02:mpispawn_1][child_handler] MPI process (rank: 6, pid: 70) terminated with signal 9", "rank 6 was"),
        ("ERROR: Lost atoms: original 400 current 390 (src/thermo.cpp:481)", "Lost atoms"),
        ("Exited with exit code 2.", ""),
        ("   Exit Status:        271", ""),
        ("forrtl: error (78): process killed (SIGTERM)", ""),
        ("** The run script detected an error: no output was written **", ""),
        ("Simulation ended abnormally", ""),
        ("Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.", ""),
    ],
)
def test_a_report_of_a_bad_exit_fails_the_job(line, words):
    report = explained(f"{steps()}{line}\nend of the script: Monday\n")

    assert (report.verdict, report.outcome) == ("fail", "failed")
    assert words in report.findings[0].title
    assert 9 in [each.line for each in report.findings[0].evidence]


def test_a_shell_in_another_locale_is_read_in_a_large_log():
    assert first(steps() * 2000 + "已杀死\n").rule == "killed-rank"


@pytest.mark.parametrize("name", ["SEGV", "KILL", "ABRT"])
def test_what_a_real_shell_prints_for_a_signal(name):
    script = f"ulimit -c 0; sh -c 'kill -{name} $$'; echo 'Job finished.'"
    ran = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    assert explained(ran.stdout).outcome == "failed"


def test_lsf_reports_above_the_output():
    assert first("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\n" + steps()).rule == "pbs-limit"
    assert explained("Exited with exit code 1.\n" + steps()).outcome == "failed"
    assert explained("Successfully completed.\n" + steps()).outcome == "succeeded"
    assert explained("Successfully completed.\n" + uncaught("KeyError: 'x'")).outcome == "failed"


def test_lsf_reports_below_the_output():
    footer = "Sender: LSF System <lsf@gpu01>\n{}\nThe output (if any) is above this job summary.\n"
    failed = uncaught("KeyError: 'x'") + footer.format("Exited with exit code 1.")

    assert explained(uncaught("KeyError: 'x'") + footer.format("Successfully completed.")).outcome == "failed"
    assert outcomes(explained(failed + steps() + footer.format("Successfully completed."))) == [
        ("failed", 1),
        ("succeeded", 7),
    ]


def test_output_that_python_had_buffered_is_not_recovery():
    program = "for step in range(60): print('step', step, 'loss', 1 / (step + 1))\n{}['labels']"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    ran = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)

    assert first(ran.stderr + ran.stdout).subject == "KeyError"
    assert first(ran.stderr + ran.stdout + DONE).subject == "KeyError"


def test_steps_do_not_excuse_a_program_that_has_exited():
    hydra = (
        traceback("KeyError: 'lr'") + "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
    )

    assert first(hydra + steps()).subject == "KeyError"
    assert first(uncaught("KeyError: 'lr'") + "evaluating\n" + bars()).subject == "KeyError"


def test_an_epilogue_excuses_nothing():
    epilogue = "|   0  NVIDIA H100   On  |  00000000:18:00.0 Off |   1MiB / 81559MiB |\n" * 60 + "Job finished.\n"

    assert first(steps() + uncaught(MEMORY) + epilogue).rule == "cuda-out-of-memory"
    assert first(steps() + f"{MEMORY}\n" + epilogue).rule == "cuda-out-of-memory"


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        (steps(), "unknown"),
        (traceback("ImportError: no helper", path="<string>", function="<module>") + bars(), "unknown"),
        (steps() + MONITOR_THREAD, "unknown"),
        (steps() + "run.sh: line 30: 7021 Killed                  nvidia-smi -l 5\n", "unknown"),
        (steps() + "ssh: mean height = 2\nwrote the restart file\n", "unknown"),
        (
            steps()
            + "W0504 10:00:00.1 9 dynamic_rendezvous.py:9] The node 'a' has failed to shutdown the rendezvous\n",
            "unknown",
        ),
        (f"{MEMORY}\n{SERVED}", "unknown"),
        (
            f"{SERVED}trigger received signal=SIGTERM\n{traceback('EngineDeadError: gone')}"
            "INFO:     Application shutdown complete.\n",
            "succeeded",
        ),
        (steps() + "Total wall time: 0:10:02\n", "succeeded"),
    ],
    ids=[
        "no ending",
        "a helper process",
        "a monitor's thread",
        "a monitor",
        "a guess",
        "a warning",
        "a server",
        "an orderly stop",
        "LAMMPS",
    ],
)
def test_a_healthy_job_passes(log, outcome):
    report = explained(log)

    assert (report.verdict, report.outcome) == ("pass", outcome)


@pytest.mark.parametrize(
    ("last", "verdict"),
    [
        (" ** a fatal inconsistency: the layer is too thin\n" + "  depth = 0.5\n" * 40, "fail"),
        ("ERROR: the mesh has no cells\n" + "".join(f"used {word}: some\n" for word in "abcdefgh"), "incomplete"),
        ("run.sh: line 4: ./solver: No such file or directory\nJob finished at noon\n", "incomplete"),
        ("fatal: not a git repository (or any of the parent directories): .git\n", "pass"),
        ("slurmstepd: error: Unable to move pid 7 to init root cgroup /sys/fs/cgroup\n", "pass"),
        ("Norm of error:\t1.5e-08\n" + "".join(f"closed {word}\n" for word in "abcde"), "pass"),
    ],
)
def test_the_words_that_a_log_ends_on(last, verdict):
    assert explained(steps() + last).verdict == verdict


def test_a_complaint_in_the_error_file_of_a_job_that_worked():
    complaint = "run.sh: line 2: nvtop: command not found\n"

    assert (explained(complaint).verdict, explained(complaint, steps()).verdict) == ("incomplete", "pass")


def test_the_scheduler_s_success_outweighs_an_uncertain_message():
    uncertain = "UCX  ERROR query of the device returned 38: No space left on device\nsolved in 3 s\n"

    assert explained(uncertain, "Successfully completed.\n").outcome == "succeeded"
    assert explained(f"{MISSING}\n", "Successfully completed.\n").outcome == "failed"


def test_an_early_warning_does_not_explain_an_ordinary_exception():
    warning = "/opt/lib/check.py:9: UserWarning: Error fetching the version <urlopen error timed out>\n"

    assert explained(warning).verdict == "pass"
    assert first(warning + uncaught("TypeError: save() takes no name")).subject == "TypeError"


def test_runs_that_a_wrapper_appended():
    start = "2026-05-04 10:0{}:00,120 INFO Starting the deployment of the model\n"
    end = "ERROR the server terminated unexpectedly\n"
    log = start.format(1) + "serve.py: error: unrecognized arguments: --fast\n" + end
    log += start.format(7) + uncaught("OSError: [Errno 98] Address already in use") + end

    assert outcomes(explained(log)) == [("failed", 1), ("failed", 4)]


@pytest.mark.thorough
def test_a_worker_that_the_real_torchrun_restarts(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os\nfor step in range(6): print('step', step, 'loss 0.5')\n"
        "if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0': raise KeyError('labels')\nprint('Training completed.')\n"
    )
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--max-restarts=1", "job.py"]
    python = envs.env_path("torch-cpu") / "bin/python"
    ran = subprocess.run([python, *launch], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    assert [each.outcome for each in explained(ran.stdout).attempts] == ["failed", "succeeded"], ran.stdout


def test_an_exception_that_is_caught_time_and_again():
    rejected = traceback("ValueError: the prompt is too long") + "rejected the request\n"
    routine = (rejected + "the cache holds many entries\n" * 400) * 3

    assert explained(routine + rejected).verdict == "pass"
    assert explained(rejected).verdict == "fail"
    assert explained(routine + uncaught("ValueError: the prompt is too long")).verdict == "fail"


def test_a_server_that_shuts_down_because_its_engine_died():
    died = traceback(MEMORY) + traceback("vllm.v1.engine.exceptions.EngineDeadError: see above")

    assert first(SERVED + died + SERVED + "INFO:     Application shutdown complete.\n").rule == "cuda-out-of-memory"


def test_a_process_dies_only_once():
    one, two = uncaught("KeyError: 'labels'"), uncaught("NameError: name 'np' is not defined")
    chain = "\nDuring handling of the above exception, another exception occurred:\n\n"

    assert outcomes(of_files({"workerlog.3": one + two})) == [("failed", 1), ("failed", 5)]
    assert outcomes(explained(one + EXITED + two)) == [("failed", 1), ("failed", 6)]
    for same_run in (of_files({"workerlog.3": one + chain + two}), explained(one + two), explained(one + EXITED + one)):
        assert outcomes(same_run) == [("failed", 1)]


def test_a_later_run_need_not_count_steps():
    log = OPENING + uncaught("KeyError: 'labels'") + OPENING + "evaluated a sample\n" * 1000

    assert outcomes(explained(log)) == [("failed", 1), ("unknown", 6)]


def test_pmix_may_lack_a_security_component():
    box = (
        f"{'-' * 74}\nA requested component was not found, or was unable to be opened.  This\n"
        "means that this component is either not installed or is unable to be\nused on your system.\n\n"
        f"Host:      gpu01\nFramework: psec\nComponent: munge\n{'-' * 74}\nsum 2\n"
    )

    assert explained(box).verdict == "pass"
    assert explained(box.replace("psec", "pml")).verdict == "fail"


def test_a_log_with_no_ending_says_so_first():
    top = command("-", stdin=f"{MEMORY}\n{steps()}").stdout.splitlines()[0]

    assert "does not show how the job ended" in top and "rankdoctor inspect" in top
    assert "does not show" not in command("-", stdin=steps() + DONE).stdout


@pytest.mark.parametrize(
    "between",
    [EXITED + "--- attempt 2 of 3 ---\n", EXITED + OPENING, OPENING, EXITED + REQUEUE],
    ids=["announced", "appended", "appended without a launcher", "requeued"],
)
def test_the_last_attempt_decides(between):
    failed = OPENING + steps() + uncaught(MEMORY) + between

    recovered, failed_again = explained(failed + steps() + DONE), explained(failed + uncaught("KeyError: 'x'") + EXITED)

    assert (recovered.verdict, recovered.findings) == ("pass", [])
    assert [each.outcome for each in recovered.attempts] == ["failed", "succeeded"]
    assert "ran out of memory" in recovered.attempts[0].title
    assert [each.subject for each in failed_again.findings] == ["KeyError"]
    assert all(each.line > 12 for each in failed_again.findings[0].evidence if each.path == "log0")


def test_each_attempt_gets_a_line():
    log = steps() + uncaught(MEMORY) + EXITED + REQUEUE + steps(8, 16) + REQUEUE + uncaught(MISSING)

    assert [(each["outcome"], each["line"]) for each in reported("-", stdin=log)["attempts"]] == [
        ("failed", 1),
        ("cancelled", 15),
        ("failed", 24),
    ]
    assert "standard input:1 failed: a GPU ran out of memory" in command("-", stdin=log).stdout


def test_an_attempt_may_begin_in_any_block():
    filler = "the scheduler moved a shard to the second tier of storage\n" * (BLOCK // 50)
    log = OPENING + uncaught(MEMORY) + EXITED + filler + OPENING + filler + steps() + DONE

    assert outcomes(explained(log)) == [("failed", 1), ("succeeded", 7 + BLOCK // 50)]


@pytest.mark.parametrize(
    "rest",
    [
        OPENING + steps() + traceback(PEER) + EXITED,
        OPENING + "srun: error: gpu01: task 0: Terminated\n",
        "evaluating the model\n" + steps() + DONE,
    ],
    ids=["a slow rank's buffer", "a slow rank's start", "the script's next command"],
)
def test_what_follows_an_exit_is_not_always_another_attempt(rest):
    report = explained(OPENING + uncaught(MEMORY) + EXITED + rest)

    assert (outcomes(report), report.findings[0].rule) == ([("failed", 1)], "cuda-out-of-memory")


def test_a_requeue_is_not_called_a_preemption():
    (finding,) = explained(steps() + REQUEUE).findings

    assert finding.title == "the job was stopped and put back in the queue"
    assert "--requeue" not in finding.fixes[0].title


def test_a_preempted_job_may_take_a_few_more_steps():
    report = explained(steps() + cancelled("DUE TO PREEMPTION ") + steps(8, 14))

    assert (outcomes(report), report.findings[0].rule) == ([("cancelled", 1)], "slurm-preempted")


def test_a_requeue_that_slurm_recorded_needs_no_other_evidence():
    files = {"job.out": uncaught(MEMORY) + REQUEUE + "no input today\n"}

    assert outcomes(of_files(files, ran_again=True)) == [("failed", 1), ("unknown", 6)]


def test_the_last_attempt_has_the_end_of_every_file():
    report = of_files({"slurm-7.err": uncaught(MEMORY) + EXITED + "restart 1\n" + bars(), "slurm-7.out": DONE})

    assert outcomes(report) == [("failed", 1), ("succeeded", 6)]


@pytest.mark.parametrize("name", ["slurm-{}.out", "train.o{}", "logs/train_{}.err"])
def test_jobs_are_judged_apart(name):
    logs = {4711: uncaught(MEMORY, "[rank1]: "), 4712: steps() + DONE, 4713: traceback(PEER, "[rank0]: ")}

    report = of_files({name.format(number): log for number, log in logs.items()})

    assert [(each.title[:8], each.outcome) for each in report.attempts] == [
        ("job 4711", "failed"),
        ("job 4712", "succeeded"),
        ("job 4713", "failed"),
    ]
    assert [{line.path for line in each.evidence if "says" in line.text} for each in report.findings] == [
        {name.format(4711)},
        {name.format(4713)},
    ]


def test_the_files_of_one_job_stay_together():
    ranks = {"rank_1024.err": traceback(PEER), "rank_1025.err": uncaught(MEMORY)}
    with_kernel_log = {"slurm-7.out": steps(), "slurm-7.err": traceback(PEER), "dmesg.txt": "all is well\n"}

    assert len(of_files(ranks).attempts) == len(of_files(with_kernel_log).attempts) == 1


@pytest.mark.parametrize(
    "stop",
    [
        cancelled() + traceback(PEER) + EXITED,
        "srun: forcing job termination\nsrun: Job step aborted: Waiting up to 32 seconds for job step to finish.\n",
        uncaught("KeyboardInterrupt"),
        "TERM_OWNER: job killed by owner.\nExited with exit code 130.\n",
    ],
    ids=["scancel", "srun", "Ctrl-C", "bkill"],
)
def test_a_stop_from_outside_is_a_cancellation(stop):
    early = 'Lmod has detected the following error: The following module(s) are unknown: "tools/2"\n'

    report = explained(early + steps() + stop)

    assert (report.verdict, report.outcome, report.findings[0].rule) == ("fail", "cancelled", "stopped-job")


def test_a_job_that_was_broken_before_it_was_cancelled_has_failed():
    report = explained(steps() + uncaught(MEMORY, "[rank2]: ") + cancelled())

    assert (report.outcome, report.findings[0].ranks) == ("failed", (2,))


JOINING = "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/4\n"


@pytest.mark.parametrize(
    ("log", "words", "needs_time"),
    [
        (timed_steps(range(590, 600)), "still making progress", True),
        (timed_steps(range(290, 300)), "still making progress", True),
        (timed_steps(range(0, 570, 80)), "still making progress", True),
        (steps(), "was making progress", True),
        (timed_steps(range(500, 510)), "stopped 91 minutes before", False),
        (bars() + "100%|####| 100/100 [00:09<00:00, 9it/s]\n", "does not show", False),
        (JOINING, "only 1 of 4 ranks", False),
        (JOINING + "All distributed processes registered. Starting with 4 processes\n", "does not show", False),
    ],
    ids=[
        "to the end",
        "in another time zone",
        "slowly",
        "without times",
        "hung",
        "a finished bar",
        "never started",
        "silent",
    ],
)
def test_only_a_job_that_was_making_progress_needs_more_time(log, words, needs_time):
    for finding in (first(log + LIMIT), first(log, LIMIT)):
        assert (finding.rule, words in finding.title) == ("slurm-time-limit", True), finding.title
        assert finding.fixes[0].title.startswith("ask for more") == needs_time


def test_a_loss_that_stays_nan_is_a_warning():
    (finding,) = explained(steps() + steps(8, 20, "nan") + DONE).findings
    (long,) = explained(steps() + steps(8, 120_000, "nan")).findings

    assert (finding.rule, finding.severity, "at step 8" in finding.title) == ("loss-is-nan", "warning", True)
    assert long.evidence[0].line == 9
    assert explained(steps(0, 5, "nan") + steps(5, 9)).findings == []
    assert explained(steps(loss="0.5 val_loss nan")).findings == []


def test_its_own_report_is_not_quoted_as_a_cause():
    log = steps() + uncaught(MEMORY)
    report = command("-", stdin=log).stdout

    assert [each.rule for each in explained(log + report).findings] == ["cuda-out-of-memory"]
    assert (
        "fail: 1 error" not in command("-", stdin=f"{EXITED}fail: 1 error; looked at 2 ranks\n").stdout.split("\n\n")[0]
    )

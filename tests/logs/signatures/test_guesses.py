"""Errors in words that no record has: the general records place them, and leave other lines alone."""

import pytest

from tests.logs.signatures.test_records import explained

FAILED = "srun: error: gpu01: task 0: Exited with exit code 1"


@pytest.mark.parametrize(
    ("line", "category"),
    [
        ("RuntimeError: the solver needs libfftw3.so.3, but libfftw3.so.3 is missing", "library-missing"),
        ("Error in module loader: unable to locate the shared library libhdf5.so.200", "library-missing"),
        ("FATAL: this binary was built with cuDNN 9.1, but 8.9 is installed", "library-mismatch"),
        ("ValueError: the installed NVIDIA driver 470 is older than this release needs", "cuda"),
        ("solver: cudaFree(0) at init.cu:40: initialization error", "cuda"),
        ("ValueError: tensor_parallel exceeds the visible GPU count", "gpu-assignment"),
        ("RuntimeError: MASTER_ADDR must be exported", "rank-env"),
        ("socket.error: [Errno 99] Cannot assign requested address", "rendezvous"),
        ("RuntimeError: could not open the RDMA device", "network"),
        ("gpu01:7:7 [0] transport/p2p.cc:90 NCCL WARN rank 1 has a bad peer index", "network"),
        ("RuntimeError: could not map shared memory for the queue", "resources"),
        (f"{'-' * 74}\nA rank-by directive was given twice:", "mpi"),
        ("[mpiexec@gpu01] HYDU_find_in_path (args.c:90): unable to join strings", "mpi"),
    ],
)
def test_an_unknown_error_is_placed_by_its_words(line, category):
    found = explained(f"{line}\n{FAILED}").findings[0]

    assert (found.category, found.confidence) == (category, "possible")


@pytest.mark.parametrize(
    ("log", "category"),
    [
        ("KeyError: 'no gpu_ids in the configuration'", "application"),
        ("ValueError: the batch of 10 is too large for world_size 4", "application"),
        ("RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu", "application"),
        ("misc/socket.cc:50 NCCL WARN socketProgress: Connection closed by remote peer gpu02<5>", "unknown"),
        ("[mpiexec@gpu01] ui_cmd_cb (pmiserv_pmci.c:42): unable to send signal downstream", "unknown"),
        (f"{'-' * 74}\nmpirun noticed that the job aborted, but has no info as to the process", "unknown"),
    ],
)
def test_the_jobs_own_errors_and_fallout_are_not_guessed_at(log, category):
    assert explained(f"{log}\n{FAILED}").findings[0].category == category


@pytest.mark.parametrize(
    "line",
    [
        "WARNING 01-02 10:00:00 [kernels.py:4] no fast path: RuntimeError: no GPU found",
        "W0102 10:00:00.000000 12 loader.cc:4] Error: libfoo.so.1 not found",
        "[W102 10:00:00.0 socket.cpp:4] error: network is unreachable",
        "E cuda.cc:51] failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN ERROR (303)",
        "Max error: 0 on 8 ranks using RDMA",
        "L2 error: 1e-05 (GPU architecture sm_80)",
        "Error: cannot reach the master, retrying",
    ],
)
def test_warnings_and_measurements_are_no_errors(line):
    assert explained(line).verdict != "fail"


@pytest.mark.parametrize(
    ("log", "rule", "subject"),
    [
        ("Python path configuration:\n  PYTHONHOME = '/opt/a'", "script-foreign-home", "PYTHONHOME"),
        ("job.sh: 5: module: not found", "shell-environment-not-entered", "module"),
    ],
)
def test_a_failed_set_up_comes_before_the_module_that_is_then_missing(log, rule, subject):
    found = explained(f"{log}\nModuleNotFoundError: No module named 'encodings'").findings[0]

    assert (found.rule, found.subject) == (rule, subject)

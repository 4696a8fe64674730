"""Signatures beside each other: the vague give way to the exact, and near misses stay quiet."""

import pytest

from tests.logs.signatures.test_records import SIGNATURES, explained, named

NO_DAEMON = "ORTE was unable to reliably start one or more daemons."
NO_PROXY = "[mpiexec@gpu01] check_exit_codes (poll.c:1): unable to run bstrap_proxy on gpu02 (pid 7, exit code 256)"


@pytest.mark.parametrize("last", [NO_DAEMON, NO_PROXY])
@pytest.mark.parametrize(
    ("first", "category", "confidence"),
    [
        ("starting", "mpi", "possible"),
        ("ssh: connect to host gpu02 port 22: No route to host", "ssh", "confirmed"),
        ("Connection closed by 10.0.0.2 port 22", "ssh", "possible"),
        ("bash: error while loading shared libraries: libz.so.1: cannot open shared", "library-missing", "confirmed"),
    ],
)
def test_a_daemon_that_did_not_start_is_only_a_guess_at_mpi(first, last, category, confidence):
    found = explained(f"{first}\n{last}").findings[0]

    assert (found.category, found.confidence) == (category, confidence)


@pytest.mark.parametrize(
    ("log", "category"),
    [
        ("execvp error on file /opt/mpi/bin/hydra_pmi_proxy (No such file or directory)", "mpi"),
        ("execvp error on file ./solver (No such file or directory)", "job-file"),
        ("forrtl: severe (29): file not found, unit 8", "application"),
        ("forrtl: severe (41): insufficient virtual memory", "resources"),
        ("forrtl: severe (174): SIGSEGV, segmentation fault occurred", "unknown"),
        ("Error: Failed to create UCP worker\nIt looks like MPI_INIT failed for some reason", "network"),
        ("slurmstepd: error: Exceeded job memory limit", "resources"),
        ("[cli_0]: write_line error; fd=12\nsystem msg for write_line failure : Bad file descriptor", "mpi"),
        ("[cli_0]: write_line error; fd=12\nsystem msg for write_line failure : Broken pipe", "unknown"),
    ],
)
def test_like_wordings_keep_their_own_categories(log, category):
    report = explained(log)

    assert (report.verdict, report.findings[0].category) == ("fail", category)


@pytest.mark.parametrize(
    "log",
    [
        "slurmstepd: error: Exceeded job memory limit at some point.",
        "pml_ucx.c:1  Error: Failed to create UCP worker",
        "UCX  ERROR ibv_create_cq() failed: Cannot allocate memory",
        "WARNING: could not allocate 2 GiB of pinned memory, using pageable memory",
        "INFO: no GPU found, running on the CPU",
        "note: could not load libfast.so.1, using the built-in kernels",
        "WARN: init failed for transport: IBGDA",
        "Open MPI detected an inbound MPI TCP connection request from a peer",
        "E0301 10:00:00.1 7 torch/_inductor/select_algorithm.py:1] OutOfResources: out of resource: shared memory",
    ],
)
def test_what_jobs_survive_is_no_error_by_itself(log):
    assert [each.rule for each in explained(log).findings if each.severity == "error"] == []


def test_the_drivers_vague_line_gives_way_to_the_status_that_no_retry_mends():
    found = explained("mlx5: gpu01: got completion with error:\nGot completion with error 4, opcode 1").findings[0]

    assert (found.rule, found.retry) == ("nccl-rdma-protection", "no")


def test_a_host_name_is_quoted_with_the_count_that_spoils_it():
    assert (
        explained("ssh: Could not resolve hostname gpu01:4: Name or service not known").findings[0].subject == "gpu01:4"
    )


def test_an_mpi_failure_that_gives_way_to_a_warning_is_still_a_failure():
    logs = [
        f"{warning.examples[0]}\n{example}"
        for each in SIGNATURES
        if (each.category, each.effect) == ("mpi", "stops")
        for warning in named(each.unless)[:1]
        if warning.role != "harmless"
        for example in each.examples
    ]

    assert len(logs) > 10
    assert [log for log in logs if explained(log).verdict != "fail"] == []


@pytest.mark.parametrize(("file", "rules"), [("util/show_help.c", []), ("grpcomm_direct.c", ["openmpi-unpack"])])
def test_only_a_launch_message_that_does_not_unpack_shows_two_builds(file, rules):
    report = explained(f"ORTE_ERROR_LOG: Data unpack would read past end of buffer in file {file} at line 501")

    assert [each.rule for each in report.findings] == rules


@pytest.mark.parametrize(
    ("line", "subject"),
    [
        ("python3: can't open file '/tmp/train.py': [Errno 2] No such file or directory", "/data/run"),
        ("slurmstepd: error: execve(): /tmp/./solver: No such file or directory", "/data/run"),
        ("python3: can't open file '/opt/train.py': [Errno 2] No such file or directory", "/opt/train.py"),
    ],
)
def test_a_missing_working_directory_is_the_cause_only_of_what_was_sought_in_tmp(line, subject):
    moved = "slurmstepd: error: couldn't chdir to `/data/run': No such file or directory: going to /tmp instead"

    found = explained(f"{moved}\n{line}").findings[0]

    assert (found.severity, found.subject) == ("error", subject)

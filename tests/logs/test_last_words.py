"""The program's own reason, where no signature knows the cause."""

import subprocess
import sys

import pytest

from rankdoctor.commands.explain import Explainer
from tests.logs.support import MEMORY, MISSING, TRAINING, command, first, traceback, uncaught
from tests.support import require

RULER = "-" * 74 + "\n"
EXITED = "srun: error: gpu02: task 3: Exited with exit code 1\n"
SEGFAULT = "that process rank 1 with PID 0 on node gpu01 exited on signal 11 (Segmentation fault).\n"
PRIMARY = (
    f"{RULER}Primary job  terminated normally, but 1 process returned\n"
    f"a non-zero exit code. Per user-direction, the job has been aborted.\n{RULER}"
    f"{RULER}mpirun detected that one or more processes exited with non-zero status, thus causing\n"
    "the job to be terminated. The first process to do so was:\n\n"
    f"  Process name: [[4711,1],2]\n  Exit code:    1\n{RULER}"
)


def aborted(rank):
    return (
        f"{RULER}MPI_ABORT was invoked on rank {rank} in communicator MPI_COMM_WORLD\nwith errorcode 1.\n\n"
        "NOTE: invoking MPI_ABORT causes Open MPI to kill all MPI processes.\n"
        "You may or may not see output from other processes, depending on\n"
        f"exactly when Open MPI kills them.\n{RULER}"
    )


MESSAGES = {
    "LAMMPS": (
        "ERROR: Unrecognized pair style 'lj/cut/gpu' (src/force.cpp:271)\nLast command: pair_style lj/cut/gpu 2.5\n",
        "ERROR: Unrecognized pair style 'lj/cut/gpu' (src/force.cpp:271)",
    ),
    "LAMMPS, on one rank": (
        "ERROR on proc 0: Bond atoms missing on proc 0 at step 5 (src/bond.cpp:59)\nLast command: run 1000\n",
        "Bond atoms missing on proc 0 at step 5 (src/bond.cpp:59)",
    ),
    "Quantum ESPRESSO": (
        f" {'%' * 70}\n     Error in routine readpp (1):\n     file /opt/He.UPF not found\n"
        f" {'%' * 70}\n\n     stopping ...\n",
        "Error in routine readpp (1): file /opt/He.UPF not found",
    ),
    "GROMACS": (
        f"{'-' * 55}\nProgram:     gmx mdrun, version 2024.1\nSource file: src/domdec.cpp (line 9)\n\nFatal error:\n"
        "There is no domain decomposition for 48 ranks that is compatible with the\ngiven box\n\n"
        "For more information and tips for troubleshooting, please check the GROMACS\n"
        f"website at http://x\n{'-' * 55}\n",
        "Fatal error: There is no domain decomposition for 48 ranks that is compatible with the given box",
    ),
    "R": (
        "Error in library(mesh) : \n  there is no package called 'mesh'\nCalls: source -> library\nExecution halted\n",
        "Error in library(mesh) : there is no package called 'mesh'",
    ),
    "OpenFOAM": (
        "--> FOAM FATAL IO ERROR: \nkeyword nu is undefined in dictionary\n\nfile: constant/x\n\nFOAM exiting\n",
        "--> FOAM FATAL IO ERROR: keyword nu is undefined in dictionary",
    ),
    "CP2K": (
        f" {'*' * 60}\n *   ___             *\n *  /   \\            *\n * [ABORT]           *\n"
        " *  \\___/      The basis set is    *\n *    |        not in the file     *\n"
        f" *  O/|              *\n {'*' * 60}\n",
        "[ABORT] The basis set is not in the file",
    ),
    "VASP": (
        "|     EEEEEEE  RRRRRR   RRRRRR      |\n|                       |\n|     ZBRENT: the bracket is lost      |\n"
        "|                       |\n|       ---->  I REFUSE TO CONTINUE WITH THIS SICK JOB ... BYE!!! <----       |\n",
        "ZBRENT: the bracket is lost",
    ),
    "PETSc": (
        "[0]PETSC ERROR: ------- Error Message -------\n[0]PETSC ERROR: Argument out of range\n"
        "[0]PETSC ERROR: Row too large: row 9 max 8\n",
        "Argument out of range Row too large: row 9 max 8",
    ),
    "Gaussian": (
        " Convergence failure -- run terminated.\n Error termination via Lnk1e in /opt/g16/l502.exe at Mon Mar  2.\n",
        "Convergence failure -- run terminated.",
    ),
    "Hydra": (
        "Could not override 'lrr'.\nTo append to your config use +lrr=3\n\n"
        "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
        "Could not override 'lrr'. To append to your config use +lrr=3",
    ),
    "Go": ("panic: the shard map is nil\n\ngoroutine 1 [running]:\nmain.main()\n", "panic: the shard map is nil"),
    "Rust": (
        "thread 'main' panicked at src/main.rs:4:5:\nthe queue is closed\n",
        "thread 'main' panicked at src/main.rs:4:5: the queue is closed",
    ),
    "a dump below": (
        " --> fatal problem <--: depth is negative\n" + "".join(f"   field_{n} = 0.{n}\n" for n in range(60)),
        "--> fatal problem <--: depth is negative",
    ),
    "a buffer below": (f"Error: the mesh has no cells\n{TRAINING}", "Error: the mesh has no cells"),
    "the first of a run": (
        "error: wing.msh is truncated\nerror: the mesh was not loaded\nERROR: exiting\n",
        "error: wing.msh is truncated",
    ),
    "no mark": ("The number of processes must be a square\n", "The number of processes must be a square"),
    "a log level": ("2026-03-01 10:00:00 | ERROR | the shard list is empty\n", "the shard list is empty"),
}


@pytest.mark.parametrize("ending", [aborted(0), PRIMARY, EXITED], ids=["MPI_Abort", "mpirun", "srun"])
@pytest.mark.parametrize("program", MESSAGES)
def test_the_message_above_the_exit_is_the_headline(program, ending):
    printed, wanted = MESSAGES[program]

    finding = first(f"ERROR: no cache, so it is built\n{TRAINING * 3}{printed}{ending}")

    assert finding.rule == "program-error" and finding.title.endswith(wanted)
    assert "no cache" not in finding.title and finding.category in ("application", "unknown")


@pytest.mark.parametrize(
    "line",
    [
        "iteration 7: relative error = 1.2e-05",
        "Error: 0.0031",
        "WARNING: cannot open the cache",
        "[INFO] 3 files failed the filter",
        "0 errors, 0 warnings",
        "+ echo 'ERROR: no input'",
        "Error file: /scratch/job.err",
    ],
)
def test_a_line_that_only_mentions_an_error_is_no_reason(line):
    assert first(f"{line}\n{EXITED}").rule == "unknown-failure"


@pytest.mark.parametrize(
    ("compiler", "source", "wanted"),
    [
        (
            ("g++", "-xc++"),
            '#include <stdexcept>\nint main() { throw std::runtime_error("the halo is too wide"); }',
            "'std::runtime_error' what(): the halo is too wide",
        ),
        (("gcc", "-xc"), "#include <assert.h>\nint main(int cells) { assert(cells > 9); }", "`cells > 9' failed."),
        (("gfortran", "-xf95", "-ffree-form"), "error stop 'the grid is odd'\nend", "ERROR STOP the grid is odd"),
    ],
    ids=["C++", "C", "Fortran"],
)
def test_real_programs(tmp_path, compiler, source, wanted):
    require.programs(compiler[0])
    subprocess.run([*compiler, "-", "-o", tmp_path / "solver"], input=source, text=True, check=True)
    ran = subprocess.run(
        ["bash", "-c", "ulimit -c 0; ./solver 2>&1; exit"], cwd=tmp_path, capture_output=True, text=True
    )

    assert first(ran.stdout + ran.stderr + EXITED).title.endswith(wanted)


def test_the_reason_may_be_in_another_file_or_below_the_report():
    reason = "ERROR: Lost atoms: original 4000 current 3991\n"

    assert first(TRAINING + reason, aborted(0)).title.endswith(reason.strip())
    assert first(TRAINING + aborted(0) + reason).title.endswith(reason.strip())


def test_the_one_file_that_ends_differently_is_found_among_many():
    explainer = Explainer()
    for rank in range(200):
        last = "ERROR: the halo is too wide" if rank == 150 else f"waiting on {'abcdefgh'[rank % 8] * (rank // 8 + 1)}"
        explainer.feed(f"rank_{rank}.log", f"{last}\n".encode())

    (finding,) = explainer.report(failed=True).findings

    assert (finding.title.endswith("the halo is too wide"), finding.ranks) == (True, (150,))


@pytest.mark.parametrize(
    ("log", "ranks"),
    [
        ("ERROR on proc 5: Bond atoms missing\n" + aborted(5), (5,)),
        ("ERROR: the grid is odd\n" + aborted(3), (3,)),
        ("6: ERROR: the grid is odd\n" + EXITED.replace("3", "6"), (6,)),
        ("MPI rank:    4 (out of 8)\n\nFatal error:\nthe box is too small\n\n" + PRIMARY, (4,)),
        ("ERROR: the grid is odd\n" + PRIMARY, ()),
        ("ERROR: the grid is odd\n" * 4 + aborted(3), ()),
        (
            f"ERROR: odd\n{aborted(3)}[n1:4711] 7 more processes have sent help message help-mpi-api.txt / mpi-abort\n",
            (),
        ),
    ],
    ids=["in the line", "aborted alone", "labelled", "in a field", "first to exit", "all printed it", "all aborted"],
)
def test_who_gave_the_reason(log, ranks):
    assert first(TRAINING + log).ranks == ranks


def test_a_crash_is_headed_by_the_error_just_before_it():
    crash = "srun: error: gpu02: task 3: Segmentation fault\n"

    assert first(f"{TRAINING}ERROR: the table is null\n{crash}").title.endswith("was: ERROR: the table is null")
    assert "the table" not in first(f"ERROR: the table is null\n{TRAINING}{crash}").title


def test_a_known_cause_comes_before_the_programs_last_words():
    assert first(f"{MISSING}\nERROR: the plugin did not load\n{EXITED}").category == "library-missing"


def test_the_words_of_an_unknown_message_suggest_its_category():
    finding = first(f"E0301 10:00:00.1 410 rdma_pool.cpp:19] The queue pair went away [14]\n{EXITED}")

    assert (finding.category, finding.confidence) == ("network", "possible")
    assert finding.title.endswith(": rdma_pool.cpp:19] The queue pair went away [14]")


@pytest.mark.parametrize("prefix", ["", "[rank1]: "])
def test_an_exception_of_several_lines_is_given_whole(prefix):
    rest = ["The reader for part 7 reported:", "[loader.h:76] the record is short", "", "cleaning up"]
    log = traceback("RuntimeError: the pipeline broke:", prefix) + "".join(f"{prefix}{line}\n" for line in rest)

    assert first(log).title.endswith(f"`RuntimeError`: the pipeline broke: {rest[0]} {rest[1]}")
    assert first(traceback("ValueError: no rows", prefix) + f"{prefix}cleaning up\n").title.endswith(": no rows")


@pytest.mark.parametrize(
    ("path", "who"),
    [
        ("/home/alice/data.py", "the job's Python code"),
        ("/usr/lib/python3.11/json/decoder.py", "the job's Python code"),
        ("/opt/env/lib/python3.12/site-packages/ray/_private/parameter.py", "`ray`"),
        ("/sgl-workspace/sglang/python/sglang/srt/server.py", "`sglang`"),
    ],
)
def test_the_job_is_blamed_only_for_what_its_own_code_raised(path, who):
    finding = first(uncaught(f'  File "{path}", line 9, in check\nValueError: the port is taken'))

    assert finding.title == f"{who} raised `ValueError`: the port is taken"
    assert ("fix the code" in finding.fixes[0].title) == (who[0] != "`")


def test_an_unknown_error_from_below_the_job_is_quoted_in_the_headline():
    log = traceback("RuntimeError: NCCL has a new complaint", path="/env/lib/python3.11/site-packages/torch/x.py")

    assert first(log).title == "`torch` raised `RuntimeError`: NCCL has a new complaint"


SKIPS_FILES = """
import random, string, traceback
random.seed(1)
def load(): raise OSError(f"cannot decode {''.join(random.choices(string.ascii_letters + '-_.', k=14))}")
for step in range(0, 4 * %d, 4):
    try: load()
    except OSError: traceback.print_exc()
    print(*(f"step {step + more} loss 0.5" for more in range(4)), sep="\\n", flush=True)
%s
"""


@pytest.mark.parametrize(
    ("count", "last", "title"),
    [
        (5, "{}['optimizer']", "`KeyError`: 'optimizer'"),
        (1500, "{}['optimizer']", "`KeyError`: 'optimizer'"),
        (1500, "raise OSError('the index is gone')", "`OSError`: the index is gone"),
        pytest.param(30_000, "{}['optimizer']", "`KeyError`: 'optimizer'", marks=pytest.mark.thorough),
    ],
)
def test_errors_that_were_survived_do_not_crowd_out_the_last_one(tmp_path, count, last, title):
    (tmp_path / "job.py").write_text(SKIPS_FILES % (count, last))
    ran = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    assert first(ran.stdout.decode()).title.endswith(title)


def test_the_source_lines_of_other_ranks_are_not_part_of_a_message():
    assert first(traceback("IndexError: no axis") + "    chunked = sharding[axis]\n").title.endswith(": no axis")


def test_a_complaint_right_above_the_exit_comes_before_a_wrappers_later_error():
    finding = first(f"startup: the fabric is not available\n{EXITED}checking\nERROR: the handler gave up\n")

    assert finding.title.endswith("the fabric is not available")
    assert any("the handler gave up" in each.text for each in finding.evidence)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (
            f"[ERROR] [launch.py:9:sigkill_handler] {['--option=value'] * 140} exits with return code = 1\n",
            "return code = 1",
        ),
        (f"RuntimeError: {'while loading a shard, ' * 30}{MEMORY} {'and more ' * 50}\n", "CUDA out of memory"),
        (f"{RULER}mpirun was unable to find the specified executable file.\n\nExecutable: ./wing\n{RULER}", "./wing"),
        ("=   PID 237 RUNNING AT gpu01\n=   EXIT CODE: 11\n", "EXIT CODE: 11"),
        (f".bashrc: line 9: T: command not found\n{TRAINING[:14]}\nmpirun noticed {SEGFAULT}", "signal 11"),
        (f"run.py: error: unrecognized arguments: -x\n{uncaught('OSError: the port is taken')}", "the port is taken"),
    ],
    ids=["a long exit report", "a long error", "a field", "an exit code below", "a later crash", "a later exception"],
)
def test_the_telling_words_are_shown(tmp_path, log, words):
    (tmp_path / "job.out").write_text(log)

    assert words in command(tmp_path / "job.out").stdout


def test_a_guess_from_keywords_does_not_replace_the_exception():
    error = "ValueError: h5py was built without MPI support, can't use mpio driver"

    finding = first(traceback(error, path="/env/lib/python3.13/site-packages/h5py/_hl/files.py"))

    assert (finding.category, finding.title) == ("mpi", f"`h5py` raised `ValueError`: {error.partition(': ')[2]}")


@pytest.mark.parametrize("program", ["LAMMPS", "GROMACS", "R", "Quantum ESPRESSO"])
def test_a_program_that_gives_up_has_failed_without_a_launchers_report(program):
    printed, wanted = MESSAGES[program]

    assert first(printed.replace("Fatal error:", "Error in user input:")).title.endswith(wanted.partition(": ")[2])


def test_the_error_field_of_a_launchers_message_is_quoted():
    box = f"{RULER}PSM was unable to open an endpoint. Please make sure that the network link is\nactive.\n\n"

    finding = first(f"{box}  Error: Could not detect network connectivity\n{RULER}{EXITED}")

    assert any("Could not detect network connectivity" in each.text for each in finding.evidence)

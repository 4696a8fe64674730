"""Runs a barrier between the Open MPI libraries of all ranks, without any of the job's code."""

import sys

from .. import Json
from ..context import Inconclusive
from ..loader import read_elf
from ..subject import Subject, mpi_library
from ..trials import sandbox

SECONDS = 15
_CALLS = (
    "Allreduce", "Bcast", "Barrier", "Reduce", "Gather", "Allgather", "Scatter", "Alltoall", "Send",
    "Isend", "Sendrecv",
)  # fmt: skip

# Errors are set to return, since an abort would end every rank's probe before it has answered.
_PROGRAM = """
import ctypes, sys
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
world, returns = (ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_" + n)) for n in ("comm_world", "errors_return"))
print("rankdoctor: MPI_Init", flush=True)
mpi.MPI_Init(None, None)
mpi.MPI_Comm_set_errhandler(world, returns)
print("rankdoctor: MPI_Barrier", flush=True)
code = mpi.MPI_Barrier(world)
if code:
    text = ctypes.create_string_buffer(256)
    mpi.MPI_Error_string(code, text, ctypes.byref(ctypes.c_int()))
    sys.exit(text.value.decode())
print("rankdoctor: met", flush=True)
mpi.MPI_Finalize()
"""


def attempt(subject: Subject) -> Json:
    """Run the barrier, and return a `BarrierResult`."""
    library = mpi_library(subject.loads(subject.env))
    if library is None:
        return {}
    argv = [sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, library["path"]]
    ran = sandbox.for_rank(subject.env, subject.cwd).run(argv, min(SECONDS, subject.seconds), keep_fds=True)
    steps = [line.split()[1] for line in ran.out.splitlines() if line.startswith("rankdoctor: ")]
    if not steps or steps[-1] == "met":
        return {}
    if ran.hindrance:
        raise Inconclusive(ran.hindrance)
    native = read_elf(subject.program["path"]) if subject.program["kind"] == "native" else None
    calls = ["MPI_" + call for call in _CALLS if native and native.imports("MPI_" + call)]
    calls += ["MPI_" + call for call in _CALLS if native and native.imports("mpi_" + call.lower() + "_")]
    return {"failed": steps[-1], "message": ran.err[:2000], "calls": calls}

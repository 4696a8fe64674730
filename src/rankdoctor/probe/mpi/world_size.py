"""Starts the job's MPI library on every rank, without any of the job's code, and asks for the world size."""

import re
import sys

from .. import Json
from ..subject import Subject, mpi_library
from ..trials import sandbox

SECONDS = 20

# MPI_COMM_WORLD is an object's address in Open MPI, and a constant in the MPICH family.
_PROGRAM = """
import ctypes, sys
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
world = ctypes.c_int(0x44000000)
if sys.argv[2] == "openmpi":
    world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
print("rankdoctor: loaded", flush=True)
size = ctypes.c_int()
if mpi.MPI_Init(None, None) == 0 and mpi.MPI_Comm_size(world, ctypes.byref(size)) == 0:
    print("rankdoctor: size", size.value, flush=True)
    mpi.MPI_Finalize()
"""


def size(subject: Subject) -> Json:
    """Initialise MPI, and return an `MpiInitResult`."""
    library = mpi_library(subject.loads(subject.env))
    if library is None:
        return {"outcome": "unknown", "message": "no MPI library loads"}
    argv = [sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, library["path"], library["family"]]
    ran = sandbox.for_rank(subject.env, subject.cwd).run(argv, min(SECONDS, subject.seconds), keep_fds=True)
    found = re.search(r"rankdoctor: size (\d+)", ran.out)
    if found:
        return {"outcome": "started", "size": int(found.group(1))}
    if ran.hindrance:
        return {"outcome": "unknown", "message": ran.hindrance}
    if ran.status is None or "rankdoctor: loaded" not in ran.out:
        return {
            "outcome": "unknown",
            "message": "no answer in time" if ran.status is None else ran.err[-300:],
        }
    return {"outcome": "aborted", "message": ran.err[:2000]}

"""Four ranks, of which one goes wrong: `faulty_job.py torch|mpi FAULT RANK`. It does not say which."""

import ctypes
import datetime
import os
import signal
import sys
import time

library, fault, culprit = sys.argv[1], sys.argv[2], int(sys.argv[3])

if library == "torch":
    import torch
    import torch.distributed as dist

    for name, others in {
        "RANK": "OMPI_COMM_WORLD_RANK SLURM_PROCID",
        "WORLD_SIZE": "OMPI_COMM_WORLD_SIZE SLURM_NTASKS",
    }.items():
        os.environ[name] = next(os.environ[each] for each in [name, *others.split()] if each in os.environ)
    os.environ.setdefault("MASTER_ADDR", "gpu01")
    os.environ.setdefault("MASTER_PORT", "29500")
    if fault == "mismatch-detail":
        dist.set_debug_level(dist.DebugLevel.DETAIL)
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    group = dist.new_group(timeout=datetime.timedelta(seconds=4))

    def reduce(count):
        dist.all_reduce(torch.ones(count), group=group)
else:
    from mpi4py import MPI

    rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size

    def reduce(count):
        MPI.COMM_WORLD.Allreduce(bytearray(count), bytearray(count), MPI.BOR)


def train_step(step):
    if step == 2 and rank == culprit:
        if fault == "exception":
            return {}["labels"]
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(600)
        if fault == "segfault":
            ctypes.string_at(0)
        if fault.startswith("mismatch"):
            return reduce(4096)
    return reduce(64)


for step in range(4):
    train_step(step)
    if rank == 0:
        print(f"step {step} on {size} ranks", flush=True)

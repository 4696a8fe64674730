"""Jobs that use mpi4py: simulate.py NAME ODD_RANK

NAME is a function of this file, which every rank runs, or one of common.py, which ODD_RANK calls between two steps.
"""

import time

import common
from common import NAME, ODD_RANK, compute, say
from mpi4py import MPI

world = MPI.COMM_WORLD
rank = world.rank


def uncaught_exception():
    if rank == ODD_RANK:
        raise ValueError("the particles do not fit in the box")
    world.bcast(None, root=ODD_RANK)


def swallowed_exception():
    try:
        if rank == ODD_RANK:
            raise FloatingPointError("a coordinate is NaN")
        world.allgather(rank)
    except FloatingPointError as error:
        say(error)
    world.Barrier()  # at: swallowed_exception


def send_to_self():
    if rank == ODD_RANK:
        world.ssend([0.0] * 100, dest=rank)  # at: send_to_self
        world.recv(source=rank)
    world.Barrier()


def task_farm():
    """The master polls for results, and sleeps in between."""
    for _ in common.phase():
        if rank != ODD_RANK:
            compute(0.3)
            world.send(rank, dest=ODD_RANK)
            world.recv(source=ODD_RANK)
        elif world.iprobe():
            world.send("more", dest=world.recv())
        else:
            time.sleep(0.05)


def paced():
    """Every rank sleeps until the next observation is due."""
    time.sleep(common.PHASE_SECONDS)
    world.Barrier()


for _ in range(3):
    world.allreduce(rank)
say("ready")
if not hasattr(common, NAME):
    globals()[NAME]()
else:
    if rank == ODD_RANK:
        getattr(common, NAME)()
    world.allreduce(rank)
    say("step")

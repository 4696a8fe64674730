"""Integrate pi over all ranks."""

from mpi4py import MPI

world = MPI.COMM_WORLD
part = sum(4 / (1 + ((step + 0.5) / 1000) ** 2) for step in range(world.rank, 1000, world.size)) / 1000
total = world.reduce(part)
if world.rank == 0:
    print(f"pi is {total:.4f} on {world.size} ranks")

"""Runs a gloo job of three ranks, which write their dumps in both forms: write_dumps.py DIRECTORY STEPS [--one-group]

Without the option, ranks 1 and 2 first broadcast in a group of their own.
After STEPS steps, rank 2 misses an all_reduce.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def train(rank, directory, steps, dumped):
    dist.init_process_group("gloo", init_method=f"file://{directory}/store", rank=rank, world_size=3)
    if "--one-group" not in sys.argv:
        pair = dist.new_group([1, 2], group_desc="pair")
        for _ in range(5 if rank > 0 else 0):
            dist.broadcast(torch.ones(2, 3, dtype=torch.int64), src=1, group=pair)
    for _ in range(steps):
        dist.all_reduce(torch.ones(4))
    if rank < 2:
        dist.all_reduce(torch.ones(5), async_op=True)  # unfinished
    dumped.wait()
    (directory / f"rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    (directory / f"rank_{rank}.json").write_bytes(torch._C._distributed_c10d._dump_fr_trace_json())
    dumped.wait()
    os._exit(0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    context = multiprocessing.get_context("fork")
    arguments = Path(sys.argv[1]), int(sys.argv[2]), context.Barrier(3, timeout=120)
    for number in range(3):
        context.Process(target=train, args=(number, *arguments)).start()

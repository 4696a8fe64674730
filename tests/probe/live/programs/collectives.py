"""A gloo job of three ranks. After STEPS steps rank 2 stops taking part, and each rank writes torch's own dump."""

import os
import sys
import time

import torch
import torch.distributed as dist

rank, store, steps = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
pair = dist.new_group([1, 2], group_desc="a description that is too long to be stored inline")
if rank > 0:
    dist.broadcast(torch.ones(2, 3, dtype=torch.int64), src=1, group=pair)
for step in range(steps):
    if step == 20:
        print("running", flush=True)
    dist.all_reduce(torch.ones(step % 7 + 1))
if rank < 2:
    waiting = [dist.all_reduce(torch.ones([1] * 9, dtype=torch.bfloat16), async_op=True) for _ in range(3)]
time.sleep(0.2)
with open(f"{store}.{rank}", "wb") as file:
    file.write(torch._C._distributed_c10d._dump_fr_trace(True, False, False))
print("dumped", flush=True)
if rank < 2:
    waiting[0].wait()
sys.stdin.read()
os._exit(0)

"""A gloo job in which rank 2 departs from the others at step 3, in the way that the argument names."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import torch
import torch._dynamo  # DistributedDataParallel would import it in each rank.
import torch.distributed as dist


def fork_ranks():
    """Start four ranks, which share one import of torch, and return this one's number."""
    for rank in range(4):
        if os.fork() == 0:
            return rank
    sys.exit(signal.pause())


MODE, RANK = sys.argv[1], fork_ranks()
ODD = RANK == 2


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def save_checkpoint():
    with open("model.ckpt", "wb") as file:
        while True:
            file.write(bytes(100_000))
            time.sleep(0.1)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if ODD and index == 3:
            time.sleep(100_000)  # worker
        return index


def depart():
    if MODE == "sleep":
        time.sleep(100_000)  # sleep
    elif MODE == "nap":
        time.sleep(25)
    elif MODE == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)  # stop
    elif MODE == "event":
        threading.Event().wait()  # event
    elif MODE == "socket":
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(server.getsockname()).recv(1)  # socket
    elif MODE == "child":
        subprocess.run(["sleep", "100000"], check=True)  # child
    elif MODE == "barrier":
        dist.barrier()  # barrier
    elif MODE == "recv":
        dist.recv(torch.ones(1), 0)  # recv
    elif MODE == "loop":
        compute(1000)
    elif MODE == "checkpoint":
        save_checkpoint()


def run():
    torch.set_num_threads(1)
    if MODE == "late" and ODD:
        print("ready", flush=True)
        time.sleep(100_000)  # late
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{sys.argv[2]}", rank=RANK, world_size=4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    batches = iter(torch.utils.data.DataLoader(Samples(), num_workers=int(MODE == "worker")))
    lock = open("cache.lock", "w")  # noqa: SIM115
    for step in range(10**9):
        if MODE == "worker":
            next(batches)
        if step == 3:
            if MODE == "lock" and ODD:
                fcntl.flock(lock, fcntl.LOCK_EX)
            print("ready", flush=True)
            if ODD:
                depart()
        if MODE == "lock" and step == 4 and RANK == 0:
            fcntl.flock(lock, fcntl.LOCK_EX)
        if MODE == "pipeline" and step == 3:
            if RANK > 0:
                dist.recv(torch.ones(1), RANK - 1)
            if ODD:
                time.sleep(100_000)  # pipeline
            if RANK < 3:
                dist.send(torch.ones(1), RANK + 1)
        time.sleep(0.06 if MODE == "slow" and ODD else 0.05)  # slow
        model(torch.ones(4)).sum().backward()


run()

"""Jobs that use torch.distributed with gloo: train.py NAME ODD_RANK [START_METHOD RANKS]

NAME is a function of this file, which every rank runs, or one of common.py, which ODD_RANK calls between two steps.
"""

import os
import sys
import threading
import time

import common
import torch
import torch.distributed as dist
from common import NAME, ODD_RANK, compute, say
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from torch.utils.file_baton import FileBaton

DECODER_LOCK = threading.Lock()


def step(seconds=0.01, group=None):
    compute(seconds)  # at: longer_sequences
    dist.all_reduce(torch.ones(256), group=group)  # at: extra_batch


def train(seconds, group=None):
    for _ in common.phase():
        step(seconds, group)  # at: longer_sequences
        say("step")


def warm_up():
    for _ in range(3):
        step()
    say("ready")


def interrupted(rank, function):
    warm_up()
    if rank == ODD_RANK:
        function()
    train(0.05)


def skipped_backward(rank):
    model = DistributedDataParallel(torch.nn.Linear(8, 1))
    say("ready")
    for batch in range(4):
        inputs = torch.full((2, 8), float("nan") if (rank, batch) == (ODD_RANK, 3) else 1.0)
        loss = model(inputs).sum()
        if not loss.isfinite():
            continue
        loss.backward()
    dist.barrier()  # at: skipped_backward


def validation_through_ddp(rank):
    model = DistributedDataParallel(torch.nn.BatchNorm1d(8))
    for _ in range(3):
        model(torch.rand(4, 8)).sum().backward()
    say("ready")
    if rank == ODD_RANK:
        with torch.no_grad():
            model(torch.rand(4, 8))  # at: validation_through_ddp
    dist.barrier()


def fewer_batches(rank):
    warm_up()
    for _ in range(2 if rank == ODD_RANK else 3):
        step()
    dist.barrier()  # at: fewer_batches


def extra_batch(rank):
    warm_up()
    for _ in range(3 if rank == ODD_RANK else 2):
        step()
    dist.barrier()


def timed_checkpoint(rank):
    warm_up()
    if rank == ODD_RANK:
        torch.save({}, "timed.pt")
        dist.barrier()  # at: timed_checkpoint
    train(0.01)


def skipped_new_group(rank):
    warm_up()
    if rank != ODD_RANK:
        dist.new_group()
    dist.barrier()  # at: skipped_new_group


def stale_build_lock(rank):
    def load_extension():
        open("extension.lock", "w").close()
        baton = FileBaton("extension.lock")
        if not baton.try_acquire():
            baton.wait()  # at: stale_build_lock

    interrupted(rank, load_extension)


class Images(Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        with DECODER_LOCK:  # at: forked_with_lock
            time.sleep(self.seconds)
            return index


def forked_with_lock(rank):
    if rank == ODD_RANK:
        DECODER_LOCK.acquire()
    batches = iter(DataLoader(Images(0), num_workers=1, multiprocessing_context="fork"))
    if rank == ODD_RANK:
        DECODER_LOCK.release()
    warm_up()
    for _ in batches:  # at: forked_with_lock
        step()


def pair_of(rank):
    return [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]


def stuck_in_subgroup(rank):
    pair = pair_of(rank)
    step(group=pair)
    warm_up()
    if rank == ODD_RANK:
        common.next_prefetched_batch()
    step(group=pair)
    step()


def pipeline(rank, stuck=None):
    activations, last = torch.ones(256), dist.get_world_size() - 1
    warm_up()
    for number, _ in enumerate(common.phase()):
        if rank > 0:
            dist.recv(activations, rank - 1)
        if (rank, number) == (stuck, 1):
            common.next_prefetched_batch()
        compute(0.02 * (rank + 1))
        if rank < last:
            dist.send(activations, rank + 1)
            dist.recv(activations, rank + 1)
        if rank > 0:
            dist.send(activations, rank - 1)


def stuck_stage(rank):
    pipeline(rank, ODD_RANK)


def longer_sequences(rank):
    warm_up()
    train(0.12 if rank == ODD_RANK else 0.1)


def slow_storage(rank):
    warm_up()
    for _ in common.phase():
        time.sleep(0.1 if rank == ODD_RANK else 0.002)  # at: slow_storage
        step(0.05)


def steady(rank):
    warm_up()
    train(0.05)


def long_step(rank):
    warm_up()
    train(common.PHASE_SECONDS)


def two_groups(rank):
    pair = pair_of(rank)
    warm_up()
    for _ in common.phase():
        step(0.02, pair)
        step(0.02)


def slow_loading(rank):
    batches = iter(DataLoader(Images(5), batch_size=4, num_workers=1, multiprocessing_context="fork"))
    warm_up()
    for _ in batches:
        step()


def checkpoint(rank):
    warm_up()
    if rank == ODD_RANK:
        state = {"weight": torch.ones(1 << 22)}
        for shard, _ in enumerate(common.phase()):
            torch.save(state, f"shard{shard % 4}.pt")
    dist.barrier()


def evaluation(rank):
    warm_up()
    if rank == ODD_RANK:
        model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
        with torch.no_grad():
            for _ in common.phase():
                model(torch.rand(64, 512)).argmax(1).sum().item()
    dist.barrier()


def main(rank, size):
    torch.set_num_threads(1)
    before_joining = {"late_joiner": common.fetch_shard, "start_up": common.tokenize_corpus}.get(NAME)
    if before_joining:
        say("ready")
        if rank == ODD_RANK:
            before_joining()
    dist.init_process_group("gloo", rank=rank, world_size=size)
    if before_joining:
        train(0.05)
    elif hasattr(common, NAME):
        interrupted(rank, getattr(common, NAME))
    else:
        globals()[NAME](rank)


if __name__ == "__main__":
    if len(sys.argv) > 3:
        count = int(sys.argv[4])
        torch.multiprocessing.start_processes(main, (count,), count, start_method=sys.argv[3])
    elif "RANK" in os.environ:
        main(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    else:
        main(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"]))

"""Writes directories of many small logs for `explain_speed`."""

import random
from pathlib import Path

from rankdoctor.logs.catalog import catalog

CULPRIT = 517
CAUSE = "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory"
SITE = "/opt/venv/lib/python3.11/site-packages"
WORDS = """
    amber basin cedar delta ember fjord grove harbor inlet juniper kelp lagoon mesa north oasis prairie quartz ridge
    summit tundra upland valley willow xenon yarrow zenith
""".split()  # noqa: SIM905
CHATTER = (
    "{time} INFO loading shard /data/{word}/{other}-{n:05}.tar",
    "{time} INFO {word} tokenizer has {n} entries, and {m} are reserved for {other}",
    "{time} WARNING sample {word}_{other}_{n} is longer than the limit and is truncated",
    "{time} INFO saved a checkpoint to /scratch/{word}/{other}/ckpt_{n}",
    "{time} INFO validation on {word}: accuracy {x:.3f}, error rate {x:.4f}",
    "{host}:{pid}:{pid} [{local}] NCCL INFO Channel {m:02}/0 : {rank}[{local}] -> {m}[0] via NET/IB/{local}/GDRDMA",
    "{host}:{pid}:{pid} [{local}] NCCL INFO Bootstrap : Using ib0:10.0.{m}.{local}<0>",
    SITE + "/torch/utils/checkpoint.py:{n}: UserWarning: pass use_reentrant explicitly in {word}\n  warnings.warn(",
    SITE
    + "/{word}/{other}.py:{n}: FutureWarning: `torch.cuda.amp.autocast(args...)` is deprecated.\n  with autocast():",
)
FALLOUT = (
    "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.{m}.{local}]:{n}",
    "RuntimeError: [gloo/transport/tcp/pair.cc:525] Read error [10.0.{m}.{local}]:{n}: Connection reset by peer",
    "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error",
)
TASK_FAILURES = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {x:.2f} GiB",
    "FileNotFoundError: [Errno 2] No such file or directory: '/data/{word}/{other}_{n}.h5'",
    "ValueError: the {word} grid has {n} cells, which is not a multiple of {m}",
)
TIME_LIMIT = "slurmstepd: error: *** JOB {pid} ON {host} CANCELLED AT 2026-03-01T11:00:00 DUE TO TIME LIMIT ***"
STEPS = (
    "{time} INFO step {step} loss={x:.4f} lr=3.0e-04",
    "Epoch {step}: train_loss {x:.3f}, {n} samples/s",
    "{step:8} {x:12.6f} {x:12.5e} {n:8} {x:10.4f}",
)
ENDINGS = ("Training completed.", "Total wall time: 0:{m:02}:11", "Job finished at {time}", "wrote {word}_{other}.csv")


class Writer:
    """Makes up the lines of one process."""

    def __init__(self, number: int) -> None:
        self.chance, self._number, self._seconds = random.Random(number), number, 0

    def line(self, template: str, step: int = 0) -> str:
        chance, number = self.chance, self._number
        self._seconds += chance.randrange(1, 20)
        return template.format(
            time=f"2026-03-01 10:{self._seconds // 60 % 60:02}:{self._seconds % 60:02}",
            word=chance.choice(WORDS),
            other=chance.choice(WORDS),
            n=chance.randrange(9000),
            m=chance.randrange(60),
            x=chance.random() * 9,
            step=step,
            rank=number,
            local=number % 8,
            host=f"gpu{number // 8:04}",
            pid=chance.randrange(2000, 900_000),
        )

    def work(self, step: str) -> list[str]:
        """Return some start-up messages, and then steps with other messages among them."""
        lines = [self.line(each) for each in self.chance.choices(CHATTER, k=self.chance.randrange(2, 10))]
        for number in range(self.chance.randrange(5, 40)):
            lines.append(self.line(step, number))
            if self.chance.random() < 0.1:
                lines.append(self.line(self.chance.choice(CHATTER)))
        return lines

    def traceback(self, error: str, prefix: str = "", depth: int | None = None) -> list[str]:
        lines = ["Traceback (most recent call last):", '  File "/data/train.py", line 37, in <module>', "    main()"]
        for level in range(self.chance.randrange(1, 6) if depth is None else depth):
            lines += [f'  File "{SITE}/torch/{WORDS[level]}.py", line {90 + level}, in call', "    return inner(*args)"]
        return [prefix + line for line in (*lines, self.line(error))]


def write_alike_ranks(directory: Path, count: int) -> None:
    """Write the log of each rank of one job. All but one differ only in their numbers."""
    for rank in range(count):
        writer, prefix = Writer(rank), f"[rank{rank}]: "
        steps = [prefix + writer.line(STEPS[0], step) for step in range(20)]
        error = CAUSE if rank == CULPRIT else FALLOUT[0]
        _write(directory / f"rank_{rank}.log", [*steps, *writer.traceback(error, prefix, depth=0)])


def write_ranks(directory: Path, count: int) -> None:
    """Write the log of each rank of one job. One rank fails, the others lose their peer, and no two are alike."""
    for rank in range(count):
        writer = Writer(rank)
        joined = writer.line(f"{{host}}:{{pid}}:1 [{{local}}] NCCL INFO comm 0x55{{n:x}} rank {rank} nranks {count}")
        error = CAUSE if rank == CULPRIT else writer.chance.choice(FALLOUT)
        _write(
            directory / f"rank_{rank}.log",
            [joined, *writer.work(STEPS[0]), *writer.traceback(error, f"[rank{rank}]: ")],
        )


def write_array(directory: Path, count: int) -> None:
    """Write the log of each task of a job array. One task in ten fails, in one of several ways."""
    for task in range(count):
        writer = Writer(task)
        lines = [writer.line("task {rank} on {host}: {word} against {other}"), *writer.work(STEPS[1])]
        draw = writer.chance.random()
        if task == CULPRIT or draw < 0.08:
            lines += writer.traceback(CAUSE if task == CULPRIT else writer.chance.choice(TASK_FAILURES))
        else:
            lines.append(writer.line(TIME_LIMIT if draw < 0.1 else ENDINGS[0]))
        _write(directory / f"slurm-4711_{task}.out", lines)


def write_jobs(directory: Path, count: int) -> None:
    """Write the logs of unrelated jobs. One in four ends with the example of some signature."""
    examples = [example for each in catalog().signatures for example in each.examples]
    for job in range(count):
        writer = Writer(job)
        lines = writer.work(writer.chance.choice(STEPS))
        if writer.chance.random() < 0.25:
            lines += [
                writer.chance.choice(examples),
                writer.line("srun: error: {host}: task 0: Exited with exit code 1"),
            ]
        else:
            lines.append(writer.line(writer.chance.choice(ENDINGS)))
        _write(directory / f"slurm-{100_000 + job}.out", lines)


def _write(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


DIRECTORIES = {
    "ranks that differ only in numbers": write_alike_ranks,
    "dissimilar ranks": write_ranks,
    "tasks of a job array": write_array,
    "unrelated jobs": write_jobs,
}

"""Many small files: each is read in full, and costs little."""

import re

import pytest

from rankdoctor.commands.explain import Explainer
from tests.logs.support import MEMORY, MISSING, TRAINING, explained, traceback

SIZE, ODD = 120, 77
TIMED_OUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 40000ms for recv operation"


def steps(rank, prefix=""):
    return "".join(
        f"{prefix}10:00:{step:02} step {step} loss {rank / (step + 7):.4f} {rank % 9} ms\n" for step in range(5)
    )


def lost_peer(rank):
    error = f"RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.{rank}]:{rank * 97}"
    return traceback(error, f"[rank{rank}]: ")


def joined(rank):
    return f"gpu{rank // 8:02}:{4000 + rank}:1 [0] NCCL INFO comm 0x55 rank {rank} nranks {SIZE} cudaDev 0\n"


def waiting(rank, line=12):
    return traceback(TIMED_OUT, f"[rank{rank}]: ").replace("line 12", f"line {line}")


JOBS = {
    "one raised": (lambda rank: traceback(MISSING) if rank == ODD else lost_peer(rank), [ODD]),
    "one was silent": (lambda rank: joined(rank) + ("" if rank == ODD else waiting(rank)), [ODD]),
    "one was elsewhere": (lambda rank: waiting(rank, 4100 if rank == ODD else 4200), [ODD]),
    "another library": (
        lambda rank: traceback(MISSING.replace("12", "11" if rank == ODD else "12")),
        [rank for rank in range(SIZE) if rank != ODD],
    ),
    "an exit status": (lambda rank: f"the solver exited with status {int(rank == ODD)}\n", []),
    "all raised": (lambda rank: traceback(MEMORY, f"[rank{rank}]: "), list(range(SIZE))),
    "one did not recover": (lambda rank: traceback(MEMORY) + ("" if rank == ODD else steps(rank)), [ODD]),
    "all succeeded": (lambda rank: "Training completed.\n", None),
}


@pytest.mark.parametrize("job", JOBS)
def test_the_odd_file_is_found(tmp_path, job):
    ending, ranks = JOBS[job]
    for rank in range(SIZE):
        (tmp_path / f"rank_{rank}.log").write_text(steps(rank, f"[rank{rank}]: ") + ending(rank))
    explainer = Explainer()

    explainer.read([str(tmp_path)])

    findings = explainer.report().findings
    assert (list(findings[0].ranks) if findings else None) == ranks


def test_a_few_near_misses_in_each_file_are_no_flood():
    last = "the solver exited with status {}\nthe solver exited with status 0 again\n" * 2
    logs = [last.format(int(number == 400), 0) for number in range(401)]

    assert explained(*logs).verdict == "fail"


def test_no_pattern_is_compiled_for_a_file(monkeypatch):
    logs = [f"reading the shard {'x' * n}\n{TRAINING}{traceback(MEMORY)}cleaning up after the run\n" for n in range(60)]
    explained(*logs[:30])
    patterns, compile = set(), re.compile
    monkeypatch.setattr(re, "compile", lambda pattern, *flags: patterns.add(pattern) or compile(pattern, *flags))

    explained(*logs[30:])

    assert len(patterns) < 10

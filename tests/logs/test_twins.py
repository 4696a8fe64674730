"""Many small files: those that repeat another are not searched, and the answer is the same."""

import pytest

from rankdoctor.commands.explain import Explainer
from rankdoctor.logs.finder import Finder
from tests.logs.support import MEMORY, MISSING, traceback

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
    "another library": (lambda rank: traceback(MISSING.replace("12", "11" if rank == ODD else "12")), None),
    "an exit status": (lambda rank: f"the solver exited with status {int(rank == ODD)}\n", []),
    "all raised": (lambda rank: traceback(MEMORY, f"[rank{rank}]: "), list(range(SIZE))),
    "one did not recover": (lambda rank: traceback(MEMORY) + ("" if rank == ODD else steps(rank)), [ODD]),
    "all succeeded": (lambda rank: "Training completed.\n", None),
}


@pytest.mark.parametrize("name", ["rank_{}.log", "worker-{}.txt"])
@pytest.mark.parametrize("job", JOBS)
def test_skipping_twins_changes_nothing(tmp_path, monkeypatch, job, name):
    ending, ranks = JOBS[job]
    for rank in range(SIZE):
        (tmp_path / name.format(rank)).write_text(steps(rank, f"[rank{rank}]: ") + ending(rank))
    searched, skipping, find = Explainer(), Explainer(), Finder.find
    for path in sorted(tmp_path.iterdir()):
        searched.feed(str(path), path.read_bytes())
    wanted, searches = searched.report(), []
    monkeypatch.setattr(Finder, "find", lambda *arguments: searches.append(1) or find(*arguments))

    skipping.read([str(tmp_path)])

    assert skipping.report() == wanted
    assert len(searches) < SIZE / 2
    if ranks is not None and name.startswith("rank"):
        assert list(wanted.findings[0].ranks) == ranks

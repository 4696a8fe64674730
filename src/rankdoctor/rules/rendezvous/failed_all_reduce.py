"""A real all-reduce with the job's own stack fails, hangs, or gives a wrong sum.

You will have seen a job that prints nothing after it has started, or a stack's complaint in `MPI_Init` or
`init_process_group`.

With `--deep`, every rank is started through your launcher, and takes part in one all-reduce of 256 KB: with
torch.distributed and the job's backend (gloo where there is no GPU), with mpi4py, or with the MPI library that the
program loads. It runs in the job's interpreter and environment, on a fresh port, with none of the job's code. The
world's size and every sum are verified, and a pass says which transport carried the data.

In a hang, the ranks that did not arrive are named. It is called a hang only once the others have waited 5 s plus
twice the time that they took to load, and longer for NCCL and for large jobs; a shorter wait leaves the check
incomplete. The finding is a warning where the trial may differ from the job, and it says how.

The trial is not made when another error would stop the job first, or when the command starts only some of the
job's ranks. A job on another stack, such as JAX, has none, and its check is complete without it.
"""

from collections.abc import Iterator

from rankdoctor.analysis.trials.all_reduce import Reduction, reductions
from rankdoctor.analysis.trials.connections import links
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Candidate, Category, Evidence, Fix, Passed, Unchecked

STAGE = Stage.TRIAL

_OF_A_STALL = (
    Candidate("network", "the stack picks an interface that the other hosts cannot reach", "ip -br address"),
    Candidate("network", "a firewall drops the ports that the stack listens on", "nft list ruleset"),
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for world in (each.world for each in context.cached(links) if not each.world.stacks):
        why = "there is one only for torch.distributed and MPI, and the job was not seen to use either"
        yield world.unchecked("a trial all-reduce", why, required=False)
    for each in context.cached(reductions):
        if isinstance(each, Ask):
            yield each
        else:
            yield from _judge(each)


def _judge(reduction: Reduction) -> Iterator[Outcome]:
    world, stack, outcome = reduction.world, reduction.stack, reduction.outcome
    what = f"an all-reduce of {world.size} rank{'s' * (world.size > 1)} with {stack.name}"
    if stack.stands_for:
        lack = "not every host has a GPU that this torch can use, so " * (stack.stands_for == "nccl")
        yield world.unchecked(f"an all-reduce with {stack.stands_for}", f"{lack}gloo stood in", required=False)
    if outcome == "passed":
        yield Passed(", ".join([what, *reduction.facts]), reduction.hosts)
        return
    if outcome == "unknown":
        yield Unchecked(what, reduction.facts[0], reduction.hosts, required=True)
        return
    titles = {
        "wrong": "gives a wrong result",
        "failed": "fails",
        "stalled": "hangs",
        "absent": f"hangs, since {len(reduction.ranks)} of its {world.size} ranks did not arrive",
    }
    category: Category = "unknown" if outcome == "absent" else "network" if stack.kind == "torch" else "mpi"
    yield build_finding(
        category,
        "note" if stack.stands_for == "nccl" else "warning" if stack.doubt else "error",
        f"a trial all-reduce with {stack.name} {titles[outcome]}",
        (Evidence(text) for text in (*reduction.facts, stack.doubt) if text),
        [Fix(_advice(reduction))],
        confidence="likely" if stack.doubt or outcome in ("absent", "stalled") else "confirmed",
        launch=world.group.launch,
        hosts=reduction.hosts,
        ranks=reduction.ranks,
        candidates=_OF_A_STALL if outcome == "stalled" and len(world.hosts) > 1 else (),
        retry=None,
    )
    if stack.doubt:
        yield Unchecked("that the job's own all-reduce works", stack.doubt, reduction.hosts, required=True)


def _advice(reduction: Reduction) -> str:
    if reduction.outcome == "absent":
        return "look on those hosts for what holds a process up as it starts: a hung mount, a GPU, a start-up hook"
    if reduction.stack.kind != "torch":
        return "run this MPI's own test program on these hosts, to tell its installation from the job's settings"
    name = reduction.stack.backend.upper()
    return f"check {name}_SOCKET_IFNAME and the other {name}_* settings against these hosts"

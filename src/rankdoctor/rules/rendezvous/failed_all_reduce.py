"""A real all-reduce with the job's own communication library fails, hangs, or gives a wrong sum.

You will have seen a job that prints nothing after it starts, or an error in `MPI_Init` or `init_process_group`.

With `--deep`, your launcher starts every rank, and the ranks run one all-reduce of 256 KB. It uses torch.distributed
with the job's backend (gloo if there is no GPU), mpi4py, or the MPI library that the program loads. It runs in the
job's interpreter and environment, on a free port, with none of the job's code. The world size and every sum are
verified. If the trial passes, the report says which transport carried the data.

If the trial hangs, the finding names the ranks that did not arrive. A wait counts as a hang only after 5 s plus twice
the time that the other ranks took to load, and later for NCCL and for large jobs. A shorter wait leaves the check
incomplete. If the trial may differ from the job, the finding is a warning and says how they differ.

The trial is skipped if another error would stop the job first, or if the command starts only some of the job's ranks.
There is no trial for other libraries, such as JAX, and the check of such a job is complete without it.
"""

from collections.abc import Iterator

from rankdoctor.analysis.trials.all_reduce import AllReduceResult, all_reduce_results
from rankdoctor.analysis.trials.connections import connection_trials
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Candidate, Category, Evidence, Fix, Passed, Unchecked
from rankdoctor.text.wording import counted

STAGE = Stage.TRIAL

_STALL_CAUSES = (
    Candidate("network", "the stack picks an interface that the other hosts cannot reach", "ip -br address"),
    Candidate("network", "a firewall drops the ports that the stack listens on", "nft list ruleset"),
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for process_group in (
        each.process_group for each in context.cached(connection_trials) if not each.process_group.stacks
    ):
        why = "the trial supports only torch.distributed and MPI, and the job was not seen to use either"
        yield process_group.unchecked("a trial all-reduce", why, required=False)
    for each in context.cached(all_reduce_results):
        if isinstance(each, Ask):
            yield each
        else:
            yield from _judge(each)


def _judge(result: AllReduceResult) -> Iterator[Outcome]:
    process_group, stack, outcome = result.process_group, result.stack, result.outcome
    what = f"an all-reduce of {counted(process_group.size, 'rank')} with {stack.name}"
    if stack.replaces:
        why = "gloo stood in"
        if stack.replaces == "nccl":
            why = f"not every host has a GPU that this torch can use, so {why}"
        yield process_group.unchecked(f"an all-reduce with {stack.replaces}", why, required=False)
    if outcome == "passed":
        yield Passed(", ".join([what, *result.facts]), result.hosts)
        return
    if outcome == "unknown":
        yield Unchecked(what, result.facts[0], result.hosts, required=True)
        return
    titles = {
        "wrong": "gives a wrong result",
        "failed": "fails",
        "stalled": "hangs",
        "absent": f"hangs, since {len(result.ranks)} of its {process_group.size} ranks did not arrive",
    }
    category: Category = "unknown" if outcome == "absent" else "network" if stack.kind == "torch" else "mpi"
    yield build_finding(
        category,
        "note" if stack.replaces == "nccl" else "warning" if stack.caveat else "error",
        f"a trial all-reduce with {stack.name} {titles[outcome]}",
        (Evidence(text) for text in (*result.facts, stack.caveat) if text),
        [Fix(_advice(result))],
        confidence="likely" if stack.caveat or outcome in ("absent", "stalled") else "confirmed",
        launch=process_group.group.launch,
        hosts=result.hosts,
        ranks=result.ranks,
        candidates=_STALL_CAUSES if outcome == "stalled" and len(process_group.hosts) > 1 else (),
        retry=None,
    )
    if stack.caveat:
        yield Unchecked("that the job's own all-reduce works", stack.caveat, result.hosts, required=True)


def _advice(result: AllReduceResult) -> str:
    if result.outcome == "absent":
        return (
            "check those hosts for whatever delays a starting process, such as a hung mount, a GPU or a start-up hook"
        )
    if result.stack.kind != "torch":
        return (
            "run this MPI's own test program on these hosts, to see whether its "
            "installation or the job's settings are at fault"
        )
    name = result.stack.backend.upper()
    return f"check {name}_SOCKET_IFNAME and the other {name}_* settings against these hosts"

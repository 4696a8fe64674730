"""`torchrun` expects more nodes than its launcher starts it on.

You will have seen the job hang at its start, until one of:

    RendezvousTimeoutError
    Timed out after 901 seconds waiting for clients. 2/3 clients joined.

    srun -N 2 torchrun --nnodes=3 train.py    # before
    srun -N 2 torchrun --nnodes=2 train.py    # after

A batch script runs on its first node alone, so a `torchrun` in it needs `srun` in front.

It is a warning, since the other nodes may be started by another command. These are not judged: a job of several launch
lines, a line in a loop, a `torchrun` that is not the first node, and one that neither another launcher nor
a batch script starts.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_launcher_args
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.counts import parse_count

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    if len(context.job.groups) != 1 or not context.hosts:
        return
    group, first = context.job.groups[0], context.hosts[0]
    starters = [launcher for launcher in group.launchers if launcher.convention or isinstance(launcher, Sbatch)]
    is_looped = any(branch in launcher.looped for launcher, branch in group.each(ShellTextLauncher))
    others = [line for launcher, _ in group.each(ShellTextLauncher) for line in launcher.others]
    if len(starters) < 2 or is_looped or any(line.fans_out for line in others):
        return
    outer, inner = starters[-2:]
    if not isinstance(inner, Torchrun) or context.probe_results[group].breakdown:
        return
    envs = [host.view.env_of(rank) for host in context.hosts for rank in host.view.ranks]
    started = sum(env.get("LOCAL_RANK") == "0" for env in envs)
    min_nodes = parse_count((inner.options.value("--nnodes") or "").partition(":")[0]) or 0
    if not 0 < started < min_nodes or not any(env.get("RANK") == "0" for env in envs):
        return
    if isinstance(outer, Sbatch):
        reaches_other_nodes = any(
            launcher.is_remote for launcher in group.launchers[group.launchers.index(outer) + 1 :]
        )
        # In a smaller job, the others can only come from another one.
        if reaches_other_nodes or (parse_count(envs[0].get("SLURM_JOB_NUM_NODES")) or 0) < min_nodes:
            return
        how, fixes = "the batch script starts it on its first node alone", _start_with_srun(first, inner, min_nodes)
    elif group.modelled:
        return
    else:
        how = f"{outer.label} starts it on {started}"
        fixes = fix_launcher_args(
            first, f"set `--nnodes` to {started}", inner, inner.with_options([f"--nnodes={started}"], ["--nnodes"])
        )
        fixes.append(Fix(f"or have {outer.label} start it on {min_nodes} nodes"))
    finding = build_finding(
        "rendezvous",
        "warning",
        f"{inner.label} waits for {min_nodes} nodes, and {how}",
        [Evidence(f"it is given `--nnodes={inner.options.value('--nnodes')}`")],
        fixes,
        subject="--nnodes",
    )
    yield from (host.report(finding) for host in context.hosts)


def _start_with_srun(host: HostContext, agent: Launcher, nodes: int) -> list[Fix]:
    words = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", *agent.words]
    return [
        *fix_launcher_args(host, "start it once on each node", agent, words),
        Fix("with `srun` in front, each node needs its own `--node_rank`, or else `--rdzv_backend=c10d`"),
    ]

"""Two nodes of one job give their ranks the same numbers.

You will have seen the job hang at its start, until:

    DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined.

`torchrun --node_rank=$SLURM_NODEID` is expanded once, by the batch script's shell, where it is 0. Every node then
acts as the first. The variable has to be expanded on each node:

    srun torchrun --nnodes=2 --node_rank=$SLURM_NODEID train.py              # before
    srun bash -c 'torchrun --nnodes=2 --node_rank=$SLURM_NODEID train.py'    # after

Nodes that each run a whole job of their own, as with `--standalone`, are not reported.

In a job file, `export RANK=$SLURM_PROCID` in front of `srun` is reported too. That is a warning, since the
program may not read it, and only a note if its Python code is at hand and is not seen to.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, model_of, readings, request_of
from rankdoctor.analysis.placement.launch_counts import Agent, agents, count_copies
from rankdoctor.data.conventions import conventions
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.launchers import Pod
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.running import RunningLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.counts import parse_count
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent, verbatim
from rankdoctor.text.words import Argv, Expanded, written

STAGE = Stage.CONNECT
READS = "both"

_PER_TASK_VARIABLES = ("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID")
_OPTION = re.compile(r"--(node|machine)[-_]rank(=.*)?")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _in_files(context)
        return
    for group in context.job.groups:
        numbering = [launcher for launcher in group.launchers if launcher.convention]
        hosts = [host for host in context.hosts if host.group is group]
        if isinstance(group.numbering, RunningLauncher):
            yield from _of_running_ranks(hosts)
        # Each copy of an MPI launcher starts a whole job of its own, which `nested-launcher` reports.
        if len(numbering) < 2 or not hosts or isinstance(numbering[-1], MpiLauncher):
            continue
        outer, inner = numbering[-2:]
        own = conventions()[inner.convention or ""]
        env = hosts[0].view.env_of(hosts[0].view.ranks[0])
        size, local_size = own.number("size", env), own.number("local_size", env)
        zeros = [host for host in hosts for rank in host.view.ranks if rank.number == 0]
        if size and local_size and size > local_size and len(zeros) > 1:
            finding = build_finding(
                "rank-env",
                "error",
                f"{inner.label} is started {len(zeros)} times as the first node",
                [Evidence(f"each has a rank 0 of {size}, and waits for ranks that nobody starts")],
                _fixes(zeros[0], outer, inner),
                subject=next((word.partition("=")[0] for word in inner.words if _OPTION.fullmatch(word)), None),
            )
            yield from (host.report(finding, by_model=True) for host in zeros)


def _of_running_ranks(hosts: list[HostContext]) -> Iterator[Finding]:
    """Report the processes that were all started as rank 0 of one larger world."""
    own = conventions()["torch"]
    zeros: dict[tuple[object, ...], list[tuple[HostContext, int | None]]] = {}
    for host in hosts:
        for rank in host.view.ranks:
            env = host.view.env_of(rank)
            size = own.number("size", env) or 0
            if own.number("rank", env) == 0 and size > (own.number("local_size", env) or 1):
                zeros.setdefault((size, env.get("MASTER_ADDR"), env.get("MASTER_PORT")), []).append((host, rank.number))
    for (world_size, *_), same in zeros.items():
        if len(same) > 1:
            yield build_finding(
                "rank-env",
                "error",
                f"{len(same)} processes each take themselves for rank 0 of {world_size}",
                [f"each was started with `RANK=0` and `WORLD_SIZE={world_size}`, and the same rendezvous address"],
                [Fix("expand `RANK` or `--node_rank` in a shell that runs on each node, and not in the batch script")],
                subject="RANK",
                confidence="likely",
                hosts=dict.fromkeys(host.name for host, _ in same),
                ranks=sorted({number for _, number in same if number is not None}),
            )


def _fixes(host: HostContext, outer: Launcher, inner: Launcher) -> Iterator[Fix]:
    name = conventions()[outer.convention or ""].rank[0]
    words: Argv = list(inner.words)
    at = next((at for at, word in enumerate(words) if _OPTION.fullmatch(word)), None)
    if at is not None and isinstance(inner, PythonLauncher) and at >= len(words) - len(inner.options.rest):
        option = words[at].partition("=")[0]
        yield Fix(f"`{option}` comes after the script, which receives it: put it before, with each node's own {name}")
    elif at is not None:
        text = f"{words[at].partition('=')[0]}=${name}"
        words[at : at + 1 + ("=" not in words[at])] = [Expanded(text, text, text)]
        revision = host.context.job.amended({inner: ["sh", "-c", f"exec {written(words)}"]})
        yield revision.as_fix(f"have each node expand {name} for itself")
    else:
        yield Fix(f"give each node its own `--node_rank`, from {name} in a shell that runs on that node")


def _in_files(context: JobContext) -> Iterator[Outcome]:
    for agent in agents(context):
        if agent.joins_rendezvous and agent.is_static and (finding := _judge_agent(context, agent)):
            yield attach_to_line(
                context, agent.group, finding, agent.config.option("node_rank"), agent.config.value("nnodes")
            )
    for group in (each for each in context.job.groups if request_of(context, each)):
        yield from _judge_program(context, group)


def _expanded_too_early(context: JobContext, value: str | None) -> tuple[Span, str] | None:
    """Return the place and name of a per-task variable that the batch script's own shell expanded into this value."""
    span = extent(value) if value == "0" else None
    found = (each.expansions[span] for each in readings(context) if span and span in each.expansions)
    return next(
        ((span, each.name) for each in found if span and each.name in _PER_TASK_VARIABLES and each.value == value), None
    )


def _judge_agent(context: JobContext, agent: Agent) -> Finding | None:
    value, flag, outer = agent.config.option("node_rank"), agent.config.flag("node_rank"), agent.counts.launcher
    if isinstance(outer, Pod) and (outer.role.replicas or 0) < 2:
        before = agents(context)[: agents(context).index(agent)]
        if not value or not any(
            e.config.option("node_rank") == value and e.group.launchers[0] is not outer for e in before
        ):
            return None
    fixes = [Fix(f"give each node its own `{flag}`, in a shell that runs on that node, or use `--rdzv_backend=c10d`")]
    evidence = agent.counts.evidence()
    where: Span | str
    if early := _expanded_too_early(context, value):
        where, name = early
        title = f"`${name}` is expanded by the batch script's shell, so every node gets `{flag}` 0"
        if where.text in (f"${name}", f"${{{name}}}") and _is_in_shell_text(context, agent, where):
            fixes.insert(0, Fix("leave it to each node's shell", edits=(where.edit(f"\\{where.text}"),)))
    elif value and parse_count(value) is not None and verbatim(value):
        where, title = value, f"every node gets `{flag}` {value}"
    elif agent.config.value("node_rank") is None and agent.all_options_known:
        where = agent.launcher.words[0]
        title = f"{agent.launcher.label} is given no `{flag}`, so every node acts as the first"
    else:
        return None
    return build_finding("rank-env", "error", title, evidence, fixes, subject=flag, at=where)


def _is_in_shell_text(context: JobContext, agent: Agent, span: Span) -> bool:
    """Return whether a second shell reads the word that contains the expansion."""
    line = model_of(context).span_of(agent.group)
    shells = [launcher for launcher in agent.group.launchers[1:] if isinstance(launcher, ShellTextLauncher)]
    return bool(shells) and line.start <= span.start < line.end


def _judge_program(context: JobContext, group: Group) -> Iterator[Finding]:
    if sum(bool(launcher.convention) for launcher in group.launchers) != 1 or any(
        each.group is group for each in agents(context)
    ):
        return
    ranks = count_copies(context, group, len(group.path))
    env, words = model_of(context).modelled_env(group.path).env.values, group.program.words
    given = [(name, env.get(name)) for name in ("RANK", "LOCAL_RANK", "NODE_RANK")]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if re.fullmatch(r"--[a-z_-]*rank", name):
            given.append((name, attached if equals else following))
    for name, value in given:
        if not (early := _expanded_too_early(context, value)):
            continue
        count = {"SLURM_NODEID": ranks.nodes, "SLURM_LOCALID": ranks.per_node}.get(
            early[1], ranks.copies or ranks.per_node
        )
        if ranks.launcher and (count or 0) > 1:
            title = f"`${early[1]}` is expanded by the batch script's shell, so every task gets `{name}` 0"
            fix = Fix("expand it in a shell that each task runs, or start the program through `rankdoctor exec`")
            severity: Severity = "note" if _is_unread(context, group, name) else "warning"
            finding = build_finding("rank-env", severity, title, ranks.evidence(), [fix], subject=name, at=early[0])
            yield attach_to_line(context, group, finding)


def _is_unread(context: JobContext, group: Group, name: str) -> bool:
    """Return whether the job's Python code sets up its own process group, and does not read this variable."""
    python = next((host.view.facts.python for host in context.hosts if host.group is group), None)
    if not python or not python.rendezvous or name.startswith("--"):
        return False
    return all(read.name != name for read in python.reads)

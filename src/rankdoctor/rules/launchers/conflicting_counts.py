"""A job file's numbers of nodes, tasks and agents do not fit together.

You will have seen the job hang at its start, or one of:

    Timed out after 901 seconds waiting for clients. 2/4 clients joined.
    The server socket has failed to listen on any local network address. Address already in use
    srun: error: Only allocated 2 nodes asked for 4

`torchrun` and `accelerate launch` start the ranks of one node, so they must themselves be started once on each node,
and be told how many of them there are.

    #SBATCH --nodes=2 --ntasks-per-node=8    # before
    #SBATCH --nodes=2 --ntasks-per-node=1    # after
    srun torchrun --nnodes=2 --nproc_per_node=8 ...

Nodes that each run a separate job get a warning, unless `--standalone` shows that this is intended. A launch that is
made of several lines, or whose `srun` selects its nodes, is not counted, nor is a job of one node that others can join
at a fixed address. `lint` sees the options on the `sbatch` command line only where that line contains the launch, as
with `--wrap`.

Cray PALS' `mpiexec` and `jsrun` reject more ranks than fit on the job's nodes.

`--standalone` with more than one node is an error.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import (
    attach_to_line,
    commands,
    directives_of,
    evidence_at,
    model_of,
    request_of,
)
from rankdoctor.analysis.placement.launch_counts import Agent, agents, count_copies, joins_other_job, runs_python
from rankdoctor.analysis.pods.manifests import resource_of, started_in
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.jobfiles.launchers import Pod
from rankdoctor.launch.job import Group
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.schedulers.steps import StepLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import extent, is_known, shown
from rankdoctor.text.wording import counted

STAGE = Stage.LAUNCH
READS = "files"
EXPLAINS = ("duplicate-rank", "too-few-gpus", "loopback-master-address", "unused-gpus")


def judge(context: JobContext) -> Iterator[Outcome]:
    directives = directives_of(context)
    requests = [
        directives.request if directives else None,
        *(request_of(context, group) for group in context.job.groups),
    ]
    for request in filter(None, dict.fromkeys(requests)):
        yield from _judge_request(request)
    for agent in agents(context):
        if agent.config.is_standalone:
            finding = _standalone_with_many_nodes(agent)
        else:
            finding = _several_agents_per_node(agent) or _wrong_agent_count(context, agent)
        if finding:
            yield attach_to_line(context, agent.group, finding, agent.config.value("nnodes"), agent.counts.origin)
    for group in context.job.groups:
        yield from _judge_step(context, group)


def _judge_request(request: JobRequest) -> Iterator[Finding]:
    nodes, tasks, each = request.nodes, request.tasks, request.tasks_per_node
    if request.is_for_slurm and nodes and tasks and each and tasks > nodes * each:
        asked = request.origin("tasks") or ""
        title = f"{tasks} tasks do not fit on {counted(nodes, 'node')} with {each} on each"
        fix = Fix(f"ask for {nodes * each} tasks", edits=replaced(asked, str(nodes * each)))
        yield build_finding(
            "job-file", "error", title, ["`sbatch` rejects the job"], [fix], subject="--ntasks", at=asked
        )


def _standalone_with_many_nodes(agent: Agent) -> Finding | None:
    """Report `--standalone` with several nodes.

    It confines the rendezvous to one node, but leaves `--nnodes` as it is.
    """
    if not agent.config.node_range or agent.config.node_range[0] < 2 or not agent.launcher.options.has("--standalone"):
        return None
    title = (
        f"{agent.launcher.label} waits for {agent.config.node_range[0]} nodes, and `--standalone` lets no other join"
    )
    evidence = (
        _nnodes_evidence(agent) if agent.config.option("nnodes") else [Evidence("PET_NNODES gives it that number")]
    )
    fix = Fix("leave `--standalone` out, or give `--nnodes=1` for a job on each node")
    where = next((word for word in agent.launcher.words if word == "--standalone"), None)
    return build_finding("rendezvous", "error", title, evidence, [fix], subject="--standalone", at=where)


def _several_agents_per_node(agent: Agent) -> Finding | None:
    """Report several agents on one node, unless each is counted as a node and starts one rank."""
    launcher, counts, wanted = agent.launcher, agent.counts, agent.config.node_range
    if (counts.per_node or 0) < 2 or (wanted and counts.copies and wanted[0] <= counts.copies <= wanted[1]):
        return None
    unknown = agent.config.value("nnodes") is not None and not wanted and not agent.uses_slurm_node_count
    if unknown and parse_count(agent.config.value("nproc_per_node") or "1") == 1:
        return None
    is_certain = agent.uses_slurm_node_count or (wanted and (counts.copies or counts.per_node or 0) > wanted[1])
    edits = replaced(counts.origin or "", "1") if parse_count(counts.origin) == counts.per_node else ()
    if not edits and counts.nodes and parse_count(counts.origin) == counts.copies:
        edits = replaced(counts.origin or "", str(counts.nodes))
    return build_finding(
        "rank-env",
        "error"
        if is_certain or (agent.config.value("nnodes") is None and agent.all_options_known and agent.is_static)
        else "warning",
        f"{launcher.label} is started {counts.per_node} times on a node, and each starts that node's ranks",
        [*counts.evidence(), *_nnodes_evidence(agent)],
        [Fix("start one task on each node", edits=edits)],
        subject="--ntasks-per-node" if isinstance(counts.launcher, Srun) else None,
        at=launcher.words[0],
    )


def _nnodes_evidence(agent: Agent) -> list[Evidence]:
    nnodes = agent.config.value("nnodes")
    return evidence_at(nnodes, f"gives `{agent.config.flag('nnodes')}` as {shown(nnodes)}") if nnodes else []


def _wrong_agent_count(context: JobContext, agent: Agent) -> Finding | None:
    launcher, copies, nnodes, flag = (
        agent.launcher,
        agent.counts.copies,
        agent.config.value("nnodes"),
        agent.config.flag("nnodes"),
    )
    wanted = agent.config.node_range or ((1, 1) if nnodes is None and agent.all_options_known else None)
    if (
        not copies
        or not wanted
        or any(wanted[0] <= each <= wanted[1] for each in (copies, _pods_in_own_job(context, agent)))
    ):
        return None
    times = "once" if copies == 1 else f"{copies} times"
    fixes = [Fix(f"give `{flag}={copies}`", edits=replaced(nnodes or "", str(copies)))]
    severity: Severity = "error"
    if copies < wanted[0]:
        if agent.counts.selects_nodes or not _is_only_start(context, agent):
            return None
        title = f"{launcher.label} waits for {wanted[0]} nodes, and is started {times}"
        if agent.counts.launcher is None:
            request = request_of(context, agent.group)
            starter = request.launcher if request else "srun"
            fixes = [Fix(f"start it with `{starter}`, once on each node: a batch script runs on its first node alone")]
    elif wanted[1] == 1:
        if isinstance(agent.counts.launcher, Pod) and agent.counts.selects_nodes:
            return None
        severity, title = "warning", f"{launcher.label} is started {times}, each time for a job of one node"
        fixes.append(Fix("if each node is to run a job of its own, say so with `--standalone`"))
    else:
        # Agents that a dynamic rendezvous has no room for wait as spares, and the job runs.
        severity = "error" if agent.is_static else "warning"
        title = f"{launcher.label} is started {times}, and accepts at most {wanted[1]} nodes"
    evidence = [*agent.counts.evidence(), *_nnodes_evidence(agent)]
    where = agent.config.option("nnodes") if extent(agent.config.option("nnodes") or "") else launcher.words[0]
    return build_finding("rendezvous", severity, title, evidence, fixes, subject=flag, at=where)


def _pods_in_own_job(context: JobContext, agent: Agent) -> int:
    """Return the pods in one Job of a JobSet. Their indexes start from 0, and they may be a launch by themselves."""
    resource = resource_of(context)
    if not resource or resource.kind != "JobSet" or not isinstance(agent.counts.launcher, Pod):
        return 0
    counted_by = started_in(context, agent.group).counted_by
    return (counted_by.count(0) if counted_by else 1) or 0


def _is_only_start(context: JobContext, agent: Agent) -> bool:
    """Return whether nothing else in the file, and no other run of it, can start the missing agents."""
    request = request_of(context, agent.group)
    if isinstance(agent.counts.launcher, Pod):
        return True
    line = model_of(context).span_of(agent.group)
    if not request or request.is_array or re.search(r"(?<![&>])&[ \t]*$", line.source.text, re.M):
        return False
    if agent.counts.launcher is None and request.nodes == 1 and _names_fixed_host(agent):
        return False  # Other jobs of one node can join it there.
    numbered = parse_count(agent.config.option("node_rank"))
    others = agent.counts.launcher is None and any(
        re.search(r"\b(srun|ssh|mpirun|mpiexec|pdsh|sbatch|pbsdsh|pbs_tmrsh|blaunch|qrsh)\b", each.words[0])
        and re.search(r"\$0|\.(sh|sbatch|slurm)\b|torch", each.span.text)
        for each in commands(context)
        if not each.span.start <= line.start < each.span.end
    )
    return not others and not numbered and (request.nodes or 0) > 0


def _names_fixed_host(agent: Agent) -> bool:
    """Return whether the rendezvous address is a host name that is written out, and is not the loopback."""
    address = agent.config.value("rdzv_endpoint") or agent.config.value("master_addr")
    return bool(address and is_known(address.partition(":")[0]) and not re.match(r"localhost|127\.|0\.0\.", address))


def _judge_step(context: JobContext, group: Group) -> Iterator[Finding]:
    request = request_of(context, group)
    for launcher, _ in group.each(Srun):
        asked = launcher.options.value("--nodes")
        if (
            request
            and request.nodes
            and asked
            and (parse_count(asked) or 0) > request.nodes
            and not joins_other_job(launcher)
        ):
            title = f"`srun` asks for {asked} nodes, and the job has {request.nodes}"
            evidence = evidence_at(request.origin("nodes"), f"asks for {request.nodes}")
            fix = Fix(f"use {request.nodes}", edits=replaced(asked, str(request.nodes)))
            yield attach_to_line(
                context,
                group,
                build_finding("job-file", "error", title, evidence, [fix], subject="--nodes", at=asked),
                asked,
            )
    for step, _ in group.each(StepLauncher):
        total, each = parse_count(step.total), parse_count(step.per_node)
        if request and request.nodes and total and each and total > each * request.nodes:
            room = f"{counted(request.nodes, 'node')} with {each} on each hold {each * request.nodes}"
            title = f"{step.label} is asked for {total} ranks, and {room}"
            evidence = evidence_at(request.origin("nodes"), f"asks for {counted(request.nodes, 'node')}")
            fix = Fix("start fewer ranks, or ask for more nodes")
            finding = build_finding("job-file", "error", title, evidence, [fix], subject="--np", at=step.total)
            yield attach_to_line(context, group, finding, step.total, step.per_node)
    if isinstance(group.numbering, Srun) and runs_python(group):
        yield from _judge_sizes(context, group)


def _judge_sizes(context: JobContext, group: Group) -> Iterator[Finding]:
    """Compare the sizes that the script exports for torch with the tasks that `srun` starts."""
    env, ranks = model_of(context).modelled_env(group.path).env.values, count_copies(context, group, len(group.path))
    # With one task on each node, the program may start that node's ranks itself.
    if not ranks.copies or ranks.copies == ranks.nodes or ranks.selects_nodes:
        return
    is_even = ranks.copies == (ranks.per_node or 0) * (ranks.nodes or 0)
    sizes = {
        "WORLD_SIZE": (ranks.copies, "ranks", "SLURM_NTASKS"),
        "LOCAL_WORLD_SIZE": (ranks.per_node if is_even else None, "ranks on each node", "SLURM_NTASKS_PER_NODE"),
    }
    for name, (count, what, source) in sizes.items():
        size = env.get(name, "")
        if count and parse_count(size) and extent(size) and parse_count(size) != count:
            title = f"`{name}` is {size}, and `srun` starts {count} {what}"
            fix = Fix(f"take it from `{source}`")
            where = next(each for each in env if each == name)
            finding = build_finding(
                "rank-env", "warning", title, ranks.evidence(), [fix], subject=name, at=where if extent(where) else size
            )
            yield attach_to_line(context, group, finding, size)

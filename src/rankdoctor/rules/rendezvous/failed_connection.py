"""One of the job's hosts cannot connect to another, in a real trial on the job's own addresses.

You will have seen a hang at start, and much later:

    DistNetworkError: The client socket has timed out after 600000ms while trying to connect to (gpu01, 29500)
    Gloo connectFullMesh failed with ... Connection refused

With `--deep`, a trial listener opens MASTER_PORT in place of the job's master, and every other host connects to it at
MASTER_ADDR. Each host also connects to the next two hosts, on a free port. It uses the address that
`GLOO_SOCKET_IFNAME` or `NCCL_SOCKET_IFNAME` selects, or else the host's own name. It is not enough for a firewall to
open the master's port: gloo, NCCL and MPI over TCP listen on ports that the kernel picks.

An unreachable master is an error. Any other failed connection is an error only if the trial all-reduce also fails. If
the all-reduce passes, the job uses another path, and the finding is a note.
"""

from collections import Counter
from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_setting, fix_launcher_args
from rankdoctor.analysis.trials.all_reduce import AllReduceResult, all_reduce_results
from rankdoctor.analysis.trials.connections import Connection, ConnectionTrial, connection_trials
from rankdoctor.analysis.trials.process_groups import ProcessGroup, process_groups
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Evidence, Finding, Fix, Passed, Severity, Unchecked

STAGE = Stage.TRIAL
EXPLAINS = ("failed-all-reduce",)


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from (each for each in context.cached(process_groups) if isinstance(each, Unchecked))
    for trial in context.cached(connection_trials):
        yield from trial.asks
        yield from trial.unchecked
        hosts = tuple(host.name for host in trial.process_group.hosts)
        to_master = [each for each in trial.tried if each.role == "master"]
        if failed := trial.failed("master"):
            yield _master_finding(trial, failed, all_failed=len(failed) == len(to_master))
        elif len(to_master) == len(hosts) - 1 > 0:
            yield Passed(f"connections to the master at {to_master[0].address}:{to_master[0].port}", hosts)
        if not trial.failed("peer"):
            if reached := {each.target: None for each in trial.tried if each.role == "peer"}:
                yield Passed("connections between the hosts", tuple(reached))
        elif not failed:
            yield _peer_finding(context, trial)


def _master_finding(trial: ConnectionTrial, failed: list[Connection], all_failed: bool) -> Finding:
    first, master = failed[0], trial.process_group.master
    place = f"{first.address}:{first.port}"
    peers = [each for each in trial.tried if each.role == "peer"]
    evidence = [Evidence(f"a trial listener on {first.target} was on port {first.port}", first.target)]
    evidence += _examples(failed)
    inbound = [each for each in peers if each.target == first.target]
    if passed := next((each for each in inbound if not each.error), None):
        evidence.append(Evidence(f"{passed.source} does reach {passed.address} on port {passed.port}", passed.source))
    elif inbound:
        evidence.append(Evidence(f"port {inbound[0].port} of {inbound[0].address} cannot be reached either"))
    ports = f"port {first.port}"
    if passed is None:
        ports += " and on the ports that its kernel picks"
    fixes = _next_port_fixes(trial.process_group, first.port) if passed else []
    fixes.append(Fix(f"let the other hosts reach {first.target} at `{first.address}` on {ports}"))
    return build_finding(
        "rendezvous",
        "error" if master and master.certain else "warning",
        f"the job's master at `{place}` cannot be reached from {'the other' if all_failed else 'some'} hosts",
        evidence,
        fixes,
        confidence="confirmed",
        subject=first.address,
        launch=trial.process_group.group.launch,
        hosts=(first.target,) if all_failed else tuple(each.source for each in failed),
    )


def _next_port_fixes(process_group: ProcessGroup, port: int) -> list[Fix]:
    """Return fixes that use the next port. Other ports are open, so that one may be too."""
    host = process_group.hosts[0]
    launcher = process_group.group.numbering
    title = f"use port {port + 1} for the master"
    if isinstance(launcher, Torchrun) and not launcher.options.has("--rdzv_endpoint"):
        return fix_launcher_args(
            host, title, launcher, launcher.with_options([f"--master_port={port + 1}"], ["--master_port"])
        )
    from_outside = (
        process_group.master and process_group.master.port is None and not isinstance(launcher, PythonLauncher)
    )
    return fix_by_setting(host, title, {"MASTER_PORT": str(port + 1)}) if from_outside else []


def _peer_finding(context: JobContext, trial: ConnectionTrial) -> Finding:
    process_group, failed = trial.process_group, trial.failed("peer")
    hosts = _hosts_at_fault([each for each in trial.tried if each.role == "peer"], failed)
    target = next(host for host in process_group.hosts if host.name == failed[0].target)
    origin = f"{failed[0].address} is {failed[0].target}'s address {process_group.addresses(target)[failed[0].address]}"
    evidence = [*_examples(failed), target.evidence(origin)]
    results = [
        each
        for each in context.cached(all_reduce_results)
        if isinstance(each, AllReduceResult) and each.process_group is process_group
    ]
    severity: Severity = "warning"
    if broken := next((each for each in results if each.outcome in ("failed", "stalled")), None):
        severity = "warning" if broken.stack.caveat else "error"
        evidence.append(Evidence(f"a trial all-reduce with {broken.stack.name} did not work: {broken.facts[0]}"))
        if broken.stack.caveat:
            evidence.append(Evidence(broken.stack.caveat))
    elif all(each.outcome == "passed" for each in results):
        severity = "note"
        evidence.append(Evidence("a trial all-reduce still passed" if results else "the job may not need them"))
    fixes = [Fix("change the firewall or the routes so that the hosts reach each other at those addresses on any port")]
    if any(stack.kind == "torch" for stack in process_group.stacks):
        fixes.append(Fix("or name an interface that they share in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME"))
    return build_finding(
        "network",
        severity,
        "connections between the job's hosts fail",
        evidence,
        fixes,
        confidence="confirmed",
        launch=process_group.group.launch,
        hosts=hosts,
        retry="without-hosts" if severity == "error" and 2 * len(hosts) < len(process_group.hosts) else "no",
    )


def _hosts_at_fault(attempts: list[Connection], failed: list[Connection]) -> tuple[str, ...]:
    """Return the hosts to blame for the failed connections.

    These are the hosts with an address that nobody reaches, the hosts that reach nobody, and the targets of the
    remaining failures.
    """
    reached = {(each.target, each.address) for each in attempts if not each.error}
    unreachable = {each.target for each in failed if (each.target, each.address) not in reached}
    remaining = [each for each in failed if each.target not in unreachable]
    passes = Counter(each.source for each in attempts if not each.error)
    isolated = {each.source for each in remaining if not passes[each.source]}
    targets = {each.target for each in remaining if each.source not in isolated}
    return tuple(sorted(unreachable | isolated | targets))


def _examples(failed: list[Connection]) -> list[Evidence]:
    evidence = [
        Evidence(f"from {each.source} to {each.target} at {each.address}:{each.port}: {each.error}", each.source)
        for each in failed[:3]
    ]
    if len(failed) > 3:
        evidence.append(Evidence(f"{len(failed) - 3} more connections failed"))
    return evidence

"""One of the job's hosts cannot connect to another, in a real trial on the job's own addresses.

You will have seen a hang at start, and much later:

    DistNetworkError: The client socket has timed out after 600000ms while trying to connect to (gpu01, 29500)
    Gloo connectFullMesh failed with ... Connection refused

With `--deep`, a listener takes the place of the job's master on MASTER_PORT, and every other host connects to it at
MASTER_ADDR. Each host also connects to the next two, on a fresh port, at the address that `GLOO_SOCKET_IFNAME` or
`NCCL_SOCKET_IFNAME` gives, or else the host's own name. A firewall that opens the master's port alone is not enough:
gloo, NCCL and MPI over TCP listen on ports that the kernel picks.

A master that cannot be reached is an error. Any other failed connection is an error only if the trial all-reduce
then fails as well; if that passes, the job uses another path, and the finding is a note.
"""

from collections import Counter
from collections.abc import Iterator

from rankdoctor.analysis.fixes import assigned, changed
from rankdoctor.analysis.trials.all_reduce import Reduction, reductions
from rankdoctor.analysis.trials.connections import Link, Links, links
from rankdoctor.analysis.trials.process_groups import World, worlds
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Evidence, Finding, Fix, Passed, Severity, Unchecked

STAGE = Stage.TRIAL
EXPLAINS = ("failed-all-reduce",)


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from (each for each in context.cached(worlds) if isinstance(each, Unchecked))
    for tried in context.cached(links):
        yield from tried.asks
        yield from tried.gaps
        hosts = tuple(host.name for host in tried.world.hosts)
        to_master = [link for link in tried.tried if link.role == "master"]
        if failed := tried.failed("master"):
            yield _of_master(tried, failed, everyone=len(failed) == len(to_master))
        elif len(to_master) == len(hosts) - 1 > 0:
            yield Passed(f"connections to the master at {to_master[0].address}:{to_master[0].port}", hosts)
        if not tried.failed("peer"):
            if reached := {link.target: None for link in tried.tried if link.role == "peer"}:
                yield Passed("connections between the hosts", tuple(reached))
        elif not failed:
            yield _of_peers(context, tried)


def _of_master(tried: Links, failed: list[Link], everyone: bool) -> Finding:
    first, master = failed[0], tried.world.master
    place, peers = f"{first.address}:{first.port}", [link for link in tried.tried if link.role == "peer"]
    evidence = [Evidence(f"a trial listener on {first.target} was on port {first.port}", first.target)]
    evidence += _examples(failed)
    inward = [link for link in peers if link.target == first.target]
    if passed := next((link for link in inward if not link.error), None):
        evidence.append(Evidence(f"{passed.source} does reach {passed.address} on port {passed.port}", passed.source))
    elif inward:
        evidence.append(Evidence(f"port {inward[0].port} of {inward[0].address} cannot be reached either"))
    ports = f"port {first.port}" + " and on the ports that its kernel picks" * (passed is None)
    fixes = _next_port(tried.world, first.port) if passed else []
    fixes.append(Fix(f"let the other hosts reach {first.target} at `{first.address}` on {ports}"))
    return build_finding(
        "rendezvous",
        "error" if master and master.certain else "warning",
        f"the job's master at `{place}` cannot be reached from {'the other' if everyone else 'some'} hosts",
        evidence,
        fixes,
        confidence="confirmed",
        subject=first.address,
        launch=tried.world.group.launch,
        hosts=(first.target,) if everyone else tuple(link.source for link in failed),
    )


def _next_port(world: World, port: int) -> list[Fix]:
    """Since other ports are open, the next may be."""
    host, launcher, title = world.hosts[0], world.group.numbering, f"use port {port + 1} for the master"
    if isinstance(launcher, Torchrun) and not launcher.options.has("--rdzv_endpoint"):
        return changed(host, title, launcher, launcher.with_options([f"--master_port={port + 1}"], ["--master_port"]))
    from_outside = world.master and world.master.port is None and not isinstance(launcher, PythonLauncher)
    return assigned(host, title, {"MASTER_PORT": str(port + 1)}) if from_outside else []


def _of_peers(context: JobContext, tried: Links) -> Finding:
    world, failed = tried.world, tried.failed("peer")
    hosts = _at_fault([link for link in tried.tried if link.role == "peer"], failed)
    target = next(host for host in world.hosts if host.name == failed[0].target)
    origin = f"{failed[0].address} is {failed[0].target}'s address {world.addresses(target)[failed[0].address]}"
    evidence = [*_examples(failed), target.evidence(origin)]
    own = [each for each in context.cached(reductions) if isinstance(each, Reduction) and each.world is world]
    severity: Severity = "warning"
    if broken := next((each for each in own if each.outcome in ("failed", "stalled")), None):
        severity = "warning" if broken.stack.doubt else "error"
        evidence.append(Evidence(f"a trial all-reduce with {broken.stack.name} did not work: {broken.facts[0]}"))
        evidence += [Evidence(broken.stack.doubt)] * bool(broken.stack.doubt)
    elif all(each.outcome == "passed" for each in own):
        severity = "note"
        evidence.append(Evidence("a trial all-reduce passed all the same" if own else "the job may not need them"))
    fixes = [Fix("let the hosts reach each other there on any port, in the firewall and the routes")]
    if any(stack.kind == "torch" for stack in world.stacks):
        fixes.append(Fix("or name an interface that they share in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME"))
    return build_finding(
        "network",
        severity,
        "connections between the job's hosts fail",
        evidence,
        fixes,
        confidence="confirmed",
        launch=world.group.launch,
        hosts=hosts,
        retry="without-hosts" if severity == "error" and 2 * len(hosts) < len(world.hosts) else "no",
    )


def _at_fault(tried: list[Link], failed: list[Link]) -> tuple[str, ...]:
    """The addresses that nobody reaches, then the hosts that reach nobody, then the targets of what is left."""
    reached = {(link.target, link.address) for link in tried if not link.error}
    unprobeable_reason = {link.target for link in failed if (link.target, link.address) not in reached}
    left = [link for link in failed if link.target not in unprobeable_reason]
    passes = Counter(link.source for link in tried if not link.error)
    mute = {link.source for link in left if not passes[link.source]}
    return tuple(sorted({*unprobeable_reason, *mute, *(link.target for link in left if link.source not in mute)}))


def _examples(failed: list[Link]) -> list[Evidence]:
    evidence = [
        Evidence(f"from {link.source} to {link.target} at {link.address}:{link.port}: {link.error}", link.source)
        for link in failed[:3]
    ]
    return evidence + [Evidence(f"{len(failed) - 3} more connections failed")] * (len(failed) > 3)

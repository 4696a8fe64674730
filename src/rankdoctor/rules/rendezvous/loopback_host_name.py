"""gloo tells its peers a loopback address, because the host's own name resolves to one or to nothing.

You will have seen one of:

    Gloo connectFullMesh failed ... Connection refused, remote=[127.0.1.1]
    Unable to resolve hostname to a (local) address. Using the loopback address as fallback.

Debian and Ubuntu give a host's name to 127.0.1.1 in /etc/hosts. Without GLOO_SOCKET_IFNAME, gloo listens at whatever
that name means. Of two ranks, the one with the higher address connects to the other, so a single such host among
peers at 10.x.x.x does work, and gives a note. Two of them fail, as does one among peers at 172.x or 192.168.x.

    mpirun -H a,b python train.py                               # before
    mpirun -H a,b -x GLOO_SOCKET_IFNAME=eth0 python train.py    # after

It is a warning where the backend cannot be told, or only some of the job's nodes were seen. NCCL does not use the
host's name.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import assigned
from rankdoctor.analysis.rendezvous.find import ADDRESS, calls, uses_gloo, world_size
from rankdoctor.analysis.rendezvous.routes import (
    addresses,
    best_addresses,
    is_loopback,
    names_question,
    parsed,
    resolved,
)
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import Interfaces
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.INITIALISE

_CHOICE = "GLOO_SOCKET_IFNAME"
_FALLBACK = "127.0.0.1"


def judge(context: JobContext) -> Iterator[Outcome]:
    for launch in dict.fromkeys(group.launch for group in context.job.groups):
        hosts = {host.name: host for host in context.hosts_of_launch(launch) if calls(host) and not host.group.modelled}
        count = sum(len(host.view.ranks) for host in context.hosts_of_launch(launch))
        if hosts:
            yield from _of_launch(list(hosts.values()), count)


def _of_launch(hosts: list[HostContext], count: int) -> Iterator[Outcome]:
    first, call = hosts[0], calls(hosts[0])[0][1]
    size, gloo, master = world_size(call), uses_gloo(first, call), call.env.get(ADDRESS, "localhost")
    if len(hosts) == 1:
        nodes = call.env.get("GROUP_WORLD_SIZE", call.env.get("CROSS_SIZE", "1"))
        spans = nodes != "1" and (size or 0) > count and master not in ("localhost", first.view.host)
        spans = spans and not is_loopback(master)
    else:
        # Each host may run a job of its own.
        on_one = sum(len(each.view.ranks) for each in first.context.hosts if each.view.host == first.view.host)
        alone = master == "localhost" or is_loopback(master)
        spans = size > on_one if size is not None else call.call.size != -1 and not alone
    by_name = [host for host in hosts if not calls(host)[0][1].env.get(_CHOICE)]
    if not spans or gloo is False or not by_name:
        return
    if pending := [ask for host in hosts for ask in host.pending(names_question(host), Interfaces())]:
        yield from pending
        return
    offered = {}
    for host in by_name:
        answer = resolved(host)
        if answer and (answer.own.addresses or answer.own.error):
            offered[host.name] = answer.bindable or _FALLBACK
        elif answer:
            yield host.unchecked("the host's own name", "the resolver gave no answer in time")
    looping = [host for host in by_name if is_loopback(offered.get(host.name, ""))]
    yield from (
        s.passed("the address that gloo offers") for s in by_name if not is_loopback(offered.get(s.view.host, "::1"))
    )
    if not looping:
        return
    own = parsed(offered[looping[0].view.host])
    assert own
    peers = {hostname: parsed(each) for hostname, each in offered.items() if hostname != looping[0].view.host}
    caller = next(
        (
            hostname
            for hostname, each in peers.items()
            if each and (each.version != own.version or each.packed >= own.packed)
        ),
        None,
    )
    severity: Severity
    if len(looping) > 1 or caller:
        sure = gloo and call.certain and not call.open and size is not None and size >= count
        severity, why = (
            "error" if sure else "warning",
            "ranks on other hosts would connect to that, and reach themselves",
        )
    elif len(offered) == len(hosts) > 1 and (size or 0) <= count:
        severity, why = "note", "this works while no other host does the same, since its peers all have lower addresses"
    else:
        severity, why = "warning", "the job fails if another of its hosts does the same, or has a higher address"
    fixes = (*_fixes(hosts), Fix("for every job: give the host's name its real address in /etc/hosts"))
    for host in looping:
        evidence = [
            host.evidence(_meaning(host)),
            host.evidence(f"gloo listens at {offered[host.name]}; {why}"),
        ]
        if call.call.place.path:
            evidence.append(
                host.evidence(f"{'uses' if gloo else 'may use'} gloo, and {_CHOICE} is not set", call.call.place)
            )
        else:
            evidence.append(host.evidence(f"the job's framework may use gloo, and {_CHOICE} is not set"))
        finding = build_finding(
            "rendezvous",
            severity,
            "gloo offers a loopback address to other hosts, because of what the host's own name resolves to",
            evidence,
            fixes,
            confidence="likely" if severity == "warning" else "confirmed",
            subject=_CHOICE,
        )
        yield host.report(finding)


def _meaning(host: HostContext) -> str:
    answer, name = resolved(host), f"`{host.name}`"
    assert answer
    if answer.own.error:
        return f"looking up {name} gives: {answer.own.error}"
    return f"{name} resolves to {', '.join(answer.own.addresses)}" + ", which this host does not have" * (
        not answer.bindable
    )


def _fixes(hosts: list[HostContext]) -> list[Fix]:
    everywhere = set.intersection(*({name for name, _ in addresses(host)} for host in hosts))
    name = next((name for name, _ in best_addresses(hosts[0], hosts) if name in everywhere), None)
    if name is None:
        return [Fix(f"set {_CHOICE} on each host to the interface that leads to the others")]
    return assigned(hosts[0], f"have gloo use {name}", {_CHOICE: name})

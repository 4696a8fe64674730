"""gloo advertises a loopback address, because the host's own name resolves to one or to nothing.

You will have seen one of:

    Gloo connectFullMesh failed ... Connection refused, remote=[127.0.1.1]
    Unable to resolve hostname to a (local) address. Using the loopback address as fallback.

Debian and Ubuntu map a host's name to 127.0.1.1 in /etc/hosts. Without GLOO_SOCKET_IFNAME, gloo listens at the address
that the name resolves to. In each pair of ranks, the one with the higher address connects to the other. So one such
host works among peers at 10.x.x.x, and gives a note. Two such hosts fail, and so does one among peers at 172.x or
192.168.x.

    mpirun -H a,b python train.py                               # before
    mpirun -H a,b -x GLOO_SOCKET_IFNAME=eth0 python train.py    # after

The finding is a warning if the backend is not known, or if only some of the job's nodes were seen. NCCL does not use
the host's name.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.rendezvous.find import ADDRESS, calls, uses_gloo, world_size
from rankdoctor.analysis.rendezvous.routes import (
    addresses,
    best_addresses,
    is_loopback,
    names_question,
    parse_address,
    resolver_answer,
)
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import Interfaces
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.INITIALISE

_VARIABLE = "GLOO_SOCKET_IFNAME"
_FALLBACK = "127.0.0.1"


def judge(context: JobContext) -> Iterator[Outcome]:
    for launch in dict.fromkeys(group.launch for group in context.job.groups):
        hosts = {host.name: host for host in context.hosts_of_launch(launch) if calls(host) and not host.group.modelled}
        count = sum(len(host.view.ranks) for host in context.hosts_of_launch(launch))
        if hosts:
            yield from _judge_launch(list(hosts.values()), count)


def _judge_launch(hosts: list[HostContext], count: int) -> Iterator[Outcome]:
    first, call = hosts[0], calls(hosts[0])[0][1]
    size = world_size(call)
    gloo = uses_gloo(first, call)
    master = call.env.get(ADDRESS, "localhost")
    if len(hosts) == 1:
        nodes = call.env.get("GROUP_WORLD_SIZE", call.env.get("CROSS_SIZE", "1"))
        spans_hosts = nodes != "1" and (size or 0) > count and master not in ("localhost", first.view.host)
        spans_hosts = spans_hosts and not is_loopback(master)
    else:
        # Each host may run a job of its own.
        ranks_on_host = sum(len(each.view.ranks) for each in first.context.hosts if each.view.host == first.view.host)
        alone = master == "localhost" or is_loopback(master)
        spans_hosts = size > ranks_on_host if size is not None else call.call.size != -1 and not alone
    by_name = [host for host in hosts if not calls(host)[0][1].env.get(_VARIABLE)]
    if not spans_hosts or gloo is False or not by_name:
        return
    if pending := [ask for host in hosts for ask in host.pending(names_question(host), Interfaces())]:
        yield from pending
        return
    offered = {}
    for host in by_name:
        answer = resolver_answer(host)
        if answer and (answer.own.addresses or answer.own.error):
            offered[host.name] = answer.bindable or _FALLBACK
        elif answer:
            yield host.unchecked("the host's own name", "the resolver gave no answer in time")
    on_loopback = [host for host in by_name if is_loopback(offered.get(host.name, ""))]
    for host in by_name:
        if not is_loopback(offered.get(host.view.host, "::1")):
            yield host.passed("the address that gloo offers")
    if not on_loopback:
        return
    own = parse_address(offered[on_loopback[0].view.host])
    assert own
    peers = [parse_address(each) for hostname, each in offered.items() if hostname != on_loopback[0].view.host]
    # A peer connects to this host, and not the other way round, unless the peer's address is lower.
    has_caller = any(each and (each.version != own.version or each.packed >= own.packed) for each in peers)
    severity: Severity
    if len(on_loopback) > 1 or has_caller:
        sure = gloo and call.certain and not call.env_uncertain and size is not None and size >= count
        severity = "error" if sure else "warning"
        why = "ranks on other hosts would connect to that address and reach their own host"
    elif len(offered) == len(hosts) > 1 and (size or 0) <= count:
        severity = "note"
        why = "this works while no other host does the same, since its peers all have lower addresses"
    else:
        severity = "warning"
        why = "the job fails if another of its hosts does the same, or has a higher address"
    fixes = (*_fixes(hosts), Fix("for every job: give the host's name its real address in /etc/hosts"))
    for host in on_loopback:
        evidence = [
            host.evidence(_describe_lookup(host)),
            host.evidence(f"gloo listens at {offered[host.name]}; {why}"),
        ]
        if call.call.place.path:
            evidence.append(
                host.evidence(f"{'uses' if gloo else 'may use'} gloo, and {_VARIABLE} is not set", call.call.place)
            )
        else:
            evidence.append(host.evidence(f"the job's framework may use gloo, and {_VARIABLE} is not set"))
        finding = build_finding(
            "rendezvous",
            severity,
            "gloo offers a loopback address to other hosts, because of what the host's own name resolves to",
            evidence,
            fixes,
            confidence="likely" if severity == "warning" else "confirmed",
            subject=_VARIABLE,
        )
        yield host.report(finding)


def _describe_lookup(host: HostContext) -> str:
    answer, name = resolver_answer(host), f"`{host.name}`"
    assert answer
    if answer.own.error:
        return f"looking up {name} gives: {answer.own.error}"
    text = f"{name} resolves to {', '.join(answer.own.addresses)}"
    if not answer.bindable:
        text += ", which this host does not have"
    return text


def _fixes(hosts: list[HostContext]) -> list[Fix]:
    """Return fixes that have gloo use an interface that every host has."""
    everywhere = set.intersection(*({name for name, _ in addresses(host)} for host in hosts))
    name = next((name for name, _ in best_addresses(hosts[0], hosts) if name in everywhere), None)
    if name is None:
        return [Fix(f"set {_VARIABLE} on each host to the interface that leads to the others")]
    return fix_by_setting(hosts[0], f"have gloo use {name}", {_VARIABLE: name})

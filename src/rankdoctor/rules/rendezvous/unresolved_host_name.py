"""torchrun uses a host's own name as the rendezvous address, and that name does not resolve.

You will have seen this, although none of your options names that host:

    The IPv6 network addresses of (gpu01, 40123) cannot be retrieved (gai error: -2 - Name or service not known).

With `--standalone` or `--rdzv_backend=c10d`, only the agents use the endpoint. In newer releases, the same holds for
any single node that is given no port. The agent whose full host name sorts first then gives that name to all ranks as
MASTER_ADDR. The name must resolve on every host, including its own, and must not resolve to loopback on the others.

Before that, a c10d agent looks up its own host name to compare it with the endpoint. If the lookup fails, the agent
exits with `socket.gaierror`.

    torchrun --standalone train.py                             # before
    torchrun --standalone --local_addr=127.0.0.1 train.py      # after
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_launcher_args
from rankdoctor.analysis.rendezvous.find import (
    RECENT_TORCH,
    Rendezvous,
    calls,
    find_rendezvous,
    picks_a_port,
    torch_release,
)
from rankdoctor.analysis.rendezvous.routes import is_loopback, names_question, resolver_answer
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import Lookup, Names
from rankdoctor.model.report import Fix

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    for rendezvous in find_rendezvous(context):
        launcher, first = rendezvous.agent, rendezvous.participants[0].host
        if rendezvous.kind == "ranks" or not rendezvous.is_live or not isinstance(launcher, Torchrun):
            continue
        # A recent agent connects to that name itself. With an older one, only the ranks do.
        recent = torch_release(first) >= RECENT_TORCH
        by_name = picks_a_port(launcher, first)
        used = recent or any(
            call.certain and call.call.method == "env://" and not call.set_at for _, call in calls(first)
        )
        if stopped := list(_check_own_names(rendezvous, launcher)):
            yield from stopped
        elif by_name and not launcher.elastic_config(first.view.env).value("local_addr"):
            yield from _check_master_name(rendezvous, launcher, used)


def _check_own_names(rendezvous: Rendezvous, launcher: Torchrun) -> Iterator[Outcome]:
    """Report the c10d agents that fail when they look up their own host name to compare it with the endpoint."""
    for host, hostname, *_ in rendezvous.participants if rendezvous.kind == "c10d" else ():
        answer = resolver_answer(host)
        has_is_host = "is_host" in (launcher.elastic_config(host.view.env).value("rdzv_conf") or "")
        needs_lookup = hostname and hostname not in ("localhost", host.name) and not is_loopback(hostname)
        if answer and answer.own.error and needs_lookup and not has_is_host:
            finding = build_finding(
                "rendezvous",
                "error",
                f"{launcher.label} looks up its host's own name, which does not resolve",
                [host.evidence(f"looking up `{host.name}` gives: {answer.own.error}")],
                [Fix("give the host's name its real address in /etc/hosts, or use the static rendezvous")],
            )
            yield host.report(finding)


def _check_master_name(rendezvous: Rendezvous, launcher: Torchrun, used: bool) -> Iterator[Outcome]:
    """Check that the host name which the agents give to the ranks resolves on every host."""
    hosts = list(rendezvous.hosts.values())
    if pending := [ask for host in hosts for ask in host.pending(names_question(host))]:
        yield from pending
        return
    named = [(answer.full_name, host) for host in hosts if (answer := resolver_answer(host)) and answer.full_name]
    if len(named) < len(hosts):
        if all(map(resolver_answer, hosts)):
            yield hosts[0].unchecked(
                "the name that torchrun gives the ranks", "a resolver gave no answer in time", False
            )
        return
    name, leader = min(named, key=lambda pair: pair[0])
    single_node = len(hosts) == 1 and rendezvous.is_complete
    if single_node:
        words = launcher.with_options(["--local_addr=127.0.0.1"])
        fixes = fix_launcher_args(leader, "give the ranks 127.0.0.1 as their rendezvous address", launcher, words)
    else:
        fixes = [Fix(f"give {launcher.label} each node's own address, as `--local_addr`")]
    fixes.append(Fix(f"for every job: give `{name}` its real address in /etc/hosts"))
    for host in hosts:
        lookup = _lookup_of(host, name, leader)
        if lookup is None:
            yield from host.pending(Names((name,)))
        elif lookup.error or (host is not leader and lookup.addresses and all(map(is_loopback, lookup.addresses))):
            seen = lookup.error or ", ".join(lookup.addresses)
            finding = build_finding(
                "rendezvous",
                "error" if used and rendezvous.is_complete else "warning",
                f"{launcher.label} gives the ranks the rendezvous address `{name}`, which "
                + ("does not resolve" if lookup.error else "resolves to loopback"),
                [
                    leader.evidence(f"the agent on {leader.view.host} calls itself `{name}`"),
                    host.evidence(f"looking it up gives: {seen}"),
                ],
                fixes,
                confidence="confirmed" if used and rendezvous.is_complete else "likely",
                subject=name,
            )
            yield host.report(finding)
        elif lookup.addresses:
            yield host.passed("the name that torchrun gives the ranks")
        else:
            yield host.unchecked(f"the name `{name}`", "the resolver gave no answer in time", required=False)


def _lookup_of(host: HostContext, name: str, leader: HostContext) -> Lookup | None:
    """Return what the name resolves to on this host, or None if the host has not looked it up yet."""
    answers = (resolver_answer(host), host.view.answer(Names((name,))))
    for answer in filter(None, answers):
        if name in answer.others:
            return answer.others[name]
        # A full name comes from the resolver, unless the host has only its short name.
        if host is leader and (name == host.name or answer.own.addresses):
            return answer.own
    return None

"""torchrun tells the ranks to meet at a host's own name, which does not resolve.

You will have seen, although no option has that name:

    The IPv6 network addresses of (gpu01, 40123) cannot be retrieved (gai error: -2 - Name or service not known).

With `--standalone` or `--rdzv_backend=c10d`, and in newer releases on any single node that is given no port, the
endpoint serves only the agents. The agent whose full name sorts first then gives that name to all ranks as
MASTER_ADDR. It must resolve on every host, its own included, and on the others not to loopback. Before that, a
c10d agent looks up its own name to compare it with the endpoint, and ends with `socket.gaierror` if it cannot.

    torchrun --standalone train.py                             # before
    torchrun --standalone --local_addr=127.0.0.1 train.py      # after
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import changed
from rankdoctor.analysis.rendezvous.find import RECENT, Meeting, calls, meetings, picks_a_port, torch_release
from rankdoctor.analysis.rendezvous.routes import is_loopback, names_question, resolved
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import Lookup, Names
from rankdoctor.model.report import Fix

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    for meeting in meetings(context):
        launcher, first = meeting.agent, meeting.participants[0].host
        if meeting.kind == "ranks" or not meeting.live or not isinstance(launcher, Torchrun):
            continue
        # A recent agent connects to that name itself. With an older one, only the ranks do.
        recent = torch_release(first) >= RECENT
        by_name = picks_a_port(launcher, first)
        used = recent or any(
            call.certain and call.call.method == "env://" and not call.set_at for _, call in calls(first)
        )
        if stopped := list(_stopped(meeting, launcher)):
            yield from stopped
        elif by_name and not launcher.elastic_config(first.view.env).value("local_addr"):
            yield from _of_agents(meeting, launcher, used)


def _stopped(meeting: Meeting, launcher: Torchrun) -> Iterator[Outcome]:
    """The agents that end as they look up their own name, to compare it with the endpoint."""
    for host, hostname, *_ in meeting.participants if meeting.kind == "c10d" else ():
        answer, told = resolved(host), "is_host" in (launcher.elastic_config(host.view.env).value("rdzv_conf") or "")
        if answer and answer.own.error and not told and hostname and hostname not in ("localhost", host.name):
            if is_loopback(hostname):
                continue
            finding = build_finding(
                "rendezvous",
                "error",
                f"{launcher.label} looks up its host's own name, which does not resolve",
                [host.evidence(f"looking up `{host.name}` gives: {answer.own.error}")],
                [Fix("give the host's name its real address in /etc/hosts, or use the static rendezvous")],
            )
            yield host.report(finding)


def _of_agents(meeting: Meeting, launcher: Torchrun, used: bool) -> Iterator[Outcome]:
    hosts = list(meeting.hosts.values())
    if pending := [ask for host in hosts for ask in host.pending(names_question(host))]:
        yield from pending
        return
    named = [(answer.full_name, host) for host in hosts if (answer := resolved(host)) and answer.full_name]
    if len(named) < len(hosts):
        if all(map(resolved, hosts)):
            yield hosts[0].unchecked(
                "the name that torchrun gives the ranks", "a resolver gave no answer in time", False
            )
        return
    name, leader = min(named, key=lambda pair: pair[0])
    alone = len(hosts) == 1 and meeting.whole
    if alone:
        words = launcher.with_options(["--local_addr=127.0.0.1"])
        fixes = changed(leader, "have the ranks meet at 127.0.0.1", launcher, words)
    else:
        fixes = [Fix(f"give {launcher.label} each node's own address, as `--local_addr`")]
    fixes.append(Fix(f"for every job: give `{name}` its real address in /etc/hosts"))
    for host in hosts:
        lookup = _known(host, name, leader)
        if lookup is None:
            yield from host.pending(Names((name,)))
        elif lookup.error or (host is not leader and lookup.addresses and all(map(is_loopback, lookup.addresses))):
            seen = lookup.error or ", ".join(lookup.addresses)
            finding = build_finding(
                "rendezvous",
                "error" if used and meeting.whole else "warning",
                f"{launcher.label} has the ranks meet at `{name}`, which "
                + ("does not resolve" if lookup.error else "resolves to loopback"),
                [
                    leader.evidence(f"the agent on {leader.view.host} goes by `{name}`"),
                    host.evidence(f"looking it up gives: {seen}"),
                ],
                fixes,
                confidence="confirmed" if used and meeting.whole else "likely",
                subject=name,
            )
            yield host.report(finding)
        elif lookup.addresses:
            yield host.passed("the name that torchrun gives the ranks")
        else:
            yield host.unchecked(f"the name `{name}`", "the resolver gave no answer in time", required=False)


def _known(host: HostContext, name: str, leader: HostContext) -> Lookup | None:
    answers = (resolved(host), host.view.answer(Names((name,))))
    for answer in filter(None, answers):
        if name in answer.others:
            return answer.others[name]
        # A full name comes from the resolver, unless the plain one is all that there is.
        if host is leader and (name == host.name or answer.own.addresses):
            return answer.own
    return None

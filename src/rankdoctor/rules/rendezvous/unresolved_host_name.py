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
from rankdoctor.analysis.rendezvous.find import RECENT, Meeting, calls, meetings, option, picks_a_port, torch_release
from rankdoctor.analysis.rendezvous.routes import is_loopback, names_need, resolved
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import Lookup, Names
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.CONNECT


def judge(scene: Scene) -> Iterator[Outcome]:
    for meeting in meetings(scene):
        hop, first = meeting.agent, meeting.parties[0].sight
        if meeting.kind == "ranks" or not meeting.live or not isinstance(hop, Torchrun):
            continue
        # A recent agent connects to that name itself. With an older one, only the ranks do.
        recent = torch_release(first) >= RECENT
        by_name = picks_a_port(hop, first)
        used = recent or any(
            call.certain and call.call.method == "env://" and not call.set_at for _, call in calls(first)
        )
        if stopped := list(_stopped(meeting, hop)):
            yield from stopped
        elif by_name and not option(hop, first, "local_addr"):
            yield from _of_agents(meeting, hop, used)


def _stopped(meeting: Meeting, hop: Torchrun) -> Iterator[Outcome]:
    """The agents that end as they look up their own name, to compare it with the endpoint."""
    for sight, host, *_ in meeting.parties if meeting.kind == "c10d" else ():
        answer, told = resolved(sight), "is_host" in (option(hop, sight, "rdzv_conf") or "")
        if answer and answer.own.error and not told and host and host not in ("localhost", sight.view.host):
            if is_loopback(host):
                continue
            finding = Finding(
                category="rendezvous",
                severity="error",
                confidence="confirmed",
                subject=None,
                title=f"{hop.label} looks up its host's own name, which does not resolve",
                evidence=(sight.evidence(f"looking up `{sight.view.host}` gives: {answer.own.error}"),),
                fixes=(Fix("give the host's name its real address in /etc/hosts, or use the static rendezvous"),),
            )
            yield sight.found(finding)


def _of_agents(meeting: Meeting, hop: Torchrun, used: bool) -> Iterator[Outcome]:
    sights = list(meeting.sights.values())
    if pending := [ask for sight in sights for ask in sight.pending(names_need(sight))]:
        yield from pending
        return
    named = [(answer.full_name, sight) for sight in sights if (answer := resolved(sight)) and answer.full_name]
    if len(named) < len(sights):
        if all(map(resolved, sights)):
            yield sights[0].unchecked(
                "the name that torchrun gives the ranks", "a resolver gave no answer in time", False
            )
        return
    name, leader = min(named, key=lambda pair: pair[0])
    alone = len(sights) == 1 and meeting.whole
    if alone:
        words = hop.respelled(["--local_addr=127.0.0.1"])
        fixes = changed(leader, "have the ranks meet at 127.0.0.1", hop, words)
    else:
        fixes = [Fix(f"give {hop.label} each node's own address, as `--local_addr`")]
    fixes.append(Fix(f"for every job: give `{name}` its real address in /etc/hosts"))
    for sight in sights:
        lookup = _known(sight, name, leader)
        if lookup is None:
            yield from sight.pending(Names((name,)))
        elif lookup.error or (sight is not leader and lookup.addresses and all(map(is_loopback, lookup.addresses))):
            seen = lookup.error or ", ".join(lookup.addresses)
            finding = Finding(
                category="rendezvous",
                severity="error" if used and meeting.whole else "warning",
                confidence="confirmed" if used and meeting.whole else "likely",
                subject=name,
                title=f"{hop.label} has the ranks meet at `{name}`, which "
                + ("does not resolve" if lookup.error else "resolves to loopback"),
                evidence=(
                    leader.evidence(f"the agent on {leader.view.host} goes by `{name}`"),
                    sight.evidence(f"looking it up gives: {seen}"),
                ),
                fixes=tuple(fixes),
            )
            yield sight.found(finding)
        elif lookup.addresses:
            yield sight.passed("the name that torchrun gives the ranks")
        else:
            yield sight.unchecked(f"the name `{name}`", "the resolver gave no answer in time", required=False)


def _known(sight: Sight, name: str, leader: Sight) -> Lookup | None:
    answers = (resolved(sight), sight.view.answer(Names((name,))))
    for answer in filter(None, answers):
        if name in answer.others:
            return answer.others[name]
        # A full name comes from the resolver, unless the plain one is all that there is.
        if sight is leader and (name == sight.view.host or answer.own.addresses):
            return answer.own
    return None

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
from rankdoctor.analysis.rendezvous.routes import addresses, best_addresses, is_loopback, names_need, parsed, resolved
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage
from rankdoctor.model.interfaces import Interfaces
from rankdoctor.model.report import Finding, Fix, Severity

STAGE = Stage.INITIALISE

_CHOICE = "GLOO_SOCKET_IFNAME"
_FALLBACK = "127.0.0.1"


def judge(scene: Scene) -> Iterator[Outcome]:
    for launch in dict.fromkeys(group.launch for group in scene.job.groups):
        sights = {sight.view.host: sight for sight in scene.launch(launch) if calls(sight) and not sight.group.modelled}
        count = sum(len(sight.view.ranks) for sight in scene.launch(launch))
        if sights:
            yield from _of_launch(list(sights.values()), count)


def _of_launch(sights: list[Sight], count: int) -> Iterator[Outcome]:
    first, call = sights[0], calls(sights[0])[0][1]
    size, gloo, master = world_size(call), uses_gloo(first, call), call.env.get(ADDRESS, "localhost")
    if len(sights) == 1:
        nodes = call.env.get("GROUP_WORLD_SIZE", call.env.get("CROSS_SIZE", "1"))
        spans = nodes != "1" and (size or 0) > count and master not in ("localhost", first.view.host)
        spans = spans and not is_loopback(master)
    else:
        # Each host may run a job of its own.
        on_one = sum(len(each.view.ranks) for each in first.scene.sights if each.view.host == first.view.host)
        alone = master == "localhost" or is_loopback(master)
        spans = size > on_one if size is not None else call.call.size != -1 and not alone
    by_name = [sight for sight in sights if not calls(sight)[0][1].env.get(_CHOICE)]
    if not spans or gloo is False or not by_name:
        return
    if pending := [ask for sight in sights for ask in sight.pending(names_need(sight), Interfaces())]:
        yield from pending
        return
    offered = {}
    for sight in by_name:
        answer = resolved(sight)
        if answer and (answer.own.addresses or answer.own.error):
            offered[sight.view.host] = answer.bindable or _FALLBACK
        elif answer:
            yield sight.unchecked("the host's own name", "the resolver gave no answer in time")
    looping = [sight for sight in by_name if is_loopback(offered.get(sight.view.host, ""))]
    yield from (
        s.passed("the address that gloo offers") for s in by_name if not is_loopback(offered.get(s.view.host, "::1"))
    )
    if not looping:
        return
    own = parsed(offered[looping[0].view.host])
    assert own
    peers = {host: parsed(each) for host, each in offered.items() if host != looping[0].view.host}
    caller = next(
        (host for host, each in peers.items() if each and (each.version != own.version or each.packed >= own.packed)),
        None,
    )
    severity: Severity
    if len(looping) > 1 or caller:
        sure = gloo and call.certain and not call.open and size is not None and size >= count
        severity, why = (
            "error" if sure else "warning",
            "ranks on other hosts would connect to that, and reach themselves",
        )
    elif len(offered) == len(sights) > 1 and (size or 0) <= count:
        severity, why = "note", "this works while no other host does the same, since its peers all have lower addresses"
    else:
        severity, why = "warning", "the job fails if another of its hosts does the same, or has a higher address"
    fixes = (*_fixes(sights), Fix("for every job: give the host's name its real address in /etc/hosts"))
    for sight in looping:
        evidence = [
            sight.evidence(_meaning(sight)),
            sight.evidence(f"gloo listens at {offered[sight.view.host]}; {why}"),
        ]
        if call.call.place.path:
            evidence.append(
                sight.evidence(f"{'uses' if gloo else 'may use'} gloo, and {_CHOICE} is not set", call.call.place)
            )
        else:
            evidence.append(sight.evidence(f"the job's framework may use gloo, and {_CHOICE} is not set"))
        finding = Finding(
            category="rendezvous",
            severity=severity,
            confidence="likely" if severity == "warning" else "confirmed",
            subject=_CHOICE,
            title="gloo offers a loopback address to other hosts, because of what the host's own name resolves to",
            evidence=tuple(evidence),
            fixes=fixes,
        )
        yield sight.found(finding)


def _meaning(sight: Sight) -> str:
    answer, name = resolved(sight), f"`{sight.view.host}`"
    assert answer
    if answer.own.error:
        return f"looking up {name} gives: {answer.own.error}"
    return f"{name} resolves to {', '.join(answer.own.addresses)}" + ", which this host does not have" * (
        not answer.bindable
    )


def _fixes(sights: list[Sight]) -> list[Fix]:
    everywhere = set.intersection(*({name for name, _ in addresses(sight)} for sight in sights))
    name = next((name for name, _ in best_addresses(sights[0], sights) if name in everywhere), None)
    if name is None:
        return [Fix(f"set {_CHOICE} on each host to the interface that leads to the others")]
    return assigned(sights[0], f"have gloo use {name}", {_CHOICE: name})

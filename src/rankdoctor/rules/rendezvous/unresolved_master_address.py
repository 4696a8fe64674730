"""The address at which the ranks are to meet resolves to nothing.

You will have seen, over and over until a time-out:

    The IPv6 network addresses of (gpu01, 29500) cannot be retrieved (gai error: -2 - Name or service not known).

The name is misspelt, is known only on the login node, is a node list such as `gpu[01-04]`, has a port attached,
or is empty. It is looked up on every host, as the ranks there would. It may come from MASTER_ADDR, from the
launcher's options, or from the script.

    torchrun --master_addr=gpu1 ...          # before
    torchrun --master_addr=10.0.0.1 ...      # after

In a Kubernetes pod that is not the master's, this is a warning: the name appears only once that pod runs, and torch
keeps trying.
"""

from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.find import ADDRESS, meetings
from rankdoctor.analysis.rendezvous.fixes import working_address
from rankdoctor.analysis.rendezvous.routes import asks, routes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding

STAGE = Stage.CONNECT
EXPLAINS = ("unresolved-host-name",)


def judge(context: JobContext) -> Iterator[Outcome]:
    for meeting in meetings(context):
        if pending := asks(meeting):
            yield from pending
            continue
        failed = []
        for route in routes(meeting):
            if route.lookup.error:
                failed.append(route)
            elif not route.lookup.addresses:
                yield route.participant.host.unchecked(
                    f"the name `{route.participant.address}`", "the resolver gave no answer in time"
                )
        fixes = tuple(working_address(meeting, failed[0].participant)) if failed else ()
        for participant, lookup in failed:
            host = participant.host
            early = "KUBERNETES_SERVICE_HOST" in host.view.env and not meeting.whole and not participant.serves
            finding = build_finding(
                "rendezvous",
                "warning" if early else meeting.severity,
                "the rendezvous address "
                f"{f'`{participant.address}` does not resolve' if participant.address else 'is empty'}",
                [*meeting.origin(participant, ADDRESS), host.evidence(f"looking it up gives: {lookup.error}")],
                fixes,
                confidence="likely" if lookup.temporary or early or not meeting.certain else "confirmed",
                subject=ADDRESS,
                at=participant.place(ADDRESS),
            )
            doubt = context.why_may_exist(host.group, "variable", ADDRESS) if not participant.address else None
            yield host.unchecked("the rendezvous address, which is empty", doubt) if doubt else host.report(finding)

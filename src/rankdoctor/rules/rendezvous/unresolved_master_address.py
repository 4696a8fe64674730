"""The rendezvous address does not resolve.

You will have seen this, repeated until a timeout:

    The IPv6 network addresses of (gpu01, 29500) cannot be retrieved (gai error: -2 - Name or service not known).

The name is misspelt, is known only on the login node, is a node list such as `gpu[01-04]`, includes a port, or is
empty. It may come from MASTER_ADDR, from the launcher's options, or from the script. The check looks it up on every
host, as the ranks there would.

    torchrun --master_addr=gpu1 ...          # before
    torchrun --master_addr=10.0.0.1 ...      # after

In a Kubernetes pod other than the master's, the finding is a warning. The name appears only once the master's pod runs,
and torch keeps trying until then.

In a manifest, an address that names a pod of an indexed Job or a JobSet is compared with the name that Kubernetes gives
that pod. A difference is a warning, since a Service may provide the name.
"""

from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.find import ADDRESS, find_rendezvous
from rankdoctor.analysis.rendezvous.fixes import address_fixes
from rankdoctor.analysis.rendezvous.pod_names import find_wrong_pod_names
from rankdoctor.analysis.rendezvous.routes import pending_lookups, routes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding

STAGE = Stage.CONNECT
READS = "both"
EXPLAINS = ("unresolved-host-name",)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from find_wrong_pod_names(context)
        return
    for rendezvous in find_rendezvous(context):
        if pending := pending_lookups(rendezvous):
            yield from pending
            continue
        failed = []
        for route in routes(rendezvous):
            if route.lookup.error:
                failed.append(route)
            elif not route.lookup.addresses:
                yield route.participant.host.unchecked(
                    f"the name `{route.participant.address}`", "the resolver gave no answer in time"
                )
        fixes = tuple(address_fixes(rendezvous, failed[0].participant)) if failed else ()
        for participant, lookup in failed:
            host = participant.host
            may_appear_later = (
                "KUBERNETES_SERVICE_HOST" in host.view.env and not rendezvous.is_complete and not participant.serves
            )
            fault = f"`{participant.address}` does not resolve" if participant.address else "is empty"
            finding = build_finding(
                "rendezvous",
                "warning" if may_appear_later else rendezvous.severity,
                f"the rendezvous address {fault}",
                [
                    *rendezvous.origin_evidence(participant, ADDRESS),
                    host.evidence(f"looking it up gives: {lookup.error}"),
                ],
                fixes,
                confidence="likely" if lookup.temporary or may_appear_later or not rendezvous.certain else "confirmed",
                subject=ADDRESS,
                at=participant.place(ADDRESS),
            )
            why_unknown = context.why_may_exist(host.group, "variable", ADDRESS) if not participant.address else None
            yield (
                host.unchecked("the rendezvous address, which is empty", why_unknown)
                if why_unknown
                else host.report(finding)
            )

"""Compares a rendezvous address in a manifest with the DNS names that Kubernetes gives the job's pods."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.analysis.rendezvous.job_file_values import given_values
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.traced import Traced

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Resource

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


def find_wrong_pod_names(context: JobContext) -> Iterator[Finding]:
    """Yield an `unresolved-master-address` finding for an address that is meant for a pod, and is not its name."""
    resource = resource_of(context)
    if not resource or resource.partial:
        return
    for given in given_values(context, "address"):
        address = Traced(given.value)
        right = _meant_name(resource, address) if _NAME.fullmatch(address) else None
        if right and not f"{address}.".startswith(f"{right}."):
            written = address.cut(0, len(".".join(str(address).split(".")[:2])))
            finding = build_finding(
                "rendezvous",
                "warning",
                f"the rendezvous address `{address}` is not the name of a pod of this {resource.kind}",
                [f"other pods know that pod as `{right}`"],
                [Fix(f"write `{right}`", edits=replaced(written, right))],
                subject=given.name,
                at=address,
            )
            yield attach_to_line(context, given.group, finding)


def _meant_name(resource: "Resource", address: str) -> str | None:
    """Return the name of the pod whose indexes the address ends in, or None if the file does not settle it."""
    name, spec, host = resource.node["metadata.name"].value, resource.node["spec"], address.partition(".")[0]
    if resource.kind == "JobSet":
        jobs = "|".join(re.escape(each["name"].value) for each in spec["replicatedJobs"])
        ending = re.search(rf"-({jobs})-\d+-\d+$", host)
        subdomain = spec["network.subdomain"].value or name
    elif resource.kind == "Job" and spec["completionMode"].value == "Indexed":
        # Another name may be a pod of another Job.
        ending = re.search(rf"(?<=^{re.escape(name)})-\d+$", host)
        subdomain = spec["template.spec.subdomain"].value
    else:
        return None
    if not ending or not _NAME.fullmatch(name) or not _NAME.fullmatch(subdomain):
        return None
    return f"{name}{ending[0]}.{subdomain}"

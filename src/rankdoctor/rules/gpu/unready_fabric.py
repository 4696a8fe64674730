"""The GPUs' NVSwitch fabric is not set up, so CUDA does not start.

You will have seen:

    Error 802: system not yet initialized

On HGX and DGX machines, the service `nvidia-fabricmanager` must be running, at exactly the driver's release. It stops
if the driver is upgraded without it. `nvidia-smi` still lists the GPUs, so the check asks the driver itself. The
service is not visible from a container, so its absence alone is never reported.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import NOT_READY
from rankdoctor.analysis.gpu.job import cuda_drivers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.INITIALISE


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in cuda_drivers(context):
        if driver.result == NOT_READY:
            release = f"{driver.module}, like the driver" if driver.module else "that of the driver"
            seen = f"`cuInit` in `{driver.path}` returns error 802: a daemon that the driver needs is not running"
            finding = build_finding(
                "cuda",
                job.severity,
                "CUDA reports that the system is not ready, most likely because the fabric manager is not running",
                [job.host.evidence(seen), *job.reliance_evidence],
                [Fix(f"as root, `systemctl start nvidia-fabricmanager`; its release must be {release}")],
                confidence="likely",
                subject="nvidia-fabricmanager",
                retry="without-hosts",
            )
            yield job.host.report(finding)

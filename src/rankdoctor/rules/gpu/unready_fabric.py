"""The GPUs' NVSwitch fabric is not set up, so CUDA does not start.

You will have seen:

    Error 802: system not yet initialized

On HGX and DGX machines the service `nvidia-fabricmanager` must run, at the very release of the driver. It stops after
a driver upgrade that left it behind. `nvidia-smi` still lists the GPUs, so the driver itself is asked. The service
cannot be seen from a container, and its absence is never taken as the fault.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import NOT_READY
from rankdoctor.analysis.gpu.job import drivers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.INITIALISE


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in drivers(context):
        if driver.result == NOT_READY:
            release = f"{driver.module}, like the driver" if driver.module else "that of the driver"
            seen = f"`cuInit` in `{driver.path}` returns error 802: a daemon that the driver needs is not running"
            finding = build_finding(
                "cuda",
                job.severity,
                "CUDA reports that the system is not ready, most likely for want of the fabric manager",
                [job.host.evidence(seen), *job.stake],
                [Fix(f"as root, `systemctl start nvidia-fabricmanager`; its release must be {release}")],
                confidence="likely",
                subject="nvidia-fabricmanager",
                retry="without-hosts",
            )
            yield job.host.report(finding)

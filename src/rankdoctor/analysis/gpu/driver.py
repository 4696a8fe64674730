"""What a driver's answer means, and the other copies of its library that a job could load in its place."""

import re
from posixpath import basename, dirname, join, normpath

from rankdoctor.analysis.fixes import assigned, extended
from rankdoctor.analysis.gpu.job import GpuJob
from rankdoctor.engine.context import Ask
from rankdoctor.model.cuda import Driver, OtherDrivers, Version
from rankdoctor.model.report import Finding, Fix, Unchecked

# Results of `cuInit`, from cuda.h.
STUB, NO_DEVICE, INVALID_DEVICE, NOT_READY, MISMATCH, NO_FORWARD = 34, 100, 101, 802, 803, 804


def release_of(path: str) -> str:
    """The driver release in the name of one of its libraries."""
    found = re.search(r"\.so\.(\d{3,}(\.\d+)+)$", path)
    return found[1] if found else ""


def is_stub(driver: Driver) -> bool:
    return driver.result == STUB or (driver.result != 0 and basename(dirname(driver.path)) == "stubs")


def is_mismatched(driver: Driver) -> bool:
    """A forward-compatibility package differs from the module by design, and has error codes of its own.

    It is of a later branch, and can lie anywhere: a container runtime mounts it beside the host's library.
    """
    release = release_of(driver.path)
    differs = bool(driver.module and release) and release != driver.module
    if "/compat/" in driver.path or (differs and driver.result == NO_DEVICE and release[:3] > driver.module[:3]):
        differs = False
    masked = driver.result == NO_DEVICE and driver.unmasked > 0
    return driver.result in (MISMATCH, NO_FORWARD) or (differs and driver.result not in (0, NOT_READY) and not masked)


def ask_for_others(job: GpuJob) -> list[Ask]:
    """The two functions below need this answered."""
    return job.host.pending(_question(job))


def fixes_by_others(job: GpuJob, least: Version = ()) -> list[Fix]:
    """Fixes by another `libcuda` that starts and supports this CUDA."""
    host, directory, fixes = job.host, dirname(job.libcuda or ""), []
    for first in _others(job, least):
        if first:
            title = f"use the forward-compatibility driver in `{first}`"
            fixes += extended(host, title, {"LD_LIBRARY_PATH": ((first,), ())})
        else:
            path = job.env.get("LD_LIBRARY_PATH", "").split(":")
            kept = [each for each in path if normpath(join(host.view.cwd, each)) != directory]
            fixes += assigned(host, f"take `{directory}` out of LD_LIBRARY_PATH", {"LD_LIBRARY_PATH": ":".join(kept)})
    return fixes


def unless_mended(job: GpuJob, finding: Finding, least: Version = ()) -> Finding | Unchecked:
    """A finding against the driver that loads, unless what was not run may choose another that will do."""
    host, fitting = job.host, next(iter(_others(job, least).values()), None)
    why = host.context.why_may_exist(host.group, "variable", "LD_LIBRARY_PATH")
    # The entrypoint of NVIDIA's framework images turns forward compatibility on where the host needs it.
    for omitted in (
        each for launcher in host.group.launchers for each in launcher.omissions if "nvidia_entrypoint" in each.what
    ):
        why = f"a check leaves out {omitted.what}, which may supply it"
    if fitting and why:
        why = f"{finding.title}, unless it loads `{fitting.path}`: {why}"
        return host.unchecked("which GPU driver the job loads", why, host.context.is_fatal(finding))
    return host.report(finding)


def _question(job: GpuJob) -> OtherDrivers:
    return OtherDrivers(job.libcuda or "", job.visible)


def _others(job: GpuJob, least: Version) -> dict[str, Driver]:
    return {first: each for first, each in (job.host.view.answer(_question(job)) or {}).items() if each.cuda >= least}

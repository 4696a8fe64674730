"""What the driver's answer means, and the other copies of `libcuda` that a job could load instead."""

import re
from posixpath import basename, dirname, join, normpath

from rankdoctor.analysis.fixes import fix_by_setting, fix_search_paths
from rankdoctor.analysis.gpu.job import GpuJob
from rankdoctor.engine.context import Ask
from rankdoctor.model.cuda import Driver, OtherDrivers, Version
from rankdoctor.model.report import Finding, Fix, Unchecked

# These are results of `cuInit`, from cuda.h.
STUB, NO_DEVICE, INVALID_DEVICE, NOT_READY, MISMATCH, NO_FORWARD = 34, 100, 101, 802, 803, 804


def release_of(path: str) -> str:
    """Return the driver release in the file name of one of its libraries, or an empty string."""
    found = re.search(r"\.so\.(\d{3,}(\.\d+)+)$", path)
    return found[1] if found else ""


def is_stub(driver: Driver) -> bool:
    return driver.result == STUB or (driver.result != 0 and basename(dirname(driver.path)) == "stubs")


def is_mismatched(driver: Driver) -> bool:
    """Return whether `libcuda` and the kernel module are from different releases, and the driver fails for that reason.

    A forward-compatibility package differs from the module by design, and has its own error codes. It is from a later
    branch and can be in any directory, because a container runtime mounts it next to the host's library.
    """
    release = release_of(driver.path)
    differs = bool(driver.module and release) and release != driver.module
    if "/compat/" in driver.path or (differs and driver.result == NO_DEVICE and release[:3] > driver.module[:3]):
        differs = False
    masked = driver.result == NO_DEVICE and driver.unmasked > 0
    return driver.result in (MISMATCH, NO_FORWARD) or (differs and driver.result not in (0, NOT_READY) and not masked)


def ask_for_other_drivers(job: GpuJob) -> list[Ask]:
    """Return the question that `other_driver_fixes` and `report_unless_replaced` need, if it is still unanswered."""
    return job.host.pending(_question(job))


def other_driver_fixes(job: GpuJob, minimum: Version = ()) -> list[Fix]:
    """Return fixes that use another `libcuda` that starts and supports at least this CUDA version."""
    host, directory, fixes = job.host, dirname(job.libcuda or ""), []
    for compat_directory in _other_drivers(job, minimum):
        if compat_directory:
            title = f"use the forward-compatibility driver in `{compat_directory}`"
            fixes += fix_search_paths(host, title, {"LD_LIBRARY_PATH": ((compat_directory,), ())})
        else:
            path = job.env.get("LD_LIBRARY_PATH", "").split(":")
            kept = [each for each in path if normpath(join(host.view.cwd, each)) != directory]
            fixes += fix_by_setting(
                host, f"take `{directory}` out of LD_LIBRARY_PATH", {"LD_LIBRARY_PATH": ":".join(kept)}
            )
    return fixes


def report_unless_replaced(job: GpuJob, finding: Finding, minimum: Version = ()) -> Finding | Unchecked:
    """Report a finding about the loaded driver, unless setup that was not run may select a suitable one."""
    host, suitable = job.host, next(iter(_other_drivers(job, minimum).values()), None)
    why = host.context.why_may_exist(host.group, "variable", "LD_LIBRARY_PATH")
    # The entrypoint of NVIDIA's framework images turns forward compatibility on where the host needs it.
    for launcher in host.group.launchers:
        for omitted in launcher.omissions:
            if "nvidia_entrypoint" in omitted.what:
                why = f"a check leaves out {omitted.what}, which may supply it"
    if suitable and why:
        why = f"{finding.title}, unless it loads `{suitable.path}`: {why}"
        return host.unchecked("which GPU driver the job loads", why, host.context.is_fatal(finding))
    return host.report(finding)


def _question(job: GpuJob) -> OtherDrivers:
    return OtherDrivers(job.libcuda or "", job.visible)


def _other_drivers(job: GpuJob, minimum: Version) -> dict[str, Driver]:
    """Return the other drivers that support this CUDA version.

    Each key is the directory to put first in LD_LIBRARY_PATH. It is empty for the driver that loads once the current
    driver's directory is removed from that path.
    """
    return {
        directory: each
        for directory, each in (job.host.view.answer(_question(job)) or {}).items()
        if each.cuda >= minimum
    }

"""What the driver's answer means, and the other copies of `libcuda` that a job could load instead."""

import re
from posixpath import basename, dirname, join, normpath

from rankdoctor.analysis.fixes import fix_by_setting, fix_search_paths, fix_with_prefix
from rankdoctor.analysis.gpu.job import GpuJob
from rankdoctor.analysis.nccl.rank import NcclRank, nccl_ranks
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.model.cuda import Driver, OtherDrivers, Version
from rankdoctor.model.report import Evidence, Finding, Fix, Severity, Unchecked

# These are results of `cuInit`, from cuda.h. `hipInit` has the same number for no device.
STUB, NO_DEVICE, INVALID_DEVICE, NOT_READY, MISMATCH, NO_FORWARD = 34, 100, 101, 802, 803, 804
NVML_MISMATCH = 18


def release_of(path: str) -> str:
    """Return the driver release in the file name of one of its libraries, or an empty string."""
    found = re.search(r"\.so\.(\d{3,}(\.\d+)+)$", path)
    return found[1] if found else ""


def is_stub(driver: Driver) -> bool:
    return driver.result == STUB or (driver.result != 0 and basename(dirname(driver.path)) == "stubs")


def is_nvml_stub(driver: Driver) -> bool:
    return bool(driver.nvml) and basename(dirname(driver.nvml_path)) == "stubs"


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


def nccl_of(job: GpuJob) -> NcclRank | None:
    """Return the job's ranks as users of NCCL, or None if they were not seen to use it."""
    return job.host.context.cached(_nccl_by_view).get(id(job.host.view))


def _nccl_by_view(context: JobContext) -> dict[int, NcclRank]:
    return {id(rank.host.view): rank for rank in nccl_ranks(context) if rank.uses_nccl}


def without_nvml(job: GpuJob) -> tuple[Severity, list[Evidence]]:
    """Return the severity of an NVML that does not work, with evidence. CUDA does not need it, but NCCL does."""
    needs, nccl = job.host.evidence("NCCL cannot start without NVML"), nccl_of(job)
    return (nccl.failure_severity, [needs, *nccl.usage_evidence()]) if nccl else ("warning", [needs])


def ask_for_other_drivers(job: GpuJob) -> list[Ask]:
    """Return the question that `other_driver_fixes` and `report_unless_replaced` need, if it is still unanswered."""
    return job.host.pending(_question(job))


def other_driver_fixes(job: GpuJob, minimum: Version = ()) -> list[Fix]:
    """Return fixes that use another `libcuda` that starts and supports at least this CUDA version."""
    host, directory, fixes = job.host, dirname(job.driver_library or ""), []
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


def fix_by_unsetting(host: HostContext, title: str, names: list[str]) -> list[Fix]:
    """Return the fixes that unset these variables: before the whole command, and before the ranks' program."""
    prefix = ["env", *(word for name in names for word in ("-u", name))]
    fixes = fix_with_prefix(host, title, prefix)
    if host.group.launchers and all(name in host.context.shell.env for name in names):
        fixes.insert(0, host.context.job.prefixed(prefix).as_fix(title))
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
    return OtherDrivers(job.driver_library or "", job.visible)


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

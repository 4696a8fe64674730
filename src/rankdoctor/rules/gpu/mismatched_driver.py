"""The driver's library and its kernel module are from different releases.

You will have seen:

    Error 803: system has unsupported display driver / cuda driver combination
    Error 804: forward compatibility was attempted on non supported HW
    Failed to initialize NVML: Driver/library version mismatch

Either the driver's packages were upgraded while the old module is still loaded, or the job finds a `libcuda` that is
not the host's. That may be a copy built into an image, or a `compat` directory that is older than the module or is used
on a GPU without forward compatibility.

If a library differs from the module but starts, forward compatibility is working, and nothing is reported. If only NVML
differs, the finding is a warning: CUDA works, but NCCL and `nvidia-smi` do not.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import (
    MISMATCH,
    NO_FORWARD,
    ask_for_other_drivers,
    is_mismatched,
    is_stub,
    other_driver_fixes,
    report_unless_replaced,
)
from rankdoctor.analysis.gpu.job import drivers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.INITIALISE
_NVML_MISMATCH = 18
_MEANINGS: dict[int | None, str] = {
    MISMATCH: ": the two do not match",
    NO_FORWARD: ": the library is newer than the module, and this GPU has no forward compatibility",
}


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in drivers(context):
        host = job.host
        if is_mismatched(driver) and not is_stub(driver):
            if asks := ask_for_other_drivers(job):
                yield from asks
                continue
            name, severity, fixes = "libcuda.so.1", job.severity, other_driver_fixes(job)
            seen = f"`cuInit` in `{driver.path}` returns error {driver.result}{_MEANINGS.get(driver.result, '')}"
        elif driver.result == 0 and driver.nvml == _NVML_MISMATCH:
            name, severity, fixes = "libnvidia-ml.so.1", "warning", []
            seen = f"`nvmlInit` in `{driver.nvml_path}` returns error 18: the two do not match; NCCL needs NVML"
        else:
            continue
        module = [host.evidence(f"the loaded kernel module is {driver.module}")] if driver.module else []
        advice = Fix("after a driver upgrade, reboot the host; in a container, use the host's driver libraries")
        finding = build_finding(
            "cuda",
            severity,
            f"`{name}` does not match the NVIDIA kernel module",
            [host.evidence(seen), *module, *job.reliance_evidence],
            fixes or [advice],
            confidence="confirmed" if driver.result in (0, *_MEANINGS) else "likely",
            subject=name,
            retry="no" if fixes or severity != "error" else "without-hosts",
        )
        yield report_unless_replaced(job, finding)

"""The driver's library and its kernel module are from different releases.

You will have seen:

    Error 803: system has unsupported display driver / cuda driver combination
    Error 804: forward compatibility was attempted on non supported HW
    Failed to initialize NVML: Driver/library version mismatch

Either the driver's packages were upgraded while the old module is still loaded, or the job finds a `libcuda` that is
not the host's. That may be a copy built into an image, or a `compat` directory that is older than the module or is used
on a GPU without forward compatibility.

If a library differs from the module but starts, forward compatibility is working, and nothing is reported. If only NVML
differs, CUDA works but NCCL and `nvidia-smi` do not. That is an error if the job certainly starts NCCL, and otherwise a
warning.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import (
    MISMATCH,
    NO_FORWARD,
    NVML_MISMATCH,
    ask_for_other_drivers,
    is_mismatched,
    is_stub,
    other_driver_fixes,
    report_unless_replaced,
    without_nvml,
)
from rankdoctor.analysis.gpu.job import cuda_drivers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.INITIALISE
_MEANINGS: dict[int | None, str] = {
    MISMATCH: ": the two do not match",
    NO_FORWARD: ": the library is newer than the module, and this GPU has no forward compatibility",
}


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in cuda_drivers(context):
        host = job.host
        if is_mismatched(driver) and not is_stub(driver):
            if asks := ask_for_other_drivers(job):
                yield from asks
                continue
            name, fixes = "libcuda.so.1", other_driver_fixes(job)
            severity, effect = job.severity, job.reliance_evidence
            seen = f"`cuInit` in `{driver.path}` returns error {driver.result}{_MEANINGS.get(driver.result, '')}"
        elif driver.result == 0 and driver.nvml == NVML_MISMATCH:
            name, fixes = "libnvidia-ml.so.1", []
            severity, effect = without_nvml(job)
            seen = f"`nvmlInit` in `{driver.nvml_path}` returns error 18: the two do not match"
        else:
            continue
        module = [host.evidence(f"the loaded kernel module is {driver.module}")] if driver.module else []
        advice = Fix("after a driver upgrade, reboot the host; in a container, use the host's driver libraries")
        finding = build_finding(
            "cuda",
            severity,
            f"`{name}` does not match the NVIDIA kernel module",
            [host.evidence(seen), *module, *effect],
            fixes or [advice],
            confidence="confirmed" if driver.result in (0, *_MEANINGS) else "likely",
            subject=name,
            retry="no" if fixes or severity != "error" else "without-hosts",
        )
        yield report_unless_replaced(job, finding)

"""The GPU driver does not start, for a reason that no other rule names.

You will have seen:

    CUDA initialization: CUDA unknown error - this may be due to an incorrectly set up environment

The check starts the `libcuda.so.1` or `libamdhip64.so` that the rank would load, in a child process with the rank's
environment. CUDA's error 999 often means that `nvidia_uvm` is not loaded, or that a container was not given
`/dev/nvidia-uvm`.

NCCL also needs the driver's management library, NVML. A container has it only with the `utility` capability. If it is
missing or fails, a job that uses NCCL is reported.

A host that has the library but no sign of a GPU is assumed to be a login node, and is not reported. If the driver does
not answer in 20 s, the check is incomplete.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import (
    INVALID_DEVICE,
    NO_DEVICE,
    NOT_READY,
    NVML_MISMATCH,
    is_mismatched,
    is_nvml_stub,
    is_stub,
    nccl_of,
    without_nvml,
)
from rankdoctor.analysis.gpu.job import VISIBLE, GpuJob, on_hardware
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.cuda import Driver
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.INITIALISE


def judge(context: JobContext) -> Iterator[Outcome]:
    for job in on_hardware(context):
        host, driver = job.host, job.driver
        yield from job.pending_questions()
        if driver is None or is_stub(driver):
            continue
        if driver.result is None:
            yield host.unchecked("the GPU driver", driver.trouble, job.reliance != "maybe" or job.facts.gpus > 0)
        elif driver.result == 0:
            yield host.passed("that the GPU driver starts")
            has_no_nvml = driver.nvml_trouble or (
                driver.nvml not in (None, 0, NVML_MISMATCH) and not is_nvml_stub(driver)
            )
            if has_no_nvml and nccl_of(job):
                yield host.report_missing(
                    _nvml_finding(job, driver), "software", "libnvidia-ml.so.1", "LD_LIBRARY_PATH"
                )
        elif driver.result in (NO_DEVICE, NOT_READY) or is_mismatched(driver):
            continue
        elif not (job.facts.gpus or driver.module):
            why = f"`{job.stack.init}` returns error {driver.result}, and the host shows no GPU"
            yield host.unchecked("the GPU driver", why, required=False)
        else:
            masked = driver.result == INVALID_DEVICE and job.visible is not None
            finding = build_finding(
                "cuda",
                job.severity,
                f"the GPU driver fails to start, with error {driver.result}",
                [
                    host.evidence(f"`{job.stack.init}` in `{driver.path}` returns {driver.result}"),
                    *job.reliance_evidence,
                ],
                [Fix(f"correct {VISIBLE}, which is `{job.visible}`" if masked else job.stack.if_failed)],
                confidence="confirmed",
                subject=job.stack.driver,
                retry="no" if masked else "without-hosts",
            )
            yield host.report(finding)


def _nvml_finding(job: GpuJob, driver: Driver) -> Finding:
    severity, effect = without_nvml(job)
    seen, advice = f"`nvmlInit` in `{driver.nvml_path}` returns error {driver.nvml}", job.stack.if_failed
    if driver.nvml_trouble:
        seen = f"tried, and it fails: {driver.nvml_trouble}"
        advice = "install all of the driver's libraries; for a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES"
    finding = build_finding(
        "cuda",
        severity,
        f"the GPU driver's management library, NVML, does not {'load' if driver.nvml_trouble else 'start'}",
        [job.host.evidence(seen), *effect],
        [Fix(advice)],
        subject="libnvidia-ml.so.1",
    )
    return job.host.report(finding)

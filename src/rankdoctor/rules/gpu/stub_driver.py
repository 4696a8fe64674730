"""A rank would load the CUDA toolkit's stub of a driver library instead of the real one.

You will have seen:

    CUDA driver is a stub library (error 34)
    You should always run with libnvidia-ml.so that is installed with your NVIDIA Display Driver

The `stubs` directory is only for linking. People create a `libcuda.so.1` there to build on a machine with no GPU. That
file then hides the real driver from every job that has the directory in its search path.

    export LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs    # before
    export LIBRARY_PATH=/usr/local/cuda/lib64/stubs       # after: only the linker reads this

The finding is a warning if the job may not need a GPU, or if only NVML is a stub and the job may not start NCCL.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import (
    ask_for_other_drivers,
    is_nvml_stub,
    is_stub,
    other_driver_fixes,
    report_unless_replaced,
    without_nvml,
)
from rankdoctor.analysis.gpu.job import cuda_drivers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.LOAD
EXPLAINS = ("broken-search-path",)


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in cuda_drivers(context):
        host = job.host
        if is_stub(driver):
            if asks := ask_for_other_drivers(job):
                yield from asks
                continue
            name, fixes = "libcuda.so.1", other_driver_fixes(job)
            seen = f"`{job.driver_library}` is found first, and its `cuInit` returns error {driver.result}"
            # On a machine that has no GPU, the stub hides nothing.
            is_serious = job.reliance == "certain" or bool(fixes or job.facts.gpus)
            severity, effect = job.severity if is_serious else "warning", job.reliance_evidence
        elif driver.result == 0 and is_nvml_stub(driver):
            name, fixes = "libnvidia-ml.so.1", []
            severity, effect = without_nvml(job)
            seen = f"`{driver.nvml_path}` is found first, and `nvmlInit` returns error {driver.nvml}"
        else:
            continue
        finding = build_finding(
            "cuda",
            severity,
            f"the `{name}` that loads is a stub for linking, not the driver's",
            [host.evidence(seen), *effect],
            [*fixes, Fix("keep stubs out of LD_LIBRARY_PATH, RPATH and ld.so.conf; a build needs LIBRARY_PATH")],
            confidence="confirmed",
            subject=name,
        )
        yield report_unless_replaced(job, finding)

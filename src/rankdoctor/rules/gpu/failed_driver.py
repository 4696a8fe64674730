"""The GPU driver does not start, for a reason that no other rule names.

You will have seen:

    CUDA initialization: CUDA unknown error - this may be due to an incorrectly set up environment

The check starts the `libcuda.so.1` that the rank would load, in a child process with the rank's environment. Error 999
often means that `nvidia_uvm` is not loaded, or that a container was not given `/dev/nvidia-uvm`.

A host that has the library but no sign of a GPU is assumed to be a login node, and is not reported. If the driver does
not answer in 20 s, the check is incomplete.
"""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.driver import INVALID_DEVICE, NO_DEVICE, NOT_READY, is_mismatched, is_stub
from rankdoctor.analysis.gpu.job import VISIBLE, on_hardware
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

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
        elif driver.result in (NO_DEVICE, NOT_READY) or is_mismatched(driver):
            continue
        elif not (job.facts.gpus or driver.module):
            why = f"`cuInit` returns error {driver.result}, and the host shows no GPU"
            yield host.unchecked("the GPU driver", why, required=False)
        else:
            advice = "run `nvidia-smi` there, and look for `NVRM` in `dmesg` and for `/dev/nvidia-uvm`"
            masked = driver.result == INVALID_DEVICE and job.visible is not None
            finding = build_finding(
                "cuda",
                job.severity,
                f"the GPU driver fails to start, with error {driver.result}",
                [host.evidence(f"`cuInit` in `{driver.path}` returns {driver.result}"), *job.reliance_evidence],
                [Fix(f"correct {VISIBLE}, which is `{job.visible}`" if masked else advice)],
                confidence="confirmed",
                subject="libcuda.so.1",
                retry="no" if masked else "without-hosts",
            )
            yield host.report(finding)

"""The GPU driver is too old for the job's CUDA.

You will have seen:

    CUDA driver version is insufficient for CUDA runtime version
    The NVIDIA driver on your system is too old (found version 12040)

From CUDA 11 on, a driver runs every toolkit of its own major version and of all earlier ones. CUDA 11 needs driver
450.80.02, CUDA 12 needs 525, and CUDA 13 needs 580. A driver that is behind only in the minor version gives a note.

The check uses the version that the rank's own `libcuda.so.1` reports, so an active forward-compatibility package
counts. One that is installed but not in use is tried as a fix. The job's CUDA version comes from the `libcudart` that
it loads, from its framework's build, or from the compiler that produced its device code.
"""

import re
from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.gpu.driver import ask_for_other_drivers, other_driver_fixes, release_of, report_unless_replaced
from rankdoctor.analysis.gpu.job import UNREAD_VERSION, GpuJob, cuda_drivers, dotted
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.cuda import Driver, Version
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.INITIALISE
EXPLAINS = ("unsupported-gpu",)
_WHAT = "the GPU driver's version against the job's CUDA"


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in cuda_drivers(context):
        if driver.result == 0 and job.has_gpu_code:
            yield from _judge(job, driver)


def _judge(job: GpuJob, driver: Driver) -> Iterator[Outcome]:
    host, (version, path, used) = job.host, _runtime(job)
    if not version or not driver.cuda:
        yield host.unchecked(_WHAT, UNREAD_VERSION, required=False)
        return
    if driver.cuda >= version:
        yield host.passed(_WHAT)
        return
    minimum = version[:1] if version[0] >= 11 else version
    floor, release = cuda().floors.driver.get(dotted(minimum), ""), release_of(driver.path)
    # CUDA 11 is the only major version whose minimum driver is newer than its first driver, in the 11.0 branch.
    below_floor = driver.cuda == (11, 0) and bool(release) and _numbers(release) < _numbers(floor)
    severity: Severity = "note"
    title = f"the GPU driver supports CUDA {dotted(driver.cuda)}, so newer features of {dotted(version)} will not work"
    evidence = [
        host.evidence(f"`{path}` is built for CUDA {dotted(version)}"),
        host.evidence(f"`{driver.path}` supports CUDA up to {dotted(driver.cuda)}"),
    ]
    fixes = [Fix("if the job fails with error 36 or 222, upgrade the driver; otherwise there is nothing to do")]
    if driver.cuda < minimum or below_floor:
        if asks := ask_for_other_drivers(job):
            yield from asks
            return
        severity = job.severity if used else "warning"
        title = f"the GPU driver is too old for CUDA {dotted(version)}"
        evidence += (
            job.reliance_evidence if used else [host.evidence("no certain import or load of that library was seen")]
        )
        target = f" to {floor} or later" if floor else ""
        fixes = [
            *other_driver_fixes(job, version if below_floor else minimum),
            Fix(f"use a build of the job's software for CUDA {dotted(driver.cuda)} or earlier"),
            Fix(f"or upgrade the driver{target}; data-centre GPUs can use `cuda-compat`"),
        ]
    finding = build_finding("cuda", severity, title, evidence, fixes, confidence="confirmed", subject="libcuda.so.1")
    yield (
        host.report(finding)
        if severity == "note"
        else report_unless_replaced(job, finding, version if below_floor else minimum)
    )


def _runtime(job: GpuJob) -> tuple[Version, str, bool]:
    """Return the job's CUDA version, the file that shows it, and whether the job is known to load that file."""
    for pair in filter(None, (job.runtime, job.framework)):
        load, library = pair
        named = _numbers((library.soname or basename(library.path)).partition(".so")[2]) if pair is job.runtime else ()
        # Every CUDA 11 has the soname 11.0.
        if version := job.release(pair).version or named[: 1 if named >= (11,) else 2]:
            return version, library.path, load.when not in ("optional", "unreached")
    for path in job.own_files:
        if code := job.code.get(path):
            # PTX ISA 7 came with CUDA 11, 8 with 12 and 9 with 13.
            isa = max(code.ptx.values(), default=(0,))[0]
            return code.toolkit or ((isa + 4,) if isa >= 7 else ()), path, True
    return (), "", False


def _numbers(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))

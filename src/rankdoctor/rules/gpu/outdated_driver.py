"""The GPU driver is too old for the job's CUDA.

You will have seen:

    CUDA driver version is insufficient for CUDA runtime version
    The NVIDIA driver on your system is too old (found version 12040)

From CUDA 11 on, a driver runs every toolkit of its own major version and of all earlier ones: 11 needs 450.80.02, 12
needs 525 and 13 needs 580. A driver that is behind in the minor version alone gives a note.

The version compared is the one that the rank's own `libcuda.so.1` reports, so a forward-compatibility package in use
counts. One that is installed and not in use is tried as a fix. The job's CUDA is that of the `libcudart` it loads, of
its framework's build, or of the compiler that made its device code.
"""

import re
from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.gpu.driver import ask_for_others, fixes_by_others, release_of, unless_mended
from rankdoctor.analysis.gpu.job import UNREAD_VERSION, GpuJob, dotted, drivers
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.cuda import Driver, Version
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.INITIALISE
EXPLAINS = ("unsupported-gpu",)
_WHAT = "the GPU driver's version against the job's CUDA"


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in drivers(context):
        if driver.result == 0 and job.has_cuda:
            yield from _judge(job, driver)


def _judge(job: GpuJob, driver: Driver) -> Iterator[Outcome]:
    host, (version, path, used) = job.host, _runtime(job)
    if not version or not driver.cuda:
        yield host.unchecked(_WHAT, UNREAD_VERSION, required=False)
        return
    if driver.cuda >= version:
        yield host.passed(_WHAT)
        return
    least = version[:1] if version[0] >= 11 else version
    floor, release = cuda().floors.driver.get(dotted(least), ""), release_of(driver.path)
    # Only within CUDA 11.0's own branch is the floor above the first driver of its major version.
    early = driver.cuda == (11, 0) and bool(release) and _numbers(release) < _numbers(floor)
    severity: Severity = "note"
    title = f"the GPU driver supports CUDA {dotted(driver.cuda)}, so newer features of {dotted(version)} will not work"
    evidence = [
        host.evidence(f"`{path}` is built for CUDA {dotted(version)}"),
        host.evidence(f"`{driver.path}` supports CUDA up to {dotted(driver.cuda)}"),
    ]
    fixes = [Fix("if the job fails with error 36 or 222, upgrade the driver; otherwise there is nothing to do")]
    if driver.cuda < least or early:
        if asks := ask_for_others(job):
            yield from asks
            return
        severity, title = job.severity if used else "warning", f"the GPU driver is too old for CUDA {dotted(version)}"
        evidence += job.stake if used else [host.evidence("no certain import or load of that library was seen")]
        fixes = [
            *fixes_by_others(job, version if early else least),
            Fix(f"use a build of the job's software for CUDA {dotted(driver.cuda)} or earlier"),
            Fix(
                f"or upgrade the driver{f' to {floor} or later' * bool(floor)}; data-centre GPUs can use `cuda-compat`"
            ),
        ]
    finding = build_finding("cuda", severity, title, evidence, fixes, confidence="confirmed", subject="libcuda.so.1")
    yield host.report(finding) if severity == "note" else unless_mended(job, finding, version if early else least)


def _runtime(job: GpuJob) -> tuple[Version, str, bool]:
    """The job's CUDA, the file that says so, and whether the job is known to load it."""
    for pair in filter(None, (job.cudart, job.framework)):
        load, library = pair
        named = _numbers((library.soname or basename(library.path)).partition(".so")[2]) if pair is job.cudart else ()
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

"""Parts of cuDNN or cuBLAS come from different releases, or cuDNN is older than the one that torch was built with.

You will have seen:

    Could not load library libcudnn_cnn_train.so.8. Error: ... undefined symbol
    cuDNN version incompatibility: PyTorch was compiled against (9, 10, 2) but found runtime version (9, 1, 0)

`libcudnn` opens its parts by name when they are first used, and `libcublas` needs `libcublasLt`. Every release of a
major version has the same names, so a directory in LD_LIBRARY_PATH can supply some parts and the wheel the rest.

    LD_LIBRARY_PATH=/usr/local/cuda/lib64 python train.py    # before
    python train.py                                          # after

These findings are warnings, because a job may never call the library. Copies of one release in two directories are not
reported. If a mix lacks a symbol at load time, as with an old `libnvJitLink`, `shadowed-library` reports it.
"""

from collections.abc import Iterator
from posixpath import basename, dirname

from rankdoctor.analysis.fixes import fix_search_paths
from rankdoctor.analysis.gpu.job import GpuJob, dotted, gpu_jobs
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.cuda import Release, Releases
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.RUN


def judge(context: JobContext) -> Iterator[Outcome]:
    for job in gpu_jobs(context):
        if not job.has_gpu_code and not job.own_files:
            continue
        cudnn, cublas, lt = map(job.library, (r"libcudnn\.so", r"libcublas\.so", r"libcublasLt\.so"))
        if cudnn:
            parts = [path for name, path in job.facts.cuda_paths.items() if name.startswith("libcudnn_")]
            yield from _check_parts(job, "cuDNN", cudnn[1].path, parts)
            built, found = job.release(job.framework).cudnn, job.release(cudnn).version
            if job.driver and found and found[:2] < built[:2]:
                seen = [f"`{cudnn[1].path}` is {dotted(found)}", f"torch's wheel asks for {dotted(built)}"]
                fix = Fix(f"install the `nvidia-cudnn` wheel of version {dotted(built)} again")
                yield _finding(job, "cuDNN is older than the one that torch was built with", cudnn[1].path, seen, [fix])
        if cublas and lt and not cublas[0].faults:
            yield from _check_parts(job, "cuBLAS", cublas[1].path, [lt[1].path])


def _check_parts(job: GpuJob, name: str, main: str, parts: list[str]) -> Iterator[Outcome]:
    """Check that the parts that load from outside the main library's directory are from its release."""
    host, home, what = job.host, dirname(main), f"that {name} is of one release"
    outside = {part: f"{home}/{basename(part)}" for part in parts if dirname(part) != home}
    question = Releases((main, *outside, *outside.values()))
    if outside and (asks := host.pending(question)):
        yield from asks
        return
    releases = host.view.answer(question) or {}
    main_version = releases.get(main, Release()).version
    for part, sibling in outside.items():
        part_release, sibling_release = releases.get(part, Release()), releases.get(sibling)
        if (main_version and main_version == part_release.version) or (
            sibling_release and sibling_release.size == part_release.size
        ):
            continue
        if not (main_version and part_release.version) and not sibling_release:
            yield host.unchecked(what, f"the versions of `{main}` and `{part}` could not be read", required=False)
            return
        other = dotted(part_release.version) or f"a different build from `{sibling}`"
        seen = [f"`{main}` is {dotted(main_version) or 'loaded'}", f"`{part}`, which it would use, is {other}"]
        first = fix_search_paths(host, f"put `{home}` first in LD_LIBRARY_PATH", {"LD_LIBRARY_PATH": ((home,), ())})
        fixes = [*(first if sibling_release else []), Fix(f"keep one {name} in the job's search path")]
        yield _finding(job, f"the parts of {name} come from different releases", main, seen, fixes)
        return
    yield host.passed(what)


def _finding(job: GpuJob, title: str, path: str, seen: list[str], fixes: list[Fix]) -> Finding:
    finding = build_finding(
        "library-mismatch", "warning", title, map(job.host.evidence, seen), fixes, subject=basename(path)
    )
    return job.host.report(finding)

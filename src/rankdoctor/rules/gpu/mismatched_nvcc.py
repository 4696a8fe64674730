"""The job compiles CUDA extensions, and `nvcc` is missing or does not match torch's CUDA version.

You will have seen:

    The detected CUDA version (11.8) mismatches the version that was used to compile PyTorch (12.1)

torch takes the toolkit from CUDA_HOME, CUDA_PATH, the `nvcc` on PATH or /usr/local/cuda, in that order. Its wheels
include no compiler. Only the major version must match.

    python setup.py build_ext                                   # before
    CUDA_HOME=/usr/local/cuda-12.1 python setup.py build_ext    # after

The finding is an error for a `CUDAExtension`, which torch refuses to build. It is a warning for `cpp_extension.load`,
which does not compare the versions, and for DeepSpeed, which compiles only the operators that a job uses. A job that
compiles nothing is not examined.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.gpu.job import UNREAD_VERSION, GpuJob, dotted, gpu_jobs
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.cuda import AskCompiler
from rankdoctor.model.report import Evidence, Fix

STAGE = Stage.RUN
_WHAT = "`nvcc` against torch's CUDA"


def judge(context: JobContext) -> Iterator[Outcome]:
    for job in gpu_jobs(context):
        if job.stack is not cuda().nvidia:
            continue
        use = next((each for each in job.uses if each.kind in ("builds", "compiles")), None)
        if use and job.framework:
            certain = use.kind == "builds" and job.reaches(use, job.env)
            yield from _judge(job, job.host.evidence("compiles a CUDA extension", use.place), certain)
        elif job.driver and job.driver.gpus and job.facts.python and "deepspeed" in job.facts.python.packages:
            why = job.host.evidence("the job imports DeepSpeed, which compiles operators as they are first used")
            if job.framework and job.env.get("DS_SKIP_CUDA_CHECK") != "1":
                yield from _judge(job, why, certain=False)


def _judge(job: GpuJob, why: Evidence, certain: bool) -> Iterator[Outcome]:
    host = job.host
    yield from host.pending(AskCompiler(), job.releases_question)
    compiler, built = host.view.answer(AskCompiler()), job.release(job.framework).version
    if compiler is None:
        return
    if not built or not (compiler.version or compiler.absent):
        yield host.unchecked(_WHAT, UNREAD_VERSION, required=False)
        return
    if compiler.version[:1] == built[:1]:
        yield host.passed(_WHAT)
        return
    state = "does not exist" if compiler.absent else f"is from CUDA {dotted(compiler.version)}"
    seen = f"`{compiler.home}/bin/nvcc`, chosen by {compiler.chosen_by}, {state}"
    suitable = [home for home, version in compiler.others.items() if version[:1] == built[:1]]
    fixes = [
        fix for home in suitable[:1] for fix in fix_by_setting(host, f"compile with `{home}`", {"CUDA_HOME": home})
    ]
    finding = build_finding(
        "cuda",
        "error" if certain else "warning",
        f"torch is built for CUDA {dotted(built)}, and `nvcc` {'is not found' if compiler.absent else state}",
        [why, host.evidence(seen if compiler.home else "CUDA_HOME is not set, and PATH has no `nvcc`")],
        [*fixes, Fix(f"point CUDA_HOME at a CUDA {built[0]} toolkit; conda-forge's `cuda-nvcc` needs no root")],
        confidence="confirmed" if certain else "likely",
        subject="nvcc",
    )
    yield host.report_missing(host.report(finding), "software", "nvcc", "PATH", "CUDA_HOME")

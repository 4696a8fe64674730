"""The job's code was not compiled for this GPU.

You will have seen:

    CUDA error: no kernel image is available for execution on the device
    the provided PTX was compiled with an unsupported toolchain
    HIP error: invalid device function

A cubin for compute capability X.y runs on X.y and on later X.z, but on no other major version. `90a` runs only on 9.0.
If no cubin fits, the driver compiles PTX for the same or an earlier capability, provided that it supports that PTX
version. A Jetson's GPU needs its own cubin. If only another cubin of its major version exists, that is a warning.

    nvcc -arch=sm_90 kernels.cu                    # before
    nvcc -arch=sm_80 kernels.cu                    # after, for an A100

An AMD GPU needs code for exactly its `gfx` target, with the same `xnack` and `sramecc` settings if the code names them,
or for a generic target of its family. HSA_OVERRIDE_GFX_VERSION makes the runtime claim another target. A value from
another generation than the hardware's gives a warning, because such code usually crashes the GPU.

The finding is an error for a framework's main library, for the program, and for the libraries that the program opens
itself. Any other extension gives a warning, because its kernels may never be called. The vendor's own libraries are
not examined.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.gpu import gfx
from rankdoctor.analysis.gpu.driver import fix_by_unsetting
from rankdoctor.analysis.gpu.job import GpuJob, dotted, drivers
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.cuda import Capability, Code, Driver, Gpu, Version
from rankdoctor.model.report import Finding, Fix, Severity

STAGE = Stage.RUN
_WHAT = "the job's GPU code against the GPUs"


def judge(context: JobContext) -> Iterator[Outcome]:
    for job, driver in drivers(context):
        kinds = [gpu for gpu in dict.fromkeys(driver.gpus) if gpu.capability[0] or gpu.gfx]
        files = _files_to_judge(job) if driver.gpus else {}
        outcomes: list[Outcome] = []
        for path, worst in files.items():
            code = job.code[path]
            lacking = [gpu for gpu in kinds if not _runs(job, driver, code, gpu)]
            if not kinds or (lacking and not (code.whole and (code.cubins or code.ptx or code.gfx))):
                why = f"the targets of `{basename(path)}`, or the GPU's own, could not be read"
                outcomes.append(job.host.unchecked(_WHAT, why, required=False))
            elif lacking:
                severity = _severity(job, driver, code, lacking, worst)
                outcomes.append(job.host.report(_finding(job, driver, path, lacking[0], severity)))
        if not outcomes and (override := _check_override(job, driver)):
            outcomes.append(job.host.report(override))
        yield from outcomes
        if files and not outcomes:
            yield job.host.passed(_WHAT)


def _files_to_judge(job: GpuJob) -> dict[str, Severity]:
    """Return the files to judge, each with the severity if it has no code for the GPU."""
    files: dict[str, Severity] = {path: "error" for path in job.own_files if path in job.code}
    # An unsupported GPU still counts as available, so a job that tests for a GPU first fails too.
    used = job.reliance != "maybe" or any(use.kind == "tests" for use in job.uses)
    for load in job.facts.loads:
        paths = [each.path for each in load.libraries if each.path in job.code and each.path not in files]
        if load.framework and load.kind == "import" and paths:
            main = max(paths, key=lambda path: job.code[path].size)
            files[main] = "error" if used and load.when == "always" else "warning"
        elif not load.framework and load.when == "always":
            files |= dict.fromkeys(paths, "warning")
    return files


def _severity(job: GpuJob, driver: Driver, code: Code, lacking: list[Gpu], worst: Severity) -> Severity:
    """Return `worst` if the GPU that the job certainly uses lacks code, and otherwise a warning."""
    # A job may use only the first of several kinds of GPU. Where its mask was not applied, that may be any of them.
    first = driver.gpus[:1] if job.masks == {job.visible} else driver.gpus
    # Only torch says that a Tegra chip rejects other cubins of its major version, and torch merely warns.
    fails = (gpu in lacking and not _cubins(code, gpu.capability) for gpu in first)
    return worst if all(fails) else "warning"


def _runs(job: GpuJob, driver: Driver, code: Code, gpu: Gpu) -> bool:
    if gpu.gfx:
        return any(gfx.runs_on(target, gpu.gfx) for target in code.gfx)
    return _has_cubin_or_ptx(job, driver, code, gpu.capability)


def _has_cubin_or_ptx(job: GpuJob, driver: Driver, code: Code, gpu: Capability) -> bool:
    """Return whether the file has a cubin, or PTX that the driver can compile, for this GPU."""
    integrated, own = cuda().integrated, _number(f"{gpu[0]}{gpu[1]}")
    separate_tegra = own in integrated.capabilities and driver.cuda < integrated.unified
    if any(each == own or not (separate_tegra or each in integrated.capabilities) for each in _cubins(code, gpu)):
        return True
    usable = (isa for target, isa in code.ptx.items() if _target_fits(target, gpu, True))
    return job.env.get("CUDA_DISABLE_PTX_JIT") != "1" and any(_supports_ptx(driver, isa) for isa in usable)


def _cubins(code: Code, gpu: Capability) -> list[int]:
    """Return the capabilities of the file's cubins that fit this GPU."""
    return [_number(target) for target in code.cubins if _target_fits(target, gpu, False)]


def _number(target: str) -> int:
    """Return a target such as `90a` as a number, using the current number of a capability that was renamed."""
    number = int(target.rstrip("af"))
    return cuda().integrated.renamed.get(number, number)


def _target_fits(target: str, gpu: Capability, is_ptx: bool) -> bool:
    built, own = _number(target), _number(f"{gpu[0]}{gpu[1]}")
    if target.endswith("a"):
        return built == own
    return built <= own and (built // 10 == own // 10 or (is_ptx and not target.endswith("f")))


def _supports_ptx(driver: Driver, isa: Version) -> bool:
    """Return whether the driver can compile this version of PTX.

    ISA 7.y came with CUDA 11.y, and so on, except that CUDA 12.6 added none. See Triton's `ptx_get_version`.
    """
    major, minor = isa
    return major < 7 or not driver.cuda or driver.cuda >= (major + 4, minor + (major == 8 and minor > 5))


def _finding(job: GpuJob, driver: Driver, path: str, gpu: Gpu, severity: Severity) -> Finding:
    describe = _describe_gfx if gpu.gfx else _describe_capability
    kind, evidence, fixes = describe(job, driver, path, gpu)
    if severity != "error":
        evidence.append("the job fails only if it runs that file's kernels on that GPU")
    return build_finding(
        "cuda",
        severity,
        f"`{basename(path)}` has no code that runs on a GPU of {kind}",
        map(job.host.evidence, evidence),
        fixes,
        confidence="likely",
        subject=basename(path),
    )


def _describe_capability(job: GpuJob, driver: Driver, path: str, gpu: Gpu) -> tuple[str, list[str], list[Fix]]:
    """Return the kind of an NVIDIA GPU, the evidence that the file has no code for it, and the fixes."""
    code, capability = job.code[path], dotted(gpu.capability)
    has = [f"sm_{each}" for each in sorted(code.cubins, key=_number)]
    has += [f"PTX for compute_{each}" for each in code.ptx]
    evidence = [
        f"`{path}` has {', '.join([*has, *code.gfx])}",
        f"the GPU is `{gpu.name}`, of compute capability {capability}",
    ]
    if isa := next((isa for each, isa in code.ptx.items() if _target_fits(each, gpu.capability, True)), None):
        too_new = f"the PTX has version {dotted(isa)}, too new for a driver of CUDA {dotted(driver.cuda)}"
        evidence.append("CUDA_DISABLE_PTX_JIT=1 rules the PTX out" if _supports_ptx(driver, isa) else too_new)
    target = f"sm_{capability.replace('.', '')}"
    flags = f"`nvcc -arch={target}`, or TORCH_CUDA_ARCH_LIST={capability} for torch and its extensions"
    return f"compute capability {capability}", evidence, [Fix(f"install a build for {target}, or compile one: {flags}")]


def _describe_gfx(job: GpuJob, driver: Driver, path: str, gpu: Gpu) -> tuple[str, list[str], list[Fix]]:
    """Return the kind of an AMD GPU, the evidence that the file has no code for it, and the fixes."""
    code, target, fixes = job.code[path], gfx.processor(gpu.gfx), []
    has = ", ".join(code.gfx) or "code for CUDA only"
    evidence = [f"`{path}` has {has}", f"the GPU is `{gpu.name}`, of target {gpu.gfx}"]
    if gfx.OVERRIDE in job.env and driver.hardware and target not in driver.hardware:
        evidence.append(_override_evidence(job, driver))
        target = driver.hardware[0]
        if any(gfx.runs_on(each, target) for each in code.gfx):
            return f"target {gpu.gfx}", evidence, _unset_override(job)
    if target in map(gfx.processor, code.gfx):
        fixes.append(Fix("if the code differs only in `xnack`, set HSA_XNACK to match: 1 for `xnack+`, 0 for `xnack-`"))
    elif version := gfx.override_for(target, code.gfx):
        fixes.append(Fix(f"try `{gfx.OVERRIDE}={version}`, with which this GPU usually runs that file's code"))
    flags = f"`hipcc --offload-arch={target}`, or PYTORCH_ROCM_ARCH={target} for torch and its extensions"
    return f"target {gpu.gfx}", evidence, [*fixes, Fix(f"install a build for {target}, or compile one: {flags}")]


def _check_override(job: GpuJob, driver: Driver) -> Finding | None:
    """Return a finding if the runtime claims a target from another generation than any of the host's GPUs."""
    claimed = next((gpu.gfx for gpu in driver.gpus if gpu.gfx), None)
    if gfx.OVERRIDE not in job.env or not claimed or not driver.hardware:
        return None
    if gfx.generation(claimed) in map(gfx.generation, driver.hardware):
        return None
    return build_finding(
        "cuda",
        "warning",
        f"{gfx.OVERRIDE} makes the job run code for {gfx.processor(claimed)} on a GPU of another generation",
        [job.host.evidence(_override_evidence(job, driver))],
        _unset_override(job),
        subject=gfx.OVERRIDE,
    )


def _override_evidence(job: GpuJob, driver: Driver) -> str:
    return f"the ranks have `{gfx.OVERRIDE}={job.env[gfx.OVERRIDE]}`, and the hardware is {', '.join(driver.hardware)}"


def _unset_override(job: GpuJob) -> list[Fix]:
    return [
        *fix_by_unsetting(job.host, f"unset {gfx.OVERRIDE}", [gfx.OVERRIDE]),
        Fix(f"remove {gfx.OVERRIDE} from the script, module or image that sets it"),
    ]

"""The job's torch is built for the CPU only, or its software is built for another vendor's GPUs.

You will have seen:

    AssertionError: Torch not compiled with CUDA enabled
    RuntimeError: Distributed package doesn't have NCCL built in
    RuntimeError: Found no NVIDIA driver on your system

One version of torch comes in separate builds for the CPU, for CUDA and for ROCm. Installing another package often
replaces one with another. The build is recognised by the libraries that `import torch` loads, so this needs no GPU.

    pip install torch    # before, on a host with AMD GPUs: PyPI has the build for CUDA
    pip install torch --index-url https://download.pytorch.org/whl/rocm6.4    # after

The finding is an error if the job certainly uses a GPU. It is a warning if the host has GPUs and the job would fall
back to the CPU. A job that imports a package which redirects `torch.cuda` to another accelerator is not examined.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.containers import container_hides_gpus
from rankdoctor.analysis.gpu.job import GpuJob, gpu_jobs
from rankdoctor.data.cuda import Stack, cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.INITIALISE
EXPLAINS = ("no-visible-gpu", "too-few-gpus")


def judge(context: JobContext) -> Iterator[Outcome]:
    for job in gpu_jobs(context):
        if job.is_cpu_only:
            continue
        if path := _cpu_torch(job):
            if job.required_by or (job.uses and _installed_stack(job)):
                yield _cpu_finding(job, path)
        elif (
            (built := job.framework or job.runtime)
            and (installed := _installed_stack(job))
            and installed is not job.stack
            # A workstation whose NVIDIA GPUs are hidden or have failed may still show the AMD GPU in its processor.
            and not (installed is cuda().amd and (job.driver_library or container_hides_gpus(job.host)))
            and (job.reliance != "maybe" or job.uses)
        ):
            yield _vendor_finding(job, built[1].path, installed)


def _cpu_torch(job: GpuJob) -> str | None:
    """Return the main library of the job's torch, if that has no support for GPUs."""
    python, found = job.facts.python, job.library(r"libtorch_cpu\.so")
    if not python or not found or job.library(r"libtorch_(cuda|hip)") or any(load.faults for load in job.facts.loads):
        return None
    return None if python.packages.keys() & cuda().redirects.packages else found[1].path


def _installed_stack(job: GpuJob) -> Stack | None:
    """Return the stack of the GPUs that the ranks' host has, if that host was seen and has any."""
    if job.host.group.modelled:
        return None
    if job.facts.gpus:
        return job.stack
    if job.facts.other_gpus:
        return cuda().nvidia if job.stack is cuda().amd else cuda().amd
    return None


def _cpu_finding(job: GpuJob, path: str) -> Finding:
    host, installed = job.host, _installed_stack(job)
    evidence = [host.evidence(f"`import torch` loads `{path}`, and none of torch's libraries for GPUs")]
    if installed:
        evidence.append(host.evidence(f"the host has {installed.vendor} GPUs"))
    evidence.append(job.required_by or host.evidence("may fall back to the CPU", job.uses[0].place))
    platform = installed.platform if installed else "CUDA or ROCm, whichever the job's GPUs need"
    finding = build_finding(
        "cuda",
        "error" if job.required_by else "warning",
        "the job's torch is built for the CPU only, so it cannot use a GPU",
        evidence,
        [Fix(f"install torch's build for {platform} (pytorch.org/get-started), or use an environment that has it")],
        confidence="confirmed",
        subject="torch",
    )
    return host.report(finding)


def _vendor_finding(job: GpuJob, path: str, installed: Stack) -> Finding:
    host, name = job.host, basename(path)
    what = "torch" if name.startswith("libtorch") else "software"
    finding = build_finding(
        "cuda",
        "error" if job.reliance == "certain" else "warning",
        f"the job's {what} is built for {job.stack.platform}, and the host's GPUs are {installed.vendor}'s",
        [
            host.evidence(f"the job loads `{path}`"),
            host.evidence(f"the host shows GPUs of {installed.vendor}, and none of {job.stack.vendor}"),
            *job.reliance_evidence,
        ],
        [Fix(f"use a build of the job's {what} for {installed.platform}")],
        subject="torch" if what == "torch" else name,
    )
    return host.report(finding)

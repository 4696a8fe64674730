"""A job that has CUDA libraries sees no GPU, where there should be one.

You will have seen:

    RuntimeError: No CUDA GPUs are available

There are four usual causes. CUDA_VISIBLE_DEVICES names no GPU that the host has, the step was given no GPU, a container
has the devices but not the driver's library, or one host of the launch has lost its GPUs.

    CUDA_VISIBLE_DEVICES=1 python train.py    # before, on a host with one GPU
    CUDA_VISIBLE_DEVICES=0 python train.py    # after

If no host shows any sign of a GPU, each is assumed to be a login node and is listed as not checked. An empty
CUDA_VISIBLE_DEVICES is assumed to be deliberate, unless the job's code certainly uses a GPU.
"""

from collections.abc import Iterator

from rankdoctor.analysis.containers import container_hides_gpus, container_resource_fixes
from rankdoctor.analysis.gpu.driver import NO_DEVICE, is_mismatched
from rankdoctor.analysis.gpu.job import VISIBLE, GpuJob, drivers, on_hardware
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import counted

STAGE = Stage.INITIALISE

_SCHEDULED = {"SLURM_STEP_ID", "KUBERNETES_SERVICE_HOST"}
"""A host that has one of these variables is not a login node."""


def judge(context: JobContext) -> Iterator[Outcome]:
    peers = {job.host.group: job.host.name for job, driver in drivers(context) if driver.gpus}
    for job in on_hardware(context):
        driver = job.driver
        no_gpus = (
            driver is not None and driver.result in (0, NO_DEVICE) and not driver.gpus and not is_mismatched(driver)
        )
        if (no_gpus or not job.libcuda) and (job.has_cuda or job.host.is_idle) and job.reliance != "cpu":
            yield from _judge(job, peers.get(job.host.group))


def _judge(job: GpuJob, peer: str | None) -> Iterator[Outcome]:
    """Report why the ranks see no GPU. `peer` is a host on which the same job does see one."""
    host, driver, device_files = job.host, job.driver, job.facts.gpus
    masked = driver is not None and driver.unmasked > 0
    if driver and masked:
        set_by_job = job.facts.python and job.facts.python.sets_visible is not False
        by = ", as the job's own code sets it" if set_by_job else ""
        title = f"{VISIBLE} hides every GPU"
        seen = f"it is `{job.visible}`{by}; without it the driver has {counted(driver.unmasked, 'GPU')}"
        advice = f"set {VISIBLE} to GPUs that are yours, counting from 0, or leave it to the scheduler"
    elif (
        not device_files
        and not peer
        and not (container_hides_gpus(host) and job.has_cuda)
        and not (job.required_by and _SCHEDULED & job.env.keys())
    ):
        yield host.unchecked("GPUs and their driver", "this host shows no GPU, as is usual on a login node", False)
        return
    elif driver:
        title, seen = "the ranks see no GPU", f"`{driver.path}` finds no device"
        advice = "ask the scheduler or container runtime for GPUs (`--gres=gpu:N`, `--gpus`), or see `nvidia-smi` there"
    elif device_files and any(fault.name == "libcuda.so.1" for load in job.facts.loads for fault in load.faults):
        return  # the library rules report this, and look for a copy
    else:
        title, seen = "the ranks have no GPU driver", "the loader finds no `libcuda.so.1`"
        advice = "install the NVIDIA driver there; give a container the host's (`--gpus all`, `--nv`)"
    signs, fixes = [], []
    if not masked:
        if device_files:
            signs.append(f"the host has {counted(device_files, 'GPU device')} in /dev")
        elif container_hides_gpus(host):
            signs.append("the host has GPU devices outside the container")
        if peer:
            signs.append(f"the same job sees GPUs on {peer}")
        fixes = container_resource_fixes(host, "gpus", "give the container the host's GPUs")
    # A scheduler's CPU job on a GPU node looks just like this.
    may_be_cpu_job = driver is not None and job.reliance == "maybe" and not (job.uses or peer or masked)
    finding = build_finding(
        "cuda",
        "error" if job.required_by else "note" if may_be_cpu_job else "warning",
        title,
        [*map(host.evidence, [seen, *signs]), *job.reliance_evidence],
        [*fixes, Fix(advice)],
        confidence="confirmed",
        subject=VISIBLE if masked else "libcuda.so.1",
        retry="without-hosts" if peer and not masked else "no",
    )
    yield host.report(finding)

"""A job that has GPU libraries sees no GPU, where there should be one.

You will have seen:

    RuntimeError: No CUDA GPUs are available
    RuntimeError: No HIP GPUs are available

There are four usual causes. CUDA_VISIBLE_DEVICES names no GPU that the host has, the step was given no GPU, a container
has the devices but not the driver's library, or one host of the launch has lost its GPUs. For AMD's GPUs, the ranks
must also be able to open `/dev/kfd` and a render node in `/dev/dri`, which usually takes the group `render`.

    CUDA_VISIBLE_DEVICES=1 python train.py    # before, on a host with one GPU
    CUDA_VISIBLE_DEVICES=0 python train.py    # after

If no host shows any sign of a GPU, each is assumed to be a login node and is listed as not checked. An empty
CUDA_VISIBLE_DEVICES is assumed to be deliberate, unless the job's code certainly uses a GPU.

`torchrun --nproc-per-node gpu` cannot start without a GPU, so a host that may be a login node makes the check
incomplete. It is an error if the host belongs to a scheduler's job, or if the launch reaches other hosts.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.containers import (
    amd_device_fixes,
    container_hides_gpus,
    container_of,
    container_resource_fixes,
)
from rankdoctor.analysis.gpu.driver import NO_DEVICE, is_mismatched
from rankdoctor.analysis.gpu.gfx import OVERRIDE
from rankdoctor.analysis.gpu.job import GpuJob, drivers, on_hardware
from rankdoctor.analysis.gpu.masks import describe_masks
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage, per_group
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix, Severity
from rankdoctor.text.wording import counted

STAGE = Stage.INITIALISE

_SCHEDULED = {"SLURM_STEP_ID", "KUBERNETES_SERVICE_HOST"}
"""A host that has one of these variables is not a login node."""
_IN_A_JOB = {"SLURMD_NODENAME", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"}


def judge(context: JobContext) -> Iterator[Outcome]:
    peers = {job.host.group: job.host.name for job, driver in drivers(context) if driver.gpus}
    for job in on_hardware(context):
        driver = job.driver
        no_gpus = (
            driver is not None and driver.result in (0, NO_DEVICE) and not driver.gpus and not is_mismatched(driver)
        )
        if (no_gpus or not job.driver_library) and (job.has_gpu_code or job.host.is_idle) and job.reliance != "cpu":
            yield from _judge(job, peers.get(job.host.group))


def _judge(job: GpuJob, peer: str | None) -> Iterator[Outcome]:
    """Report why the ranks see no GPU. `peer` is a host on which the same job does see one."""
    host, driver, device_files = job.host, job.driver, job.facts.gpus
    masked = driver is not None and driver.unmasked > 0
    subject, fixes = job.stack.driver, []
    if driver and masked:
        masks = job.masks_of(host.view.ranks[0])
        subject = next(reversed(masks))
        set_by_job = job.facts.python and job.facts.python.sets_visible is not False
        by = ", as the job's own code sets it" if set_by_job else ""
        title = f"{subject} hides every GPU"
        values = f"it is `{job.visible}`" if len(masks) == 1 else f"the ranks have {describe_masks(masks)}"
        seen = f"{values}{by}; with no mask the driver has {counted(driver.unmasked, 'GPU')}"
        advice = f"set {subject} to GPUs that are yours, counting from 0, or leave it to the scheduler"
    elif job.facts.other_gpus and not (device_files or peer or job.has_gpu_code):
        yield host.unchecked("GPUs and their driver", "the command loads no runtime for this host's GPUs", False)
        return
    elif not (device_files or peer or (container_hides_gpus(host) and job.has_gpu_code) or _is_compute_node(job)):
        why = "this host shows no GPU, as is usual on a login node"
        if job.launcher_needs_gpu:
            why += "; `torchrun --nproc-per-node gpu` cannot start here"
        yield host.unchecked("GPUs and their driver", why, job.launcher_needs_gpu)
        return
    elif driver and driver.closed and device_files:
        subject = next(iter(driver.closed))
        title = f"the ranks cannot open `{subject}`, so they see no GPU"
        seen = "; ".join(f"`{path}` {why}" for path, why in driver.closed.items())
        advice = "have the user added to the group of `/dev/kfd` and `/dev/dri/renderD*`; in Docker, use `--group-add`"
        if not any("group" in why for why in driver.closed.values()):
            advice = "ask the scheduler for GPUs, and give a container `/dev/kfd` and `/dev/dri`"
            fixes = amd_device_fixes(host, "give the container the host's GPUs")
    elif driver:
        title, seen, advice = "the ranks see no GPU", f"`{driver.path}` finds no device", job.stack.if_no_device
        override = job.env.get(OVERRIDE) if job.stack is cuda().amd else None
        if override is not None and not re.fullmatch(r"\s*\d+\.\d+\.\d+", override):
            advice = f"unset {OVERRIDE}, or write it as three numbers, such as `10.3.0`; ROCm rejects `{override}`"
    elif job.stack is cuda().amd:
        return  # the library rules report the missing runtime
    elif device_files and any(fault.name == "libcuda.so.1" for load in job.facts.loads for fault in load.faults):
        return  # the library rules report this, and look for a copy
    else:
        title, seen = "the ranks have no GPU driver", "the loader finds no `libcuda.so.1`"
        advice = "install the NVIDIA driver there; give a container the host's (`--gpus all`, `--nv`)"
    signs = []
    if not masked:
        if device_files:
            signs.append(f"the host has {counted(device_files, 'GPU device')}")
        elif container_hides_gpus(host):
            signs.append("the host has GPU devices outside the container")
        if peer:
            signs.append(f"the same job sees GPUs on {peer}")
        if job.stack is cuda().nvidia:
            fixes = container_resource_fixes(host, "gpus", "give the container the host's GPUs")
    # A scheduler's CPU job on a GPU node looks just like this.
    may_be_cpu_job = (
        driver is not None and job.reliance == "maybe" and not (job.uses or peer or masked or driver.closed)
    )
    severity: Severity = "note" if may_be_cpu_job else "warning"
    if job.required_by or (driver and subject in driver.closed and job.reliance == "certain"):
        severity = "error"
    finding = build_finding(
        "cuda",
        severity,
        title,
        [*map(host.evidence, [seen, *signs]), *job.reliance_evidence],
        [*fixes, Fix(advice)],
        confidence="confirmed",
        subject=subject,
        retry="without-hosts" if peer and not masked else "no",
    )
    yield host.report(finding)


def _is_compute_node(job: GpuJob) -> bool:
    """Return whether a job that needs a GPU was seen on a host that cannot be a login node."""
    if job.launcher_needs_gpu and (_IN_A_JOB & job.env.keys() or _reaches_other_hosts(job.host)):
        return True
    return bool(job.required_by and _SCHEDULED & job.env.keys())


@per_group
def _reaches_other_hosts(host: HostContext) -> bool:
    if container_of(host):  # A container has a host name of its own.
        return False
    return any(each.name != host.context.shell.host for each in host.context.hosts_of_launch(host.group.launch))

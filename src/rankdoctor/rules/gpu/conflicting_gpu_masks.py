"""Two variables select a rank's AMD GPUs, and together they do not select what either names.

You will have seen:

    RuntimeError: No HIP GPUs are available
    RuntimeError: HIP_VISIBLE_DEVICES contains more devices than ROCR_VISIBLE_DEVICES

ROCm applies ROCR_VISIBLE_DEVICES first, and numbers the GPUs that remain from 0. HIP_VISIBLE_DEVICES then selects among
those, or CUDA_VISIBLE_DEVICES does if that is not set. Slurm often sets ROCR_VISIBLE_DEVICES itself.

    ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=2,3 python train.py    # before: no GPU is left
    ROCR_VISIBLE_DEVICES=2,3 python train.py                            # after

The finding is an error if a rank that certainly needs a GPU is left with none. It is a warning if a rank loses only
some, or if it sees more GPUs than a variable that has no effect names: CUDA_VISIBLE_DEVICES beside HIP_VISIBLE_DEVICES,
or GPU_DEVICE_ORDINAL. In a job file, CUDA_VISIBLE_DEVICES counts only if the job is seen to load HIP.
"""

from collections.abc import Iterator, Mapping

from rankdoctor.analysis.gpu.driver import fix_by_unsetting
from rankdoctor.analysis.gpu.job import GpuJob, gpu_jobs
from rankdoctor.analysis.gpu.masks import combine, describe_masks, mask_entries, masks_in_effect
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import counted

STAGE = Stage.INITIALISE
READS = "both"
EXPLAINS = ("no-visible-gpu", "too-few-gpus")
_HIP = "HIP_VISIBLE_DEVICES"


def judge(context: JobContext) -> Iterator[Outcome]:
    amd = cuda().amd
    for job in gpu_jobs(context):
        # A job file seldom shows which libraries its job loads, but only AMD's GPUs have a use for this variable.
        is_amd = job.stack is amd or (context.model and not job.links_gpu and _HIP in job.env)
        if not is_amd or job.has_skipped_setup:
            continue
        settings = [job.mask_variables(rank, amd) for rank in job.host.view.ranks]
        known = [each for each in settings if UNKNOWN not in "".join(each.values())]
        # The rank that is left with the fewest GPUs shows the fault best.
        known.sort(key=lambda each: len(combine(masks_in_effect(amd, each)) or ""))
        findings = (check(job, each) for check in (_check_layers, _check_ignored) for each in known)
        if finding := next(filter(None, findings), None):
            yield job.host.report(finding)


def _check_layers(job: GpuJob, settings: Mapping[str, str]) -> Finding | None:
    """Return a finding if the second mask names a GPU that the first has not left."""
    masks = masks_in_effect(cuda().amd, settings)
    if len(masks) < 2:
        return None
    (outer_name, outer), (inner_name, inner) = masks.items()
    available, named, left = (len(set(mask_entries(each))) for each in (outer, inner, combine(masks) or ""))
    title = f"{outer_name} and {inner_name} together hide {'some of the GPUs that they name' if left else 'every GPU'}"
    if left >= min(available, named):
        if not (job.framework and inner_name == _HIP and named > available > 0):
            return None
        title = f"{inner_name} names more GPUs than {outer_name}, which recent releases of torch reject"
    needed = not left and bool(job.required_by or job.links_gpu_itself)
    unset = [name for name in cuda().amd.masks[1] if name in settings]
    from_outside = not job.host.context.model and not (job.facts.python and job.facts.python.sets_visible)
    return build_finding(
        "gpu-assignment",
        "error" if needed else "warning",
        title,
        [
            job.host.evidence(f"a rank has {describe_masks(masks)}"),
            job.host.evidence(
                f"{outer_name} leaves {counted(available, 'GPU')}, which {inner_name} must count from 0, "
                f"so the rank sees {left or 'none'}"
            ),
            *([job.required_by] if needed and job.required_by else []),
        ],
        [
            *(fix_by_unsetting(job.host, f"leave the choice of GPUs to {outer_name}", unset) if from_outside else ()),
            Fix(f"unset {inner_name}, or count in it from 0"),
        ],
        subject=inner_name,
        at=inner if job.host.context.model else None,
    )


def _check_ignored(job: GpuJob, settings: Mapping[str, str]) -> Finding | None:
    """Return a finding if the rank sees more GPUs than a variable that the runtime does not obey names."""
    masks, driver = masks_in_effect(cuda().amd, settings), job.driver
    if not driver:
        return None
    mask = combine(masks)
    seen = len(driver.gpus) if mask is None else min(len(mask_entries(mask)), len(driver.gpus))
    for name, value in settings.items():
        if name not in masks and 0 < len(mask_entries(value)) < seen:
            evidence = [f"a rank has {describe_masks(settings)}", f"it sees {counted(seen, 'GPU')}"]
            return build_finding(
                "gpu-assignment",
                "warning",
                f"{name} does not limit the GPUs that the ranks see",
                map(job.host.evidence, evidence),
                [Fix(f"select the GPUs with HIP_VISIBLE_DEVICES instead of {name}")],
                subject=name,
            )
    return None

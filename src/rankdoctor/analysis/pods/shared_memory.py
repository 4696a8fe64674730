"""The `/dev/shm` that a job file gives its containers, for `scarce-shared-memory`."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.pods.manifests import containers
from rankdoctor.analysis.resources import MIB, format_size
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import word_edits
from rankdoctor.launch.containers.docker import Docker
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Finding, Fix, Severity

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container

_SHM = "/dev/shm"
_GENERAL_PURPOSE_KINDS = ("Pod", "Deployment", "StatefulSet", "Job", "CronJob")
_SHARES_MEMORY = re.compile(
    r"(?i)nccl|python|\.py\b|torch|tensor|llm|sglang|triton|(?<![a-z])(jax|nemo|mpi|train|infer|serv)"
)
"""Signs, in a container's name, command or variables, that it needs shared memory.

A burn-in or a placeholder has GPUs too, but needs none.
"""
_SERVERS = re.compile(r"(?i)nccl|llm|sglang|triton")
"""The images whose own entry point uses several GPUs together."""
_IDLES = re.compile(r"\b(sleep inf|tail -f /dev/null)")
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "m": 0.001}


def without_shared_memory(context: JobContext) -> Iterator[Finding]:
    yield from _under_docker(context)
    for resource, role in containers(context):
        if not role.gpu_limit or role.gpus == 0 or resource.partial or role not in resource.roles:
            continue
        mount = next((each for each in role.mounted if each["mountPath"].value.rstrip("/") == _SHM), None)
        directory = (role.volumes.get(mount["name"].value) or mount)["emptyDir"] if mount else None
        is_off = any(each.name == "NCCL_SHM_DISABLE" and each.value == "1" for each in role.settings)
        may_need = resource.kind not in _GENERAL_PURPOSE_KINDS or _shows_need(role)
        severity: Severity = "warning" if may_need and role.gpus != 1 and not is_off else "note"
        wanted = limits().shared_memory_per_rank.least * MIB * max(role.gpus or 0, 2)
        need = f"NCCL and data loaders may need over {format_size(wanted)}"
        if not any(each.target in (_SHM, "/dev") or not each.target.startswith("/") for each in role.mounts):
            title, place = f"{role.name} has GPUs, and only the default `/dev/shm`", role.gpu_limit.label
            why, fix = f"a container gets 64 MiB unless a volume is mounted there; {need}", _mount_fix(role)
        elif directory and not directory["medium"].text:
            title, place = f"the `/dev/shm` of {role.name} is on disk", directory.label
            why, fix = "an `emptyDir` is in memory only with `medium: Memory`", Fix("add `medium: Memory`")
            if directory.span.text == "{}":
                fix = Fix(fix.title, edits=(directory.span.edit('{"medium": "Memory"}'),))
        elif directory and (most := _bytes(directory["sizeLimit"].value)) and most < wanted:
            title, place = f"the `/dev/shm` of {role.name} is small", directory["sizeLimit"].span
            why, fix = f"it holds {format_size(int(most))}; {need}", Fix("raise `sizeLimit`, or leave it out")
        else:
            continue
        yield build_finding("resources", severity, title, [why], [fix], subject=_SHM, at=place)


def _shows_need(role: "Container") -> bool:
    """Return whether the container runs something that shares memory. A framework's image alone may just idle."""
    text = role.node.span.text
    command = " ".join([*(role.command or ()), *(role.args or ())])
    if _IDLES.search(command) and not re.search(r"python|torchrun|mpirun|vllm serve", command):
        return False
    return bool(_SERVERS.search(text) or _SHARES_MEMORY.search(text.replace(role.node["image"].value, "")))


def _under_docker(context: JobContext) -> Iterator[Finding]:
    for group in context.job.groups:
        for launcher, _ in group.each(Docker):
            inside = group.launchers[group.launchers.index(launcher) :]
            if not (launcher.container and launcher.container.gpus and any(each.convention for each in inside)):
                continue
            own = " ".join(launcher.words[: -len(launcher.children[0].words)])
            if (
                not re.search(r"--shm-size|--ipc|--pod|/dev/shm|/dev:", own)
                and f" {UNKNOWN} " not in own
                and not launcher.unknown
            ):
                title = "the container has GPUs and several ranks, and only the default `/dev/shm`"
                why = "a container gets 64 MiB unless it asks for more; NCCL and data loaders may need far more"
                at = launcher.words.index("run") + 1
                fix = Fix(
                    "give it more shared memory",
                    edits=word_edits(launcher.words, [*launcher.words[:at], "--shm-size=8g", *launcher.words[at:]]),
                )
                finding = build_finding("resources", "warning", title, [why], [fix], subject=_SHM, at=launcher.words[0])
                yield attach_to_line(context, group, finding)


def _bytes(quantity: str) -> float | None:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)([a-zA-Z]*)", quantity)
    return float(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else None


def _mount_fix(role: "Container") -> Fix:
    from rankdoctor.jobfiles.kubernetes.edits import with_item

    name = "shm" if "shm" not in role.volumes else "dev-shm"
    mount = with_item(role.node, "volumeMounts", {"name": name, "mountPath": _SHM})
    volume = with_item(role.pod, "volumes", {"name": name, "emptyDir": {"medium": "Memory"}})
    title = "mount an `emptyDir` with `medium: Memory` there; its contents count against the memory limit"
    return Fix(title, edits=(*mount, *volume) if mount and volume else ())

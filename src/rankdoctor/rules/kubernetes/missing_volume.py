"""A container mounts a volume that its pod does not have.

You will have seen:

    spec.containers[0].volumeMounts[0].name: Not found: "shm"

An operator accepts such a job, and then cannot create its pods: the message is only in the job's events. Each pod
template needs its own `volumes`.

    volumeMounts: [{name: shm, mountPath: /dev/shm}]
    volumes: [{name: dshm, emptyDir: {medium: Memory}}]    # before
    volumes: [{name: shm, emptyDir: {medium: Memory}}]     # after

Patches and runtimes, which something else completes, are left alone. A webhook that adds the volume is not seen.
"""

from collections.abc import Iterator

from rankdoctor.analysis.pods.manifests import containers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.REACH
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for resource, container in containers(context):
        names = [each["name"] for each in container.mounted]
        if resource.partial or any(set(name) & set("${") for name in container.volumes):
            continue
        for name in names:
            if name.value in container.volumes or set(name.value) & set("${") or not name:
                continue
            own = [key for key, volume in container.volumes.items() if volume]
            used = {m["name"].value for each in resource.containers if each.pod is container.pod for m in each.mounted}
            spare = [each for each in own if each not in used]
            fixes = [Fix(f"mount `{each}`", edits=(name.span.edit(f'"{each}"'),)) for each in spare[:1]]
            yield build_finding(
                "job-file",
                "error",
                f"{container.name} mounts `{name.value}`, which is not among its pod's volumes",
                [container.pod["volumes"].label.evidence(f"has {listed(own)}" if own else "has no `volumes`")],
                [*fixes * (len(spare) == 1), Fix(f"add `{name.value}` to the pod's `volumes`")],
                subject=name.value,
                at=name.span,
            )

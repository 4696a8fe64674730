"""A container mounts a volume that its pod does not have.

You will have seen:

    spec.containers[0].volumeMounts[0].name: Not found: "shm"

An operator accepts such a job, but then cannot create its pods, and the message appears only in the job's events. Each
pod template needs its own `volumes`.

    volumeMounts: [{name: shm, mountPath: /dev/shm}]
    volumes: [{name: dshm, emptyDir: {medium: Memory}}]    # before
    volumes: [{name: shm, emptyDir: {medium: Memory}}]     # after

Patches and runtimes are not checked, because something else completes them. A volume that a webhook adds is not seen.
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
            defined = [key for key, volume in container.volumes.items() if volume]
            used = {
                mount["name"].value
                for each in resource.containers
                if each.pod is container.pod
                for mount in each.mounted
            }
            unused = [each for each in defined if each not in used]
            fixes = []
            if len(unused) == 1:
                fixes.append(Fix(f"mount `{unused[0]}`", edits=(name.span.edit(f'"{unused[0]}"'),)))
            yield build_finding(
                "job-file",
                "error",
                f"{container.name} mounts `{name.value}`, which is not among its pod's volumes",
                [container.pod["volumes"].label.evidence(f"has {listed(defined)}" if defined else "has no `volumes`")],
                [*fixes, Fix(f"add `{name.value}` to the pod's `volumes`")],
                subject=name.value,
                at=name.span,
            )

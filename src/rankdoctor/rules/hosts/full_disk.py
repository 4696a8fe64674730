"""The disk under the working directory or the temporary directory is full.

You will have seen one of:

    OSError: [Errno 28] No space left on device
    PytorchStreamWriter failed writing file data/0: file write failed

Launchers, compilers and data loaders write to the temporary directory as a job starts. Checkpoints often go to the
working directory hours later. A disk counts as full if it has no free inodes, or if its free space is both under 64 MiB
and under a tenth of its size. Quotas are not checked.

    python train.py                      # before
    TMPDIR=/var/tmp python train.py      # after

It is a warning, because the job may never write there. A directory that the ranks cannot write to is not checked.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.resources import MIB, format_size, hosts_with_resources
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.model.resources import Resources, Space

STAGE = Stage.RUN


def judge(context: JobContext) -> Iterator[Outcome]:
    for host, resources in hosts_with_resources(context):
        for role, space in _directories_in_use(resources):
            if not space.total:
                why = space.error or "its file system does not report its size"
                yield host.unchecked(f"free space in the {role} directory", why, required=False)
            elif _is_full(space):
                yield host.report(_finding(host, role, space))
            else:
                yield host.passed("free disk space")


def _directories_in_use(resources: Resources) -> list[tuple[str, Space]]:
    """Return the role and the free space of each directory that the job may write to."""
    directories = []
    if resources.working.writable or resources.working.error:
        directories.append(("working", resources.working))
    # Python uses the first temporary directory that it can write to.
    return directories + [("temporary", each) for each in resources.temporary if each.writable][:1]


def _is_full(space: Space) -> bool:
    return not space.inodes or space.free < min(limits().disk.least * MIB, space.total / 10)


def _finding(host: HostContext, role: str, space: Space) -> Finding:
    detail = f"{format_size(space.free)} of {format_size(space.total)} free" if space.inodes else "no inodes left"
    fixes = []
    if role == "temporary":
        for path in host.context.cached(_directories_with_space)[:1]:
            fixes += fix_by_setting(host, f"put temporary files in `{path}`", {"TMPDIR": path})
    return build_finding(
        "resources",
        "warning",
        f"the disk under the {role} directory is full",
        [host.evidence(f"`{space.path}` has {detail}")],
        [*fixes, Fix("free some space there")],
        confidence="confirmed",
        subject=f"{role} directory",
        retry="without-hosts" if host.context.cached(_some_host_has_space) else "no",
    )


def _some_host_has_space(context: JobContext) -> bool:
    return any(
        not any(_is_full(space) for _, space in _directories_in_use(resources))
        for _, resources in hosts_with_resources(context)
    )


def _directories_with_space(context: JobContext) -> list[str]:
    """Return the writable directories that have free space on every host."""

    def usable(resources: Resources) -> list[str]:
        return [
            each.path
            for each in (*resources.temporary, resources.working)
            if each.writable and each.total and not _is_full(each)
        ]

    everywhere = [usable(resources) for _, resources in hosts_with_resources(context)]
    return [path for path in everywhere[0] if all(path in paths for paths in everywhere)]

"""The disk under the working directory or the temporary directory is full.

You will have seen one of:

    OSError: [Errno 28] No space left on device
    PytorchStreamWriter failed writing file data/0: file write failed

Launchers, compilers and data loaders write to the temporary directory as a job starts, and checkpoints often go to the
working directory, hours later. Full means no inodes, or under 64 MiB and under a tenth of the whole. Quotas are not
read.

    python train.py                      # before
    TMPDIR=/var/tmp python train.py      # after

It is a warning, since a job need not write there. A directory that the ranks cannot write to anyway is passed over.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import assigned
from rankdoctor.analysis.resources import MIB, rooms, size
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.model.resources import Resources, Space

STAGE = Stage.RUN


def judge(context: JobContext) -> Iterator[Outcome]:
    for host, room in rooms(context):
        for role, space in _written(room):
            if not space.total:
                why = space.error or "its file system gives no figures"
                yield host.unchecked(f"free space in the {role} directory", why, required=False)
            elif _is_full(space):
                yield host.report(_finding(host, role, space))
            else:
                yield host.passed("free disk space")


def _written(room: Resources) -> list[tuple[str, Space]]:
    """Python passes over a temporary directory that it cannot write to."""
    temporary = [("temporary", each) for each in room.temporary if each.writable][:1]
    return [("working", room.working)] * bool(room.working.writable or room.working.error) + temporary


def _is_full(space: Space) -> bool:
    return not space.inodes or space.free < min(limits().disk.least * MIB, space.total / 10)


def _finding(host: HostContext, role: str, space: Space) -> Finding:
    seen = f"{size(space.free)} of {size(space.total)} free" if space.inodes else "no inodes left"
    fixes = []
    if role == "temporary":
        for path in host.context.cached(_roomy)[:1]:
            fixes += assigned(host, f"put temporary files in `{path}`", {"TMPDIR": path})
    return build_finding(
        "resources",
        "warning",
        f"the disk under the {role} directory is full",
        [host.evidence(f"`{space.path}` has {seen}")],
        [*fixes, Fix("make room there")],
        confidence="confirmed",
        subject=f"{role} directory",
        retry="without-hosts" if host.context.cached(_some_have_room) else "no",
    )


def _some_have_room(context: JobContext) -> bool:
    return any(not any(_is_full(space) for _, space in _written(room)) for _, room in rooms(context))


def _roomy(context: JobContext) -> list[str]:
    """The directories that have room on every host."""

    def of(room: Resources) -> list[str]:
        return [
            each.path for each in (*room.temporary, room.working) if each.writable and each.total and not _is_full(each)
        ]

    everywhere = [of(room) for _, room in rooms(context)]
    return [path for path in everywhere[0] if all(path in paths for paths in everywhere)]

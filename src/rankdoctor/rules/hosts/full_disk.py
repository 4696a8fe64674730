"""The disk under the working directory, the temporary directory or a batch job's output is full.

You will have seen one of:

    OSError: [Errno 28] No space left on device
    PytorchStreamWriter failed writing file data/0: file write failed

Or nothing at all: a batch job that cannot write its log leaves an empty file, and may even end as COMPLETED.

Launchers, compilers and data loaders write to the temporary directory as a job starts. Checkpoints often go to the
working directory hours later. A disk counts as full if it has no free inodes, or if its free space is both under 64 MiB
and under a tenth of its size. A quota counts only if `df` shows it, as it does a project's on Lustre.

    python train.py                      # before
    TMPDIR=/var/tmp python train.py      # after

It is a warning, because the job may never write there. A directory that the ranks cannot write to is not checked. From
a login node, only the directories of a batch job and its output are checked, since the nodes share those.
"""

import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.resources import MIB, format_size, hosts_with_resources
from rankdoctor.data.limits import limits
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.free_space import FreeSpace
from rankdoctor.model.report import Finding, Fix
from rankdoctor.model.resources import Resources, Space

STAGE = Stage.RUN

_NODE_LOCAL = ("/dev", "/tmp", "/var/tmp")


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
    # One host's view of a shared file system is enough.
    for host in {host.group: host for host in reversed(context.hosts)}.values():
        for sbatch, _ in host.group.each(Sbatch):
            yield from _judge_batch_job(host, sbatch)


def _judge_batch_job(host: HostContext, sbatch: Sbatch) -> Iterator[Outcome]:
    """Judge the directories of the job's output, and on a login node also the one in which the job starts."""
    room, workdir = host.view.facts.room, str(sbatch.workdir)
    if not room or any(launcher.container for launcher in host.group.launchers):
        return
    spaces = []
    if host.group.modelled and _is_under(room.working.path, workdir):
        spaces.append(("working", room.working))
    files = filter(None, map(sbatch.options.value, ("--output", "--error")))
    directories = {posixpath.dirname(posixpath.normpath(posixpath.join(workdir, each))) for each in files}
    if elsewhere := sorted(each for each in directories if not _is_under(each, workdir, *_NODE_LOCAL)):
        question = FreeSpace(tuple(elsewhere))
        yield from host.pending(question)
        spaces += [("output", space) for space in host.view.answer(question) or ()]
    for role, space in spaces:
        if space.writable and space.total and _is_full(space) and not _is_under(space.path, *_NODE_LOCAL):
            yield host.report(_finding(host, role, space))


def _is_under(path: str, *directories: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(directory) for directory in directories)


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
        retry="without-hosts" if role != "output" and host.context.cached(_some_host_has_space) else "no",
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

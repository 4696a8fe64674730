"""A file system that the site requires is not mounted on a host, or does not answer.

You will have seen one of:

    /scratch/alice/data: No such file or directory
    Stale file handle

The site lists these file systems as `required-mounts` in its settings. A mount that failed leaves an empty directory on
the node's own disk, so a job finds no input there, or writes its output where nobody will look.

    sbatch job.sh                    # before
    sbatch --exclude=gpu07 job.sh    # after, until the node is repaired

It is an error when the hosts themselves are checked, with no program, and a warning otherwise, since a job may not use
that file system. Containers are not judged, since they have mounts of their own.
"""

from collections.abc import Iterator

from rankdoctor.data.site import site, site_path
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.inventory import Mounts
from rankdoctor.model.report import Fix

STAGE = Stage.ENTER

_PROBLEMS = {"absent": "does not exist", "unmounted": "is not mounted", "silent": "does not answer"}


def judge(context: JobContext) -> Iterator[Outcome]:
    question = Mounts(site().required_mounts)
    for host in context.hosts if question.paths else ():
        if any(launcher.container for launcher in host.group.launchers):
            continue
        if asks := host.pending(question):
            yield from asks
            continue
        for path, state in (host.view.answer(question) or {}).items():
            if state == "mounted":
                yield host.passed("the site's required mounts")
                continue
            finding = build_finding(
                "resources",
                "error" if host.is_idle else "warning",
                f"`{path}` {_PROBLEMS.get(state, f'cannot be used: {state}')}",
                [f"`{site_path()}` lists it among the required mounts"],
                [Fix("leave those hosts out, and tell the administrators")],
                confidence="confirmed",
                subject=path,
            )
            yield host.report(finding)

"""Open MPI 3 or 4 is installed with hwloc 1.11.2, which has been reported to break it.

That version of hwloc ships with Ubuntu 16.04. Horovod's troubleshooting guide blames it for this error:

    ORTE_ERROR_LOG: Data unpack would read past end of buffer in file grpcomm_direct.c at line 355

The cause is not confirmed. Removing that hwloc and rebuilding Open MPI has fixed the error for some users. Others have
had the same error without hwloc, and builds that differ in zlib produce exactly the same message. See
`mismatched-daemon`.

The finding is a warning if Open MPI loads that hwloc, or if it is installed and a launch fails. If it is only installed
and the launch succeeds, the finding is a note.
"""

from collections.abc import Iterable, Iterator
from posixpath import basename

from rankdoctor.analysis.mpi.builds import builds_question, failed_mpi_launches, has_remote_ranks
from rankdoctor.data.mpi_faults import faults
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.mpi_builds import Build
from rankdoctor.model.report import Evidence, Finding, Fix

STAGE = Stage.LAUNCH


def judge(context: JobContext) -> Iterator[Outcome]:
    for launch in failed_mpi_launches(context):
        survey = launch.breakdown.daemons
        for surveyed in (survey.launcher, *survey.remotes) if survey else ():
            builds = [surveyed.daemon.build if surveyed.daemon else None]
            yield from _judge(launch.group.launch, surveyed.host, builds, surveyed.hwlocs, failed=True)
    for host in filter(_may_apply, context.hosts):
        question = builds_question(host)
        yield from host.pending(question)
        if answer := host.view.answer(question):
            failed = context.probe_results[host.group].breakdown is not None
            builds = [answer.library, answer.daemon]
            yield from _judge(host.group.launch, host.name, builds, answer.hwlocs, failed)


def _may_apply(host: HostContext) -> bool:
    library = host.view.facts.mpi
    if host.group.modelled or not host.view.key:
        return False
    if library and library.family == "openmpi" and library.version.startswith(("3.", "4.")):
        return has_remote_ranks(host) or any("libhwloc.so.5" in path for path in builds_question(host).files)
    launched = host.context.probe_results[host.group].breakdown is None
    return launched and any(
        launcher.kind == "openmpi4" and launcher.is_remote for launcher, _ in host.group.each(MpiLauncher)
    )


def _judge(
    launch: int, host: str, builds: Iterable[Build | None], installed: Iterable[Build], failed: bool
) -> Iterator[Finding]:
    open_mpis = [each for each in builds if each and each.vendor == "Open MPI"]
    for suspect in faults().suspect:
        affected = [each for each in open_mpis if each.version.partition(".")[0] in suspect.series]
        found = (
            each
            for each in (*affected, *installed)
            if each.hwloc == f"external {suspect.hwloc}" or basename(each.hwloc_path) == suspect.file
        )
        if not affected or (copy := next(found, None)) is None:
            continue
        loaded = copy in affected
        user = copy if loaded else affected[0]
        relation = "loads" if loaded else "does not load"
        yield build_finding(
            "mpi",
            "warning" if loaded or failed else "note",
            f"hwloc {suspect.hwloc}, a reported suspect in failed Open MPI launches, is "
            + ("in use" if loaded else "installed"),
            [
                Evidence(f"`{user.path}` (Open MPI {user.version}) {relation} `{copy.hwloc_path}`", host),
                Evidence(
                    "it has been blamed for `Data unpack would read past end of buffer`; the cause is not confirmed"
                ),
            ],
            [Fix("if you see that error and the builds agree, rebuild Open MPI with `--with-hwloc=internal`")],
            confidence="possible",
            subject="hwloc",
            launch=launch,
            hosts=[host],
            retry=None,
        )

"""An MPI launcher and the daemon that it starts on another host are builds that cannot talk to each other.

You will have seen one of these, or only "An ORTE daemon has unexpectedly failed":

    ORTE_ERROR_LOG: Data unpack would read past end of buffer in file grpcomm_direct.c at line 355
    ORTE_ERROR_LOG: Data unpack had inadequate space in file base/plm_base_launch_support.c at line 1213
    tcp_peer_recv_connect_ack: received different version from [[24324,0],1]: 4.0.0 instead of 3.1.4
    orted: Error: unknown option "--tree-spawn"

The first message means that one build has zlib and the other does not. The second comes from different versions of
hwloc, and the last two from different major versions. In the first two cases the version numbers can be equal.

The usual cause is that your shell finds one `mpirun`, for example in a conda environment, while a command sent over ssh
finds the system's `orted`. `-x PATH` does not help, because it applies to the ranks and the daemon starts before them.

    mpirun -H gpu01,gpu02 python train.py                         # before
    mpirun --prefix /opt/openmpi -H gpu01,gpu02 python train.py   # after

Only messages of 4 KB or more are compressed, so builds that differ in zlib can pass a small test. The finding is an
error if a launch as large as your command fails, and a warning if only a larger one does. Many builds that differ do
work together, so a difference is blamed only if it is known to cause the failure that the trial showed.
"""

import re
from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.mpi.builds import (
    FailedMpiLaunch,
    builds_question,
    describe_build,
    describe_exit,
    describe_trait,
    differing_traits,
    failed_mpi_launches,
    same_build_fixes,
)
from rankdoctor.data.mpi_faults import Skew, faults
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.mpi_builds import Build, DaemonSurvey
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked

STAGE = Stage.LAUNCH
EXPLAINS = ("failed-launch",)

_CHECKED = "that the launcher and its daemons are builds that work together"
_SAME_BUILD = "install the same build of the MPI at the same path on every host"
# Under Slurm, Open MPI discards what its daemons print.
_DAEMON_LOST = r"daemon has unexpectedly failed|lost communication"
_MOST_SHOWN = 3


def judge(context: JobContext) -> Iterator[Outcome]:
    for launch in failed_mpi_launches(context):
        if launch.breakdown.daemons:
            yield from _judge_failed_launch(launch, launch.breakdown.daemons)
    for host in context.hosts:
        launcher = next((launcher for launcher, _ in host.group.each(MpiLauncher) if launcher.is_remote), None)
        if launcher and not host.group.modelled and not context.probe_results[host.group].breakdown:
            yield from _judge_successful_launch(host, launcher)


def _judge_failed_launch(launch: FailedMpiLaunch, survey: DaemonSurvey) -> Iterator[Outcome]:
    own = survey.launcher.daemon.build if survey.launcher.daemon else None
    if silent := tuple(each.host for each in (survey.launcher, *survey.remotes) if each.daemon is None):
        yield Unchecked("how the MPI's daemons were built", "the probe did not answer there", silent)
    if own is None:
        return
    hosts: dict[Build, list[str]] = {}
    for each in survey.remotes:
        if each.daemon and each.daemon.state == "loads" and each.daemon.build:
            hosts.setdefault(each.daemon.build, []).append(each.host)
    causes: dict[Skew, dict[Build, list[str]]] = {}
    output = launch.said
    for build, names in hosts.items():
        if skew := _find_skew(launch, output, own, build):
            causes.setdefault(skew, {})[build] = names
    for skew, odd in causes.items():
        yield _finding(launch, survey, skew, own, odd)


def _find_skew(launch: FailedMpiLaunch, output: str, own: Build, theirs: Build) -> Skew | None:
    """Return the known difference between the two builds that explains the failed launch, if any."""
    differing = differing_traits(own, theirs)
    possible = [each for each in faults().skew if each.trait in differing and each.vendor in (None, own.vendor)]
    if launch.small_launch_passed:
        return next((each for each in possible if each.trait == "zlib" and own.zlib), None)
    shown = (each for each in possible if each.says is None or re.search(each.says, output))
    silenced = launch.launcher.starter == "slurm" and re.search(_DAEMON_LOST, output)
    return next(shown, None) or next((each for each in possible if silenced and each.trait == "zlib"), None)


def _finding(
    launch: FailedMpiLaunch, survey: DaemonSurvey, skew: Skew, own: Build, odd: dict[Build, list[str]]
) -> Finding:
    launcher, noop, probe = launch.launcher, launch.breakdown.noop, launch.breakdown.launch
    first = next(iter(odd))
    daemon = basename(first.path)
    by_size = skew.trait == "zlib" and own.zlib
    # The small launch may have failed for another reason. If the probe's launch hung, the small one was not tried.
    certain = not by_size or bool(noop and noop.status and re.search(f"{skew.says}|{_DAEMON_LOST}", noop.said))
    evidence = [Evidence(f"on {survey.launcher.host} the launcher is {describe_build(own)}", survey.launcher.host)]
    for build, names in list(odd.items())[:_MOST_SHOWN]:
        where = f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]
        evidence.append(Evidence(f"on {where} it starts {describe_build(build)}", names[0]))
    if "/" not in next(each.daemon.word for each in survey.remotes if each.daemon):
        evidence.append(Evidence(f"it is given no prefix, so each host runs the first `{daemon}` in its own PATH"))
    evidence.append(Evidence(skew.why))
    if launch.small_launch_passed:
        evidence.append(
            Evidence(f"a launch of your command's size passed, and the probe's larger launch {describe_exit(probe)}")
        )
    elif noop and certain:
        evidence.append(Evidence(f"a launch of your command's size {describe_exit(noop)}"))
    else:
        evidence.append(Evidence(f"the probe's large launch {describe_exit(probe)}"))
    quoted = launch.quote(skew.says or r"different version|unknown option|version string|cannot find proxy")
    theirs = " or ".join(dict.fromkeys(describe_trait(build, skew.trait) for build in odd))
    verb = "has" if skew.trait in ("zlib", "hwloc") else "is"
    title = (
        f"{launcher.label} {verb} {describe_trait(own, skew.trait)}, and the `{daemon}` that it starts {verb} {theirs}"
    )
    hosts = tuple(name for names in odd.values() for name in names)
    return build_finding(
        "mpi",
        "error" if certain else "warning",
        title if certain else f"{title}, so a larger launch fails",
        [*evidence, *quoted],
        [*same_build_fixes(launch, survey), Fix(_SAME_BUILD)],
        confidence="confirmed" if quoted else "likely",
        subject=daemon,
        launch=launch.group.launch,
        hosts=hosts,
        retry="without-hosts" if len(hosts) < len(survey.remotes) else "no",
    )


def _judge_successful_launch(host: HostContext, launcher: MpiLauncher) -> Iterator[Outcome]:
    """Check whether the launcher can read compressed messages from its daemons.

    The probe's launch is large enough to be compressed, so it has already tested the other direction.
    """
    build = launcher.launcher_env.executable.mpi_launcher
    if build is None or build.zlib is not False:
        yield host.passed(_CHECKED)
        return
    question = builds_question(host)
    if asks := host.pending(question):
        yield from asks
        return
    answer = host.view.answer(question)
    daemon = answer.daemon if answer else None
    if daemon is None:
        yield host.unchecked("whether the MPI's daemon has zlib", "it cannot be seen from the ranks", required=False)
    elif not daemon.zlib:
        yield host.passed(_CHECKED)
    elif host.name != launcher.launcher_env.host:
        name, own = basename(daemon.path), launcher.launcher_env.executable.path
        evidence = (
            Evidence(f"on {launcher.launcher_env.host} the launcher is `{own}` (Open MPI {build.version}, no zlib)"),
            host.evidence(f"on {host.name} it starts {describe_build(daemon)}"),
            Evidence("this launch passes, but the launcher cannot read a message of 4 KB or more from that daemon"),
            Evidence(
                "a remote host sends its topology in such a message if it is the first one, or differs from the others"
            ),
        )
        yield build_finding(
            "mpi",
            "warning",
            f"{launcher.label} has no zlib, and the `{name}` that it starts has zlib, so other launches can fail",
            evidence,
            [Fix(_SAME_BUILD)],
            subject=name,
            launch=host.group.launch,
            hosts=[host.name],
        )

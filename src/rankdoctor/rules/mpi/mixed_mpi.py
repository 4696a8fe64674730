"""The ranks of one job load different MPI libraries.

You will have seen a crash or a hang in MPI_Init or in the first exchange between hosts:

    At least one pair of MPI processes are unable to reach each other for MPI communications.

The usual cause is a search path that reaches the ranks on the launcher's host and not the others, or a host that
was installed at another time.

    mpirun -H gpu01,gpu02 ./train                      # before
    mpirun -x LD_LIBRARY_PATH -H gpu01,gpu02 ./train   # after

The libraries are those that each rank would really load. Where releases of Open MPI differ they are made to meet in
a barrier, with none of the job's code. The finding is an error if that fails and the program is seen to communicate,
or if Open MPI meets the MPICH family. It is a warning where the vendor or the first two numbers of the version
differ. Libraries that differ only in the last number, or in zlib, hwloc or PMIx, get a note, and those that differ
only in path or build id get nothing.
"""

import re
from collections.abc import Iterator
from posixpath import basename

from msgspec.structs import replace

from rankdoctor.analysis.fixes import forwarded
from rankdoctor.analysis.mpi.builds import builds_question, described, differences, spans_hosts, trait
from rankdoctor.analysis.mpi.compatibility import fits, mixed, release, starts, triable
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.mpi_builds import BarrierResult, Build, TryBarrier
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.wording import brief, listed

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    for number in dict.fromkeys(group.launch for group in context.job.groups):
        users = [host for host in context.hosts_of_launch(number) if host.view.facts.mpi]
        standard = context.cached(mixed).get(number)
        if len(users) < 2 or not (standard or spans_hosts(users[0])):
            continue
        tried = bool(standard) and not context.probe_results[users[0].group].breakdown
        tried = tried and all(map(_can_meet, users))
        if asks := [ask for host in users for ask in host.pending(builds_question(host), *[TryBarrier()] * tried)]:
            yield from asks
        elif standard:
            yield from _releases(users, standard)
        else:
            yield from _builds(users)


def _releases(users: list[HostContext], standard: HostContext) -> Iterator[Finding]:
    meetings = (host.view.answer(TryBarrier()) for host in users)
    failure = next((meeting for meeting in meetings if meeting and meeting.failed), None)
    findings: dict[str, Finding] = {}
    for host in (each for each in users if release(each) != release(standard)):
        if release(host) not in findings:
            findings[release(host)] = _other_release(host, standard, failure)
        yield host.report(findings[release(host)])


def _other_release(host: HostContext, standard: HostContext, failure: BarrierResult | None) -> Finding:
    ours, theirs = standard.view.facts.mpi, host.view.facts.mpi
    assert ours is not None and theirs is not None
    needed = failure is not None and (failure.failed == "MPI_Init" or bool(failure.calls))
    fatal = needed or (starts(host) and ours.family != theirs.family)
    unknown = ours.vendor == theirs.vendor and not (ours.version and theirs.version)
    near = unknown or release(host).split(".")[:2] == release(standard).split(".")[:2]
    harmless = failure is None and (near or not starts(host))
    severity: Severity = "error" if fatal else "note" if harmless else "warning"
    finding = _finding(host, standard, severity, f"some ranks load {release(host)}, and others {release(standard)}")
    if failure is None:
        return finding
    said = brief(re.sub("-{8,}", "", failure.message), 200)
    trial = [f"in a trial of those libraries, {failure.failed} failed: {said}"]
    trial += [f"the program calls {listed(failure.calls, 3)}"] * bool(failure.calls)
    return replace(finding, confidence="likely", evidence=(*finding.evidence, *map(Evidence, trial)))


def _builds(users: list[HostContext]) -> Iterator[Outcome]:
    kinds: dict[tuple[bool | None, str, str], list[HostContext]] = {}
    for host in users:
        if host.view.answer(builds_question(host)):
            build = _build(host)
            kinds.setdefault((build.zlib, build.hwloc, build.pmix), []).append(host)
    standard = max(kinds.values(), key=len, default=users)[0]
    for host in (each for same in kinds.values() for each in same):
        if differing := differences(_build(host), _build(standard)):
            has = " and ".join(trait(_build(host), name) for name in differing)
            yield host.report(
                _finding(host, standard, "note", f"some ranks load a build of {release(host)} with {has}")
            )
        else:
            yield host.passed("that the ranks load the same MPI")


def _finding(host: HostContext, standard: HostContext, severity: Severity, title: str) -> Finding:
    paths = forwarded(host, "LD_LIBRARY_PATH") + forwarded(host, "PATH") if severity != "note" else []
    return build_finding(
        "mpi",
        severity,
        title,
        (each.evidence(f"on {each.view.host} the job loads {described(_build(each))}") for each in (host, standard)),
        [*paths, Fix("have every host load the same build of the MPI")],
        confidence="confirmed",
        subject=basename(_build(host).path),
    )


def _build(host: HostContext) -> Build:
    answer, library = host.view.answer(builds_question(host)), host.view.facts.mpi
    assert library is not None
    return answer.library if answer and answer.library else Build(library.path, library.vendor, library.version)


def _can_meet(host: HostContext) -> bool:
    library = host.view.facts.mpi
    return bool(library and library.family == "openmpi" and starts(host) and fits(host) and triable(host))

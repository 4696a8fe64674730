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
from rankdoctor.analysis.mpi.builds import builds_need, described, differences, spans_hosts, trait
from rankdoctor.analysis.mpi.compatibility import fits, mixed, release, starts, triable
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage, brief, listed
from rankdoctor.model.mpi_builds import Build, Meet, Meeting
from rankdoctor.model.report import Evidence, Finding, Fix, Severity

STAGE = Stage.CONNECT


def judge(scene: Scene) -> Iterator[Outcome]:
    for number in dict.fromkeys(group.launch for group in scene.job.groups):
        users = [sight for sight in scene.launch(number) if sight.view.facts.mpi]
        standard = scene.shared(mixed).get(number)
        if len(users) < 2 or not (standard or spans_hosts(users[0])):
            continue
        tried = bool(standard) and not scene.sightings[users[0].group].breakdown
        tried = tried and all(map(_can_meet, users))
        if asks := [ask for sight in users for ask in sight.pending(builds_need(sight), *[Meet()] * tried)]:
            yield from asks
        elif standard:
            yield from _releases(users, standard)
        else:
            yield from _builds(users)


def _releases(users: list[Sight], standard: Sight) -> Iterator[Finding]:
    meetings = (sight.view.answer(Meet()) for sight in users)
    failure = next((meeting for meeting in meetings if meeting and meeting.failed), None)
    findings: dict[str, Finding] = {}
    for sight in (each for each in users if release(each) != release(standard)):
        if release(sight) not in findings:
            findings[release(sight)] = _other_release(sight, standard, failure)
        yield sight.found(findings[release(sight)])


def _other_release(sight: Sight, standard: Sight, failure: Meeting | None) -> Finding:
    ours, theirs = standard.view.facts.mpi, sight.view.facts.mpi
    assert ours is not None and theirs is not None
    needed = failure is not None and (failure.failed == "MPI_Init" or bool(failure.calls))
    fatal = needed or (starts(sight) and ours.family != theirs.family)
    unknown = ours.vendor == theirs.vendor and not (ours.version and theirs.version)
    near = unknown or release(sight).split(".")[:2] == release(standard).split(".")[:2]
    harmless = failure is None and (near or not starts(sight))
    severity: Severity = "error" if fatal else "note" if harmless else "warning"
    finding = _finding(sight, standard, severity, f"some ranks load {release(sight)}, and others {release(standard)}")
    if failure is None:
        return finding
    said = brief(re.sub("-{8,}", "", failure.message), 200)
    trial = [f"in a trial of those libraries, {failure.failed} failed: {said}"]
    trial += [f"the program calls {listed(failure.calls, 3)}"] * bool(failure.calls)
    return replace(finding, confidence="likely", evidence=(*finding.evidence, *map(Evidence, trial)))


def _builds(users: list[Sight]) -> Iterator[Outcome]:
    kinds: dict[tuple[bool | None, str, str], list[Sight]] = {}
    for sight in users:
        if sight.view.answer(builds_need(sight)):
            build = _build(sight)
            kinds.setdefault((build.zlib, build.hwloc, build.pmix), []).append(sight)
    standard = max(kinds.values(), key=len, default=users)[0]
    for sight in (each for same in kinds.values() for each in same):
        if differing := differences(_build(sight), _build(standard)):
            has = " and ".join(trait(_build(sight), name) for name in differing)
            yield sight.found(
                _finding(sight, standard, "note", f"some ranks load a build of {release(sight)} with {has}")
            )
        else:
            yield sight.passed("that the ranks load the same MPI")


def _finding(sight: Sight, standard: Sight, severity: Severity, title: str) -> Finding:
    paths = forwarded(sight, "LD_LIBRARY_PATH") + forwarded(sight, "PATH") if severity != "note" else []
    return Finding(
        category="mpi",
        severity=severity,
        confidence="confirmed",
        subject=basename(_build(sight).path),
        title=title,
        evidence=tuple(
            each.evidence(f"on {each.view.host} the job loads {described(_build(each))}") for each in (sight, standard)
        ),
        fixes=(*paths, Fix("have every host load the same build of the MPI")),
    )


def _build(sight: Sight) -> Build:
    answer, library = sight.view.answer(builds_need(sight)), sight.view.facts.mpi
    assert library is not None
    return answer.library if answer and answer.library else Build(library.path, library.vendor, library.version)


def _can_meet(sight: Sight) -> bool:
    library = sight.view.facts.mpi
    return bool(library and library.family == "openmpi" and starts(sight) and fits(sight) and triable(sight))

"""The ranks of one job load different MPI libraries.

You will have seen a crash or a hang in MPI_Init or in the first exchange between hosts:

    At least one pair of MPI processes are unable to reach each other for MPI communications.

The usual cause is a search path that reaches the ranks on the launcher's host but not the others, or a host that was
installed at a different time.

    mpirun -H gpu01,gpu02 ./train                      # before
    mpirun -x LD_LIBRARY_PATH -H gpu01,gpu02 ./train   # after

The check compares the libraries that each rank would really load. If they are different releases of Open MPI, it tries
a barrier between them, which runs none of the job's code.

- It is an error if the barrier fails and the program is seen to communicate, or if Open MPI is mixed with the MPICH
  family.
- It is a warning if the vendor, or the major or minor version, differs.
- It is a note if only the patch version differs, or only zlib, hwloc or PMIx.
- Nothing is reported if only the path or the build id differs.
"""

import re
from collections.abc import Iterator
from posixpath import basename

from msgspec.structs import replace

from rankdoctor.analysis.fixes import fix_by_forwarding
from rankdoctor.analysis.mpi.builds import (
    builds_question,
    describe_build,
    describe_trait,
    differing_traits,
    has_remote_ranks,
)
from rankdoctor.analysis.mpi.compatibility import (
    can_try_mpi_init,
    initialises_mpi,
    matches_launcher,
    mixed_mpi_launches,
    mpi_release,
)
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.mpi_builds import BarrierResult, Build, TryBarrier
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.wording import brief, listed

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    for number in dict.fromkeys(group.launch for group in context.job.groups):
        mpi_hosts = [host for host in context.hosts_of_launch(number) if host.view.facts.mpi]
        reference = context.cached(mixed_mpi_launches).get(number)
        if len(mpi_hosts) < 2 or not (reference or has_remote_ranks(mpi_hosts[0])):
            continue
        tried = bool(reference) and not context.probe_results[mpi_hosts[0].group].breakdown
        tried = tried and all(map(_can_try_barrier, mpi_hosts))
        barrier = [TryBarrier()] if tried else []
        if asks := [ask for host in mpi_hosts for ask in host.pending(builds_question(host), *barrier)]:
            yield from asks
        elif reference:
            yield from _compare_releases(mpi_hosts, reference)
        else:
            yield from _compare_builds(mpi_hosts)


def _compare_releases(mpi_hosts: list[HostContext], reference: HostContext) -> Iterator[Finding]:
    """Report each host whose MPI release differs from that of the `reference` host."""
    trials = (host.view.answer(TryBarrier()) for host in mpi_hosts)
    failure = next((result for result in trials if result and result.failed), None)
    findings: dict[str, Finding] = {}
    for host in (each for each in mpi_hosts if mpi_release(each) != mpi_release(reference)):
        if mpi_release(host) not in findings:
            findings[mpi_release(host)] = _release_finding(host, reference, failure)
        yield host.report(findings[mpi_release(host)])


def _release_finding(host: HostContext, reference: HostContext, failure: BarrierResult | None) -> Finding:
    ours, theirs = reference.view.facts.mpi, host.view.facts.mpi
    assert ours is not None and theirs is not None
    needed = failure is not None and (failure.failed == "MPI_Init" or bool(failure.calls))
    fatal = needed or (initialises_mpi(host) and ours.family != theirs.family)
    unknown = ours.vendor == theirs.vendor and not (ours.version and theirs.version)
    near = unknown or mpi_release(host).split(".")[:2] == mpi_release(reference).split(".")[:2]
    harmless = failure is None and (near or not initialises_mpi(host))
    severity: Severity = "error" if fatal else "note" if harmless else "warning"
    finding = _finding(
        host, reference, severity, f"some ranks load {mpi_release(host)}, and others {mpi_release(reference)}"
    )
    if failure is None:
        return finding
    message = brief(re.sub("-{8,}", "", failure.message), 200)
    trial = [f"in a trial of those libraries, {failure.failed} failed: {message}"]
    if failure.calls:
        trial.append(f"the program calls {listed(failure.calls, 3)}")
    return replace(finding, confidence="likely", evidence=(*finding.evidence, *map(Evidence, trial)))


def _compare_builds(mpi_hosts: list[HostContext]) -> Iterator[Outcome]:
    """Compare how the hosts' copies of one release were built."""
    kinds: dict[tuple[bool | None, str, str], list[HostContext]] = {}
    for host in mpi_hosts:
        if host.view.answer(builds_question(host)):
            build = _build(host)
            kinds.setdefault((build.zlib, build.hwloc, build.pmix), []).append(host)
    reference = max(kinds.values(), key=len, default=mpi_hosts)[0]
    for host in (each for same in kinds.values() for each in same):
        if differing := differing_traits(_build(host), _build(reference)):
            has = " and ".join(describe_trait(_build(host), name) for name in differing)
            yield host.report(
                _finding(host, reference, "note", f"some ranks load a build of {mpi_release(host)} with {has}")
            )
        else:
            yield host.passed("that the ranks load the same MPI")


def _finding(host: HostContext, reference: HostContext, severity: Severity, title: str) -> Finding:
    paths = fix_by_forwarding(host, "LD_LIBRARY_PATH") + fix_by_forwarding(host, "PATH") if severity != "note" else []
    return build_finding(
        "mpi",
        severity,
        title,
        (
            each.evidence(f"on {each.view.host} the job loads {describe_build(_build(each))}")
            for each in (host, reference)
        ),
        [*paths, Fix("make every host load the same build of the MPI")],
        confidence="confirmed",
        subject=basename(_build(host).path),
    )


def _build(host: HostContext) -> Build:
    answer, library = host.view.answer(builds_question(host)), host.view.facts.mpi
    assert library is not None
    return answer.library if answer and answer.library else Build(library.path, library.vendor, library.version)


def _can_try_barrier(host: HostContext) -> bool:
    library = host.view.facts.mpi
    return bool(
        library
        and library.family == "openmpi"
        and initialises_mpi(host)
        and matches_launcher(host)
        and can_try_mpi_init(host)
    )

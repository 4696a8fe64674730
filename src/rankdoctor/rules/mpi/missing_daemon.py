"""A host cannot start the MPI launcher's daemon.

The launch hangs, or you will have seen one of these, often above a long list of possible causes:

    bash: line 1: orted: command not found
    bash: line 1: /opt/mpich/bin/hydra_pmi_proxy: No such file or directory
    orted: error while loading shared libraries: libopen-rte.so.40: cannot open shared object file

The launcher starts `orted` (Open MPI up to 4), `prted` (Open MPI 5) or `hydra_pmi_proxy` (MPICH, Intel MPI) on each
remote host. Open MPI 4 searches that host's own PATH, unless it is given `--prefix` or is called by its absolute path.
`-x PATH` takes effect too late. The other launchers expect the daemon at the same path as on the launcher's host.

    mpirun -x PATH -H gpu01,gpu02 python train.py                         # before
    mpirun --prefix /opt/openmpi -x PATH -H gpu01,gpu02 python train.py   # after

After a launch has failed, the check looks for the daemon in the environment that it would have had.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.mpi.builds import FailedMpiLaunch, describe_build, failed_mpi_launches, same_build_fixes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.mpi_builds import Daemon, DaemonHost, DaemonSurvey
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import brief

STAGE = Stage.LAUNCH
EXPLAINS = ("failed-launch",)

_STATES = {"absent": "is not found", "denied": "is not executable", "unloadable": "does not load"}


def judge(context: JobContext) -> Iterator[Outcome]:
    for launch in failed_mpi_launches(context):
        survey = launch.breakdown.daemons
        if survey is None or launch.small_launch_passed:
            continue
        states: dict[str, list[DaemonHost]] = {}
        for host in survey.remotes:
            if host.daemon and host.daemon.state != "loads":
                states.setdefault(host.daemon.state, []).append(host)
        for hosts in states.values():
            yield from _finding(launch, survey, hosts)


def _finding(launch: FailedMpiLaunch, survey: DaemonSurvey, hosts: list[DaemonHost]) -> Iterator[Finding]:
    host, daemon, launcher = hosts[0], hosts[0].daemon, launch.launcher
    assert daemon is not None
    name = basename(daemon.word)
    quoted = launch.quote(r"\b(orted|prted|hydra_\w+_proxy): ")
    own = survey.launcher.daemon
    # If PRRTE is installed separately from Open MPI, its daemon is somewhere that the model does not search.
    if not quoted and launcher.kind == "openmpi5" and not (own and own.build):
        return
    evidence = [Evidence(f"on {host.host} {_describe_problem(daemon)}", host.host)]
    if own and own.build:
        evidence.append(Evidence(f"on {survey.launcher.host} the launcher is {describe_build(own.build)}"))
    evidence += [Evidence(f"{host.host} has {describe_build(each.build)}", host.host) for each in host.installs[:2]]
    if launcher.starter == "ssh" and "/" not in daemon.word and "PATH" in launcher.variables(0):
        evidence.append(Evidence("`-x PATH` reaches the ranks, but not the daemon that starts them"))
    yield build_finding(
        "mpi",
        "error",
        f"`{name}`, the daemon of {launcher.label}, {_STATES[daemon.state]}",
        [*evidence, *quoted],
        [
            *same_build_fixes(launch, survey),
            Fix("install the launcher's build of the MPI at the same path on every host"),
        ],
        confidence="confirmed" if quoted else "likely",
        subject=name,
        launch=launch.group.launch,
        hosts=(each.host for each in hosts),
        retry="without-hosts" if len(hosts) < len(survey.remotes) else "no",
    )


def _describe_problem(daemon: Daemon) -> str:
    if daemon.state == "denied":
        return f"`{daemon.detail}` is not executable"
    if daemon.state == "unloadable" and daemon.build:
        return f"the loader's trace of `{daemon.build.path}` fails: {brief(daemon.detail, 200)}"
    if "/" in daemon.word:
        return f"there is no `{daemon.word}`"
    return f"it is not in the PATH that a daemon gets: {daemon.detail}" if daemon.detail else "a daemon gets no PATH"

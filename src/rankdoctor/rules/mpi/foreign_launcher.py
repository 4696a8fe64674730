"""A program that was built for one MPI is started by another MPI's launcher.

Often there is no error message. The library finds no launcher that it can talk to, so every process starts as rank 0
of 1, does all the work alone, and exits with status 0. In other cases you will have seen:

    The application appears to have been direct launched using "srun", but OMPI was not built with SLURM's PMI

Open MPI needs its own `mpirun`, or `srun --mpi=pmix`. MPICH and Intel MPI need Hydra, or `srun --mpi=pmi2`.

    mpirun.openmpi -n 4 ./mpich-program    # before
    mpiexec.mpich -n 4 ./mpich-program     # after

Some builds support both protocols, so a suspected mismatch is tested. The job's MPI library is initialised on every
rank, without the job's code, and asked for its world size. Setting rank variables by hand does not fix this fault.
"""

from collections.abc import Iterator
from posixpath import basename, commonpath, dirname

from rankdoctor.analysis.builds.choice import (
    BuildCandidate,
    Choice,
    Preference,
    choose_build,
    prefer_installed_with,
    prefer_users_search_path,
    program_candidate,
)
from rankdoctor.analysis.fixes import fix_launcher_args
from rankdoctor.analysis.mpi.compatibility import (
    can_try_mpi_init,
    connection_variable,
    initialises_mpi,
    matches_launcher,
    mixed_mpi_launches,
    mpi_release,
)
from rankdoctor.analysis.variables.forwarding import shell_entries
from rankdoctor.analysis.variables.reads import convention_of
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.translate import relaunch
from rankdoctor.launch.running import RunningLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.launcher_env import Executable, MpiLauncherInfo
from rankdoctor.model.questions import MpiInitResult, MpiLibrary, Programs, StartMpi
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import brief

STAGE = Stage.CONNECT
EXPLAINS = ("failed-all-reduce",)

_FAMILIES = {"openmpi4": "openmpi", "openmpi5": "openmpi", "mpich": "mpich", "intelmpi": "mpich"}


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        launcher, library = host.group.numbering, host.view.facts.mpi
        if library and isinstance(launcher, MpiLauncher | Srun):
            yield from _judge(host, launcher, library)
        elif library and isinstance(launcher, RunningLauncher) and initialises_mpi(host):
            yield from _judge_running(host, launcher, library)


def _judge_running(host: HostContext, launcher: RunningLauncher, library: MpiLibrary) -> Iterator[Outcome]:
    """Judge ranks that already run. No trial is made, but their variables and mapped files show what they can reach."""
    env, own = host.view.env_of(host.view.ranks[0]), convention_of(host)
    if launcher.convention not in ("ompi", "pmi", "slurm") or not own or (own.number("size", env) or 1) < 2:
        return
    mapped = [each.name for load in host.view.facts.loads for each in load.libraries]
    # Open MPI loads PMIx in any case. Another MPI that has loaded such a client may use it in place of its own.
    clients = ("libpmi.", "libpmi2.") if library.family == "openmpi" else ("libpmi", "libslurm", "libpals")
    if connection_variable(library) in env or any(name.startswith(clients) for name in mapped):
        yield host.passed("that the launcher fits the job's MPI")
        return
    evidence = [
        host.evidence(f"the ranks have loaded `{library.path}`, which is {mpi_release(host)}"),
        host.evidence(
            f"they have no connection to the launcher that it can use: {connection_variable(library)} is not set"
        ),
    ]
    fix = f"launch with the `mpiexec` of the {library.vendor} that the job loads, or build it for this launcher"
    is_srun = launcher.convention == "slurm"
    if is_srun:
        fix = f"unless the tasks are independent, use `srun --mpi={'pmix' if library.family == 'openmpi' else 'pmi2'}`"
    finding = build_finding(
        "mpi",
        "warning" if is_srun else "error",
        f"the job uses {library.vendor}, so under {launcher.label} every process is rank 0 of 1",
        evidence,
        [Fix(fix)],
        confidence="likely",
        subject=basename(library.path),
    )
    yield host.report(finding)


def _judge(host: HostContext, launcher: MpiLauncher | Srun, library: MpiLibrary) -> Iterator[Outcome]:
    facts, own = host.view.facts, convention_of(host)
    start = facts.python.mpi_start if facts.python else (None, facts.starts_mpi)
    if start is None or own is None or (not start[1] and isinstance(launcher, Srun)):
        return
    env = host.view.env_of(host.view.ranks[0])
    size = own.number("size", env) or 1
    fitting = matches_launcher(host)
    # If the ranks load different libraries and one of them matches the launcher, `mixed-mpi` reports the fault.
    if (reference := host.context.cached(mixed_mpi_launches).get(host.group.launch)) and matches_launcher(reference):
        return
    if not fitting:
        questions: list[StartMpi | Programs] = [StartMpi()] if can_try_mpi_init(host) else []
        if isinstance(launcher, MpiLauncher):
            questions.append(_launchers_question(host, library))
        if asks := host.pending(*questions):
            yield from asks
            return
    trial = host.view.answer(StartMpi()) or MpiInitResult("unknown")
    if trial.size == size or (trial.outcome == "unknown" and (fitting or size == 1)):
        yield host.passed("that the launcher fits the job's MPI")
        return
    tried = trial.outcome != "unknown"
    evidence = [host.evidence(f"the job loads `{library.path}`, which is {mpi_release(host)}")]
    evidence += [host.evidence("starts MPI", start[0])] if start[0] else []
    evidence += _describe_launcher(host, launcher, connection_variable(library)) + _describe_trial(host, trial, size)
    choice = _choose_launcher(host, library)
    evidence += choice.evidence(host)
    finding = build_finding(
        "mpi",
        "error" if start[1] and (tried or isinstance(launcher, MpiLauncher)) else "warning",
        f"the job's {library.vendor} does not start under {launcher.label}"
        if trial.outcome == "aborted"
        else f"the job uses {library.vendor}, so under {launcher.label} every process is rank 0 of 1",
        evidence,
        _fixes(host, launcher, library, choice.chosen),
        confidence="confirmed" if tried else "likely",
        subject=basename(library.path),
    )
    yield host.report(finding)


def _launchers_question(host: HostContext, library: MpiLibrary) -> Programs:
    near_library = [f"{dirname(dirname(library.path))}/bin", f"{dirname(dirname(dirname(library.path)))}/bin"]
    return Programs((*shell_entries(host, "PATH"), *near_library), "mpi[re][ux]*")


def _describe_launcher(host: HostContext, launcher: MpiLauncher | Srun, variable: str) -> list[Evidence]:
    if isinstance(launcher, MpiLauncher):
        return [
            Evidence(f"{launcher.label} is `{launcher.launcher_env.executable.real_path}`", launcher.launcher_env.host)
        ]
    protocol = "PMIx" if variable == "PMIX_RANK" else "PMI"
    given = variable in host.view.env_of(host.view.ranks[0])
    return (
        [] if given else [host.evidence(f"{launcher.label} offers it no {protocol} connection: {variable} is not set")]
    )


def _describe_trial(host: HostContext, trial: MpiInitResult, size: int) -> list[Evidence]:
    if trial.outcome == "started":
        return [host.evidence(f"in a trial of that library on {size} ranks, the world had size {trial.size}")]
    message = brief(trial.message.replace("-" * 8, ""), 200)
    return (
        [host.evidence(f"in a trial of that library, MPI_Init failed: {message}")] if trial.outcome == "aborted" else []
    )


def _fixes(
    host: HostContext, launcher: MpiLauncher | Srun, library: MpiLibrary, chosen: BuildCandidate | None
) -> Iterator[Fix]:
    if isinstance(launcher, Srun):
        kind = "pmix" if library.family == "openmpi" else "pmi2"
        if kind in launcher.mpi_types or not launcher.mpi_types:
            yield from fix_launcher_args(host, f"make {launcher.label} use {kind}", launcher, launcher.with_mpi(kind))
        else:
            yield Fix(f"have Slurm's {kind} plugin installed: `srun --mpi=list` does not offer it")
    elif chosen:
        found = host.view.answer(_launchers_question(host, library)) or ()
        fitting = [each for each in found if each.mpi_launcher and _installation(each) == chosen.build]
        placement = [
            [
                (each.view.host, len(each.view.ranks))
                for each in host.context.hosts
                if (launcher, branch) in each.group.path
            ]
            for branch in range(len(launcher.children))
        ]
        best = {each.real_path: each for each in sorted(fitting, key=lambda each: _affinity(each, library))}
        for each in list(best.values())[:-3:-1]:
            assert each.path is not None and each.mpi_launcher is not None
            first = next(other for other in found if basename(other.word) == basename(each.word))
            bare = first is each and dirname(each.path) in launcher.launcher_env.env.get("PATH", "").split(":")
            word = basename(each.path) if bare else each.path
            words = relaunch(launcher, word, each.mpi_launcher.kind, placement)
            yield from fix_launcher_args(host, f"launch with {library.vendor}'s own `{word}`", launcher, words)
    yield Fix(f"launch with the `mpiexec` of the {library.vendor} that the job loads, or build it for this launcher")


def _choose_launcher(host: HostContext, library: MpiLibrary) -> Choice:
    found = host.view.answer(_launchers_question(host, library)) or ()
    fitting = {
        each.path: each.mpi_launcher
        for each in found
        if each.mpi_launcher and _FAMILIES[each.mpi_launcher.kind] == library.family
    }
    candidates = [program_candidate(each)._replace(build=_installation(each)) for each in found if each.path in fitting]
    is_intel = library.vendor == "Intel MPI"
    preferences = [
        prefer_installed_with(host, library.path),
        Preference("it is from the library's vendor", lambda each: (fitting[each.path].kind == "intelmpi") == is_intel),
        Preference("it has the library's version", lambda each: fitting[each.path].version == library.version),
        *prefer_users_search_path(host, "PATH", candidates),
    ]
    return choose_build(host, candidates, preferences)


def _installation(launcher: Executable) -> tuple[str, MpiLauncherInfo | None]:
    """Return a key that one installation's launchers share. `mpirun` and `mpiexec` may be different files."""
    return dirname(launcher.real_path or ""), launcher.mpi_launcher


def _affinity(launcher: Executable, library: MpiLibrary) -> tuple[int, bool, bool]:
    """Return a sort key that is larger for a launcher that was more likely installed with the library."""
    shared = commonpath([launcher.path or "/", library.path]).count("/") if library.path.startswith("/") else 0
    intel = bool(launcher.mpi_launcher and launcher.mpi_launcher.kind == "intelmpi") == (library.vendor == "Intel MPI")
    # A plain `mpirun` is whichever MPI the system has made its default, so a name such as `mpirun.mpich` is safer.
    return shared, intel, "." in basename(launcher.word) and "hydra" not in launcher.word

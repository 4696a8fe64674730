"""Open MPI is told to use a component that it was built without.

You will have seen:

    A requested component was not found, or was unable to be opened.

Launch lines are often copied from clusters whose Open MPI has UCX or verbs. Every name in `pml` or `btl` is required:
MPI_Init fails if one is not installed, even if the list has others.

    mpirun --mca pml ucx ./train     # before
    mpirun --mca pml ^ucx ./train    # after

The check lists the components next to the library that the ranks load, and looks for those that are linked into it, as
they are by default in Open MPI 5. The finding is dropped if a trial of MPI_Init succeeds.
"""

from collections.abc import Iterator
from posixpath import basename, dirname

from rankdoctor.analysis.mpi.compatibility import can_try_mpi_init
from rankdoctor.analysis.mpi.mca import fix_mca_parameter, mca_parameter, open_mpi_hosts
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.mpi_builds import TryBarrier
from rankdoctor.model.questions import Listing
from rankdoctor.model.rendezvous import FileContains
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.CONNECT
EXPLAINS = ("failed-all-reduce",)

_FRAMEWORKS = ("pml", "btl")
_ALIASES = ("sm", "vader")
_OTHER_DIRECTORIES = ("mca_base_component_path", "mca_component_path")
_ALWAYS_BUILT = {"pml": "ob1", "btl": "self"}
_LIBRARY = {"pml": "libmpi.so", "btl": "libopen-pal"}
"""The library into which a framework's components may be linked."""


def judge(context: JobContext) -> Iterator[Outcome]:
    outcomes = list(_outcomes(context))
    yield from outcomes
    blamed = {each.launch for each in outcomes if isinstance(each, Finding)}
    # A fix must not count as proven if the trial still fails in some other way.
    for host in (each for each in open_mpi_hosts(context) if each.group.launch not in blamed):
        trial = host.view.answer(TryBarrier())
        if TryBarrier() in host.view.refusals or (trial and trial.failed == "MPI_Init"):
            yield host.unchecked("Open MPI's start", "a trial of MPI_Init failed, or did not finish")


def _outcomes(context: JobContext) -> Iterator[Outcome]:
    for host in open_mpi_hosts(context):
        moved = any(mca_parameter(host, name) for name in _OTHER_DIRECTORIES) or "OPAL_LIBDIR" in host.view.env
        if moved or not any(_required_components(host, framework) for framework in _FRAMEWORKS):
            continue
        yield from _judge(host)


def _required_components(host: HostContext, framework: str) -> list[str]:
    """Return the components that the framework's parameter names. A list that starts with `^` only excludes."""
    value = mca_parameter(host, framework)
    return [] if value.startswith("^") else [name for name in value.split(",") if name]


def _listing_question(host: HostContext) -> Listing:
    assert host.view.facts.mpi is not None
    directory = dirname(host.view.facts.mpi.path)
    # The last two directories are where Debian puts the components.
    return Listing((f"{directory}/openmpi", f"{directory}/openmpi3", f"{directory}/openmpi/lib/openmpi3"))


def _linked_questions(host: HostContext, framework: str) -> dict[str, FileContains]:
    """Return, for each required component and for one that every build has, whether the library holds it."""
    paths = (each.path for load in host.view.facts.loads for each in load.libraries)
    path = next((each for each in paths if basename(each).startswith(_LIBRARY[framework])), None)
    names = [*required, _ALWAYS_BUILT[framework]] if (required := _required_components(host, framework)) else []
    return {name: FileContains(path, f"mca_{framework}_{name}_component\0") for name in names if path}


def _judge(host: HostContext) -> Iterator[Outcome]:
    linked = {framework: _linked_questions(host, framework) for framework in _FRAMEWORKS}
    yield from host.pending(_listing_question(host), *(each for asked in linked.values() for each in asked.values()))
    files = {name for names in (host.view.answer(_listing_question(host)) or {}).values() for name in names}
    for framework in _FRAMEWORKS:
        required = _required_components(host, framework)
        present = {name for name, question in linked[framework].items() if host.view.answer(question)}
        present |= {name for name in (*required, _ALWAYS_BUILT[framework]) if f"mca_{framework}_{name}.so" in files}
        if required and _ALWAYS_BUILT[framework] not in present:
            return  # Its components cannot be told from its files.
        lacking = [name for name in required if name not in present and name not in _ALIASES]
        if not lacking:
            continue
        if can_try_mpi_init(host) and (asks := host.pending(TryBarrier())):
            yield from asks
        elif (trial := host.view.answer(TryBarrier())) is None or trial.failed == "MPI_Init":
            yield _finding(host, framework, lacking, tried=trial is not None)
        return
    yield host.passed("the components that Open MPI is told to use")


def _finding(host: HostContext, framework: str, lacking: list[str], tried: bool) -> Finding:
    rest = ",".join(name for name in _required_components(host, framework) if name not in lacking)
    evidence = [
        f"its parameter `{framework}` is `{mca_parameter(host, framework)}`",
        f"neither its library nor the files beside it hold {listed(f'mca_{framework}_{name}' for name in lacking)}",
    ]
    if tried:
        evidence.append("in a trial of that library, MPI_Init failed")
    without = fix_mca_parameter(host, f"run without {listed(lacking)}", framework, rest or f"^{','.join(lacking)}")
    finding = build_finding(
        "mpi",
        "error",
        f"Open MPI is told to use {listed(lacking)}, which it does not have",
        map(host.evidence, evidence),
        [*without, Fix(f"use an Open MPI that was built with {listed(lacking)}")],
        confidence="confirmed" if tried else "likely",
        subject=lacking[0],
    )
    return host.report(finding)

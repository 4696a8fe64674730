"""Reads the MCA parameters of ranks that use Open MPI, and builds fixes that change them."""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import assigned, changed, prefixed
from rankdoctor.analysis.mpi.compatibility import fits, mixed, starts
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.model.report import Fix

_OPTIONS = ("--mca", "-mca", "--gmca", "-gmca")


def users(context: JobContext) -> Iterator[HostContext]:
    """Yield the hosts whose ranks initialise a single release of Open MPI, under a matching launcher that really
    ran."""
    for host in context.hosts:
        library, group = host.view.facts.mpi, host.group
        ran = (
            not group.modelled
            and not context.probe_results[group].breakdown
            and group.launch not in context.cached(mixed)
        )
        if library and library.family == "openmpi" and ran and starts(host) and fits(host):
            yield host


def parameter(host: HostContext, name: str) -> str:
    """Return the value of an MCA parameter on the ranks, or "".

    `mpirun` forwards its `--mca` options as variables. Parameter files are known only as `mpirun` reads them on its own
    host.
    """
    from_file = next((launcher.setting(name) for launcher, _ in host.group.each(OpenMpi)), None)
    return host.view.env.get(f"OMPI_MCA_{name}", from_file or "")


def with_parameter(host: HostContext, title: str, name: str, value: str) -> list[Fix]:
    """Return the fixes that set an MCA parameter for the ranks, simplest first."""
    variable = f"OMPI_MCA_{name}"
    last_resort = prefixed(host, title, ["env", f"{variable}={value}"])
    for launcher, _ in host.group.each(OpenMpi):
        words = launcher.words
        own = range(1, len(words) - len(launcher.children[-1].words) - 1)
        if at := next((at for at in own if words[at - 1] in _OPTIONS and words[at] == name), None):
            return changed(host, title, launcher, [*words[: at + 1], value, *words[at + 2 :]]) + last_resort
        return changed(host, title, launcher, [words[0], "--mca", name, value, *words[1:]]) + last_resort
    return assigned(host, title, {variable: value}) + last_resort

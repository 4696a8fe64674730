"""Reads the MCA parameters of ranks that use Open MPI, and builds fixes that change them."""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_by_setting, fix_launcher_args, fix_with_prefix
from rankdoctor.analysis.mpi.compatibility import initialises_mpi, matches_launcher, mixed_mpi_launches
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.model.report import Fix

_OPTIONS = ("--mca", "-mca", "--gmca", "-gmca")


def open_mpi_hosts(context: JobContext) -> Iterator[HostContext]:
    """Yield the hosts whose ranks initialise one release of Open MPI, under a matching launcher that really ran."""
    for host in context.hosts:
        library, group = host.view.facts.mpi, host.group
        ran = (
            not group.modelled
            and not context.probe_results[group].breakdown
            and group.launch not in context.cached(mixed_mpi_launches)
        )
        if library and library.family == "openmpi" and ran and initialises_mpi(host) and matches_launcher(host):
            yield host


def mca_parameter(host: HostContext, name: str) -> str:
    """Return the value of an MCA parameter on the ranks, or "".

    `mpirun` forwards its `--mca` options as variables. Parameter files are known only as `mpirun` reads them on its own
    host.
    """
    from_file = next((launcher.setting(name) for launcher, _ in host.group.each(OpenMpi)), None)
    return host.view.env.get(f"OMPI_MCA_{name}", from_file or "")


def fix_mca_parameter(host: HostContext, title: str, name: str, value: str) -> list[Fix]:
    """Return the fixes that set an MCA parameter for the ranks, simplest first."""
    variable = f"OMPI_MCA_{name}"
    last_resort = fix_with_prefix(host, title, ["env", f"{variable}={value}"])
    for launcher, _ in host.group.each(OpenMpi):
        words = launcher.words
        own = range(1, len(words) - len(launcher.children[-1].words) - 1)
        if at := next((at for at in own if words[at - 1] in _OPTIONS and words[at] == name), None):
            return fix_launcher_args(host, title, launcher, [*words[: at + 1], value, *words[at + 2 :]]) + last_resort
        return fix_launcher_args(host, title, launcher, [words[0], "--mca", name, value, *words[1:]]) + last_resort
    return fix_by_setting(host, title, {variable: value}) + last_resort

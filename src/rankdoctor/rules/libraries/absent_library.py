"""A library that the job needs was not found anywhere on the host.

You will have seen:

    libfoo.so.1: cannot open shared object file: No such file or directory

The loader does not find the library, and there is no usable copy in the usual install locations
(`data/search_locations.toml`). The missing file need not be the one that you asked for: a library that is found fails
with the same message if one of its own dependencies is missing.

If you know of a copy elsewhere, add its directory to LD_LIBRARY_PATH and check again.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.libraries.faults import Case, library_cases
from rankdoctor.data.runtimes import runtime_of
from rankdoctor.engine.context import Ask, HostContext, JobContext, Outcome, Stage, per_group
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "absent"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    host, search = case.host, case.search
    evidence = case.describe_search()
    looked = "in the usual prefixes" if search.complete else "before the search was cut short"
    evidence.append(host.evidence(f"no usable copy was found {looked}"))
    if search.copies:
        evidence.append(host.evidence(f"the load still fails with {listed(each.path for each in search.copies)}"))
    if search.relatives:
        evidence.append(
            host.evidence(f"other versions are installed: {listed(each.path for each in search.relatives)}")
        )
    if also := {basename(fault.name) for fault in case.others} - {case.name}:
        evidence.append(host.evidence(f"also missing: {listed(sorted(also))}"))
    if other_host := _find_on_other_host(host, case.fault.name):
        evidence.append(host.evidence(f"{other_host[0]} has it, as `{other_host[1]}`"))
        advice = f"install `{case.name}` as it is on {other_host[0]}, or launch without the hosts that lack it"
    elif case.name.startswith(("libcuda.so", "libnvidia-")):
        advice = f"`{case.name}` comes with NVIDIA's driver: run on a host that has one"
    elif runtime := runtime_of(case.name):
        advice = f"install the {runtime.name} that has `{case.name}`; without root, from {runtime.get}"
    else:
        advice = f"install `{case.name}`, and add its directory to LD_LIBRARY_PATH unless it is a standard one"
    title = f"`{case.name}` is needed by `{case.requester}`, but was not found"
    alternatives, fixes = case.offer_other_parent()
    return case.finding("library-missing", title, evidence + alternatives, [*fixes, Fix(advice)])


@per_group
def _find_on_other_host(host: HostContext, name: str) -> tuple[str, str] | None:
    """Return another host of the launch that has the library, and its path there."""
    loaded = (
        (other.view.host, library.path)
        for other in host.context.hosts_of_launch(host.group.launch)
        for load in other.view.facts.loads
        for library in load.libraries
        if library.name == name
    )
    return next(loaded, None)

"""A library is installed, but not where the rank's loader looks.

You will have seen:

    libopen-orted-mpir.so: cannot open shared object file: No such file or directory

The usual cause is that the directory is in LD_LIBRARY_PATH at your prompt, but not in the job. `ssh`, `sudo` and Open
MPI's remote ranks do not get your shell's variables. An `export` in `~/.bashrc` does not help if it comes after the
line that returns early in non-interactive shells.

    mpirun -H a,b python train.py                       # before
    mpirun -x LD_LIBRARY_PATH -H a,b python train.py    # after

The loader also skips a 32-bit copy on the path, and then reports `wrong ELF class`.

A copy counts only if the load succeeds with it in the loader model. `data/search_locations.toml` lists the directories
that are searched for copies, besides those of the site's modules. If a module provides the copy, the fix loads it.
The finding is a warning if the job was not seen to load the library.

A fix names a build only if it matches every host's CPU, and the MPI and CUDA of the rest of the process. If several
different builds match and nothing shows which one is meant, they are all listed and none is marked as proven.
"""

from collections.abc import Iterator
from posixpath import basename, dirname, normpath

from rankdoctor.analysis.builds.libraries import describe_load_failure
from rankdoctor.analysis.fixes import fix_library_search, start_up_advice
from rankdoctor.analysis.libraries.faults import Case, cases_of, library_cases
from rankdoctor.analysis.modules import list_modules, offer_module_of
from rankdoctor.analysis.variables.forwarding import explain_lost_variable
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.questions import Copy
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "unreachable"):
        yield case if isinstance(case, Ask) else _finding(case)
    for host in context.hosts:
        loads = host.view.facts.loads
        if any(load.libraries for load in loads) and all(case.severity == "note" for case in cases_of(host)):
            yield host.passed("shared libraries, with their symbols and versions")


def _finding(case: Case) -> Outcome:
    choice, copy = case.choose_other_copy()
    evidence = case.describe_search() + choice.evidence(case.host)
    if copy:
        evidence += _describe_copy(case, copy)
        fixes = _fixes(case, copy)
        if "/" not in case.fault.name and not explain_lost_variable(case.host, "LD_LIBRARY_PATH", dirname(copy.path)):
            details, loads = offer_module_of(case.host, copy.path)
            evidence, fixes = evidence + details, loads + fixes
    elif "/" in case.fault.name:
        fixes = choice.advice(f"put it at `{case.fault.name}`, the requested path")
    else:
        evidence += list_modules(case.host, [each.path for each in choice.remaining])
        fixes = choice.advice("add its directory to LD_LIBRARY_PATH")
    if any(why.endswith("-bit file") for stage in case.fault.trail for _, why in stage.rejected):
        title = f"the loader finds only a copy of `{case.name}` with the wrong ELF class"
        return case.finding("library-mismatch", title, evidence, fixes)
    return case.finding(
        "library-missing", f"`{case.name}` is installed, but the loader cannot find it", evidence, fixes
    )


def _describe_copy(case: Case, copy: Copy) -> list[Evidence]:
    """Say where the copy is, and why the ranks do not look there."""
    directory = dirname(copy.path)
    text = f"a copy that loads is in `{directory}`" if copy.cure else f"a copy is in `{directory}`"
    if copy.then:
        text = f"a copy is in `{directory}`, but the load then fails again: it {describe_load_failure(copy.then)}"
    elif also := {basename(fault.name) for fault in case.others} - {case.name}:
        text += f", with {listed(sorted(also))}"
    why = _describe_broken_entry(case, copy.path) or explain_lost_variable(case.host, "LD_LIBRARY_PATH", directory)
    return [case.host.evidence(text), *why]


def _fixes(case: Case, copy: Copy) -> list[Fix]:
    directory = dirname(copy.path)
    if "/" in case.fault.name:
        return [Fix(f"it is requested by its path, `{case.fault.name}`: put it there, or name `{copy.path}`")]
    fixes = []
    if copy.cure:
        fixes += fix_library_search(case.host, copy.cure) + start_up_advice(case.host, "LD_LIBRARY_PATH", directory)
    if copy.then or not copy.cure:
        fixes.append(Fix(f"add `{directory}` to LD_LIBRARY_PATH, and check again for what that copy needs"))
    return fixes


def _describe_broken_entry(case: Case, path: str) -> list[Evidence]:
    """Describe a broken entry of LD_LIBRARY_PATH that was meant to lead to this file, if there is one."""
    for entry in case.host.view.facts.search_paths:
        if entry.variable == "LD_LIBRARY_PATH" and dirname(path) in map(normpath, (entry.meant or "").split(":")):
            how = "with a carriage return" if entry.text.endswith("\r") else "unexpanded"
            return [case.host.evidence(f"LD_LIBRARY_PATH has `{entry.text}` {how}, which the loader takes literally")]
        if entry.variable == "LD_LIBRARY_PATH" and entry.state == "file" and dirname(entry.text) == dirname(path):
            return [case.host.evidence(f"LD_LIBRARY_PATH names the file `{entry.text}` instead of its directory")]
    return []

"""A library lacks a version or symbol that another file was built against, and no better copy was found.

You will have seen one of:

    libc.so.6: version `GLIBC_2.34' not found
    _C.so: undefined symbol: _ZN3c104impl8GPUTrace13gpuTraceStateE

The two files come from different builds. Typical cases are an extension compiled for another torch, a wheel for a newer
system, and a link from one version's name to another version's file. Rebuild the file that needs the symbol, or install
the version of the library that it was built for.

A lazily bound function ends the process only when it is called, and a check cannot know whether it will be. The finding
is then a warning if the program itself refers to the function, and a note if a library does.
"""

from collections.abc import Iterator

from rankdoctor.analysis.libraries.faults import Case, library_cases
from rankdoctor.analysis.libraries.wrong_copy import describe_loaded_copy, describe_missing_symbol
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "incompatible"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    host, fault = case.host, case.fault
    evidence = [describe_loaded_copy(case)] if fault.path else []
    loaded = (library for load in host.view.facts.loads for library in load.libraries if library.path == fault.path)
    soname = next((library.soname for library in loaded), None)
    if soname and soname != case.name and not case.name.endswith(".so"):
        evidence.append(host.evidence(f"that file is really `{soname}`, under another version's name"))
    if more := {each.detail for each in case.others} - {fault.detail}:
        evidence.append(host.evidence(f"also missing: {listed(sorted(more), 3)}"))
    if case.search.copies:
        evidence.append(host.evidence(f"it does not load with {listed(c.path for c in case.search.copies)} either"))
    if fault.name:
        title = f"`{case.name}` lacks {describe_missing_symbol(case)}, which `{case.requester}` needs"
        advice = f"rebuild `{case.requester}` against this `{case.name}`, or install the one that it was built for"
    else:
        title = f"`{case.requester}` needs {describe_missing_symbol(case)}, which no loaded library defines"
        advice = f"rebuild `{case.requester}` against the libraries that are installed"
    alternatives, fixes = case.offer_other_parent()
    return case.finding("library-mismatch", title, evidence + alternatives, [*fixes, Fix(advice)])

"""A library was built for a version of CUDA or MPI that is not installed.

You will have seen:

    Failed to find dynamic library: libnccl.so ( libcudart.so.8.0: cannot open shared object file )

Here `libnccl.so` was found, but its own dependency is missing: this NCCL was built for CUDA 8, and the host has other
versions. Frameworks open NCCL late, so the import succeeds and one GPU works. The finding is therefore an error for a
job with several ranks or GPUs, and a warning otherwise.

There are two fixes, and neither needs root: use a build for a runtime that is installed, or install the runtime that
this build needs. Linking one version's name to another version's file does not work. Either the loader rejects the file
because of its symbol versions, or the job fails later.
"""

from collections.abc import Iterator
from posixpath import dirname

from rankdoctor.analysis.libraries.faults import Case, library_cases
from rankdoctor.data.runtimes import runtime_of
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "runtime"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    runtime = runtime_of(case.name)
    assert runtime is not None
    installed = {each.soname or each.path: dirname(each.path) for each in reversed(case.search.relatives)}
    versions = ", ".join(f"`{soname}` in `{directory}`" for soname, directory in sorted(installed.items()))
    evidence = [*case.describe_search(), case.host.evidence(f"installed instead: {versions}")]
    if release := runtime.sonames.get(case.name):
        evidence.append(case.host.evidence(f"`{case.name}` belongs to {release}"))
    alternatives, fixes = case.offer_other_parent()
    fixes += [
        Fix(f"use a build of `{case.requester}` for {listed(sorted(installed), last='or')}"),
        Fix(f"or install the {runtime.name} that has `{case.name}`; without root, from {runtime.get}"),
    ]
    title = f"`{case.requester}` was built for another {runtime.name}: it needs `{case.name}`, which was not found"
    return case.finding("library-missing", title, evidence + alternatives, fixes)

"""A library was built for another CUDA or MPI than those that are installed.

You will have seen:

    Failed to find dynamic library: libnccl.so ( libcudart.so.8.0: cannot open shared object file )

Here `libnccl.so` was found. It is its own dependency that is missing: this NCCL was built for CUDA 8, and the
host has other versions. Frameworks open NCCL late, so the import passes and one GPU works; the finding is then an
error for a job with several ranks or GPUs, and a warning otherwise.

There are two ways out, and neither needs root: a build for a runtime that is installed, or the runtime that this
build needs. A link from one version's name to another's file is none. The loader rejects it for its symbol
versions, or the job goes wrong later.
"""

from collections.abc import Iterator
from posixpath import dirname

from rankdoctor.analysis.libraries.faults import Case, cases
from rankdoctor.data.runtimes import runtime_of
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in cases(context, "runtime"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    runtime = runtime_of(case.name)
    assert runtime is not None
    installed = {each.soname or each.path: dirname(each.path) for each in reversed(case.search.relatives)}
    versions = ", ".join(f"`{soname}` in `{directory}`" for soname, directory in sorted(installed.items()))
    evidence = [*case.searched(), case.host.evidence(f"installed instead: {versions}")]
    if make := runtime.sonames.get(case.name):
        evidence.append(case.host.evidence(f"`{case.name}` belongs to {make}"))
    seen, fixes = case.other_parents()
    fixes += [
        Fix(f"use a build of `{case.requester}` for {listed(sorted(installed), last='or')}"),
        Fix(f"or install the {runtime.name} that has `{case.name}`; without root, from {runtime.get}"),
    ]
    title = f"`{case.requester}` was built for another {runtime.name}: it needs `{case.name}`, which was not found"
    return case.finding("library-missing", title, evidence + seen, fixes)

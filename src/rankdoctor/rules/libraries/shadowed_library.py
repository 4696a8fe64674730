"""The loader takes a wrong copy of a library, although a right one is installed.

You will have seen one of:

    libstdc++.so.6: version `GLIBCXX_3.4.29' not found
    libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1

The loader stops at the first file of the right name, and does not search on when that file turns out to lack a
version or a symbol. The wrong copy comes first in LD_LIBRARY_PATH or an RPATH, or it is in the process already: a
name is fixed by its first load, so an earlier import decides for every later one. `rankdoctor libs` shows which
copy wins, and why.

    python train.py                                          # before
    env LD_LIBRARY_PATH=/opt/new/lib:... python train.py     # after

Against an RPATH or an earlier load, the fix is to preload the right copy. Among several builds, it is chosen as for
`unreachable-library`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.libraries.faults import Case, cases
from rankdoctor.analysis.libraries.wrong_copy import chosen, lacking, replacement
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in cases(context, "shadowed"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    seen, fixes = replacement(case)
    earlier = case.fault.loaded_for and case.fault.via not in ("LD_LIBRARY_PATH", "preload")
    how = "is fixed by an earlier load to" if earlier else "resolves to"
    title = f"`{case.name}` {how} a copy that lacks {lacking(case)}"
    return case.finding("library-mismatch", title, [chosen(case), *seen], fixes)

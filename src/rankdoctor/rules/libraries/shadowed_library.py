"""The loader uses the wrong copy of a library, although the right one is installed.

You will have seen one of:

    libstdc++.so.6: version `GLIBCXX_3.4.29' not found
    libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1

The loader stops at the first file with the right name, even if that file lacks a version or a symbol. Either the wrong
copy comes first in LD_LIBRARY_PATH or an RPATH, or it is already loaded. A library name is resolved only once in a
process, so an earlier import decides for every later one. `rankdoctor libs` shows which copy is used, and why.

    python train.py                                          # before
    env LD_LIBRARY_PATH=/opt/new/lib:... python train.py     # after

If an RPATH or an earlier load selects the wrong copy, the fix is to preload the right one. When there are several
builds, one is chosen in the same way as for `unreachable-library`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.libraries.faults import Case, library_cases
from rankdoctor.analysis.libraries.wrong_copy import describe_loaded_copy, describe_missing_symbol, offer_replacement
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "shadowed"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    alternatives, fixes = offer_replacement(case)
    earlier = case.fault.loaded_for and case.fault.via not in ("LD_LIBRARY_PATH", "preload")
    how = "was resolved by an earlier load to" if earlier else "resolves to"
    title = f"`{case.name}` {how} a copy that lacks {describe_missing_symbol(case)}"
    return case.finding("library-mismatch", title, [describe_loaded_copy(case), *alternatives], fixes)

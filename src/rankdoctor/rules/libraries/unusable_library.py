"""The loader finds a file with the library's name, but cannot load it.

You will have seen one of:

    libfoo.so: file too short
    libfoo.so: invalid ELF header

The file was truncated by a full disk or an interrupted copy. Or it is a linker script, a Git LFS pointer, or a link
that was saved as text. The loader stops searching at such a file, so it also hides any good copy later on the path.
"""

from collections.abc import Iterator

from rankdoctor.analysis.libraries.faults import Case, library_cases
from rankdoctor.analysis.libraries.wrong_copy import describe_loaded_copy, offer_replacement
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.report import Fix

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "unusable"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    alternatives, fixes = offer_replacement(case)
    evidence = [describe_loaded_copy(case), *alternatives]
    fixes.append(Fix(f"reinstall `{case.fault.path}`"))
    return case.finding("library-mismatch", f"`{case.name}` cannot be loaded: {case.fault.detail}", evidence, fixes)

"""The file that the loader finds under a library's name is not one that it can load.

You will have seen one of:

    libfoo.so: file too short
    libfoo.so: invalid ELF header

The file was cut short by a full disk or a broken copy, or is a linker script, a Git LFS pointer, or a link that
was saved as text. The loader does not search on after such a file, so it also hides any good copy behind it.
"""

from collections.abc import Iterator

from rankdoctor.analysis.libraries.faults import Case, cases
from rankdoctor.analysis.libraries.wrong_copy import chosen, replacement
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.report import Fix

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in cases(context, "unusable"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    seen, fixes = replacement(case)
    evidence = [chosen(case), *seen]
    fixes.append(Fix(f"install `{case.fault.path}` again"))
    return case.finding("library-mismatch", f"`{case.name}` cannot be loaded: {case.fault.detail}", evidence, fixes)

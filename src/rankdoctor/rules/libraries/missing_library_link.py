"""A library is installed, but the link with the name that the job asks for is missing.

You will have seen:

    libnccl.so: cannot open shared object file: No such file or directory

The loader looks for exact file names. Runtime packages and wheels ship `libnccl.so.2` without the unversioned
`libnccl.so` that Paddle and others open. A library that was copied by hand often has only its full name,
`libfoo.so.1.2.3`, without the link `libfoo.so.1`.

If the requested name is the file's own soname, preloading the file works with no change on disk. Otherwise you need the
link, which can be in any of your own directories that is in LD_LIBRARY_PATH.
"""

import shlex
from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_library_search
from rankdoctor.analysis.libraries.faults import Case, library_cases
from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.model.report import Fix

STAGE = Stage.LOAD
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "link"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    files = [each for each in case.search.relatives if each.soname == case.name or case.name.endswith(".so")]
    choice, file = case.choose([each for each in files if each.cure or not each.tried] or files)
    evidence = [*case.describe_search(), *choice.evidence(case.host)]
    if file:
        evidence.append(case.host.evidence(f"`{file.path}` is there, with the soname `{file.soname}`"))
        link = f"mkdir -p ~/lib && ln -s {shlex.quote(file.path)} ~/lib/{shlex.quote(case.name)}"
        fixes = fix_library_search(case.host, file.cure) if file.cure else []
        fixes.append(Fix(f"create the link in a directory of your own (`{link}`), and add that to LD_LIBRARY_PATH"))
    else:
        fixes = choice.advice(f"link to it as `{case.name}` from a directory in LD_LIBRARY_PATH")
    return case.finding("library-missing", f"`{case.name}` is installed, but has no link of that name", evidence, fixes)

"""An absolute path among the program's arguments is written without its first slash.

You will have seen the program fail to open a file that is plainly there:

    Cannot open input script scratch/alice/in.melt: No such file or directory

    lmp -in scratch/alice/in.melt     # before
    lmp -in /scratch/alice/in.melt    # after

It is reported if the path exists with the slash, and the working directory has nothing under its first name. Only a
path that starts like the working directory, the home directory or another argument is looked up. It is a warning, since
the program may read the argument in another way.
"""

import re
from collections.abc import Iterator
from posixpath import join

from rankdoctor.analysis.working_directory import lacks_working_directory
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.inventory import PathStates
from rankdoctor.model.report import Fix

STAGE = Stage.START

_PATH = re.compile(r"(?:--?[\w.-]+=)?(?P<path>(?P<root>/?)(?P<top>\w[\w.-]*)/[\w./+-]+)")
_MOST_PATHS = 8


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        tops = _suspect_paths(host)
        if not tops or lacks_working_directory(host):
            continue
        question = PathStates(tuple(each for path, top in tops.items() for each in (f"/{path}", top)))
        if asks := host.pending(question):
            yield from asks
            continue
        states = host.view.answer(question) or {}
        for path, top in tops.items():
            exists = states.get(f"/{path}", "absent") not in ("absent", "silent")
            if (
                exists
                and states.get(top) == "absent"
                and not context.why_may_exist(host.group, "file", path, host.view)
            ):
                finding = build_finding(
                    "job-file",
                    "warning",
                    f"the argument `{path}` seems to lack its first slash",
                    [host.evidence(f"`/{path}` exists, and `{top}` does not")],
                    [Fix(f"write `/{path}`")],
                    subject=path,
                )
                yield host.report(finding)


def _suspect_paths(host: HostContext) -> dict[str, str]:
    """Return the relative paths that start like a known absolute one, each with its first directory."""
    python = host.view.facts.python
    arguments = [found for word in host.group.program.words[1:] if (found := _PATH.fullmatch(word))]
    known = {each["top"] for each in arguments if each["root"]}
    known.update(path.strip("/").partition("/")[0] for path in (host.view.cwd, host.view.env.get("HOME", "")))
    relative = [each for each in arguments if not each["root"] and each["top"] in known]
    # `missing-script` reports the script itself.
    others = [each for each in relative if not python or python.script != join(host.view.cwd, each["path"])]
    return {each["path"]: join(host.view.cwd, each["top"]) for each in others[:_MOST_PATHS]}

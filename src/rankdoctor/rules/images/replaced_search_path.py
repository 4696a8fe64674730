"""The job replaces the image's value of a search path, and so loses a directory that it needs.

A pod's `env`, a container's `--env` and an `export` without the old value all replace what the image's `ENV` set.

    - name: LD_LIBRARY_PATH
      value: /opt/nccl/build/lib                        # before
      value: /opt/nccl/build/lib:/opt/amazon/efa/lib    # after

This rule needs the image. It is an error if a lost directory contains a program that the job starts, a library that it
loads or a module that it imports. It is a warning if the directory contains NCCL's net plugin. A directory that
`ld.so.cache` covers does not count as lost.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.path_entries import launch_of, parts_of, variables
from rankdoctor.analysis.job_files.replaced_paths import find_lost_directories
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced, safe_if
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.shell.interpret.results import SEARCH_PATHS
from rankdoctor.text.wording import listed

STAGE = Stage.ENTER
READS = "files"
EXPLAINS = ("missing-program", "unreachable-library", "missing-package")


def judge(context: JobContext) -> Iterator[Outcome]:
    for variable in variables(context):
        name, own = variable.name, list(parts_of(variable))
        if name not in SEARCH_PATHS or not own or re.search(rf"\$[({{]?{name}|{UNKNOWN}", variable.value):
            continue
        directories, needed, is_fatal = find_lost_directories(context, variable)
        if needed:
            longer = ":".join([own[-1].text, *directories])
            yield build_finding(
                "job-file",
                "error" if is_fatal else "warning",
                f"{name} replaces the image's value, and loses a directory that the job needs",
                [Evidence(f"the image's value also has {listed(directories)}"), needed],
                [Fix("add the image's entries", edits=safe_if(is_fatal, replaced(own[-1].text, longer)))],
                confidence="confirmed" if is_fatal else "likely",
                subject=name,
                launch=launch_of(context, variable),
                at=own[0].location,
            )

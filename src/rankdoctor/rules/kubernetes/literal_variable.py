"""A search path contains a reference such as `$PATH`, which nothing expands.

No shell reads `env.value`, and `$(PATH)` does not see the image's variables either. The entry becomes the name of a
directory that does not exist, and the image's own value is lost.

    - name: PATH
      value: $PATH:/opt/amazon/efa/bin                           # before
      value: /usr/local/bin:/usr/bin:/bin:/opt/amazon/efa/bin    # after

With the image, `--fix` writes out the image's entries that add something, or removes a setting that adds nothing to the
image's value. It is an error if the job needs something from a lost entry. Passing the manifest through `envsubst` does
not help, because that inserts the value from the machine where `envsubst` runs.

In a script, single quotes stop `$NAME` from being expanded, and double quotes do the same to `~`.
"""

import re
from collections.abc import Iterator
from posixpath import normpath

from rankdoctor.analysis.job_files.path_entries import Entry, Variable, launch_of, parts_of, unset_edits, variables
from rankdoctor.analysis.job_files.replaced_paths import find_lost_directories
from rankdoctor.analysis.job_files.text import attach_to_line, is_template, model_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced, safe_if
from rankdoctor.jobfiles.workload import Script
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.shell.interpret.results import SEARCH_PATHS
from rankdoctor.text.traced import verbatim
from rankdoctor.text.wording import listed

STAGE = Stage.ENTER
READS = "files"
EXPLAINS = ("missing-program", "unreachable-library", "missing-package")

_UNEXPANDED = re.compile(r"\$(?!\{?(ORIGIN|LIB|PLATFORM)\b)\{?\w|~/")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from _judge_script(context)
    for variable in variables(context):
        role = variable.modelled_envs[0].role
        if role and variable.name in SEARCH_PATHS and any(each.value is variable.value for each in role.settings):
            for entry in parts_of(variable):
                if found := re.match(r"\$[({]?(\w+)|~", entry.text):
                    yield _finding(context, entry, found[1] == variable.name)


def _judge_script(context: JobContext) -> Iterator[Finding]:
    model = model_of(context)
    if not isinstance(model.workload, Script) or is_template(context):
        return
    for group in context.job.groups:
        # Apptainer evaluates the values that it is given.
        if any(
            launcher.container and re.search("apptainer|singularity", launcher.words[0]) for launcher in group.launchers
        ):
            continue
        for name in SEARCH_PATHS:
            for entry in model.modelled_env(group.path).env.values.get(name, "").split(":"):
                if _UNEXPANDED.match(entry) and verbatim(entry) and (entry[0] == "$" or _is_quoted(entry)):
                    fix = Fix("write it in double quotes, with `$HOME` for `~`")
                    why = "quotes or a backslash keep the shell from expanding it"
                    finding = build_finding(
                        "job-file",
                        "warning",
                        f"{name} contains `{entry}` as plain text",
                        [why],
                        [fix],
                        subject=name,
                        at=entry,
                    )
                    yield attach_to_line(context, group, finding)


def _is_quoted(entry: str) -> bool:
    span = verbatim(entry)
    before = span.source.text[span.lines.start : span.start] if span else ""
    return bool(before.count('"') % 2 or before.count("'") % 2)


def _finding(context: JobContext, entry: Entry, refers_to_itself: bool) -> Finding:
    variable, is_fatal = entry.variable, False
    evidence = [Evidence("Kubernetes expands only `$(NAME)`, and only for a variable that an earlier entry sets")]
    fixes = [Fix("write out the directory")]
    if refers_to_itself:
        directories, needed, is_fatal = find_lost_directories(context, variable)
        if directories:
            evidence.append(Evidence(f"the job loses {listed(directories)} from the image's own value"))
        if needed:
            evidence.append(needed)
        fixes = _fixes(context, entry, directories)
    return build_finding(
        "job-file",
        "error" if is_fatal else "warning",
        f"{variable.name} contains `{entry.text}` as plain text",
        evidence,
        fixes,
        confidence="confirmed",
        subject=variable.name,
        launch=launch_of(context, variable),
        at=entry.location,
    )


def _fixes(context: JobContext, entry: Entry, directories: list[str]) -> list[Fix]:
    variable = entry.variable
    knows_image_env = bool(variable.contents.image and variable.contents.image.configured)
    fixes = []
    if _adds_nothing(variable, entry):
        title = f"remove the setting: the image's own {variable.name} has all of its entries"
        fixes.append(Fix(title, edits=safe_if(knows_image_env, unset_edits(context, variable))))
    advice = f"write out the image's entries, or extend {variable.name} in a shell"
    if not variable.contents.image:
        return [*fixes, Fix(f"{advice}; --image lists them")]
    if not knows_image_env:
        # Removing the entry changes nothing for the job. But every image has a PATH, and that would hide its loss.
        loses_nothing_known = variable.name != "PATH" and not directories
        removal = Fix(
            "remove the entry, which has no effect", edits=safe_if(loses_nothing_known, entry.removal(context))
        )
        return [*fixes, removal, Fix(f"{advice}, if it sets any: an image's root directory does not record them")]
    if directories:
        return [
            *fixes,
            Fix("write out the image's entries", edits=safe_if(True, replaced(entry.text, ":".join(directories)))),
        ]
    return [
        *fixes,
        Fix("remove the entry: the image's value adds nothing", edits=safe_if(True, entry.removal(context))),
    ]


def _adds_nothing(variable: Variable, entry: Entry) -> bool:
    """Return whether the image's value already has all the other entries.

    Entries before the reference may be meant to take priority, so they must come first in the image's value too.
    """
    contents, own = variable.contents, [normpath(each) for each in variable.parts if each != entry.text]
    values = [image.env.get(variable.name, "") for image in contents.platforms]
    ahead = own[: variable.parts.index(entry.text)]
    for value in values or [contents.env.values.get(variable.name, "")]:
        theirs = [normpath(each) for each in value.split(":")]
        if not set(own) <= set(theirs) or theirs[: len(ahead)] != ahead:
            return False
    return True

"""An entry of LD_LIBRARY_PATH, LD_PRELOAD, PYTHONPATH or PATH does not do what it was meant to.

- It has a `~` or `$VAR` that no shell expanded, because it was in quotes or in a launcher's option. The loader and
  Python treat it as the literal name of a directory.
- It names a file, but only directories are searched.
- It is CUDA's `stubs` directory, which is only for linking. If a program loads `libcuda` from there, every driver call
  fails with error 34.
- It is a preload that the loader cannot load, and therefore ignores.

    export LD_LIBRARY_PATH="~/lib"        # before
    export LD_LIBRARY_PATH="$HOME/lib"    # after

A directory that does not exist is common and harmless, so it is not reported. If a broken entry is the reason that a
library or package is not found, it appears as evidence in that finding instead.
"""

from collections.abc import Iterator
from posixpath import dirname, normpath

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.libraries.faults import cases_of
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Entry
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.RUN


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        findings = [each for entry in host.view.facts.search_paths if (each := _finding(host, entry))]
        findings += _ignored_preloads(host)
        yield from map(host.report, findings)
        if host.view.answers and not findings:
            yield host.passed("search paths")


def _finding(host: HostContext, entry: Entry) -> Finding | None:
    name, text = entry.variable, entry.text
    corrected = entry.meant or (dirname(text) if entry.state == "file" else "")
    unreachable = (case for case in cases_of(host) if case.cause == "unreachable")
    explained = {dirname(copy.path) for case in unreachable for copy in case.search.copies}
    if UNKNOWN in text or (name == "LD_LIBRARY_PATH" and normpath(corrected) in explained):
        return None
    if entry.state == "stubs":
        title = f"{name} contains `{text}`, whose libraries are stubs for linking"
        detail = (
            f"it has {listed(entry.holds)}, which hides the driver's"
            if entry.holds
            else "`libcuda.so` is loaded from there"
        )
    elif entry.state == "file" and (name != "PYTHONPATH" or text.endswith((".py", ".so"))):
        title, detail = f"{name} contains the file `{text}`, but only directories are searched", "the entry is ignored"
    elif entry.state == "absent" and (text.startswith("~") or "$" in text):
        title = f"{name} contains `{text}` unexpanded"
        detail = "no directory has that name"
        if entry.meant:
            detail += f"; `{entry.meant}` exists"
    else:
        return None
    kept = [corrected if each == text else each for each in host.view.env.get(name, "").split(":")]
    advice = f"write `{corrected}` in its place" if corrected else "remove the entry"
    return build_finding(
        "cuda" if entry.state == "stubs" else "job-file",
        "note" if name == "PATH" else "warning",
        title,
        [host.evidence(detail)],
        fix_by_setting(host, advice, {name: ":".join(filter(None, kept))}) or [Fix(advice)],
        confidence="confirmed",
        subject=text,
    )


def _ignored_preloads(host: HostContext) -> Iterator[Finding]:
    faults = (fault for load in host.view.facts.loads for fault in load.faults if fault.kind == "preload")
    for fault in {each.name: each for each in faults if UNKNOWN not in each.name}.values():
        yield build_finding(
            "library-missing",
            "warning",
            f"the loader ignores the preload `{fault.name}`",
            [host.evidence(fault.detail or "it is not found")],
            [Fix("give LD_PRELOAD the full path of a library that loads, or remove the entry")],
            subject=fault.name,
        )

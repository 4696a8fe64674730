"""An entry of LD_LIBRARY_PATH, LD_PRELOAD, PYTHONPATH or PATH does not do what it was meant to.

- A `~` or `$VAR` that no shell has expanded, since it stood in quotes or in a launcher's option. The loader and
  Python take it as the name of a directory.
- A file, where only directories count.
- CUDA's `stubs` directory. It is for linking. A program that finds `libcuda` there has a driver that answers every
  call with error 34.
- A preload that the loader cannot load, and ignores.

    export LD_LIBRARY_PATH="~/lib"        # before
    export LD_LIBRARY_PATH="$HOME/lib"    # after

A directory that does not exist is common and harmless, and is not reported. Where such an entry is why a library or
package is not found, it is evidence in that finding instead.
"""

from collections.abc import Iterator
from posixpath import dirname, normpath

from rankdoctor.analysis.fixes import assigned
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
        findings += _preloads(host)
        yield from map(host.report, findings)
        if host.view.answers and not findings:
            yield host.passed("search paths")


def _finding(host: HostContext, entry: Entry) -> Finding | None:
    name, text = entry.variable, entry.text
    better = entry.meant or (dirname(text) if entry.state == "file" else "")
    unreachable = (case for case in cases_of(host) if case.cause == "unreachable")
    explained = {dirname(copy.path) for case in unreachable for copy in case.search.copies}
    if UNKNOWN in text or (name == "LD_LIBRARY_PATH" and normpath(better) in explained):
        return None
    if entry.state == "stubs":
        title = f"{name} holds `{text}`, whose libraries are stubs for linking"
        seen = (
            f"it has {listed(entry.holds)}, which hides the driver's"
            if entry.holds
            else "`libcuda.so` opens from there"
        )
    elif entry.state == "file" and (name != "PYTHONPATH" or text.endswith((".py", ".so"))):
        title, seen = f"{name} holds the file `{text}`, where only directories count", "the entry is passed over"
    elif entry.state == "absent" and (text.startswith("~") or "$" in text):
        title = f"{name} holds `{text}` unexpanded"
        seen = "no directory has that name" + f"; `{entry.meant}` exists" * bool(entry.meant)
    else:
        return None
    kept = [better if each == text else each for each in host.view.env.get(name, "").split(":")]
    advice = f"write `{better}` in its place" if better else "remove the entry"
    return build_finding(
        "cuda" if entry.state == "stubs" else "job-file",
        "note" if name == "PATH" else "warning",
        title,
        [host.evidence(seen)],
        assigned(host, advice, {name: ":".join(filter(None, kept))}) or [Fix(advice)],
        confidence="confirmed",
        subject=text,
    )


def _preloads(host: HostContext) -> Iterator[Finding]:
    faults = (fault for load in host.view.facts.loads for fault in load.faults if fault.kind == "preload")
    for fault in {each.name: each for each in faults if UNKNOWN not in each.name}.values():
        yield build_finding(
            "library-missing",
            "warning",
            f"`{fault.name}` is to be preloaded, and the loader ignores it",
            [host.evidence(fault.detail or "it is not found")],
            [Fix("give LD_PRELOAD the full path of a library that loads, or remove the entry")],
            subject=fault.name,
        )

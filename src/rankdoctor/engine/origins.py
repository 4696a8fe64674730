"""Adds to a finding the script lines that set the variables and paths which it mentions."""

import re
from collections.abc import Iterator
from posixpath import dirname, normpath

from msgspec.structs import replace

from rankdoctor.engine.excuses import could_be
from rankdoctor.launch.job import Group
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Finding, Location
from rankdoctor.shell.replay.trace import SEARCH_PATHS, Origin, Statement

_MOST = 3
_SAME_KIND = {"LD_LIBRARY_PATH": r".*\.so(\.[\d.]+)?", "PATH": r"(?!.*\.so\b).*", "PYTHONPATH": r".*"}


def origins(group: Group) -> list[Origin]:
    """Return the lines that set the group's variables, in the order in which they take effect."""
    return [each for launcher, branch in group.each(ShellTextLauncher) for each in launcher.origins.get(branch, ())]


def origin_of_library(group: Group, library: str) -> Origin | None:
    """Return the line that makes the loader choose this file, or None."""
    wanted = {"LD_LIBRARY_PATH": dirname(normpath(library)), "LD_PRELOAD": normpath(library)}
    return next((each for each in reversed(origins(group)) if wanted.get(each.name) in each.added), None)


def is_left_unchanged(group: Group, origin: Origin) -> bool:
    """Tell whether the skipped lines cannot change the directory that `origin` adds to a search path.

    That holds if a module provides the directory, or if those lines at most install Python packages elsewhere.
    """
    skipped = [each for launcher, branch in group.each(ShellTextLauncher) for each in launcher.skipped[branch]]
    files = [entry if origin.name == "LD_PRELOAD" else f"{entry}/lib.so" for entry in origin.added]
    writes_there = any(could_be(output, path) for each in skipped for output in each.outputs for path in files)
    return bool(origin.modules) or not (writes_there or any(each.makes == "software" for each in skipped))


def _location_of(statement: Statement) -> Location | None:
    return Location(statement.path, statement.line, statement.column) if statement.path else None


def statement_evidence(statement: Statement, text: str, host: str | None = None) -> Evidence:
    """Return evidence at a statement. `text` continues a sentence whose subject is the statement's place."""
    if statement.path is None:
        return Evidence(f"the shell text {text}", host)
    return Evidence(text, host, statement.path, statement.line)


def add_origins(finding: Finding, group: Group) -> Finding:
    """Return the finding with evidence for the lines that set what it mentions, and with a location if it lacks one."""
    launches = [
        launcher.launches[at]
        for launcher, at in group.each(ShellTextLauncher)
        if launcher.path and at < len(launcher.launches)
    ]
    known = origins(group)
    if not launches and not known:
        return finding
    text_of_finding = "\n".join([finding.title, *(each.text for each in finding.evidence)])
    found = list(dict(_relevant_origins(known, finding.title, text_of_finding)).items())[:_MOST]
    evidence = [statement_evidence(origin.statement, text) for origin, text in found]
    for launcher, _ in group.each(Sbatch):
        if dirname(launcher.copy) in text_of_finding:
            copy = "sbatch runs a copy of the script from its spool directory, so `$0` and `BASH_SOURCE` lead there"
            evidence.append(Evidence(f"{copy}; `$SLURM_SUBMIT_DIR` is the directory that it was submitted from"))
    # A line that only supplies something which the finding mentions is not the fault's location.
    blame = "\n".join([finding.title, *re.findall(r"(?m)^the loader takes .*", text_of_finding)])
    culprits = [
        *dict(_relevant_origins(known, finding.title, blame)),
        *(each for each, text in found if text.startswith("takes")),
    ]
    location = finding.location or next(filter(None, (_location_of(each.statement) for each in culprits)), None)
    stops = [launcher.stops[at] for launcher, at in group.each(ShellTextLauncher) if at in launcher.stops]
    if stops:
        location = location or _location_of(stops[0])
    elif launches and not (finding.location and finding.location.path == launches[-1].path):
        evidence.append(statement_evidence(launches[-1], "is the launch line"))
    return replace(finding, location=location, evidence=(*finding.evidence, *evidence))


def _relevant_origins(known: list[Origin], title: str, text_of_finding: str) -> Iterator[tuple[Origin, str]]:
    """Yield each line that sets a variable in the title or a path in the text, and what the line does."""
    last = {each.name: each for each in known if each.name not in SEARCH_PATHS}
    for name in re.findall(r"\b[A-Z][A-Z\d_]{2,}\b", title):
        if name in last:
            yield last[name], f"sets {name}{_describe_cause(last[name])}"
    for path in dict.fromkeys(map(normpath, re.findall(r"`(/[^`]+)`", text_of_finding))):
        for origin in reversed(known):
            kind = _SAME_KIND.get(origin.name)
            entries = (path, dirname(path)) if kind and re.fullmatch(kind, path) else (path,)
            if entry := next((each for each in entries if each in origin.added), None):
                yield origin, f"puts `{entry}` in {origin.name}{_describe_cause(origin)}"
                break
            if entry := next((each for each in entries if each in origin.removed), None):
                yield origin, f"takes `{entry}` out of {origin.name}{_describe_cause(origin)}"
                break


def _describe_cause(origin: Origin) -> str:
    """Return a clause that says how a line sets a variable, or "" if it is a plain assignment."""
    if origin.modules:
        *needed, module = origin.modules
        cause = f", by loading the module `{module}`"
        if needed:
            cause += f" and with it `{'`, `'.join(needed)}`"
        return cause
    text = " ".join(origin.statement.text.split())
    return "" if f"{origin.name}=" in text or f"{origin.name}:=" in text else f", by `{text[:80]}`"

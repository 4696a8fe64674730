"""Adds to a finding the lines of the job's scripts that set what it speaks of."""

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
    """In the order in which they take effect."""
    return [each for launcher, branch in group.each(ShellTextLauncher) for each in launcher.origins.get(branch, ())]


def bringer(group: Group, library: str) -> Origin | None:
    """The line that has the loader take this file."""
    wanted = {"LD_LIBRARY_PATH": dirname(normpath(library)), "LD_PRELOAD": normpath(library)}
    return next((each for each in reversed(origins(group)) if wanted.get(each.name) in each.added), None)


def installs_only(group: Group, origin: Origin) -> bool:
    """Whether the skipped lines leave alone the directory that this line brings: it is a module's, or they run pip."""
    skipped = [each for launcher, branch in group.each(ShellTextLauncher) for each in launcher.skipped[branch]]
    files = [entry if origin.name == "LD_PRELOAD" else f"{entry}/lib.so" for entry in origin.added]
    writes_there = any(could_be(output, path) for each in skipped for output in each.outputs for path in files)
    return bool(origin.modules) or not (writes_there or any(each.makes == "software" for each in skipped))


def place(statement: Statement) -> Location | None:
    return Location(statement.path, statement.line, statement.column) if statement.path else None


def cited(statement: Statement, text: str, host: str | None = None) -> Evidence:
    """`text` goes on from the statement's place."""
    if statement.path is None:
        return Evidence(f"the shell text {text}", host)
    return Evidence(text, host, statement.path, statement.line)


def traced(finding: Finding, group: Group) -> Finding:
    launches = [
        launcher.launches[at]
        for launcher, at in group.each(ShellTextLauncher)
        if launcher.path and at < len(launcher.launches)
    ]
    known = origins(group)
    if not launches and not known:
        return finding
    said = "\n".join([finding.title, *(each.text for each in finding.evidence)])
    found = list(dict(_bearing(known, finding.title, said)).items())[:_MOST]
    evidence = [cited(origin.statement, text) for origin, text in found]
    for launcher, _ in group.each(Sbatch):
        if dirname(launcher.copy) in said:
            copy = "sbatch runs a copy of the script from its spool directory, so `$0` and `BASH_SOURCE` lead there"
            evidence.append(Evidence(f"{copy}; `$SLURM_SUBMIT_DIR` is the directory that it was submitted from"))
    # A line that only supplies something which the finding mentions is not where the fault lies.
    blame = "\n".join([finding.title, *re.findall(r"(?m)^the loader takes .*", said)])
    culprits = [
        *dict(_bearing(known, finding.title, blame)),
        *(each for each, text in found if text.startswith("takes")),
    ]
    location = finding.location or next(filter(None, (place(each.statement) for each in culprits)), None)
    stops = [launcher.stops[at] for launcher, at in group.each(ShellTextLauncher) if at in launcher.stops]
    if stops:
        location = location or place(stops[0])
    elif launches and not (finding.location and finding.location.path == launches[-1].path):
        evidence.append(cited(launches[-1], "is the launch line"))
    return replace(finding, location=location, evidence=(*finding.evidence, *evidence))


def _bearing(known: list[Origin], title: str, said: str) -> Iterator[tuple[Origin, str]]:
    last = {each.name: each for each in known if each.name not in SEARCH_PATHS}
    for name in re.findall(r"\b[A-Z][A-Z\d_]{2,}\b", title):
        if name in last:
            yield last[name], f"sets {name}{_means(last[name])}"
    for path in dict.fromkeys(map(normpath, re.findall(r"`(/[^`]+)`", said))):
        for origin in reversed(known):
            kind = _SAME_KIND.get(origin.name)
            entries = (path, dirname(path)) if kind and re.fullmatch(kind, path) else (path,)
            if entry := next((each for each in entries if each in origin.added), None):
                yield origin, f"puts `{entry}` in {origin.name}{_means(origin)}"
                break
            if entry := next((each for each in entries if each in origin.removed), None):
                yield origin, f"takes `{entry}` out of {origin.name}{_means(origin)}"
                break


def _means(origin: Origin) -> str:
    if origin.modules:
        *needed, module = origin.modules
        return f", by loading the module `{module}`" + f" and with it `{'`, `'.join(needed)}`" * bool(needed)
    text = " ".join(origin.statement.text.split())
    return "" if f"{origin.name}=" in text or f"{origin.name}:=" in text else f", by `{text[:80]}`"

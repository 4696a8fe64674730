"""Describes the package conflicts behind a failed import, and the fixes that resolve them."""

from posixpath import join, normpath

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.engine.context import HostContext
from rankdoctor.model.python import PackageConflict
from rankdoctor.model.report import Evidence, Fix

_KINDS = ("python", "version", "absent", "hides", "lacks")


def find_suspects(host: HostContext, module: str, message: str) -> list[PackageConflict]:
    """Return the conflicts among the dependencies of `module`. If the error message names some, return only those."""
    python, package = host.view.facts.python, module.partition(".")[0]
    own = [each for each in (python.misfits if python else ()) if package in (each.module, each.name.lower())]
    own = [each for each in own if each.kind in _KINDS and (each.kind != "lacks" or each.wanted in message)]
    named = [each for each in own if each.name.lower().replace("-", "_") in message.lower()]
    return sorted(named or own, key=lambda each: _KINDS.index(each.kind))[:4]


def find_providers(host: HostContext, module: str) -> list[PackageConflict]:
    """Return the conflicting packages that should have provided a missing module."""
    python, package = host.view.facts.python, module.partition(".")[0].lower()
    recorded = (each for each in (python.misfits if python else ()) if each.kind not in ("lacks", "shadows"))
    return [each for each in recorded if each.name.lower().replace("-", "_") == package][:2]


def describe_for_title(conflict: PackageConflict) -> str:
    """Describe a conflict in a clause that can follow "and" in a title."""
    own = _name_and_version(conflict)
    return {
        "absent": f"`{conflict.name}`, which {conflict.by} requires, is not installed",
        "version": f"{own} is not what {conflict.by} requires",
        "python": f"{own} is built for Python {conflict.wanted}",
        "hides": f"{own} hides the environment's {conflict.wanted}",
        "lacks": f"this release of `{conflict.by}` has no `{conflict.wanted}`",
    }[conflict.kind]


def _name_and_version(conflict: PackageConflict) -> str:
    return f"`{conflict.name}` {conflict.version}".rstrip()


def build_evidence(host: HostContext, conflicts: list[PackageConflict]) -> list[Evidence]:
    texts = []
    for each in conflicts:
        way = {"user": ", the user's own site directory", "PYTHONPATH": ", through PYTHONPATH", None: ""}[each.way]
        origin = f"{_name_and_version(each)} comes from `{each.directory}`{way}"
        texts += {
            "absent": [f"{each.by} requires `{each.wanted}`, and there is no record that it is installed"],
            "version": [f"{each.by} requires `{each.wanted}`", origin],
            "python": [origin, f"it is built for Python {each.wanted}"],
            "hides": [origin, f"version {each.wanted} is in `{each.by}`, later on the path"],
            "lacks": [f"the ranks have {_name_and_version(each)}"] if each.version else [],
        }[each.kind]
    return [host.evidence(text) for text in dict.fromkeys(texts)]


def build_fixes(host: HostContext, conflicts: list[PackageConflict]) -> list[Fix]:
    """Return fixes that leave out the directories from outside the environment, followed by advice on packages."""
    found = []
    if any(each.way == "user" for each in conflicts):
        found += fix_by_setting(host, "leave out the user's own site directory", {"PYTHONNOUSERSITE": "1"})
    for directory in dict.fromkeys(each.directory for each in conflicts if each.way == "PYTHONPATH"):
        entries = host.view.env.get("PYTHONPATH", "").split(":")
        kept = [each for each in entries if each and normpath(join(host.view.cwd, each)) != directory]
        found += fix_by_setting(host, f"remove `{directory}` from PYTHONPATH", {"PYTHONPATH": ":".join(kept)})
    python = host.view.facts.python
    for each in conflicts[:1]:
        if python and each.kind in ("absent", "version") and not each.way:
            other = f", or another release of {each.by.split()[0]}" if " " in each.by else ""
            found.append(Fix(f"install `{each.wanted}` for `{python.executable}`{other}"))
        elif python and each.kind == "lacks":
            what = f"a release of `{each.name}`" if each.name in python.packages else "a Python"
            found.append(Fix(f"change the import, or use {what} that has `{each.wanted}`"))
        elif each.way:
            found.append(Fix(f"remove `{each.name}` from `{each.directory}`, if nothing else needs it there"))
    return found

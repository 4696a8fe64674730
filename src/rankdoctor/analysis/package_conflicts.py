"""Words the packages that do not fit an import which fails, and the fixes that get them out of its way."""

from posixpath import join, normpath

from rankdoctor.analysis.fixes import assigned
from rankdoctor.engine.context import HostContext
from rankdoctor.model.python import PackageConflict
from rankdoctor.model.report import Evidence, Fix

_KINDS = ("python", "version", "absent", "hides", "lacks")


def suspects(host: HostContext, module: str, message: str) -> list[PackageConflict]:
    """The misfits among what `module` needs. Where the failure's own words name some, those alone."""
    python, package = host.view.facts.python, module.partition(".")[0]
    own = [each for each in (python.misfits if python else ()) if package in (each.module, each.name.lower())]
    own = [each for each in own if each.kind in _KINDS and (each.kind != "lacks" or each.wanted in message)]
    named = [each for each in own if each.name.lower().replace("-", "_") in message.lower()]
    return sorted(named or own, key=lambda each: _KINDS.index(each.kind))[:4]


def holders(host: HostContext, module: str) -> list[PackageConflict]:
    """The misfits that should have had a module which is missing."""
    python, package = host.view.facts.python, module.partition(".")[0].lower()
    recorded = (each for each in (python.misfits if python else ()) if each.kind not in ("lacks", "shadows"))
    return [each for each in recorded if each.name.lower().replace("-", "_") == package][:2]


def headline(misfit: PackageConflict) -> str:
    """To follow "and" in a title."""
    own = _named(misfit)
    return {
        "absent": f"`{misfit.name}`, which {misfit.by} requires, is not installed",
        "version": f"{own} is not what {misfit.by} requires",
        "python": f"{own} is built for Python {misfit.wanted}",
        "hides": f"{own} hides the environment's {misfit.wanted}",
        "lacks": f"this release of `{misfit.by}` has no `{misfit.wanted}`",
    }[misfit.kind]


def _named(misfit: PackageConflict) -> str:
    return f"`{misfit.name}` {misfit.version}".rstrip()


def evidence(host: HostContext, misfits: list[PackageConflict]) -> list[Evidence]:
    texts = []
    for each in misfits:
        way = {"user": ", the user's own site directory", "PYTHONPATH": ", by PYTHONPATH", None: ""}[each.way]
        has = f"{_named(each)} comes from `{each.directory}`{way}"
        texts += {
            "absent": [f"{each.by} requires `{each.wanted}`, of which no installation is recorded"],
            "version": [f"{each.by} requires `{each.wanted}`", has],
            "python": [has, f"it is built for Python {each.wanted}"],
            "hides": [has, f"version {each.wanted} is in `{each.by}`, later on the path"],
            "lacks": [f"the ranks have {_named(each)}"] * bool(each.version),
        }[each.kind]
    return [host.evidence(text) for text in dict.fromkeys(texts)]


def fixes(host: HostContext, misfits: list[PackageConflict]) -> list[Fix]:
    """A launch without the directories from outside the environment, and then what to install."""
    found = []
    if any(each.way == "user" for each in misfits):
        found += assigned(host, "leave out the user's own site directory", {"PYTHONNOUSERSITE": "1"})
    for directory in dict.fromkeys(each.directory for each in misfits if each.way == "PYTHONPATH"):
        entries = host.view.env.get("PYTHONPATH", "").split(":")
        kept = [each for each in entries if each and normpath(join(host.view.cwd, each)) != directory]
        found += assigned(host, f"take `{directory}` out of PYTHONPATH", {"PYTHONPATH": ":".join(kept)})
    python = host.view.facts.python
    for each in misfits[:1]:
        if python and each.kind in ("absent", "version") and not each.way:
            other = f", or another release of {each.by.split()[0]}" * (" " in each.by)
            found.append(Fix(f"install `{each.wanted}` for `{python.executable}`{other}"))
        elif python and each.kind == "lacks":
            what = f"a release of `{each.name}`" if each.name in python.packages else "a Python"
            found.append(Fix(f"change the import, or use {what} that has `{each.wanted}`"))
        elif each.way:
            found.append(Fix(f"remove `{each.name}` from `{each.directory}`, if nothing else needs it there"))
    return found

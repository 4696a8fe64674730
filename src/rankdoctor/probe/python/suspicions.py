"""Finds signs that an import of an installed or standard module will fail. Each only suggests a trial."""

import os
import re
from typing import Dict, Iterator, List, Optional

from .. import Json
from .finder import Found
from .walk import Walk

# No library imports `test`, and `runpy` may be frozen into the interpreter.
_NEVER_HIDDEN = ("test", "runpy")
_UNHIDES = re.compile(rb"sys\.path\.(pop|remove)|del sys\.path|sys\.path(\[.*\])? *=")


def suspicions(walk: Walk) -> List[Json]:
    """Return a `PackageConflict` for each sign."""
    found = [
        {"kind": "shadows", "name": name, "by": own.path, "wanted": "", "module": ""}
        for name, own in shadows(walk).items()
    ]
    for (module, name), record in walk.imported.items():
        top = walk.modules.get(module.partition(".")[0])
        if record["certain"] and top and not top.own:
            found += [dict(each, module=top.name) for each in _lacks(walk, top.name, module, name)]
    return [dict(each, version=walk.finder.version([each["name"].lower()]) or "", folder="") for each in found[:20]]


def shadows(walk: Walk) -> Dict[str, Found]:
    """Return the modules beside the script that shadow modules of the standard library."""
    finder = walk.finder
    names = {entry.partition(".")[0] for entry in finder.listing(walk.directory)}.difference(_NEVER_HIDDEN)
    standard = (name for name in sorted(names) if finder.find_in(name, finder.python.stdlib))
    found = {name: finder.top(name) for name in standard}
    own = {name: each for name, each in found.items() if each and (each.kind, each.origin) == ("source", "own")}
    return {} if own and any(_UNHIDES.search(each.data) for each in walk.compiled) else own


def _lacks(walk: Walk, top: str, module: str, name: str) -> Iterator[Json]:
    finder, dotted = walk.finder, top
    found: Optional[Found] = finder.top(top)
    for at, part in enumerate([*module.split(".")[1:], *filter(None, [name])]):
        if not found or found.kind not in ("source", "namespace"):
            return
        parent, found = found, finder.below(dotted + "." + part, found)
        if not found and name[:2] != "__":
            # A star import or `__getattr__` cannot create a module, and code that can would have to name it.
            signs = r"import \*|\ndef __getattr__|\n *sys\.modules|(?<![.\w])" if at == module.count(".") else ""
            if not re.search((signs + re.escape(part) + r"\b").encode(), finder.read(parent.path) or b""):
                yield {"kind": "lacks", "name": top, "by": dotted, "wanted": part}
        dotted += "." + part
    # The walk does not read a framework, and some of its modules need a package that it does not require.
    if found and dotted != top and walk.frameworks_of(top):
        for needed in re.findall(r"(?m)^import (\w+)", os.fsdecode(finder.read(found.path) or b"")):
            if not finder.top(needed):
                yield {"kind": "absent", "name": needed, "by": "`{}`".format(dotted), "wanted": needed}

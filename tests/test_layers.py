"""Imports point one way, between packages and between files."""

import ast
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import rankdoctor
from rankdoctor.engine.discovery import rules

ROOT = Path(rankdoctor.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"commands"},
    {"snapshot"},
    {"rules"},
    {"analysis"},
    {"engine"},
    {"collect", "logs", "render"},
    {"jobfiles", "redact"},
    {"launch"},
    {"shell", "images"},
    {"text"},
    {"redact.detect"},
    {"data"},
    {"model"},
    {"probe"},
]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def import_statements(node):
    for each in ast.iter_child_nodes(node):
        if isinstance(each, ast.Import | ast.ImportFrom):
            yield each, False
        elif not isinstance(each, ast.expr):
            is_for_types = isinstance(each, ast.If) and getattr(each.test, "id", "") == "TYPE_CHECKING"
            yield from ((found, typed or is_for_types) for found, typed in import_statements(each))


@cache
def imported(module):
    """Each module that it imports, also inside a function, and whether only the type checker does."""
    found = []
    for node, typed in import_statements(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            found += [(alias.name, typed) for alias in node.names]
            continue
        package = MODULES[module].relative_to(ROOT.parent).parts[: -node.level] if node.level else ()
        base = ".".join([*package, *filter(None, [node.module])])
        found += [(name if (name := f"{base}.{alias.name}") in MODULES else base, typed) for alias in node.names]
    return found


def package_of(module):
    if module.startswith("rankdoctor.redact.detect"):
        return "redact.detect"
    return module.split(".")[1] if module.startswith("rankdoctor.") else None


def test_no_package_imports_from_one_above_or_beside_it():
    depths = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
    assert {*map(package_of, MODULES)} - {None} == depths.keys()
    for module in filter(package_of, MODULES):
        own = package_of(module)
        others = {package_of(name) for name, _ in imported(module)} - {own, None}
        assert [other for other in others if depths[other] <= depths[own]] == [], module


def test_no_files_import_each_other():
    graph = {module: {name for name, typed in imported(module) if name in MODULES and not typed} for module in MODULES}
    assert {*TopologicalSorter(graph).static_order()} == MODULES.keys()


def test_nothing_imports_a_rule():
    assert [(module, name) for module in MODULES for name, _ in imported(module) if package_of(name) == "rules"] == []


def test_the_rules_package_holds_rules_alone():
    files = [path.stem.replace("_", "-") for path in (ROOT / "rules").rglob("*.py") if path.stem != "__init__"]
    assert sorted(files) == sorted(rules())


def test_the_probe_needs_the_standard_library_alone():
    for module in (each for each in MODULES if package_of(each) == "probe"):
        outside = {name.partition(".")[0] for name, _ in imported(module) if package_of(name) != "probe"}
        assert outside <= sys.stdlib_module_names, module
        assert "import rankdoctor" not in (text := MODULES[module].read_text()) and "from rankdoctor" not in text


def test_a_command_loads_the_rules_that_declare_its_facts():
    for reads in {rule.reads for rule in rules().values()}:
        assert list(rules(reads)) == [rule.id for rule in rules().values() if rule.reads == reads]

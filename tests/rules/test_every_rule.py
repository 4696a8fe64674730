"""Every rule has a manual page, and a test that expects its finding and needs neither root nor the cluster.

Such a test is a function under `tests/rules`, or a released snapshot, which `tests/snapshot/test_format_1.py` judges
again. The functions are read, not run, so that this holds whichever tests are selected.
"""

import ast
import gzip
import json
import re
from pathlib import Path

import pytest

from rankdoctor.engine.discovery import rules

TESTS = Path(__file__).parents[1]
NEEDS_ROOT = {"require.root", "cluster", "make_cluster", "slurm_cluster"}


def definitions_in(source):
    """Map each name that a module defines to its statement."""
    found = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            found |= {target.id: statement for target in statement.targets if isinstance(target, ast.Name)}
    return found


def names_reached(nodes, definitions):
    """Return the fixtures, functions and constants that these nodes use, directly or through one another."""
    names, pending = set(), list(nodes)
    while pending:
        top = pending.pop()
        used = {node.id for node in ast.walk(top) if isinstance(node, ast.Name)}
        used |= {node.arg for node in ast.walk(top) if isinstance(node, ast.arg)}
        attributes = [node for node in ast.walk(top) if isinstance(node, ast.Attribute)]
        used |= {node.attr for node in attributes}
        used |= {f"{node.value.id}.{node.attr}" for node in attributes if isinstance(node.value, ast.Name)}
        pending += [definitions[name] for name in used - names if name in definitions]
        names |= used
    return names


def rules_expected(test, definitions):
    """Return the strings in a test's parameters, and in those of its statements that do not deny them."""
    statements = [each for each in test.body if not re.search(r" not in | != |assert not |--ignore", ast.unparse(each))]
    tables = [definitions[name] for name in names_reached(test.decorator_list, definitions) if name in definitions]
    nodes = (node for top in (*statements, *test.decorator_list, *tables) for node in ast.walk(top))
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def rootless_tests(source, helpers):
    """Map each test of a module that needs no root to the strings that it expects."""
    own = definitions_in(source)
    definitions = helpers | own
    everywhere = [each for name, each in own.items() if name == "pytestmark" or "autouse=True" in ast.unparse(each)]
    return {
        name: rules_expected(test, definitions)
        for name, test in own.items()
        if name.startswith("test_") and not NEEDS_ROOT & names_reached([test, *everywhere], definitions)
    }


def rules_with_a_rootless_test():
    found = set()
    for path in (TESTS / "rules").rglob("test_*.py"):
        if path == Path(__file__):
            continue
        helpers = {}
        for helper in path.parent.glob("*.py"):
            if not helper.name.startswith("test_"):
                helpers |= definitions_in(helper.read_text())
        found.update(*rootless_tests(path.read_text(), helpers).values())
    for path in (TESTS / "snapshot/data/format-1").glob("*.json.gz"):
        report = json.loads(gzip.decompress(path.read_bytes()))["snapshot"]["report"]
        found.update(finding["rule"] for finding in report["findings"])
    return found


def test_every_rule_has_a_test_that_needs_no_root():
    assert sorted(rules().keys() - rules_with_a_rootless_test()) == []


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("def test_it(here): assert found(here) == ['a-rule']", True),
        ("CASES = ['a-rule']\n@parametrize('rule', CASES)\ndef test_it(rule): assert found() == [rule]", True),
        ("def test_it(cluster): assert found(cluster) == ['a-rule']", False),
        ("def mount(): require.root()\ndef test_it(mount): assert found() == ['a-rule']", False),
        ("def test_it(here): assert 'a-rule' not in found(here)", False),
    ],
)
def test_only_a_rootless_test_that_expects_the_finding_counts(source, counts):
    assert ("a-rule" in rootless_tests(source, {}).get("test_it", ())) is counts


def test_every_rule_has_a_manual_page(here):
    listing = here.rankdoctor("rules").stdout

    for rule in rules().values():
        assert re.search(rf"^{rule.id} +\S", listing, re.M)
        assert rule.summary.endswith("."), rule.id
        assert rule.manual.count("\n") > 3, rule.id
        assert set(rule.explains) <= set(rules()), rule.id
    assert "cannot open shared object file" in here.rankdoctor("rules", "unreachable-library").stdout

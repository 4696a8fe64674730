"""A large project's function bodies are freed after parsing, and come back unchanged when they are entered."""

import ast
from pathlib import Path

import pytest

from rankdoctor.probe.python import syntax
from rankdoctor.probe.python.syntax import Source, Syntax, body_of

UNUSUAL = [
    b"def first(): return 1\nclass A:\n\tclass B:\n\t\t@property\n\t\tdef f(self):\n\t\t\treturn '''\nx'''\n",
    b"import os\r\nclass A:\r\n    def f(self,\r\n  a):\r\n# comment\r\n        return [\r\n1]\r\n",
    b"def f():\n    x = 1 \\\n\ny = 2\n",
    b"\x0cdef f():\n    return '\xc3\xa9'\nclass A:\n\x0c    def g(self): pass\n",
    b"x = 1\rdef f():\r    return 2\r",
]
ENCODED = [b"# coding: latin-1\ndef f():\n    return '\xe9'\n", b"\xef\xbb\xbfdef f():\n    return 1\n"]


def dropped_and_restored(data):
    """Return how many bodies were dropped, having asserted that the restored tree equals a fresh one."""
    source, parser = Source("a.py", data), Syntax(None, 0)
    tree = parser.parse(source)
    parser.drop_bodies(source)
    emptied = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and not node.body]
    for function in emptied:
        body_of(function, source)
    assert ast.dump(tree, include_attributes=True) == ast.dump(ast.parse(data), include_attributes=True)
    return len(emptied)


@pytest.mark.parametrize("data", [*UNUSUAL, Path(syntax.__file__).read_bytes()], ids=lambda data: repr(data[:20]))
def test_a_body_comes_back_at_its_own_lines_and_columns(data):
    assert dropped_and_restored(data) > 0


@pytest.mark.parametrize("data", ENCODED)
def test_a_file_that_declares_its_encoding_keeps_its_bodies(data):
    assert dropped_and_restored(data) == 0


def test_a_fault_in_a_method_of_a_large_project_is_found_at_its_line(here):
    for number in range(60):
        here.write(f"big/m{number}.py", "")
    here.write("big/__init__.py", "".join(f"from . import m{number}\n" for number in range(60)))
    here.write("trainer.py", "import os\nclass Trainer:\n    def start(self):\n        return os.environ['RANK']\n")
    here.write("train.py", "import big, trainer\ntrainer.Trainer().start()\n")

    (finding,) = here.check("python", "train.py")["findings"]

    assert (finding["rule"], finding["location"]["line"]) == ("missing-rank-variable", 4)

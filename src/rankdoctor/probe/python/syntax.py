"""Parses a source file into a syntax tree, whichever Python it was written for."""

import ast
import json
import os
import re
import sys
import time
import warnings
from typing import Any, Dict, List, Optional, Tuple

from .. import Json
from .interpreter import Interpreter

#: A node of any version's `ast`, to be told apart by `kind`.
Node = Any

_COMPILE = """\
sys.path[:] = eval(sys.argv[1])
import encodings, ast, json
def plain(node):
    if isinstance(node, ast.AST):
        names = node._fields + ("lineno", "col_offset")
        return dict([(n, plain(getattr(node, n))) for n in names if hasattr(node, n)], _=type(node).__name__)
    if isinstance(node, list):
        return [plain(item) for item in node]
    if isinstance(node, bytes) and str is bytes:
        return node.decode("utf-8", "replace")
    return node if node is None or isinstance(node, (int, type(u""))) else {"_": "Other"}
answer = {}
for path in sys.argv[4:]:
    try:
        source = sys.argv[3] if path == "-c" else open(path, "rb").read()
        compile(source, path, "exec", 0, 1)
        answer = {"tree": plain(ast.parse(source))} if sys.argv[2] else {}
    except SyntaxError as error:
        answer = {"error": [path, error.lineno or 1, type(error).__name__ + ": " + error.msg]}
        break
    except (EnvironmentError, ValueError, TypeError):
        pass
sys.stdout.write("\\n" + json.dumps(answer))
"""
_LONG_STRING = re.compile(b'"""[^"]*(?:"(?!"")[^"]*)*"""' + b"|'''[^']*(?:'(?!'')[^']*)*'''")
_KEPT = re.compile(rb"\n(?:import|from|try|except|finally|if|elif|else|with|os)\b.*(?:\n(?![A-Za-z_@]).*)*")
_WIDE = re.compile(rb"\xff\xfe|\xfe\xff|.?\0[^\0]\0[^\0]\0")
# A byte order mark or a coding declaration turns off Python's UTF-8 test, and text has no zero byte this early.
_EXEMPT = re.compile(rb"\xef\xbb\xbf|(.*\n)?.*#.*coding[:=]|[\s\S]{0,15}\0")
_classes: Dict[str, type] = {}


def kind(node: Node) -> str:
    return type(node).__name__


class Source:
    """One file's bytes. The code of `python -c` has the path "-c"."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self._lines: List[bytes] = []

    def lines(self) -> List[bytes]:
        self._lines = self._lines or self.data.splitlines()
        return self._lines

    def place(self, line: int, column: int = 0) -> Json:
        text = b"".join(self.lines()[line - 1 : line]).decode("utf-8-sig", "replace").strip()
        return {"path": self.path, "line": line, "column": max(column, 0) + 1, "text": text[:200]}


class Syntax:
    """Parses with the probe's Python, and falls back to the job's for what that rejects."""

    def __init__(self, python: Interpreter, deadline: float) -> None:
        self._python = python
        self._deadline = deadline
        self._trees: Dict[str, Optional[Node]] = {}
        #: Neither the probe's Python nor the job's could parse these files.
        self.rejected: List[str] = []

    def parse(self, source: Source) -> Optional[Node]:
        if source.path not in self._trees:
            tree = _parse(source.data) or _rebuild(self._compile([source], "tree").get("tree"))
            if tree is None:
                self.rejected.append(source.path)
                tree = _parse(_modernise(source.data))
            self._trees[source.path] = tree
        return self._trees[source.path]

    def drop_bodies(self, source: Source) -> None:
        """Free the bodies of a parsed file's functions and methods. They are most of its tree, and few are entered."""
        if source.path in self.rejected or _EXEMPT.match(source.data):
            return  # A part of such a file cannot be parsed alone.
        nodes = list(getattr(self._trees[source.path], "body", []))
        for node in nodes:
            if kind(node) == "ClassDef":
                nodes += node.body
            elif kind(node) == "FunctionDef" and hasattr(node, "end_lineno"):
                node.body = []

    def skim(self, source: Source) -> Optional[Node]:
        """Parse only the top-level statements that may import, at their own lines.

        This costs a tenth of a full parse.
        """
        text = b"\n" + _LONG_STRING.sub(lambda m: b"(''" + b"\n" * m.group().count(b"\n") + b" )", source.data)
        pieces, end = [], 0
        for match in _KEPT.finditer(text):
            pieces += [b"\n" * text.count(b"\n", end, match.start()), match.group()]
            end = match.end()
        return _parse(b"".join(pieces)[1:]) or self.parse(source)

    def error(self, sources: List[Source], by_path: str) -> Optional[Tuple[Json, str]]:
        """Return the place and message of the first error that the job's interpreter finds in `sources`."""
        for source in sources:
            if _WIDE.match(source.data):
                return source.place(1), "it is in UTF-16, which Python cannot read"
            # `compile` and `import` ignore a comment that is not UTF-8, but the reader of a script does not.
            if source.path == by_path and self._python.version >= (3,) and not _EXEMPT.match(source.data):
                for at, line in enumerate(source.lines(), 1):
                    if line.decode("utf-8", "ignore").encode() != line:
                        return source.place(at), "it is not UTF-8, and the file declares no other encoding"
        if self._python.version[:2] == tuple(sys.version_info[:2]):
            sources = [source for source in sources if source.path in self.rejected]
        error = self._compile(sources[:200], "").get("error") if sources else None
        if not error:
            return None
        source = next((s for s in sources if s.path == error[0]), sources[0])
        return source.place(error[1]), error[2]

    def _compile(self, sources: List[Source], tree: str) -> Json:
        code = "".join(os.fsdecode(source.data) for source in sources if source.path == "-c")
        args = [ascii(self._python.stdlib), tree, code] + [source.path for source in sources]
        ran = self._python.run(_COMPILE, args, self._python.env, self._deadline - time.monotonic())
        return dict(json.loads(ran.out.rpartition("\n")[2])) if ran.status == 0 else {}


def body_of(function: Node, source: Source) -> Node:
    """Return a function's body, and parse it again if `Syntax.drop_bodies` has freed it."""
    if not function.body:
        text = b"\n".join(source.lines()[function.lineno - 1 : function.end_lineno]) + b"\n\n"
        # A method is indented, so it needs a block to stand in. A form feed resets the indentation.
        opening = b"if 1:" if text[: function.col_offset].split(b"\f")[-1] else b""
        tree: Node = _parse(opening + b"\n" * (function.lineno - 1) + text)
        function.body = (tree.body[0] if opening else tree).body[0].body
    return function.body


def _parse(data: bytes) -> Optional[Node]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(data)
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            return None


def _modernise(data: bytes) -> bytes:
    """Rewrite Python 2's `print` and `except` so that Python 3 can parse them."""
    data = re.sub(rb"(?m)(^[ \t]*|: *)print\b(?![ \t]*(?:\(|\r?$))[ \t]*(?:>>)?", rb"\1_ = ", data)
    return re.sub(rb"(?m)^(\s*except [\w.]+), *(\w+):", rb"\1 as \2:", data).expandtabs()


def _rebuild(plain: Any) -> Any:
    """Turn the JSON form of a syntax tree back into nodes."""
    if isinstance(plain, list):
        return [_rebuild(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    name = plain.pop("_")
    if name not in _classes:
        _classes[name] = type(name, (ast.AST,), {})
    node = _classes[name]()
    vars(node).update({field: _rebuild(value) for field, value in plain.items()}, _fields=tuple(plain))
    return node

"""Shell text with its parse tree. The tree gives the statements, and `words` reads what is inside each."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from rankdoctor.shell.syntax import Script
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Traced, extent

_WIDE = re.compile(r"[^\x01-\x7f]")
_CHAINS = ("list", "pipeline", "redirected_statement", "heredoc_redirect")
_NO_STATEMENTS = ("comment", "file_redirect", "herestring_redirect", "file_descriptor")
_OPERATORS = ("&&", "||", "|", "|&")


class NotUnderstood(Exception):
    """The interpreter cannot read this text, whether or not a shell would accept it."""


class Text:
    def __init__(self, text: str) -> None:
        self.traced, self.plain = Traced(text), str(text)
        self.suspect = False
        """The grammar reported an error in it."""
        self.parse(self.plain)

    def parse(self, outline: str) -> None:
        # With one byte for each character, the tree's offsets are the text's.
        self.root = Script(_WIDE.sub("%", outline)).root

    def of(self, node: Node) -> str:
        return self.plain[node.start_byte : node.end_byte]

    def span(self, start: int, end: int) -> Span | None:
        return extent(self.traced.cut(start, end))

    def closing(self, start: int) -> int:
        """Return the end of the `$(` or `<(` that opens at `start`."""
        node = self.root.descendant_for_byte_range(start, start + 2)
        whole = node.parent if node and node.type in ("$(", "<(", ">(") else None
        if whole and whole.type.endswith("substitution") and self.of(whole).endswith(")"):
            return whole.end_byte
        return self.balanced(start + 1)

    def document_end(self, start: int, marker: str, indented: bool) -> tuple[int, int]:
        """Return the start and end of the line that closes a here-document."""
        pattern = ("^\t*" if indented else "^") + re.escape(re.sub(r"""['"\\]""", "", marker)) + "$"
        last = re.compile(pattern, re.M).search(self.plain, start)
        return last.span() if last else (len(self.plain), len(self.plain))

    def balanced(self, start: int, pair: str = "()") -> int:
        """Return the offset just after the bracket that closes the one at `start`."""
        depth = 0
        for found in re.compile(f"[{re.escape(pair)}]").finditer(self.plain, start):
            depth += 1 if found[0] == pair[0] else -1
            if not depth:
                return found.end()
        raise NotUnderstood


def chain(node: Node) -> list[tuple[str, list[Node]]]:
    """Return the pipelines of a list, each with the operator before it.

    The grammar nests them wrongly around redirections, so only their order is taken from it.
    """
    pipelines: list[tuple[str, list[Node]]] = [("", [])]
    for part in _flattened(node):
        if part.type in ("&&", "||"):
            pipelines.append((part.type, []))
        elif part.is_named:
            pipelines[-1][1].append(part)
    return pipelines


def _flattened(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        part = stack.pop()
        if part.type in _CHAINS:
            children = part.children
            if part.type == "heredoc_redirect":
                joins = [at for at, each in enumerate(children) if each.type in (*_OPERATORS, "pipeline")]
                children = [each for each in children[joins[0] :] if "heredoc" not in each.type] if joins else []
            stack += reversed(children)
        elif part.type not in _NO_STATEMENTS:
            yield part

"""Parses shell text into a tree, and answers questions about its nodes."""

import os
import re
import shlex
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import islice, pairwise

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

from rankdoctor.shell.replay.trace import Statement

_LITERAL_PARTS = {"command_name", "concatenation", "number", "raw_string", "string", "string_content", "word"}
_INVISIBLE = re.compile(rb"\r|\A\xef\xbb\xbf")
_ESCAPED_BLANK = re.compile(rb"\\(?<!\\\\)[ \t]")
_BARE_NEWLINE = re.compile(rb"(?<!\\)\n")
_EXIT = re.compile(rb"(?m)^exit\b.*\n")
_LATER_VARIABLE = re.compile(rb"""\$(?<=[^\s"=]\$)(?=\w)""")
_TEST_IN_SUBSTITUTION = re.compile(rb"\((?<=\$\(\()\([^()\n]*\)\)(?= *(&&|\|\|))")
_PLAIN_ARITHMETIC = re.compile(rb"\$\(\((?:[\w +*/%-]|\$(?=\w)|\$\{\w+\})+\)\)")
_PLAIN_WORD = re.compile(r"[\w./:=+,@%-]+")
_MAX_EXITS = 8
_PROGRAM = re.compile(r"[\w.+-]{1,32}|\$\w+|\$\{\w+\}|[\[({!:<>&]+")


class Script:
    """Parsed shell text, up to the byte `end`. `path` is None for text from the command line."""

    def __init__(self, text: str, path: str | None = None, end: int | None = None) -> None:
        self.path = path
        self.source = os.fsencode(text)
        # To a shell, a carriage return or a byte-order mark is part of a word, but the grammar would skip them.
        visible = _INVISIBLE.sub(lambda found: b"%" * len(found[0]), self.source[:end])
        # The grammar treats an escaped blank at the start of a word as a separator.
        visible = _ESCAPED_BLANK.sub(b"..", visible)
        # It reads `$(((N)) && ...)` as arithmetic. As an unknown command, the test is neither run nor evaluated.
        visible = _TEST_IN_SUBSTITUTION.sub(lambda found: b"%" * len(found[0]), visible)
        # It also expects a word after a last line that ends in a backslash.
        self.root = _parse(re.sub(rb"\\(?<= \\)(?=\n\Z)", b" ", visible))

    def text(self, node: Node) -> str:
        return os.fsdecode(self.source[node.start_byte : node.end_byte])

    def between(self, start: int, end: int | None) -> str:
        return os.fsdecode(self.source[start:end])

    def line(self, node: Node) -> int:
        return bisect_left(self._line_ends, node.start_byte) + 1

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer(b"\n", self.source)]

    def statement(self, node: Node) -> Statement:
        column = len(self.between(self.source.rfind(b"\n", 0, node.start_byte) + 1, node.start_byte)) + 1
        return Statement(self.text(node), self.path, self.line(node), column, program_of(self, node))

    def literal(self, word: Node) -> str | None:
        """Return the word's value, or None if it contains an expansion or a glob."""
        inner = word.children[0] if word.type == "command_name" and word.child_count == 1 else word
        if inner.type in ("word", "number") and _PLAIN_WORD.fullmatch(text := self.text(word)):
            return text
        for part in walk(word):
            text = self.text(part)
            if part.is_named and part.type not in _LITERAL_PARTS:
                return None
            if part.type == "word" and re.search(r"[*?{~$`]|\[.*\]", text):
                return None
            if part.type == "string" and re.search(r"[\\$`]", text):
                return None
        lexer = shlex.shlex(self.text(word), posix=True)
        lexer.whitespace, lexer.whitespace_split, lexer.commenters = "", True, ""
        try:
            return "".join(lexer)
        except ValueError:  # The grammar has cut the word inside its quotes.
            return None

    def arguments(self, words: list[Node]) -> str:
        """Return the words in the form that the patterns in `shell.toml` are matched against."""
        return " ".join(self.text(word) if (value := self.literal(word)) is None else value for word in words)


def parse_script(text: str, path: str | None) -> Script:
    """Parse a script. If it has errors, try the part up to an `exit`, since notes or data may follow one."""
    whole = Script(text, path)
    exits = islice(_EXIT.finditer(whole.source), _MAX_EXITS) if whole.root.has_error else ()
    parts = (Script(text, path, found.end()) for found in exits)
    return next((part for part in parts if not part.root.has_error), whole)


def walk(node: Node) -> Iterator[Node]:
    """Yield the node and all its descendants, in the order of the text."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed(node.children))


def within(inner: Node | None, outer: Node) -> bool:
    return inner is not None and outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def may_fail(script: Script, node: Node) -> bool:
    """Return whether the script allows for this command to fail, and carries on if it does."""
    while (parent := node.parent) is not None:
        if parent.type == "negated_command" or node in parent.children_by_field_name("condition"):
            return True
        if parent.type == "list" and node == parent.children[0] and parent.children[1].type == "||":
            return not re.search(r"\b(exit|return|false)\b", script.text(parent.children[-1]))
        if parent.type not in ("list", "redirected_statement"):
            return False
        node = parent
    return False


def in_loop(node: Node) -> bool:
    return node.parent is not None and (node.parent.type == "do_group" or in_loop(node.parent))


def functions_of(script: Script) -> dict[str, Node]:
    """Return the last definition of each function, by name."""
    definitions = (each for each in walk(script.root) if each.type == "function_definition")
    return {script.text(name): each for each in definitions if (name := each.child_by_field_name("name"))}


def statements(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def words_of(command: Node) -> list[Node]:
    """Return a simple command's name and arguments."""
    return [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]


def program_of(script: Script, statement: Node) -> str:
    """Return the word by which a report names a statement: its program or keyword, and none of its arguments."""
    if statement.type == "command" and (words := words_of(statement)):
        return reportable(script.text(words[0]))
    if statement.type == "variable_assignment":
        return script.text(statement.children[0]).partition("[")[0] + "="
    return program_of(script, statement.children[0]) if statement.child_count else reportable(script.text(statement))


def reportable(program: str) -> str:
    """Return a command word without its directory, or `...` if it does not look like a program's name."""
    name = program.replace('"', "").rpartition("/")[2]
    return name if _PROGRAM.fullmatch(name) else "..."


@cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _multiline_nodes(root: Node, source: bytes) -> Iterator[Node]:
    """Yield the nodes that contain a line break, in the order of the text."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack.extend(
            each for each in reversed(node.children) if source.find(b"\n", each.start_byte, each.end_byte) >= 0
        )


def _cut_variables(root: Node, source: bytes) -> list[int]:
    """Find each `$` after which the grammar has ended a word, as it does at the second one of `$A/$B/c`.

    With another character in its place, the variable is parsed as part of a plain word, and its text stays whole.
    """
    places = (found.start() for found in _LATER_VARIABLE.finditer(source))
    nodes = ((at, root.descendant_for_byte_range(at, at + 1)) for at in places)
    return [
        at
        for at, node in nodes
        if node and node.type == "$" and node.parent and node.parent.type == "concatenation" and not node.next_sibling
    ]


def _without_false_subshells(root: Node, source: bytes) -> bytes:
    """Disguise plain arithmetic in here-documents as a variable. There, the grammar takes it for a subshell."""

    def disguised(found: re.Match[bytes]) -> bytes:
        node = root.descendant_for_byte_range(*found.span())
        is_misread = node is not None and node.type == "command_substitution"
        return b"$".ljust(len(found[0]), b"x") if is_misread else found[0]

    return _PLAIN_ARITHMETIC.sub(disguised, source)


def _parse(source: bytes) -> Node:
    """Parse the source, and work around three faults of the grammar.

    Two are described at `_cut_variables` and `_without_false_subshells`. The third is that the lines after a long
    pipeline can be joined into one command, which a `;` in place of the line break prevents.
    """
    while True:
        root = _parser().parse(source).root_node
        if (changed := _without_false_subshells(root, source)) != source:
            source = changed
            continue
        if cuts := _cut_variables(root, source):
            patched = bytearray(source)
            for at in cuts:
                patched[at] = ord("%")
            source = bytes(patched)
            continue
        gaps = (
            _BARE_NEWLINE.search(source, left.end_byte, right.start_byte)
            for node in _multiline_nodes(root, source)
            if node.type == "command"
            for left, right in pairwise(node.children)
        )
        gap = next(filter(None, gaps), None)
        if gap is None:
            return root
        source = source[: gap.start()] + b";" + source[gap.end() :]

"""The standard input that a script itself gives a command, such as a here-document or a here-string."""

import re
import shlex
from collections.abc import Callable

from tree_sitter import Node

from rankdoctor.shell.syntax import Script

_ESCAPE = re.compile(r'\\.|"', re.S)
_UNPARSED = re.compile(r"`|\$[({\[]|\\")


def input_of(command: Node) -> Node | None:
    """Return the redirection of a simple command's input, or None.

    The grammar attaches a redirection at the end of a list to the whole list.
    """
    redirects = command.children_by_field_name("redirect")
    node = command
    while node.parent is not None and node.parent.type in ("list", "pipeline") and node == node.parent.children[-1]:
        node = node.parent
    if node.parent is not None and node.parent.type == "redirected_statement":
        redirects += node.parent.children_by_field_name("redirect")
    return next((each for each in reversed(redirects) if each.children[0].type in ("<", "<<", "<<-", "<<<")), None)


def as_word(script: Script, heredoc: Node, defused: Callable[[Node], str]) -> str | None:
    """Return a shell word whose value is the here-document, without its final newline.

    Return None if the grammar has missed an expansion in it.
    """
    parts = {each.type: each for each in heredoc.children}
    body, marker = parts["heredoc_body"], script.text(parts["heredoc_start"])
    at = script.source.rfind(b"\n", 0, body.start_byte) + 1
    end = max(at, script.source.rfind(b"\n", 0, parts["heredoc_end"].start_byte))

    def plain(start: int, stop: int) -> str:
        text = script.between(start - 1, stop)
        return (re.sub(r"\n\t+", "\n", text) if "<<-" in parts else text)[1:]

    if re.search(r"""['"\\]""", marker):
        return shlex.quote(plain(at, end))
    word = ""
    for node in [*(each for each in body.children if each.type != "heredoc_content"), None]:
        text = plain(at, node.start_byte if node else end)
        if _UNPARSED.search(_ESCAPE.sub("", text)):
            return None
        word += _ESCAPE.sub(lambda found: {'"': r"\"", r"\"": r"\\\""}.get(found[0], found[0]), text)
        if node:
            word, at = word + defused(node), node.end_byte
    return f'"{word}"'

"""Works out what a skipped line would put into a file, as words that a shell can expand without writing anything."""

import re
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tree_sitter import Node

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.replay import harmless
from rankdoctor.shell.syntax import Script, walk, words_of
from rankdoctor.text.words import name_of

Mode = Literal["write", "append", "copy", "broadcast"]

END = "."
"""It follows a file's text, since a substitution would drop the line breaks at the end."""

_COPIERS: dict[str, Mode] = {"cp": "copy", "sbcast": "broadcast"}
_COPY_OPTION = re.compile(r"-[fpvC]+|--(force|preserve|verbose|compress|send-libs)(=\w+)?")
_REDIRECT = re.compile(r"1?(>>?)(?![>&])\|? *(?P<target>.+)", re.S)
_SRUN_HOSTNAME = re.compile(r"(?<![\w/.-])srun( +(?:-l|--label))? +(?:(?:/usr)?/bin/)?hostname(?: +-s)?(?= *(?:\||$))")


class Write(NamedTuple):
    """One line's effect on a file."""

    statement: Node
    """The line, or the outermost loop around it. The words are to be expanded just before it."""
    mode: Mode
    target: str
    """The word that names the file. A copy's target may be a directory."""
    content: str
    """The word that gives the source of a copy, or else the text and then `END`."""
    runs_commands: bool = False


def write_at(script: Script, line: int, names: harmless.Names, task_hosts: Sequence[str]) -> Write | None:
    """Describe the command on this line, or return None if what it writes cannot be known.

    `task_hosts` has the host of each of the job's tasks, which is what `srun hostname` prints.
    """
    for node in walk(script.root):
        if node.type == "redirected_statement" and line in map(script.line, _writers(node)):
            return _redirected(script, node, names, task_hosts)
        if node.type == "command" and script.line(node) == line and (copy := _copy(script, node, names)):
            return copy
    return None


def _writers(statement: Node) -> list[Node]:
    """Return the nodes by whose line the statement's redirection may have been recorded."""
    body = statement.child_by_field_name("body")
    if body is None:
        return [statement]
    return [body.children[-1]] if body.type in ("list", "pipeline") else [body]


def _copy(script: Script, command: Node, names: harmless.Names) -> Write | None:
    words = words_of(command)
    mode = _COPIERS.get(name_of(script.literal(words[0]) or "")) if words else None
    operands = [word for word in words[1:] if not _COPY_OPTION.fullmatch(script.text(word))]
    if mode is None or len(operands) != 2 or _outermost_loop(command):
        return None
    source, target = (harmless.defused(script, word, names) for word in operands)
    return Write(command, mode, target, source)


def _redirected(script: Script, statement: Node, names: harmless.Names, task_hosts: Sequence[str]) -> Write | None:
    body = statement.child_by_field_name("body")
    redirects = [each for each in walk(statement) if each.type == "file_redirect" and _belongs(each, statement)]
    outputs = [(each, found) for each in redirects if (found := _REDIRECT.fullmatch(script.text(each)))]
    if len(outputs) != 1 or (body is not None and body.type == "list"):
        return None
    ((redirect, found),) = outputs
    mode: Mode = "append" if found[1] == ">>" else "write"
    destinations = redirect.children_by_field_name("destination")
    if len(destinations) != 1:
        return None
    target = harmless.defused(script, destinations[0], names)
    loop = _outermost_loop(statement)
    if heredoc := next((each for each in statement.children if each.type == "heredoc_redirect"), None):
        is_plain = body is not None and script.text(body) == "cat" and not loop
        is_piped = any(each.type == "pipeline" for each in heredoc.children)
        document = harmless.document(script, heredoc, names) if is_plain and not is_piped else None
        return Write(statement, mode, target, f"{document}'\n{END}'") if document else None
    if body is None or script.text(body) in (":", "true"):
        return Write(statement, mode, target, END)
    # Each line is expanded over all the turns of its loop, which would put the output of two lines out of order.
    if loop and (mode == "write" or _count_writes(script, loop, destinations[0]) > 1):
        return None
    whole = loop or statement
    before = script.between(whole.start_byte, redirect.start_byte)
    commands = (before + script.between(redirect.end_byte, whole.end_byte)).strip()
    commands = _SRUN_HOSTNAME.sub(lambda call: _printed_hosts(task_hosts, labelled=bool(call[1])), commands)
    printing = Script(f'x="$( {commands}\necho {END})"', script.path)
    value = None if printing.root.has_error else printing.root.children[0].child_by_field_name("value")
    content = harmless.defused(printing, value, names) if value else UNKNOWN
    return Write(whole, mode, target, harmless.without_credentials(content), runs_commands=True)


def _count_writes(script: Script, loop: Node, target: Node) -> int:
    """Return how many redirections in a loop name this file."""
    redirects = (each for each in walk(loop) if each.type == "file_redirect")
    names = [script.text(word) for each in redirects for word in each.children_by_field_name("destination")]
    return [name.replace('"', "") for name in names].count(script.text(target).replace('"', ""))


def _belongs(redirect: Node, statement: Node) -> bool:
    """Tell whether a redirection is the statement's own. One that follows a `<<` is parsed as part of that."""
    parent = redirect.parent
    return parent == statement or bool(parent and parent.type == "heredoc_redirect" and parent.parent == statement)


def _outermost_loop(node: Node) -> Node | None:
    loop = None
    while node.parent is not None:
        if node.type == "do_group":
            loop = node.parent
        node = node.parent
    return loop


def _printed_hosts(task_hosts: Sequence[str], labelled: bool) -> str:
    """Return a command that prints what `srun hostname` would."""
    if not task_hosts:
        return UNKNOWN
    lines = [f"{task}: {host}" if labelled else host for task, host in enumerate(task_hosts)]
    return shlex.join(["printf", r"%s\n", *lines])

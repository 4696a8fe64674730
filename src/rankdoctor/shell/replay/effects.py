"""Describes what a statement would do if it ran, as far as its text shows."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tree_sitter import Node

from rankdoctor.model.skipped import Output, Skipped
from rankdoctor.shell.outputs import Effect, effect_of, redirected_to
from rankdoctor.shell.paths import paths_of
from rankdoctor.shell.replay import harmless
from rankdoctor.shell.syntax import Script, program_of, walk, words_of

WRITES = re.compile(r"\d*&?>+(?!>| ?(/dev/(?!shm/)|&))")
MANAGERS = ("module", "ml", "conda", "mamba", "micromamba", "spack")
_FANS_OUT = re.compile(r"\b(torchrun|torch\.distributed|ssh|pdsh|pssh|clush|parallel)\b|\.sh\b")


def skipped_in(script: Script, statement: Node, before: Node | None = None) -> list[Skipped]:
    """Describe each command and redirection of a statement that is not run, up to the command `before`."""
    known = _descriptions(script)
    if (key := (statement, before)) not in known:
        known[key] = list(dict.fromkeys(_described(script, statement, before))) or [inert(script, statement)]
    return list(known[key])


@lru_cache(16)
def _descriptions(script: Script) -> dict[tuple[Node, Node | None], list[Skipped]]:
    """Return the statements that have been described so far. A script is replayed several times."""
    return {}


def inert(script: Script, node: Node) -> Skipped:
    """Describe a statement that is not run, and that creates nothing."""
    fans_out = bool(_FANS_OUT.search(script.text(node)))
    return Skipped(program_of(script, node), script.path, script.line(node), fans_out=fans_out)


def assigned_by(script: Script, statement: Node) -> list[str]:
    """Return the variables that a statement may assign, including through `: "${NAME:=value}"`."""
    names = [script.text(node.children[0]) for node in walk(statement) if node.type == "variable_assignment"]
    names += re.findall(r"\$\{(\w+):?=", script.text(statement))
    return [name for name in names if re.fullmatch(r"[a-zA-Z_]\w*", name, re.A)]


def _described(script: Script, statement: Node, before: Node | None) -> Iterator[Skipped]:
    for node in walk(statement):
        if node == before:
            return
        if node.type == "file_redirect" and WRITES.match(script.text(node)):
            targets = paths_of(script).patterns(node.children_by_field_name("destination"))[:1]
            outputs = tuple(each for target in targets for each in redirected_to(target))
            owner = _owner(node)
            yield Skipped(
                program_of(script, owner), script.path, script.line(owner), "named", _located(script, node, outputs)
            )
        elif node.type == "command" and (words := words_of(node)):
            makes, outputs = _effect(script, words)
            line = inert(script, node)
            yield Skipped(line.program, line.path, line.line, makes, _located(script, node, outputs), line.fans_out)


def _owner(redirect: Node) -> Node:
    """Return the command that a redirection belongs to.

    The grammar attaches a redirection at the end of a list to the whole list.
    """
    node = redirect.parent
    if node is not None and node.type == "heredoc_redirect":
        node = node.parent
    if node is not None and node.type == "redirected_statement":
        node = node.child_by_field_name("body")
    while node is not None and node.type in ("list", "pipeline"):
        node = node.children[-1]
    return node or redirect


def _located(script: Script, node: Node, outputs: tuple[Output, ...]) -> tuple[Output, ...]:
    return tuple(each for output in outputs for each in paths_of(script).in_working_directories(output, node))


def _effect(script: Script, words: list[Node]) -> Effect:
    name = script.literal(words[0]) or ""
    arguments = script.arguments(words[1:])
    if not name.isprintable():
        return Effect()  # No command has such a name.
    if harmless.is_inquiry(name, arguments) or name == "exit" or (name == "exec" and not arguments):
        return Effect()
    if name == "shopt" and "expand_aliases" in arguments:
        return Effect("software")  # Any name may then be a command.
    if name == "printf" and arguments.startswith("-v"):
        return Effect("variables")
    if name in ("cd", "pushd") or (name == "rankdoctor" and arguments.startswith(("run", "exec"))):
        return Effect("files")
    if name in MANAGERS and harmless.is_setup(script, words):
        return Effect("variables")
    if name in harmless.table().setup and name not in ("conda", "mamba", "micromamba", "spack", "command"):
        return Effect()
    if name in ("echo", "printf"):
        return Effect()  # Most skipped lines are these, and need no patterns.
    return effect_of(paths_of(script).patterns(words))

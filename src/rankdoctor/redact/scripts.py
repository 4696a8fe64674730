"""Reduces shell text to what is needed to read a job's launches again.

Set-up and launch lines are kept. A command that a check skips keeps only its name, and here-documents and comments are
removed. Every statement stays on its line, so that findings point to the same places.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from tree_sitter import Node

from rankdoctor.data.variables import is_allowed
from rankdoctor.launch.job import starts_ranks
from rankdoctor.launch.shell.lines import launch_lines
from rankdoctor.launch.shell.text import MAX_TEXT
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Private
from rankdoctor.probe.secrets import MASK
from rankdoctor.redact import private
from rankdoctor.shell.launch_words import launch_words, runs_arguments
from rankdoctor.shell.replay import harmless
from rankdoctor.shell.replay.commands import READERS
from rankdoctor.shell.syntax import Script, functions_of, parse_script, walk, words_of

_DIRECTIVE = re.compile(r"#(SBATCH|SLURM|PBS|BSUB|PJM|COBALT|FLUX|flux:|\$ -)|# ?rankdoctor:|# /// script")
_REMARK = re.compile(r"""[ \t]+#[^"'\r]*(?=\r?$)""")
_MORE_ON_LINE = re.compile(rb"[ \t]*\S")
_TAKE_PATHS_OR_NAMES = ("cd", "pushd", "source", ".", "module", "ml", "conda", "mamba", "micromamba", "spack")
_REPLAYED = ("cd", "pushd", "source", ".", "exit", "set", "let", *READERS)
_SUBSTITUTIONS = ("command_substitution", "process_substitution")

Change = tuple[int, int, str]
"""The start and end byte of a part of the text, and its replacement."""


class Reducer:
    """Reduces the shell texts of one job, and collects the private values that it finds in them.

    `inline` are the texts that the job passes to a shell as an argument. `sourced` are those of the files that it
    sources.
    """

    def __init__(self, inline: Collection[str], sourced: Iterable[str]) -> None:
        self.private: list[Private] = []
        """Whatever looks like a password, in both the kept and the removed parts."""
        self.dropped: list[Private] = []
        """The removed parts of the inline texts."""
        self._inline = inline
        self._sourced = set(sourced)
        scripts = [Script(text) for text in self._sourced]
        self._functions = {name: each.text(node) for each in scripts for name, node in functions_of(each).items()}
        self._done: dict[tuple[str, bool], str] = {}

    def text(self, text: str, is_file: bool = True) -> str:
        """Reduce the text of a script or sourced file, or that of a shell's argument if `is_file` is false."""
        if (text, is_file) not in self._done:
            self._done[text, is_file] = self._reduced(text, is_file)
        return self._done[text, is_file]

    def words(self, words: Iterable[str]) -> list[str]:
        """Reduce the shell text among a command's words. `ssh` and `eval` join their last words into one text."""
        words = list(words)
        for at, word in enumerate(words):
            rest = " ".join(words[at:])
            if at < len(words) - 1 and rest in self._inline and self.text(rest, is_file=False) != rest:
                return [*words[:at], self.text(rest, is_file=False)]
            words[at] = self.word(word)
        return words

    def word(self, word: str) -> str:
        """Reduce a word if it is shell text."""
        text = word.removeprefix("--wrap=")
        if text not in self._inline:
            return word
        return word.removesuffix(text) + self.text(text, is_file=False)

    def _reduced(self, text: str, is_file: bool) -> str:
        if len(text) > MAX_TEXT:
            return directives_of(text).ljust(MAX_TEXT + 1)
        script = parse_script(text, "script" if is_file else None)
        if script.root.has_error:
            self.private += private.unusual(text)
            faulty = (node for node in walk(script.root) if node.is_error or node.is_missing)
            return directives_of(text, broken_line=script.line(next(faulty, script.root)))
        launches = {
            line.command for submits in (True, False) for line in launch_lines(script, submits, self._functions)
        }
        changes = list(self._changes(script, launches, text in self._sourced))
        # A shell does not read what follows an `exit`, which may be notes or data.
        changes.append(
            (script.root.end_byte, len(script.source), _line_ends(script.between(script.root.end_byte, None)))
        )
        source = script.source
        for start, end, replacement in sorted(changes, reverse=True):
            removed = script.between(start, end).strip()
            self.private += private.unusual(removed)
            if removed and not is_file:
                self.dropped += [Private(removed, after=each) for each in script.between(0, start).split()[-1:]]
            source = source[:start] + os.fsencode(replacement) + source[end:]
        return os.fsdecode(source)

    def _changes(self, script: Script, launches: set[Node], is_sourced: bool) -> Iterator[Change]:
        functions = {*self._functions, *functions_of(script)}
        pending = [script.root]
        while pending:
            node = pending.pop()
            text = script.text(node)
            if node.type == "comment":
                yield node.start_byte, node.end_byte, _comment(text, is_first=node.start_byte in (0, 3))
            elif node.type == "heredoc_body":
                yield node.start_byte, node.end_byte, _line_ends(text)
            elif node.type == "herestring_redirect":
                word = node.children[-1]
                if script.literal(word) is not None or not _feeds_reader(script, node):
                    yield word.start_byte, word.end_byte, f'"{MASK}{_line_ends(script.text(word))}"'
            elif node.type in _SUBSTITUTIONS:
                yield from self._substitution(script, node)
            elif node.type == "file_redirect" and len(targets := node.children_by_field_name("destination")) > 1:
                # The grammar takes the arguments that follow a redirection for further targets.
                if not any(each.end_byte <= node.start_byte and each.parent == node.parent for each in launches):
                    yield _removal(script, targets[0].end_byte, node.end_byte)
            elif node.type == "command" and words_of(node):
                is_launch = (
                    node in launches or runs_arguments(script, node) or (is_sourced and _may_launch(script, node))
                )
                changes = list(self._command(script, node, is_launch, functions))
                yield from changes
                if not _is_activation_hook(script, node):
                    pending += [each for each in node.children if not _is_changed(each, changes)]
            else:
                self._collect_private(script, node)
                pending += node.children

    def _command(self, script: Script, node: Node, is_launch: bool, functions: set[str]) -> Iterator[Change]:
        words = launch_words(script, node)
        name, arguments = script.literal(words[0]), script.arguments(words[1:])
        if is_launch:
            self.private += private.of_quoted_commands(" ".join(map(script.text, words)))
            self.private += private.of_settings(script.literal(word) or "" for word in words)
            yield from self._nested_text(script, words)
        elif name in functions or _is_replayed(script, words):
            if name not in _TAKE_PATHS_OR_NAMES:
                self.private += private.unusual(arguments)
        elif name == "eval" and re.match(r'"?(\$\(|`)', arguments):
            return  # Its substitution is reduced as any other is.
        else:
            runs_script = name in ("bash", "sh") and re.match(r"\S+\.sh\b", arguments)
            kept = words[1] if runs_script else words[0]
            yield _removal(script, kept.end_byte, words[-1].end_byte)

    def _nested_text(self, script: Script, words: list[Node]) -> Iterator[Change]:
        """Reduce the shell text that a launch line holds, as in `srun bash -c '...'`."""
        logs_in = any(script.text(word) in ("ssh", "pdsh") for word in words)
        for before, word in pairwise(words):
            value, written = script.literal(word), script.text(word)
            if value is not None:
                if (reduced := self.word(value)) != value:
                    yield word.start_byte, word.end_byte, shlex.quote(reduced)
                continue
            follows_option = re.fullmatch(r"-\w*c|--wrap|eval", script.text(before)) or written.startswith("--wrap=")
            if follows_option or (logs_in and word == words[-1]):
                yield from _remove_expanded_text(script, word)

    def _substitution(self, script: Script, node: Node) -> Iterator[Change]:
        """Keep a substitution that a check runs. Reduce any other to its first program, in a form that is not run."""
        text = script.text(node)
        if "<<" not in text and UNKNOWN not in harmless.defused(script, node, harmless.Names({}, set())):
            self.private += private.unusual(text)
            return
        if re.match(r"\$\(\s*cat\s*<<", text):
            yield node.start_byte, node.end_byte, f"$(echo {MASK}{_line_ends(text)})"
            return
        program = next((script.text(each) for each in walk(node) if each.type == "command_name"), "")
        replacement = f"{program} | {MASK}" if re.fullmatch(r"[\w.-]+", program) else MASK
        yield node.children[0].end_byte, node.children[-1].start_byte, replacement + _line_ends(text)

    def _collect_private(self, script: Script, node: Node) -> None:
        """Collect what looks like a password in assignments, tests and loops, all of which are kept."""
        if node.type == "variable_assignment" and not is_allowed(script.text(node.children[0])):
            self.private += private.unusual(script.text(node).partition("=")[2])
        elif node.type == "test_command":
            self.private += private.unusual(script.text(node))
        elif node.type in ("for_statement", "case_item"):
            self.private += private.unusual(" ".join(map(script.text, node.children_by_field_name("value"))))


def directives_of(text: str, broken_line: int | None = None) -> str:
    """Reduce a script that cannot be parsed to its directives. Every other line becomes a placeholder.

    With `broken_line`, the result has a syntax error on that line.
    """
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        code = line.lstrip("\ufeff \t")
        indent = line.removesuffix(code)
        if code.startswith("#"):
            lines.append(indent + _comment(code, is_first=number == 1))
        elif number == broken_line:
            lines.append(f"{indent}){_line_ends(code)}")
        elif code.strip():
            lines.append(indent + ("exit" if re.match(r"exit\b", code) else MASK) + _line_ends(code))
        else:
            lines.append(line)
    return "\n".join(lines)


def _comment(text: str, is_first: bool) -> str:
    if is_first and text.startswith("#!"):
        return text
    if _DIRECTIVE.match(text):
        return _REMARK.sub("", text)
    return "#" + _line_ends(text)


def _line_ends(text: str) -> str:
    return re.sub(r"[^\r\n]+", "", text)


def _removal(script: Script, start: int, end: int) -> Change:
    """Remove arguments, so that whatever follows them keeps its line and column."""
    *earlier, last = script.between(start, end).split("\n")
    continuations = " \\\n" * len(earlier)
    if last.endswith("\r"):
        return start, end, f"{continuations} \r"
    is_followed = _MORE_ON_LINE.match(script.source, end)
    return start, end, continuations + (" " * len(last) if is_followed else "")


def _remove_expanded_text(script: Script, word: Node) -> Iterator[Change]:
    """Remove shell text that contains expansions. A snapshot stores its expanded value, which is reduced there."""
    written = script.text(word)
    if re.search(r"\s", written):
        option = "--wrap=" if written.startswith("--wrap=") else ""
        yield word.start_byte, word.end_byte, f'{option}"${MASK}{_line_ends(written)}"'


def _is_changed(node: Node, changes: list[Change]) -> bool:
    return any(start <= node.start_byte and node.end_byte <= end for start, end, _ in changes)


def _is_replayed(script: Script, words: list[Node]) -> bool:
    name = script.literal(words[0])
    sets_variable = name == "printf" and script.arguments(words[1:]).startswith("-v ")
    return name in _REPLAYED or sets_variable or harmless.is_setup(script, words)


def _is_activation_hook(script: Script, command: Node) -> bool:
    words = words_of(command)
    return script.text(words[0]) == "eval" and harmless.is_setup(script, words)


def _feeds_reader(script: Script, redirect: Node) -> bool:
    return redirect.parent is not None and bool(re.search(rf"\b({'|'.join(READERS)})\b", script.text(redirect.parent)))


def _may_launch(script: Script, command: Node) -> bool:
    """Tell whether a command of a sourced file may be the launch line of a function that the job calls."""
    name = script.text(launch_words(script, command)[0])
    if not starts_ranks(name) and not re.search(r"[/$]|\.py$", name):
        return False
    ancestor = command.parent
    while ancestor is not None and ancestor.type != "function_definition":
        ancestor = ancestor.parent
    return ancestor is not None

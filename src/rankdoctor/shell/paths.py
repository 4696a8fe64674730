"""Turns a script's words into patterns of the paths that they could expand to, as in `Output.pattern`."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace
from tree_sitter import Node

from rankdoctor.model.skipped import Output
from rankdoctor.shell.syntax import Script, in_loop, walk, words_of

_VARIABLE = re.compile(r"\$(?:([a-zA-Z_]\w*)|\{([a-zA-Z_]\w*)\})")
_SET_OTHERWISE = re.compile(r"\b(?:read|mapfile|readarray|getopts|printf -v|let|unset)\b([^\n;<|]*)|\$\{(\w+):?=")
_CHANGING = ("OLDPWD", "RANDOM", "SECONDS", "REPLY", "OPTARG", "BASHPID")
_MAX_PATTERN = 1024
_MAX_DIRECTORIES = 16


class Paths:
    """What the text of one script shows about its variables and working directories."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._values: dict[str, tuple[int, str]] = {}
        """For each variable that is assigned exactly once, unconditionally: the assignment's end and the value."""
        self._directories: list[tuple[int, str]] = []
        """Each directory that a `cd` may lead to, with the offset of that `cd`."""
        nodes = list(walk(script.root))
        assignments = [node for node in nodes if node.type == "variable_assignment"]
        self._counts = Counter(script.text(node.children[0]).partition("[")[0] for node in assignments)
        self._counts.update(script.text(node.children[1]) for node in nodes if node.type == "for_statement")
        for operands, defaulted in _SET_OTHERWISE.findall(script.between(0, None)):
            self._counts.update(re.findall(r"\w+", operands or defaulted))
        self._counts.update(_CHANGING)
        for node in nodes:
            if node.type == "variable_assignment":
                self._record_assignment(node)
            elif node.type == "command" and (words := words_of(node)) and script.text(words[0]) in ("cd", "pushd"):
                self._record_cd(node, self.patterns(words)[-1] if words[1:] else "${HOME}")

    def patterns(self, words: Sequence[Node]) -> list[str]:
        """Return the pattern of each word. The grammar can cut a word in two, so parts that touch are joined."""
        runs: list[list[Node]] = []
        for node in words:
            if not runs or runs[-1][-1].end_byte != node.start_byte:
                runs.append([])
            runs[-1] += node.children if node.type == "concatenation" else [node]
        return [self._joined(run) for run in runs]

    def pattern(self, word: Node) -> str:
        """Return a pattern that matches everything that the word could expand to."""
        return self.patterns([word])[0]

    def _joined(self, parts: list[Node]) -> str:
        pattern = ""
        for part in parts:
            text = self._script.text(part)
            if text == "{":
                return pattern + "*"  # Only what precedes a brace expansion is common to all its words.
            if part.type in ("word", "number"):
                pattern += self._unquoted(text, part)
            elif part.is_named:
                pattern += self._part(part)
            elif "$" in text:
                pattern += "*"  # The grammar leaves `$$` at the end of a word unparsed.
        return pattern

    def _unquoted(self, text: str, use: Node) -> str:
        if re.match(r"~[^/]", text):
            return "*"
        text = re.sub(r"\[.*\]|[?{}]|\$[\d@*#$!]", "*", text)
        text = re.sub(r"^~", "$HOME", re.sub(r"\\(.)", r"\1", text))
        return _VARIABLE.sub(lambda variable: self._value(variable[1], use), text)

    def _part(self, part: Node) -> str:
        text = self._script.text(part)
        if part.type == "raw_string":
            return text[1:-1]
        if part.type == "string_content":
            return text
        if part.type in ("string", "concatenation", "command_name"):
            return self._joined(part.children)
        if variable := _VARIABLE.fullmatch(text):
            return self._value(variable[1] or variable[2], part)
        if text in ("$0", "${0}") and self._script.path:
            return "*/" + posixpath.basename(self._script.path)
        return self._value("PWD", part) if text in ("$(pwd)", "`pwd`") else "*"

    def in_working_directories(self, output: Output, command: Node) -> list[Output]:
        """Return the output, once for each directory that the command may run in."""
        if variable := re.fullmatch(r"\$\{(\w+)\}/?", output.pattern):
            return [replace(output, if_unset=self._paths_built_on(variable[1]))]
        if output.pattern.startswith(("/", "$", "*")):
            return [output]
        is_repeated = in_loop(command) or _in_function(command)
        entered = (each for at, each in self._directories if is_repeated or at < command.start_byte)
        directories = dict.fromkeys(["", *entered])
        return [replace(output, pattern=posixpath.join(each, output.pattern)) for each in directories]

    def _value(self, name: str, use: Node) -> str:
        """Return the pattern of a variable's value where `use` reads it."""
        if name == "PWD":
            return "${PWD?}" if self._directories else "."
        end, value = self._values.get(name, (0, None))
        if value is not None and end <= use.start_byte:
            return value
        return f"${{{name}?}}" if self._counts[name] else f"${{{name}}}"

    def _record_assignment(self, assignment: Node) -> None:
        """Record the assignment's value, if it is unconditional and is the only one to its variable."""
        name, value = self._script.text(assignment.children[0]), assignment.child_by_field_name("value")
        statement = assignment.parent
        if statement is not None and statement.type == "declaration_command":
            statement = statement.parent
        is_certain = statement is not None and statement.type == "program" and assignment.children[1].type == "="
        if value is not None and is_certain and self._counts[name] == 1:
            pattern = self.pattern(value)
            # A value with a blank may be several words.
            if pattern != "*" and len(pattern) < _MAX_PATTERN and " " not in pattern:
                self._values[name] = (assignment.end_byte, pattern)

    def _record_cd(self, command: Node, target: str) -> None:
        """Record the directories that a `cd` to `target` may lead to."""
        at = 0 if _in_function(command) else command.start_byte
        found = [target]
        if not target.startswith(("/", "$", "*")):
            found += [posixpath.join(earlier, target) for _, earlier in self._directories]
        if len(self._directories) + len(found) > _MAX_DIRECTORIES:
            found = ["*"]
        self._directories += [(at, each) for each in found]

    def _paths_built_on(self, name: str) -> tuple[str, ...]:
        """Return the paths that the script builds on this variable when it is empty.

        The result is `*` if the script uses the variable as a directory by itself, copies it, gives it a default or
        extends it with another variable.
        """
        text, use = self._script.between(0, None), rf"\$(?:{name}\b|\{{{name}\}})"
        is_forwarded = rf'(\bcd |\bpushd |dir[ =]|-D ?|(?<![\w-])\w+=\S*)"?{use}"?/?(?![\w/".])'
        has_default, is_extended = rf"\$\{{{name}[^\w}}]", rf'{use}"?/"?\$'
        if re.search(f"{is_forwarded}|{has_default}|{is_extended}", text):
            return ("*",)
        return tuple(dict.fromkeys(re.findall(rf'{use}"?(/[\w.+-]+)', text)))


@lru_cache(16)
def paths_of(script: Script) -> Paths:
    """Return the Paths of a script. It is cached, because a script is replayed once for each launch line."""
    return Paths(script)


def required_files(script: Script, route: Sequence[Node]) -> tuple[str, ...]:
    """Return the paths whose existence a launch line depends on, as in `if [ -f PATH ]` with no `else`."""
    tests = []
    for node in route:
        while (parent := node.parent) is not None:
            has_else = any(each.type in ("else_clause", "elif_clause") for each in parent.children)
            if parent.type == "if_statement" and not has_else:
                tests += parent.children_by_field_name("condition")
            elif parent.type == "list" and parent.children[1].type == "&&" and node == parent.children[-1]:
                tests.append(parent.children[0])
            node = parent
    operators = (each for test in tests if "!" not in script.text(test) for each in walk(test))
    operands = (each.next_sibling for each in operators if re.fullmatch("-[defrsx]", script.text(each)))
    return tuple(paths_of(script).pattern(each) for each in operands if each is not None)


def _in_function(node: Node) -> bool:
    return node.parent is not None and (node.parent.type == "function_definition" or _in_function(node.parent))

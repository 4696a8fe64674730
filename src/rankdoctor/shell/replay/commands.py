"""Replays simple commands and assignments, and marks the place of the launch."""

import posixpath
import re
import shlex

from msgspec.structs import replace
from tree_sitter import Node

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe.secrets import is_secret
from rankdoctor.redact.detect.withholding import Placeholders, reads_arguments, without_passwords
from rankdoctor.shell.launch_words import runs_arguments
from rankdoctor.shell.replay import harmless, inputs, new_directory
from rankdoctor.shell.replay.effects import MANAGERS, assigned_by, inert
from rankdoctor.shell.replay.notes import NOTE_COMMAND
from rankdoctor.shell.replay.writer import Writer
from rankdoctor.shell.syntax import may_fail, words_of
from rankdoctor.text.words import may_be_password

READERS = ("read", "mapfile", "readarray")
CSH_ASSIGNMENT = re.compile(r"set(env)? (?P<name>\w+)( ?= ?| )(?P<value>.+)", re.S)


class Commands(Writer):
    def _statement(self, node: Node) -> str:
        raise NotImplementedError

    def _command(self, node: Node) -> str:
        words = words_of(node)
        settings = [self._assignment(child) for child in node.children if child.type == "variable_assignment"]
        if self._holds_target(node):
            return self._enter(words, settings) if self._route else self._launch(node, settings)
        name = self._script.literal(words[0]) if words else None
        if self._options.runs_arguments and not self._depth and runs_arguments(self._script, node):
            self._skip_inert(node)
            return self._launch(node, settings)
        arguments = self._words(words[1:])
        if name in self.definitions:
            if name in self._ignore_arguments:
                arguments = without_passwords(arguments)
            return " ".join([*settings, self._with_position(node, f"__rd_user_{name}"), arguments])
        if name in ("cd", "pushd") and UNKNOWN not in arguments:
            return self._change_directory(node, name, words[1:])
        if name in ("cd", "pushd") and self._follows_new_directories:
            return f"{{ {new_directory.FORGET}; {self._skip(node)}; }}"
        if name == "popd" and self._follows_new_directories:
            return f'if [ "${{__rd_made-}}" ]; then {new_directory.FORGET}; else popd {arguments}; fi'
        if name == "mkdir":
            self._note_made_directories(words[1:])
        if name == "source" and re.fullmatch(r"\S*/bin/activate\.csh", arguments):
            return f"source {arguments}"
        if name in ("source", ".") and arguments and UNKNOWN not in arguments:
            self.sources = True
            if self.enters_new_directory and len(words) == 2 and arguments.startswith(("..", '"')):
                arguments = new_directory.seen_from_it(arguments)
            text = f"{self._with_position(node, self._source)} {arguments}"
            if name == "source" and self._options.posix:  # dash has only `.`
                return f"if command -v source >/dev/null; then {text}; else source || {self._failed(node)}; fi"
            return text
        if name == "exit" or (name == "exec" and len(words) > 1 and self._options.posix):
            if name == "exec":
                self._skip_inert(node)
            statement_number = ' "$__rd_here"' if self._options.traced else ""
            return f"exec {NOTE_COMMAND} unreached{statement_number}"
        if name == "set" and not self._options.posix and re.fullmatch(r"\w+ ?= ?\S+", arguments):
            return self._csh_assignment(f"set {arguments}")
        if name == "set" and (options := harmless.shell_options(arguments)) is not None:
            return f"set {options}" if options else "true"
        if name in READERS and (read := re.findall(r"(?<![^ ])[a-zA-Z_]\w*(?![^ ])", arguments)):
            return self._read(node, " ".join([*settings, name, arguments]), read)
        if name == "printf" and (printed := re.match(r"-v (\w+) ", arguments)) and not is_secret(printed[1]):
            self._track_unknown(printed[1], node, arguments)
            return f"printf {arguments}"
        if name == "let" and UNKNOWN not in arguments and not self._names.unknown & {*re.findall(r"\w+", arguments)}:
            return f"let {arguments}"
        if words and harmless.is_setup(self._script, words) and (name == ":" or UNKNOWN not in arguments):
            if name in ("setenv", "unsetenv"):
                self.assigned.append(arguments.partition(" ")[0])
            text = " ".join([*settings, self._words(words)])
            if name == "setenv":
                return self._csh_assignment(text)
            if name not in MANAGERS or may_fail(self._script, node):
                return text
            if self._options.traced and (
                several := re.fullmatch(r"(module (?:load|add)|ml) (\w[\w./+-]* ?){2,}", text)
            ):
                # Load the modules one at a time, so that each change is attributed to the module that made it.
                each = (f"{several[1]} {module}" for module in text.removeprefix(several[1]).split())
                if several[1] != "ml" or not re.match(r"ml (load|add|unload|rm|swap|switch|use|unuse|restore) ", text):
                    return "; ".join(self._with_trace(self._script.statement(node), one) for one in each)
            # `eval` makes the two into one command, in every kind of shell.
            return "eval " + shlex.quote(f"{text} || {self._failed(node)}")
        return self._skip(node)

    def _note_made_directories(self, operands: list[Node]) -> None:
        """Record the directories that `mkdir` makes, with those above them."""
        for word in operands:
            directory = _directory_key(self._words([word]))
            while directory.strip("./") and directory not in self._made_directories:
                self._made_directories.add(directory)
                directory = posixpath.dirname(directory)

    def _change_directory(self, node: Node, name: str, operands: list[Node]) -> str:
        """Replay `cd` or `pushd`. If the real job has just made the directory, a failure must not end the replay."""
        arguments, target = self._words(operands), self._words(operands[-1:])
        keys = (_directory_key(target), _directory_key(posixpath.join(self._last_made_directory, target)))
        self._last_made_directory = next((key for key in keys if key in self._made_directories), "")
        is_made = bool(self._last_made_directory)
        command = f"{name} {arguments} || :" if is_made and not self._depth else f"{name} {arguments}"
        if self._follows_new_directories and arguments == "-":
            command = f'if [ "${{__rd_made-}}" ]; then {new_directory.FORGET}; else {command}; fi'
        elif self._follows_new_directories and len(operands) == 1 and not target.startswith(("-", "+")):
            self.enters_new_directory = self.enters_new_directory or is_made
            command = f"{'__rd_into' if is_made else '__rd_leave'} {name} {target}"
            target = new_directory.seen_from_it(target)
        elif self._follows_new_directories:
            command = f"{{ {new_directory.FORGET}; {command}; }}"
        if not operands or arguments.endswith("-") or self._depth:
            return command
        return "eval " + shlex.quote(f"{self._with_position(node, self._note)} cd {target}; {command}")

    def _csh_assignment(self, text: str) -> str:
        """Note a `set` or `setenv` whose value may be a password, so that it is left out if nothing needs it."""
        found = CSH_ASSIGNMENT.fullmatch(text)
        if found and may_be_password(found["name"], found["value"]):
            self._passwords[text] = found["name"]
        return text

    def _read(self, node: Node, text: str, names: list[str]) -> str:
        """Replay `read`, `mapfile` or `readarray`, if the script itself provides the input."""
        redirect = inputs.input_of(node)
        given = redirect and harmless.redirection(self._script, redirect, self._names)
        # Any other option may run a callback or read elsewhere. Only bash has `<<<`, and these two options.
        options = "".join(re.findall(r" -(\w+)", text))
        is_safe = {*options} <= {*"adrt"} and not any(map(is_secret, names))
        is_portable = redirect and (redirect.type != "heredoc_redirect" or {*options} & {*"ad"})
        if redirect and given and is_safe and is_portable and UNKNOWN not in text + given:
            if self._names.reads_unknown(self._script, redirect):
                self._names.unknown.update(names)
            return f"{text} {given}"
        return f"{{ {self._skip_inert(node)}; {self._set_unknown(names)}; }}"

    def _launch(self, node: Node, settings: list[str]) -> str:
        """Return the replay of the launch line. A NUL character marks where the launch goes."""
        # Expand its words, because under `set -u` the shell may stop there.
        expanded_words = [word for word in words_of(node) if self._script.literal(word) is None]
        expanded = f": {without_passwords(self._words(expanded_words, Placeholders().hide))}"
        self._launch_words = [self._script.text(word) for word in words_of(node)]
        if self._options.traced or self._options.expands:
            self._expansion = expanded
        inside = [new_directory.REPORT] if self.enters_new_directory and self._options.reports else []
        if not self._options.traced:
            steps = [expanded, *inside] if self._options.expands else inside
            steps += [*self._test_input(node), " ".join([*settings, "\0"])]
            return f"{{ {'; '.join(steps)}; }}" if steps[1:] else steps[0]
        statement = self._script.statement(node)
        marked = self._with_trace(statement, "; ".join([expanded, *inside, *settings]), assigned_by(self._script, node))
        # Make it one command, so that a test before `&&` governs all of it.
        return f'{{ {marked}; __rd_at - && :; __rd_note traced "$__rd_log"; \0; }}'

    def _test_input(self, launch: Node) -> list[str]:
        """Return the command that reports a missing file after the launch line's `<`, if the line has one."""
        redirect = inputs.input_of(launch)
        if redirect is None or redirect.children[0].type != "<" or not self._options.posix:
            return []
        file = self._words(redirect.children_by_field_name("destination")[:1])
        if not file or UNKNOWN in file:
            return []
        if self.enters_new_directory:
            file = new_directory.seen_from_it(file)
        return [f"[ -r {file} ] || {self._with_position(launch, self._note)} input {file}"]

    def _enter(self, words: list[Node], settings: list[str]) -> str:
        """Replay a function call that leads to the launch, by calling a copy of the function that contains it."""
        call, name = self._target, f"__rd_enter{len(self._route)}"
        arguments = self._words(words[1 + (self._script.text(words[0]) == "time") :])
        body, self._target = self._route.pop(0), self._route.pop(0)
        text = self._statement(body)
        self._target = call
        if not reads_arguments(text):
            self._calls_on_route.append(f"{name} {arguments}")
        return f"{{ {name}() {{ {text}; }}; {' '.join([*settings, name, arguments])}; exec {NOTE_COMMAND} unreached; }}"

    def _assignment(self, node: Node) -> str:
        if any("redirect" in child.type for child in node.children):
            return self._skip(node)
        if node.type == "variable_assignment":
            return self._word(node)
        keyword, *rest = node.children
        texts = [self._script.text(each) for each in rest]
        if texts[:1] in (["-f"], ["-fx"], ["-xf"]) and self.definitions.keys() & texts:
            # The replay renames functions, so an inner shell is given these through `ReplayOptions.inherited` instead.
            if keyword.type == "export" or "x" in texts[0]:
                self.exported += texts[1:]
            return "true"
        if any(UNKNOWN in self._words([each]).partition("=")[0] for each in rest):
            return self._record([replace(inert(self._script, node), makes="variables")])
        self.assigned += [self._script.text(each) for each in rest if each.type == "variable_name"]
        if keyword.type in ("declare", "typeset") and self._depth and not self._in_function:
            return f"{keyword.type} -g {self._words(rest)}"  # A sourced file is replayed as a function.
        return self._words(node.children)


def _directory_key(word: str) -> str:
    """Return a directory's word without the differences that mean nothing, as between `"${D}"/` and `$D`."""
    return posixpath.normpath(re.sub(r"\$\{(\w+)\}(?!\w)", r"$\1", word.replace('"', "")))

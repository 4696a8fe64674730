"""The state of a replay while it is written, and how it writes words, tests and skipped lines."""

import re
import shlex
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace
from tree_sitter import Node

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.skipped import Skipped
from rankdoctor.shell.replay import harmless, trace
from rankdoctor.shell.replay.effects import inert, skipped_in
from rankdoctor.shell.syntax import Script, in_loop, within, words_of
from rankdoctor.text.words import may_be_password

_OWN_PATH = {"BASH_SOURCE": "__rd_main"}
_READS_OWN_PATH = re.compile(r"\$\{?(0|__rd_main)\b")
_RESOLVES = re.compile(r"\b(readlink -[ef]|realpath( -e)?) ")
_CD_AND_PWD = re.compile(r"\bcd +(-[-LP] +)*(?P<directory>.+?)( *[\d&]?> ?(/dev/null|&\d))* *(&&|;) *pwd( -[LP])?")


class ReplayOptions(NamedTuple):
    """The options of a replay."""

    posix: bool = False
    """The shell is known not to be of the csh family."""
    lenient: bool = False
    """This host only stands in for the job's hosts, so a substitution that fails or counts hardware is unknown."""
    reports: bool = False
    """Each skipped line in a function or a sourced file sends a note when it is reached."""
    expands: bool = False
    """The launch line's own words are expanded, although another command replaces them."""
    runs_arguments: bool = False
    """Every line that ends in `"$@"` counts as the launch, so that ranks on different branches all answer."""
    sources_only: bool = False
    """The replay only finds the files that are sourced, and its last line is no launch."""
    traced: bool = False
    """The replay logs what each statement changes, and where it stops. See `trace`."""
    inherited: str = ""
    """The definitions of the functions that an outer shell exports."""
    level: int = 0
    """The number of launchers before this shell."""


class Writer:
    _note: str
    """The command that sends a note."""
    _source: str
    """The command that replaces `source`."""

    def __init__(self, main: Script, route: Sequence[Node], options: ReplayOptions) -> None:
        self._route, self._options = list(route), options
        self._target = self._route.pop(0) if route else None
        self.statements: list[trace.Statement] = []
        """The statements that a trace refers to, by number."""
        self.names = harmless.Names(_OWN_PATH if main.path else {}, set())
        """What is known about the variables of `main`."""
        self.skipped: list[Skipped] = []
        """The lines of `main` that are left out before the launch."""
        self.reporting_lines: dict[str, list[Skipped]] = {}
        """The skipped lines of functions and sourced files, by the name under which each reports being reached."""
        self.sources = False
        self._has_sourced = False
        """True if a sourced file other than an activation script may set any variable."""
        self.launch_is_uncertain = False
        """A skipped command decides whether the launch is reached."""
        self.assigned: list[str] = []
        self.exported: list[str] = []
        """The functions that it exports."""
        self.definitions: dict[str, str] = {}
        """The text of each function that the shell may have."""
        self._passwords: dict[str, str] = {}
        """The assignments whose values look like passwords, each with its variable."""
        self._launch_words: list[str] = []
        """The words of the launch line, as they are written."""
        self._made_directories: set[str] = set()
        """The directories of the `mkdir` lines so far, as they are written."""
        self._last_made_directory = ""
        """The one of those that the last `cd` leads to, if it leads to any."""
        self._follows_new_directories = options.posix and b"mkdir" in main.source
        self.enters_new_directory = False
        """True if the text changes to a directory that a skipped line makes. See `new_directory`."""
        self._expansion = ""
        """The command that only expands those words."""
        self._calls_on_route: list[str] = []
        """The calls of functions on the way to the launch whose arguments only the launch line may read."""
        self._ignore_arguments: set[str] = set()
        """The functions whose replay reads none of their arguments."""
        self._switch_to(main, self.names, 0)

    def _switch_to(self, script: Script, names: harmless.Names, depth: int) -> None:
        """Switch to another script. The depth is 0 outside all functions and sourced files."""
        self._script, self._names, self._depth, self._in_function = script, names, depth, False

    def _holds_target(self, node: Node) -> bool:
        return self._depth == 0 and within(self._target, node)

    def _words(self, nodes: list[Node], change: Callable[[str], str] = str) -> str:
        """Return the defused words. Parts that touch stay joined, as the grammar can cut a word at a backquote."""
        gaps = ["", *("" if left.end_byte == right.start_byte else " " for left, right in pairwise(nodes))]
        text = "".join(gap + change(self._word(node)) for gap, node in zip(gaps, nodes, strict=False))
        return harmless.without_credentials(text)

    def _word(self, node: Node) -> str:
        if node.type == "variable_assignment":
            name = self._script.text(node.children[0])
            self.assigned.append(name)
            if harmless.sets_credential(name, self._script.text(node)):
                return self._set_unknown([name])
            text = harmless.without_credentials(self._defused(node))
            self._track_unknown(name, node, text)
            if may_be_password(name, text.partition("=")[2]):
                self._passwords[text] = name
            return text
        return self._defused(node)

    def _defused(self, node: Node) -> str:
        text = harmless.defused(self._script, node, self._names)
        if self._options.lenient and _READS_OWN_PATH.search(text):
            # A modelled job's copy of the script is in a directory that does not exist.
            text = _RESOLVES.sub("realpath -m ", text)
            text = _CD_AND_PWD.sub(r"realpath -ms -- \g<directory>", text)
        return text

    def _track_unknown(self, name: str, node: Node, text: str) -> None:
        """Mark the variable as unknown if the value that `node` gives it, replayed as `text`, is unknown."""
        if UNKNOWN in text or self._names.reads_unknown(self._script, node):
            self._names.unknown.add(name.partition("[")[0])

    def _set_unknown(self, names: list[str]) -> str:
        """Mark the variables as unknown, and return the assignments that set them to UNKNOWN."""
        self._names.unknown.update(names)
        return " ".join(f"{name}={UNKNOWN}" for name in names)

    def _condition(self, node: Node) -> str | None:
        """Return the text of a test that can be run in full, or None if any part of it would be skipped."""
        parts: list[str | None] = [None]
        if node.type == "test_command" or (node.type == "compound_statement" and node.children[0].type == "(("):
            parts = [self._words([node])]
        elif node.type == "command" and (words := words_of(node)) and harmless.is_setup(self._script, words):
            parts = [self._words(words)]
        elif node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            parts = [self._condition(body)]
        elif node.type in ("list", "negated_command"):
            parts = [self._condition(each) if each.is_named else each.type for each in node.children]
        text = " ".join(part or UNKNOWN for part in parts)
        return None if UNKNOWN in text or self._names.reads_unknown(self._script, node) else text

    def _with_trace(self, statement: trace.Statement, text: str, assigned: Sequence[str] = ()) -> str:
        """Return the text with the call that traces it, if the replay is traced."""
        if not self._options.traced:
            return text
        self.statements.append(statement)
        # Before `&&`, the status that `__rd_at` preserves cannot end a shell under `set -e`.
        return f"{{ __rd_at {len(self.statements) - 1} '{' '.join(assigned)}' && :; {text}; }}"

    def _failed(self, node: Node) -> str:
        """Return the command that reports that the statement failed."""
        return f"{self._with_position(node, self._note)} failed {shlex.quote(self._script.text(node))}"

    def _with_position(self, node: Node, command: str) -> str:
        """Prefix the command with the number of skipped statements before it, for any note that it sends."""
        # In a loop, a value may fail in a later iteration, after all of the loop's lines.
        if self._depth or (in_loop(node) and "$" in self._script.text(node)):
            return command
        setting = f"__rd_place={self._options.level}.{len(self.skipped)}"
        # The csh family has no assignments before a command.
        return f"/usr/bin/env {setting} {command}" if command.startswith("/") else f"{setting} {command}"

    def _skip(self, node: Node, before: Node | None = None) -> str:
        """Leave a statement out. With `before`, only the part of it that precedes that command counts."""
        return self._record(skipped_in(self._script, node, before))

    def _skip_inert(self, node: Node) -> str:
        """Leave out a statement that creates nothing on the way to the launch."""
        return self._record([inert(self._script, node)])

    def _record(self, lines: list[Skipped]) -> str:
        """Record skipped lines, and return the text that replaces them."""
        if self._depth:
            text = self._report_reached(lines)
        else:
            text, order = ":", len(self.skipped)
            self.skipped += [replace(line, order=order) for line in lines]
        # It may set a variable at which the replay would otherwise stop.
        sets_variables = any(line.makes == "variables" for line in lines)
        return f"{{ {text}; set +u; }}" if sets_variables and self._options.posix else text

    def _report_reached(self, lines: list[Skipped]) -> str:
        """Register lines that may or may not be reached, and return the text that reports reaching them."""
        name = f"line-{len(self.reporting_lines)}"
        self.reporting_lines[name] = lines
        # Report only once, because a note takes several processes and the line may be in a loop.
        met = f"__rd_met{len(self.reporting_lines)}"
        return f'{{ [ "${{{met}-}}" ] || __rd_note skipped {name}; {met}=1; }}' if self._options.reports else ":"

"""Interprets simple commands. Builtins and functions take effect, and any other command is only recorded."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace
from tree_sitter import Node

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.skipped import Makes, Output, Skipped
from rankdoctor.shell.interpret import builtins, launch_lines, printing
from rankdoctor.shell.interpret.conditions import Status
from rankdoctor.shell.interpret.expansion import Expander
from rankdoctor.shell.interpret.results import Command, Line
from rankdoctor.shell.interpret.state import ARGUMENTS, State, merge_states
from rankdoctor.shell.interpret.text import Text
from rankdoctor.shell.interpret.words import DECLARATIONS, Assignment, Simple, Substitution
from rankdoctor.shell.launch_words import launch_start
from rankdoctor.shell.outputs import redirected_to
from rankdoctor.shell.replay import harmless
from rankdoctor.shell.syntax import reportable
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Traced, extent, joined, spans, standing_for
from rankdoctor.text.words import Argv, name_of

MAX_CALLS = 16

_ACTIONS = re.compile("echo|printf|date|hostname|pwd|rm|rmdir|sleep|ulimit|umask|env|cat|wait")
_ADDS_TO_RANDOM = re.compile(r"\s*expr ((?:\d+ \+ )?\$RANDOM(?: [-+%] \d+)*)\s*")
_PADS = re.compile(r"""\s*(echo .*JOB_?ID.*\|\s*tail -c ?[3-9]|date ["']?\+["']?%[dmHMSjN]["']?)\s*""")
_SHUFFLES = re.compile(r"\s*shuf\s+(?:-n ?1\s+)?-i ?([0-9]{1,9})-([0-9]{1,9})(?:\s+-n ?1)?\s*")


@dataclass
class Exits:
    """The paths that leave a loop or a function early."""

    left: list[State] = field(default_factory=list)
    continued: list[State] = field(default_factory=list)
    statuses: set[Status] = field(default_factory=set)
    frame: builtins.Frame = field(default_factory=dict)


class Runner(Expander):
    def __init__(self, state: State, text: Text, is_launch: Callable[[Argv], bool]) -> None:
        super().__init__(state)
        self.text = text
        self._is_launch = is_launch
        self.functions: dict[str, tuple[Text, Node] | None] = {}
        """A function is None if its definition depends on an unknown branch."""
        self.calls: list[Exits] = []
        self.loops: list[Exits] = []
        self.unknown_branches = 0
        """The number of enclosing branches whose conditions are unknown."""
        self.candidates: list[tuple[Line, bool]] = []
        self.skipped: list[Skipped] = []
        self.printed: list[str] | None = None
        """The output so far of the command substitution that is being evaluated, if any."""

    def run_text(self, text: str) -> Status:
        raise NotImplementedError

    def run(self, node: Node) -> Status:
        raise NotImplementedError

    def output(self, substitution: Substitution) -> str:
        unknown = standing_for(UNKNOWN, substitution.written)
        body = substitution.body
        if span := extent(unknown):
            self.reading.substitutions[span] = None
            if shuffle := _SHUFFLES.fullmatch(body):
                self.reading.ranges[span] = (int(shuffle[1]), int(shuffle[2]))
                self.reading.random.add(span)
            if _PADS.fullmatch(body):
                self.reading.padded.add(span)
        if drawn := _ADDS_TO_RANDOM.fullmatch(body):
            return self.calculate(joined(body.cut(*drawn.span(1)).split("$")), substitution.written)
        first = (str(body).split(None, 1) or [""])[0]
        if "|" in body.partition("\n")[0] or (first not in printing.NAMES and first not in self.functions):
            return unknown
        saved = self.state, self.printed, self.loops, self.calls, self.unknown_branches, dict(self.functions)
        printed: list[str] = []
        self.state, self.printed, self.loops, self.unknown_branches = self.state.copy(), printed, [], 0
        self.calls = [Exits() for _ in self.calls]
        assumptions = self.assumptions
        try:
            self.run_text(body)
        finally:
            self.state, self.printed, self.loops, self.calls, self.unknown_branches, self.functions = saved
        text = self.concatenate(printed)
        if any(each is UNKNOWN for each in printed):
            return unknown
        text = text.cut(0, len(text.rstrip("\n")))
        if not any(spans(text)):
            text = standing_for(text, substitution.written)
            self.reading.assumed.update(spans(text) if self.assumptions > assumptions else ())
        return text

    def simple(self, command: Simple, alone: bool) -> Status:
        """Interpret a simple command. `alone` means that it is a top-level statement, which an edit can remove."""
        self.step()
        span = extent(command.written)
        first = command.words[0] if command.words else None
        if first is None:
            entry = _removable_lines(span) if alone and len(command.assignments) == 1 else None
            for each in command.assignments:
                builtins.assign(self, each.name, builtins.value_of(self, each), entry=entry)
            self._note_outputs(command, span)
            return Status.MAYBE if re.search(r"\$\(|`", command.written) else Status.YES
        if first in DECLARATIONS:
            frame = self.calls[-1].frame if self.calls else None
            builtins.declare(self, command.words, frame, _removable_lines(span) if alone else None)
            plain = [each.written if isinstance(each, Assignment) else each for each in command.words]
            self._record([each for each in plain if isinstance(each, str)], span)
            return Status.YES
        if first == "echo" and self.printed is None and first not in self.functions and ":=" not in command.written:
            # Skip expanding its words: they change nothing, and most scripts have many `echo` lines.
            self._record(["echo"], span)
            self._note_outputs(command, span)
            return Status.WORKS
        words = self.fields(each for each in command.words if not isinstance(each, Assignment))
        hidden = {str(each.name): self.state.variables.get(each.name) for each in command.assignments}
        for each in command.assignments:
            builtins.assign(self, each.name, builtins.value_of(self, each), True if words else None)
        if not words:
            return Status.YES
        self._record(words, span)
        self._note_input_file(command, span)
        status = self._dispatch(words, command, span)
        self._note_outputs(command, span)
        self._restore(hidden)
        return status

    def skip(self, program: str, span: Span | None, makes: Makes, outputs: Iterable[Output] = ()) -> None:
        """Note a command that is not interpreted, if it can create something."""
        if makes == "nothing":
            return
        cwd = self.state.get("PWD")
        directory = launch_lines.pattern(cwd) if isinstance(cwd, str) else "*"
        placed = tuple(
            each
            if each.pattern.startswith(("*", "$"))
            else replace(each, pattern=posixpath.join(directory, each.pattern))
            for each in outputs
        )
        path, line = (span.source.path, span.location.line) if span else (None, 1)
        self.skipped.append(Skipped(reportable(str(program)), path, line, makes, placed))

    def _record(self, words: Argv, span: Span | None) -> None:
        if span and self.printed is None:
            self.reading.commands.setdefault(span, Command(words, span))

    def _note_input_file(self, command: Simple, span: Span | None) -> None:
        if not span or command.input_file is None or any(each.program not in ("module", "ml") for each in self.skipped):
            return
        if not any(each.words[0] in ("cd", "pushd") for each in self.reading.commands.values()):
            self.reading.input_files.setdefault(span, self.string(command.input_file))

    def _note_outputs(self, command: Simple, span: Span | None) -> None:
        targets = (launch_lines.pattern(self.string(each)) for each in command.outputs)
        if outputs := [each for target in targets for each in redirected_to(target)]:
            program = command.words[0] if command.words and isinstance(command.words[0], str) else ">"
            self.skip(program, span, "named", outputs)

    def _restore(self, hidden: builtins.Frame) -> None:
        for name, variable in hidden.items():
            self.state.variables.pop(name, None)
            if variable:
                self.state.variables[name] = variable

    def _dispatch(self, words: Argv, command: Simple, span: Span | None) -> Status:
        is_exec = False
        while words[0] in ("exec", "time", "command", "builtin", "!") and words[0] not in self.functions:
            if words[0] == "time" and words[1:2] == ["-p"]:
                words = words[1:]
            if len(words) == 1 or words[1].startswith("-"):
                return Status.MAYBE
            is_exec |= words[0] == "exec"
            words = words[1:]
        name = str(words[0])
        stdin = self.string(command.input) if command.input is not None else None
        if name in self.functions and not is_exec:
            return self._call(self.functions[name], words)
        if name in builtins.BUILTINS:
            return builtins.BUILTINS[name](self, words)
        if name in ("read", "mapfile", "readarray", "getopts"):
            return builtins.read(self, words, stdin)
        if name in ("exit", "return", "break", "continue"):
            return self._leave(words)
        if name == "printf" and words[1:2] == ["-v"] and len(words) > 2:
            text = printing.printed([name, *words[3:]], None, "")
            builtins.assign(self, words[2], standing_for(UNKNOWN, command.written) if text is None else text)
            return Status.YES
        if name in DECLARATIONS:
            builtins.declare(self, [Traced(each) for each in words], None, None)
            return Status.YES
        if name == "eval" and not " ".join(words[1:]).lstrip().startswith(UNKNOWN):
            return self.run_text(joined(words[1:], " "))
        if name == "eval" or launch_lines.sets_up(words):
            self.state.allow_unknown_setup(command.written)
            self.skip(name, span, "variables")
            return Status.WORKS
        status = self._external(words, command, span, stdin)
        self.state.live &= not is_exec
        return status

    def _external(self, words: Argv, command: Simple, span: Span | None, stdin: str | None) -> Status:
        """Record a command that is neither a builtin nor a function, and return its likely status."""
        cwd = self.state.get("PWD")
        cwd = cwd if isinstance(cwd, str) else UNKNOWN
        if self.printed is not None:
            if not command.diverted:
                text = None if self.unknown_branches else printing.printed(words, stdin, cwd)
                self.printed.append(UNKNOWN if text is None else text)
            return Status.MAYBE
        words = words[launch_start(words) :]
        if stdin is not None:
            shell = words[:-1] if words[-1] == "-s" and len(words) > 1 else words
            if name_of(shell[-1]) in ("bash", "sh"):
                words = [*shell, "-c", stdin]
        is_launch = self._is_launch(words)
        if is_launch or launch_lines.may_be_program(words):
            self.step(len(self.state.variables) // 16 + len(self.skipped) // 256)
            state, before = self.state, tuple(self.skipped)
            line = Line(words, span, state.environment(), cwd, self.unknown_branches > 0, before, state.unexported())
            self.candidates.append((line, is_launch))
        made, outputs = launch_lines.effect(words)
        self.skip(words[0], span, made, outputs)
        is_question = made == "nothing" and harmless.makes(words[0]) in (None, "nothing")
        return Status.MAYBE if is_question and not _ACTIONS.fullmatch(words[0]) else Status.WORKS

    def _call(self, function: tuple[Text, Node] | None, words: Argv) -> Status:
        if function is None or len(self.calls) >= MAX_CALLS:
            self.state.allow_unknown_setup(words[0])
            self.skip(words[0], extent(words[0]), "variables")
            if self.printed is not None:
                self.printed.append(UNKNOWN)
            return Status.MAYBE
        exits = Exits(frame={ARGUMENTS: self.state.variables[ARGUMENTS]})
        self.state.set(ARGUMENTS, tuple(words[1:]))
        outer, loops, self.loops = self.text, self.loops, []
        self.calls.append(exits)
        try:
            self.text, body = function
            status = self.run(body)
        finally:
            self.text, self.loops = outer, loops
            self.calls.pop()
        statuses = exits.statuses | ({status} if self.state.live else set())
        self.state = merge_states(self.state, *exits.left)
        self._restore(exits.frame)
        return statuses.pop() if len(statuses) == 1 else Status.MAYBE

    def _leave(self, words: Argv) -> Status:
        """Run `exit`, `return`, `break` or `continue`."""
        number = words[1] if words[1:] else None
        if self.printed is not None and self.unknown_branches:
            self.printed.append(UNKNOWN)
        if words[0] in ("break", "continue"):
            if not self.loops:
                return Status.YES
            levels = int(number) if number and re.fullmatch("[1-9]", number) else 1
            loop = self.loops[-min(levels, len(self.loops))]
            states = loop.left if words[0] == "break" else loop.continued
            states.append(self.state.copy())
        elif words[0] == "return" and self.calls:
            self.calls[-1].left.append(self.state.copy())
            self.calls[-1].statuses.add(Status.of(number == "0" if number and number.isdigit() else None))
        self.state.live = False
        return Status.YES


def _removable_lines(span: Span | None) -> Span | None:
    """Return the whole lines of a statement, or None if it shares them with anything but a comment."""
    if span is None:
        return None
    lines, text = span.lines, span.source.text
    before = text[lines.start : span.start]
    around = (before + text[span.end : lines.end]).strip()
    is_comment = around.startswith("#") and "#" not in before
    return lines if not around or is_comment else None

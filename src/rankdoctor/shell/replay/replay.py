"""Writes shell text that does the same set-up as the user's script, and nothing else.

The replay is built from scratch out of the parts that are known to be harmless. Anything that is not recognised is left
out and listed, so an unfamiliar construct cannot run.
"""

import re
import shlex
from collections.abc import Iterable, Sequence

from tree_sitter import Node

from rankdoctor.model.launcher_env import Note
from rankdoctor.model.skipped import Skipped
from rankdoctor.redact.detect.withholding import (
    may_read_any_variable,
    reads_arguments,
    variables_read,
    without_passwords,
)
from rankdoctor.shell.replay import harmless, inputs, new_directory, trace
from rankdoctor.shell.replay.arguments import without_needless_arguments
from rankdoctor.shell.replay.commands import CSH_ASSIGNMENT
from rankdoctor.shell.replay.flow import Flow
from rankdoctor.shell.replay.notes import MAX_SOURCED, NOTE_COMMAND, SUM_COMMAND
from rankdoctor.shell.replay.writer import ReplayOptions
from rankdoctor.shell.syntax import Script, functions_of


def unread(path: str) -> Skipped:
    """Describe a sourced file that is not replayed at all, and so may do anything."""
    return Skipped("source", path, makes="variables")


class Replay(Flow):
    """The replay of `main` up to the launch line at the end of `route`, given the sourced files known so far."""

    def __init__(
        self, main: Script, route: Sequence[Node], sourced: Iterable[Note], options: ReplayOptions | None = None
    ) -> None:
        super().__init__(main, route, options or ReplayOptions())
        files = {note.checksum: note for note in sourced}
        scripts = {
            checksum: Script(note.text, note.subject)
            for checksum, note in files.items()
            if not harmless.is_activation(note.subject, note.activates) and len(note.text) <= MAX_SOURCED
        }
        self._has_sourced = bool(scripts or self._options.inherited)
        inherited = Script(self._options.inherited)
        self.definitions = {
            name: script.text(node)
            for script in (inherited, *scripts.values(), main)
            for name, node in functions_of(script).items()
            if re.fullmatch(r"\w+", name) and name not in harmless.table().setup
        }
        # With no function in the text, it is also valid for a login shell of the csh family.
        self._note = "__rd_note" if files or self.definitions or self._options.posix else NOTE_COMMAND
        self._source = "__rd_source" if files else f"{self._note} source"
        prelude = []
        if self._note != NOTE_COMMAND:
            prelude.append(f'__rd_note() {{ {NOTE_COMMAND} "$@"; }}')
        if main.path:
            prelude.append("__rd_main=$0")
        if self._follows_new_directories:
            prelude += new_directory.FUNCTIONS
        if self._options.traced:
            prelude += trace.prelude(harmless.table().watched.split())
        if self._options.inherited:
            self._switch_to(inherited, self.names, 1)
            prelude.append(self._block(inherited.root))
        if files:
            arms = [self._arm(number, note, scripts.get(note.checksum)) for number, note in enumerate(files.values())]
            prelude += [function for function, _ in arms if function]
            cases = "".join(arm for _, arm in arms)
            prelude.append(
                f'__rd_source() {{ case "$({SUM_COMMAND} "$1")" in {cases}*) __rd_note source "$1";; esac; }}'
            )
        self._switch_to(main, self.names, 0)
        launch_input = inputs.input_of(route[-1]) if route else None
        self._launch_input = main.text(launch_input) if launch_input else ""
        self._body = self._block(main.root)
        text = "; ".join([*prelude, self._body, f"exec {NOTE_COMMAND} unreached"])
        self._parts = text.split("\0")

    def around(self, launch: str) -> str:
        """Return the replay with `launch` as its launch line, and without likely passwords that nothing needs."""
        parts = self._parts
        for assignment in self._needless_passwords(launch):
            in_csh = CSH_ASSIGNMENT.fullmatch(assignment)
            value = in_csh["value"] if in_csh else assignment.partition("=")[2]
            withheld = assignment.removesuffix(value) + without_passwords(value)
            pattern = re.compile(rf"(?<![^\s;]){re.escape(assignment)}(?![^\s;])")
            parts = [withheld.join(pattern.split(part)) for part in parts]
        if self._calls_on_route and not reads_arguments(launch):
            for call in self._calls_on_route:
                parts = [part.replace(call, without_passwords(call)) for part in parts]
        return launch.join(parts)

    def withhold_arguments(self, arguments: list[str]) -> list[str]:
        """Mask the script's arguments, as far as the set-up and the launchers can do without them."""
        set_up = self._body.replace(NOTE_COMMAND, "").replace(f"{self._expansion};", ";", 1)
        first_own = self._first_own_word()
        launchers, own = [*self._launch_words[:first_own], self._launch_input], self._launch_words[first_own:]
        for name in self._ignore_arguments:
            set_up = re.sub(rf"__rd_user_{name} [^;&|]*", "", set_up)
        if self._options.sources_only:
            launchers, own = [], []
            for call in self._calls_on_route:
                set_up = set_up.replace(call, "")
        others = " ".join(self._parts).replace(f"{self._expansion};", ";", 1)
        needed = variables_read(" ".join([others, *launchers]))
        return without_needless_arguments(arguments, " ".join([set_up, *launchers]), " ".join(own), needed)

    def _first_own_word(self) -> int:
        """Return the index in the launch line of the first argument of a Python script."""
        words = self._launch_words
        return next((at + 1 for at, word in enumerate(words) if word.strip("\"'").endswith(".py")), len(words))

    def _needless_passwords(self, launch: str) -> list[str]:
        """List the assignments of likely passwords that are unused, or are used only as a Python script's arguments."""
        set_up = " ".join(self._parts)
        if not self._passwords or may_read_any_variable(set_up + launch):
            return []
        words, first_own = self._launch_words, self._first_own_word()
        needed = variables_read(set_up.replace(f"{self._expansion};", ";", 1)) | variables_read(
            " ".join(words[:first_own])
        )
        needed |= variables_read(launch) - variables_read(" ".join(words[first_own:]))
        return [assignment for assignment, name in self._passwords.items() if name not in needed]

    def _arm(self, number: int, note: Note, script: Script | None) -> tuple[str, str]:
        """Return the function that replays a sourced file, and the `case` arm that calls it."""
        pattern = shlex.quote(note.checksum)
        if harmless.is_activation(note.subject, note.activates):
            return "", f'{pattern}) __rd_file=$1; shift; . "$__rd_file" "$@";; '
        if script is None or script.root.has_error:
            return "", f"{pattern}) {self._report_reached([unread(note.subject)])};; "
        renamed = {"BASH_SOURCE": f"__rd_path{number}", "0": f"__rd_zero{number}"}
        self._switch_to(script, harmless.Names(renamed, set()), 1)
        zero = f'__rd_zero{number}=$0; [ -z "${{ZSH_VERSION-}}" ] || __rd_zero{number}=$1'
        function = f"__rd_file{number}() {{ {self._block(script.root)}; }}"
        self.names.unknown.update(self._names.unknown)
        return function, f'{pattern}) __rd_path{number}=$1; {zero}; shift; __rd_file{number} "$@";; '

"""The base class of launchers that give text to a shell. Each launch line in the text is a branch."""

import os
import re
import shlex
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.launcher import Declined, EnvResolver, Launcher, LaunchPoint, Path, Program, Step
from rankdoctor.launch.programless import starts_no_program
from rankdoctor.launch.revision import Revision
from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.model.skipped import FAILURES, Skipped
from rankdoctor.redact.detect.arguments import is_harmless, masked_argument
from rankdoctor.redact.detect.credentials import withheld
from rankdoctor.shell.replay.new_directory import directory_at_launch, keeps_directory, resolved
from rankdoctor.shell.replay.trace import Origin, Statement, origins, statement_at
from rankdoctor.text.words import Argv, Expanded, ShellText, replayed, written

if TYPE_CHECKING:
    from tree_sitter import Node

    from rankdoctor.launch.shell.lines import Line
    from rankdoctor.shell.interpret import results
    from rankdoctor.shell.replay.harmless import Names
    from rankdoctor.shell.replay.replay import Replay
    from rankdoctor.shell.replay.splicing import Splice, WordSpan
    from rankdoctor.shell.replay.writer import ReplayOptions
    from rankdoctor.shell.syntax import Script

MAX_TEXT = 262_144
_MAX_REPLAY = 100_000
"""A replay travels as one argument, of which Linux allows 128 KB. Comments and skipped lines are no part of it."""
MAX_LAUNCHES = 16
MAX_NESTING = 5
"""The deepest level of sourced files that is followed. Each level costs a launch."""

_SETS_UP = re.compile(r"\b(module|ml|activate|source|spack)\b")
_ALL_ARGUMENTS = re.compile(r'"\$@"|"\$\{@(:\d+)?\}"|\$[@*]')


class Bypass(NamedTuple):
    """The possible reasons why a replay did not reach a launch line."""

    failures: frozenset[str]
    """The subjects of the set-up commands that failed before the line."""
    awaited: tuple[str, ...]
    """The patterns of the paths that have to exist for the line to run."""


class ShellTextLauncher(Launcher):
    """A subclass calls `read` last in its constructor, because `read` may use the subclass's `probe`.

    For `check`, a real shell replays the text's harmless set-up commands. For a job file, `point.interpreter` evaluates
    the text instead.
    """

    login_shell = False
    """True if the text goes to the user's login shell, which need not be a POSIX shell."""
    path: str | None = None
    """The file that holds the text, or None for text from the command line."""
    may_submit = True
    """True if a line that queues a job counts as a launch. Inside a job, such a line only queues its successor."""

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.skipped: list[list[Skipped]] = []
        """For each branch, the lines before it that are not run."""
        self.others: list[Skipped] = []
        """Every line of the text that is neither set-up nor a launch."""
        self.optional: set[int] = set()
        """In a text with several branches, those that may be passed over or whose failure the text handles."""
        self.looped: dict[int, bool] = {}
        """For each branch in a loop, whether other iterations may launch something else."""
        self.sourced: dict[str, Note] = {}
        """The sourced files that were replayed, by path."""
        self.launches: list[Statement] = []
        """Each branch's launch line."""
        self.origins: dict[int, list[Origin]] = {}
        """For each branch that was traced, the lines that set the variables before it."""
        self.stops: dict[int, Statement] = {}
        """For each branch whose replay ends early, the statement at which it ends."""
        self.bypassed: dict[Statement, Bypass] = {}
        """The launch lines of a file that the replay does not reach."""
        self.new_directories: dict[int, str] = {}
        """For each branch after a `cd` to a directory that the text makes: that directory, or "" if it was left."""
        self.resolved_paths: set[str] = set()
        """The paths in launch lines that lead out of such a directory, in the absolute form that the probe is given."""
        self.idle = False
        """True if the text has no launch in it."""
        self.unparsed: int | None = None
        """The line at which parsing fails, if it does."""
        self.exported: dict[int, dict[str, str]] = {}
        """For each branch, the definitions of the functions that are exported to it."""
        self.lines: list[results.Line] = []
        """Each branch's launch line, if the text was interpreted instead of replayed."""
        self.script: Script | None = None
        """The parsed text, if it is replayed."""
        self._is_interpreted = point.interpreter is not None
        self._replays: dict[int, Replay] = {}
        self._spans: list[list[WordSpan]] = []
        self._own: list[str] = []
        """The words that this shell expands, as opposed to an enclosing one."""
        self._text = b""

    def read(self, text: str, point: LaunchPoint, arguments: Argv | None = None) -> None:
        """Find the launch lines. `arguments` are the shell's positional parameters, from `$1` on."""
        if point.interpreter is None:
            self._read_by_replay(text, point, arguments)
            return
        self.lines = point.interpreter(self, text, point.path, arguments)
        self.inner = [line.words for line in self.lines]
        self.skipped = [list(line.before) for line in self.lines]
        self.optional = {branch for branch, line in enumerate(self.lines) if line.optional}

    def _read_by_replay(self, text: str, point: LaunchPoint, arguments: Argv | None) -> None:
        # The parser takes longer to import than most checks take to run, and most have no shell text.
        from rankdoctor.launch.shell.lines import launch_lines, single_wrapper_line
        from rankdoctor.shell.replay.replay import Replay
        from rankdoctor.shell.replay.writer import ReplayOptions
        from rankdoctor.shell.syntax import parse_script, program_of, walk

        script = parse_script(text[: MAX_TEXT + 1], self.path)
        self._text = script.source
        if "\r" in text.rstrip() and "\n" not in text:
            return self.give_up("has carriage returns for line ends, so that a shell reads it as one line")
        if len(text) > MAX_TEXT:
            return self.give_up(f"is longer than {MAX_TEXT} bytes")
        if script.root.has_error:
            faulty = (node for node in walk(script.root) if node.is_error or node.is_missing)
            self.unparsed = script.line(next(faulty, script.root))
            return self.give_up(f"is not understood at line {self.unparsed}" if self.path else "is not understood")
        inherited: dict[str, str] = {}
        for launcher, branch in point.path:
            if isinstance(launcher, ShellTextLauncher) and not self.login_shell:
                inherited |= launcher.exported.get(branch, {})
        self._replay_options = ReplayOptions(
            not self.login_shell,
            bool(point.unallocated),
            inherited="\n".join(inherited.values()),
            level=len(point.path),
        )
        self._may_trace = True
        if len(text) > _MAX_REPLAY // 10:
            traced, plain = (
                len(Replay(script, (), (), self._replay_options._replace(traced=each)).around(""))
                for each in (True, False)
            )
            if plain > _MAX_REPLAY:
                return self.give_up(f"has more than {_MAX_REPLAY} bytes of set-up")
            self._may_trace = traced <= _MAX_REPLAY
        sourced: list[Note] = []
        foreign = self._foreign_functions(script, point, sourced)
        is_in_job = any(launcher.queues for launcher, _ in point.path)
        lines = launch_lines(script, self.may_submit and not is_in_job, foreign)
        if len(lines) > MAX_LAUNCHES:
            return self.give_up(f"has more than {MAX_LAUNCHES} launch lines")
        if any(launcher.convention for launcher, _ in point.path) and (line := single_wrapper_line(script, lines)):
            lines, self._replay_options = [line], self._replay_options._replace(runs_arguments=True)
        taken: set[tuple[int, str]] = set()
        for at, line in enumerate(lines):
            is_last_candidate = not self.inner and at == len(lines) - 1
            if self._read_line(script, line, point, arguments or [], sourced, is_last_candidate):
                taken.update((script.line(call), program_of(script, call)) for call in line.route[::2])
        self.script, self.sourced = script, {note.subject: note for note in sourced}
        self.optional &= set(range(len(self.inner))) if len(self.inner) > 1 else set()
        skipped = Replay(script, (), sourced, self._replay_options._replace(runs_arguments=False)).skipped
        in_functions = (each for lines in self.skipped for each in lines if each.path == self.path)
        self.others = [
            each
            for each in dict.fromkeys([*skipped, *in_functions])
            if each.program not in ("true", "exec") and (each.line, each.program) not in taken
        ]
        if not self.inner:
            self.idle = True
            self.give_up("has no line that is known to be a launch")
        return None

    def is_chore(self, program: Program) -> bool:
        """Tell whether a launch in this script only starts an everyday command, as `srun hostname` does."""
        from rankdoctor.shell.replay import harmless

        if not self.path or not program.words:
            return False
        return bool((not program.opaque and harmless.makes(program.words[0])) or starts_no_program(program.words))

    def give_up(self, why: str) -> None:
        """Treat the whole text as a program that cannot be examined. `why` follows the text's name in a sentence."""
        if self._is_interpreted:
            raise Declined  # To a job file, a script whose text is not available is a program like any other.
        what = f"`{self.path}`" if self.path else f"the shell text given to {self.label}"
        self.inner = [Program(self.words, opaque=f"{what} {why}")]
        self.script, self.skipped, self._replays = None, [[]], {}

    def replay(self, branch: int, inner: Argv) -> str:
        """Return shell text that repeats the set-up for this branch, and then runs `inner`."""
        if branch not in self._replays:
            return replayed(inner)
        is_builtin = inner[:1] == ["eval"] or any(isinstance(word, ShellText) for word in inner)
        return self._replays[branch].around(replayed(inner) if is_builtin else f"exec {replayed(inner)}")

    def names_at(self, branch: int) -> "Names":
        """Return what is known about the variables at a branch's launch line."""
        return self._replays[branch].names

    def expand_before(self, node: "Node | None", words: Argv, resolver: EnvResolver, path: Path) -> list[Argv] | None:
        """Expand words just before a statement, or with None at the launch line. `path` ends in this launcher."""
        from rankdoctor.shell.replay.replay import Replay

        assert self.script is not None
        branch = path[-1].branch
        own = self._replays[branch]
        replay = Replay(self.script, (node,), self.sourced.values(), self._replay_options) if node else own
        if node and replay.launch_is_uncertain:
            return None
        self._replays[branch] = replay
        try:
            return resolver.expand(path, words)
        finally:
            self._replays[branch] = own

    def replayed_arguments(self, branch: int, arguments: Argv) -> Argv:
        """Return the positional parameters for a branch's replay. `ps` shows them to every user of the host."""
        kept = withheld(arguments, os.environ)
        if branch not in self._replays:
            return [masked_argument(word, is_harmless) for word in kept]
        return self._replays[branch].withhold_arguments(kept)

    @property
    def text(self) -> str:
        return os.fsdecode(self._text)

    def with_text(self, text: str) -> Argv | Revision:
        """Return the command with different text for the shell."""
        raise NotImplementedError

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        if self._is_interpreted:
            # A job file is edited one launch line at a time. `FileJob.amended` finds the line by its words.
            return [*prefix, *self.children[min(branches)].words] if branches else self.words
        return super().with_prefix(prefix, branches)

    def rewrite_text(self, inner: list[Argv]) -> str:
        """Return the user's text with `inner` as the words of the launch lines. Unchanged lines stay as written."""
        from rankdoctor.shell.replay.splicing import spliced

        return spliced(self._text, self._splices(inner))

    def _splices(self, inner: list[Argv]) -> "list[Splice]":
        from rankdoctor.shell.replay.splicing import splices

        changed = zip(self._spans, inner, self.children, strict=False)
        return [each for spans, new, old in changed if new != old.words for each in splices(self._text, spans, new)]

    def _foreign_functions(self, script: "Script", point: LaunchPoint, sourced: list[Note]) -> dict[str, str]:
        """Return the functions that the text may call but does not define. Finding sourced ones takes a replay."""
        from rankdoctor.launch.shell.lines import unknown_commands
        from rankdoctor.shell.replay.replay import Replay

        if not (calls := unknown_commands(script)):
            return {}
        replay_options = self._replay_options._replace(sources_only=True)
        self._replay_until_sourced(script, calls[-1], point, (*point.path, Step(self, 0)), sourced, replay_options)
        return (
            Replay(script, (), sourced, self._replay_options).definitions
            if sourced or self._replay_options.inherited
            else {}
        )

    def _read_line(
        self,
        script: "Script",
        line: "Line",
        point: LaunchPoint,
        arguments: Argv,
        sourced: list[Note],
        is_last_candidate: bool,
    ) -> bool:
        """Add the line as a branch and return True, unless it turns out not to be a launch or not to be reached."""
        from rankdoctor.launch.shell.lines import is_launch
        from rankdoctor.shell.paths import required_files
        from rankdoctor.shell.replay.branches import untaken_lines
        from rankdoctor.shell.replay.replay import Replay
        from rankdoctor.shell.syntax import in_loop, may_fail

        branch = len(self.inner)
        path = (*point.path, Step(self, branch))
        statement = script.statement(line.command)
        traced = self._may_trace and not self.login_shell and bool(self.path or _SETS_UP.search(self.text))
        replay_options = self._replay_options
        skipped, notes = self._replay_until_sourced(
            script, line, point, path, sourced, replay_options._replace(reports=True, traced=traced)
        )
        statements = self._replays[branch].statements
        untaken = untaken_lines(notes, self._replays[branch].skipped)

        log = next((note.subject for note in notes if note.kind == "traced"), None)
        ends = [note for note in notes if note.kind in ("unreached", "stopped")] if traced and log is None else []
        stop = statement_at(ends[0].subject, statements) if ends else None
        self._replays[branch] = replay = Replay(
            script, line.route, sourced, replay_options._replace(expands=bool(stop))
        )
        exits_with_error = any(note.kind == "stopped" for note in ends) or (
            stop and re.match(r"exit +-?[1-9]", stop.text)
        )
        if self.path and ends and not exits_with_error and not is_last_candidate:
            failures = frozenset(note.subject for note in notes if note.kind in FAILURES)
            self.bypassed[statement] = Bypass(failures, required_files(script, line.route))
            return False
        if (directory := directory_at_launch(notes)) is not None:
            self.new_directories[branch] = directory
        else:
            self.new_directories.pop(branch, None)
        spans, inner = self._expand(script, line, point, path, arguments, reached=not ends)
        if not (is_last_candidate or not line.tentative or (isinstance(inner, list) and is_launch(inner))):
            return False

        if line.definitions and isinstance(inner, list):
            # The call is read as the function's text, which no edit to this text can change.
            inner = ["eval", f"{line.definitions}\n{shlex.join(inner)}"]
            spans = [spans[0]._replace(end=spans[0].start, fields=inner)]

        self.inner.append(inner)
        self.exported[branch] = {name: text for name, text in replay.definitions.items() if name in replay.exported}
        self._spans.append(spans)
        self.launches.append(statement)
        self.skipped.append([each for each in replay.skipped if each not in untaken] + skipped)
        if log is not None:
            self.origins[branch] = origins(log, statements)
        if stop:
            self.stops[branch] = stop
        self.sets = [*self.sets, *replay.assigned, *(each.name for each in self.origins.get(branch, ()))]
        # Some ranks reach the line, and the others take another branch.
        is_partial = {note.kind for note in notes} - {"skipped", "inside"} == {"traced", "unreached"}
        if replay.launch_is_uncertain or is_partial or any(may_fail(script, node) for node in line.route):
            self.optional.add(branch)
        if any(map(in_loop, line.route)):
            varying = [(at, field) for at, each in enumerate(spans) if not each.fixed for field in each.fields]
            self.looped[branch] = any((at < 2 and f[:1] != "-") or f.endswith((".py", ".sh")) for at, f in varying)
        return True

    def _replay_until_sourced(
        self,
        script: "Script",
        line: "Line",
        point: LaunchPoint,
        path: Path,
        sourced: list[Note],
        replay_options: "ReplayOptions",
    ) -> tuple[list[Skipped], list[Note]]:
        """Replay until all sourced files are known. Return the skipped lines that were reached, and the last notes."""
        from rankdoctor.shell.replay import harmless
        from rankdoctor.shell.replay.replay import Replay, unread

        for level in range(MAX_NESTING + 1):
            self._replays[len(self.inner)] = replay = Replay(script, line.route, sourced, replay_options)
            has_reports = replay_options.reports and (replay.reporting_lines or replay.enters_new_directory)
            if not (replay.sources or has_reports or replay_options.traced):
                break
            notes = point.resolver.notes(path)
            reached = _skipped_lines_reached(notes, replay.reporting_lines)
            new = [note for note in notes if note.kind == "source"]
            if new and (level == MAX_NESTING or (self.login_shell and new[0].shell.endswith("csh"))):
                return reached + [unread(each) for each in {n.subject for n in new}], notes
            sourced += new
            if not new or (
                not replay_options.traced and all(harmless.is_activation(n.subject, n.activates) for n in new)
            ):
                return reached, notes
        return [], []

    def _expand(
        self, script: "Script", line: "Line", point: LaunchPoint, path: Path, arguments: Argv, reached: bool
    ) -> "tuple[list[WordSpan], Argv | Program]":
        """Expand a launch line in the shell. Return each word's place with its fields, and the resulting command."""
        from rankdoctor.launch.shell.lines import script_on_input
        from rankdoctor.shell.launch_words import launch_words
        from rankdoctor.shell.replay import harmless
        from rankdoctor.shell.replay.splicing import WordSpan

        nodes = launch_words(script, line.command)
        values = [script.literal(node) for node in nodes]
        names = self._replays[len(self.inner)].names
        words: Argv = [
            Expanded(value or "", script.text(node), harmless.replayable(script, node, names))
            for node, value in zip(nodes, values, strict=True)
        ]
        places = [(node.start_byte, node.end_byte) for node in nodes]
        if fed := script_on_input(script, line.command):
            text = harmless.without_credentials(harmless.document(script, fed[1], names) or UNKNOWN)
            words += [*(Expanded(each, each, each) for each in fed[0]), Expanded("", text, text)]
            values += [*fed[0], None]
            # The added words are not in the text, so each gets an empty span at the end of the command.
            end = nodes[-1].end_byte
            places += [(end, end) for _ in words[len(nodes) :]]
        self._own += words
        given = self.replayed_arguments(len(self.inner), arguments)
        fields: list[Argv] | None = [[word] for word in words]
        if arguments and written(words) == '"$@"' and len(line.route) == 1 and not re.search("shift|set --", self.text):
            fields = [given]
        elif None in values:
            # Only the words without a known value are sent, so a credential written in the line is not.
            open_words = [word for word, value in zip(words, values, strict=True) if value is None]
            found = point.resolver.expand(path, open_words) if reached else None
            answers = iter(found or ())
            fields = found and [next(answers) if value is None else [value] for value in values]
        if fields is None or not any(fields):
            return [], Program(words=[written(words)], opaque="its words could not be expanded")
        directory = self.new_directories.get(len(self.inner))
        if not keeps_directory([field for made in fields for field in made]):
            directory = None
        spans = []
        for place, word, value, made in zip(places, words, values, fields, strict=True):
            if made and _ALL_ARGUMENTS.fullmatch(script.between(*place)) and given[-len(made) :] == made:
                made = arguments[-len(made) :]
            else:
                made = self._fields_from(directory, word, made) if directory else _expanded_fields(word, made)
                self._own += made
            spans.append(WordSpan(*place, made, value is not None))
        return spans, [field for span in spans for field in span.fields]

    def _fields_from(self, directory: str, word: str, fields: Argv) -> Argv:
        """Return a word's fields for a launch in a directory that does not exist yet."""
        assert isinstance(word, Expanded)
        absolute = [resolved(field, directory) for field in fields]
        if absolute == fields:
            return _expanded_fields(word, fields)
        self.resolved_paths.update(new for new in absolute if new not in fields)
        return _expanded_fields(Expanded(word, word.written, shlex.join(absolute)), absolute)


def _skipped_lines_reached(notes: list[Note], unsure: dict[str, list[Skipped]]) -> list[Skipped]:
    """Return the skipped lines, in functions and sourced files, that a replay has reached."""
    reached: dict[str, list[Skipped]] = {}
    failed: dict[str, dict[str, None]] = {}
    for note in notes:
        if note.kind in FAILURES:
            failed.setdefault(note.host, {})[note.subject] = None
        elif note.subject in unsure and note.subject not in reached:
            follows = tuple(failed.get(note.host, ()))
            reached[note.subject] = [replace(line, follows=follows) for line in unsure[note.subject]]
    return list(dict.fromkeys(line for lines in reached.values() for line in lines))


def _expanded_fields(word: str, fields: Argv) -> Argv:
    """Return the fields that a word expanded to, each remembering the word's shell text."""
    assert isinstance(word, Expanded)
    if len(fields) == 1:
        return [Expanded(fields[0], word.written, word.replayed)]
    run = [Expanded(field, word.written, shlex.quote(field)) for field in fields]
    for each in run:
        each.run = run
    return [*run]

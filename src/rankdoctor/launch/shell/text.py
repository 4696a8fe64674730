"""The base of launchers that hand text to a shell. Each launch line in the text is a branch."""

import os
import re
import shlex
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.launcher import Declined, Launcher, LaunchPoint, Path, Program, Step
from rankdoctor.launch.revision import Revision
from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.model.skipped import FAILURES, Skipped
from rankdoctor.redact.detect.credentials import withheld
from rankdoctor.shell.replay.trace import Origin, Statement, origins, statement_at
from rankdoctor.text.words import Argv, Expanded, ShellText, name_of, replayed, written

if TYPE_CHECKING:
    from rankdoctor.launch.shell.lines import Line
    from rankdoctor.shell.interpret import results
    from rankdoctor.shell.replay.replay import Replay
    from rankdoctor.shell.replay.spelling import Span, Splice
    from rankdoctor.shell.replay.writer import Manner
    from rankdoctor.shell.syntax import Script

MAX_TEXT = 65536
MAX_LAUNCHES = 16
MAX_NESTING = 5
"""Of sourced files. Each level costs a launch."""

_SETS_UP = re.compile(r"\b(module|ml|activate|source|spack)\b")
_ALL_ARGUMENTS = re.compile(r'"\$@"|"\$\{@(:\d+)?\}"|\$[@*]')


class Bypass(NamedTuple):
    """What may have kept a replay from a launch line."""

    failures: frozenset[str]
    """The subjects of the set-up that failed on the way."""
    awaited: tuple[str, ...]
    """The patterns of the paths that have to exist for the line to run."""


class ShellTextLauncher(Launcher):
    """A subclass calls `read` last in its constructor, when its `probe` already works."""

    login_shell = False
    """The text goes to the user's login shell, which may be of any kind."""
    path: str | None = None
    """The file that holds the text; None for text from the command line."""
    may_submit = True
    """A line that queues a job is a launch, and not a job's way of queueing its successor."""

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.skipped: list[list[Skipped]] = []
        """For each branch, the lines that are left out before it."""
        self.others: list[Skipped] = []
        """Every line of the text that is neither set-up nor a launch."""
        self.optional: set[int] = set()
        """The branches that the text may not take, or whose failure it provides for, while it has others."""
        self.looped: dict[int, bool] = {}
        """The branches that are in a loop, and whether other turns may launch something else."""
        self.sourced: dict[str, Note] = {}
        """The files that were replayed, by path."""
        self.launches: list[Statement] = []
        """Each branch's launch line."""
        self.origins: dict[int, list[Origin]] = {}
        """For the branches that were traced, what set the variables on the way."""
        self.stops: dict[int, Statement] = {}
        """For those whose replay ends early, the statement at which it does."""
        self.bypassed: dict[Statement, Bypass] = {}
        """The launch lines of a file that the replay does not reach."""
        self.idle = False
        """The text has no launch in it."""
        self.unparsed: int | None = None
        """The line at which the text is not understood."""
        self.exported: dict[int, dict[str, str]] = {}
        """For each branch, the definitions of the functions that are exported to it."""
        self.lines: list[results.Line] = []
        """Each branch's launch line, if the text was interpreted instead of replayed."""
        self._is_interpreted = point.interpreter is not None
        self._replays: dict[int, Replay] = {}
        self._spans: list[list[Span]] = []
        self._own: list[str] = []
        """The words that this shell expands, and not one further out."""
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
        from rankdoctor.launch.shell.lines import as_one, launch_lines
        from rankdoctor.shell.replay.replay import Replay
        from rankdoctor.shell.replay.writer import Manner
        from rankdoctor.shell.syntax import as_read, program_of, walk

        script = as_read(text[: MAX_TEXT + 1], self.path)
        self._text = script.source
        if "\r" in text.rstrip() and "\n" not in text:
            return self.give_up("has carriage returns for line ends, so that a shell reads it as one line")
        if len(text) > MAX_TEXT:
            return self.give_up(f"is longer than {MAX_TEXT} bytes")
        if script.root.has_error:
            faulty = (node for node in walk(script.root) if node.is_error or node.is_missing)
            self.unparsed = script.line(next(faulty, script.root))
            return self.give_up("is not understood" + f" at line {self.unparsed}" * bool(self.path))
        outer = [
            launcher.exported.get(branch, {})
            for launcher, branch in point.path
            if isinstance(launcher, ShellTextLauncher)
        ]
        inherited = {} if self.login_shell else {name: text for each in outer for name, text in each.items()}
        self._manner = Manner(
            not self.login_shell,
            bool(point.unallocated),
            inherited="\n".join(inherited.values()),
            level=len(point.path),
        )
        sourced: list[Note] = []
        foreign = self._foreign_functions(script, point, sourced)
        lines = launch_lines(
            script, self.may_submit and not any(launcher.queues for launcher, _ in point.path), foreign
        )
        if len(lines) > MAX_LAUNCHES:
            return self.give_up(f"has more than {MAX_LAUNCHES} launch lines")
        if any(launcher.convention for launcher, _ in point.path) and (line := as_one(script, lines)):
            lines, self._manner = [line], self._manner._replace(hands_on=True)
        taken: set[tuple[int, str]] = set()
        for at, line in enumerate(lines):
            is_last_hope = not self.inner and at == len(lines) - 1
            if self._read_line(script, line, point, arguments or [], sourced, is_last_hope):
                taken.update((script.line(call), program_of(script, call)) for call in line.route[::2])
        self.sourced = {note.subject: note for note in sourced}
        self.optional &= set(range(len(self.inner))) if len(self.inner) > 1 else set()
        skipped = Replay(script, (), sourced, self._manner._replace(hands_on=False)).skipped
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
        """Whether a launch of this script only starts an everyday command, as `srun hostname` does."""
        from rankdoctor.shell.replay import harmless

        return bool(self.path and program.words and not program.opaque and harmless.makes(program.words[0]))

    def give_up(self, why: str) -> None:
        if self._is_interpreted:
            raise Declined  # To a job file, a script whose text is not available is a program like any other.
        what = f"`{self.path}`" if self.path else f"the shell text given to {self.label}"
        self.inner = [Program(self.words, opaque=f"{what} {why}")]
        self.skipped, self._replays = [[]], {}

    def replay(self, branch: int, inner: Argv) -> str:
        """The text that sets up for this branch and then runs `inner`."""
        if branch not in self._replays:
            return replayed(inner)
        is_builtin = inner[:1] == ["eval"] or any(isinstance(word, ShellText) for word in inner)
        return self._replays[branch].around(replayed(inner) if is_builtin else f"exec {replayed(inner)}")

    @property
    def text(self) -> str:
        return os.fsdecode(self._text)

    def with_text(self, text: str) -> Argv | Revision:
        """The command, with other text for the shell."""
        raise NotImplementedError

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        if self._is_interpreted:
            # A job file is edited one launch line at a time. `FileJob.amended` finds the line by its words.
            return [*prefix, *self.children[min(branches)].words] if branches else self.words
        return super().with_prefix(prefix, branches)

    def rewrite_text(self, inner: list[Argv]) -> str:
        """The user's text, with other words for the launch lines that have changed."""
        from rankdoctor.shell.replay.spelling import spliced

        return spliced(self._text, self._splices(inner))

    def _splices(self, inner: list[Argv]) -> "list[Splice]":
        from rankdoctor.shell.replay.spelling import splices

        changed = zip(self._spans, inner, self.children, strict=False)
        return [each for spans, new, old in changed if new != old.words for each in splices(self._text, spans, new)]

    def _foreign_functions(self, script: "Script", point: LaunchPoint, sourced: list[Note]) -> dict[str, str]:
        """Those that the text may call and does not define. Finding the sourced ones takes a replay."""
        from rankdoctor.launch.shell.lines import strangers
        from rankdoctor.shell.replay.replay import Replay

        if not (calls := strangers(script)):
            return {}
        self._rehearse(script, calls[-1], point, (*point.path, Step(self, 0)), sourced, self._manner)
        return Replay(script, (), sourced, self._manner).definitions if sourced or self._manner.inherited else {}

    def _read_line(
        self,
        script: "Script",
        line: "Line",
        point: LaunchPoint,
        arguments: Argv,
        sourced: list[Note],
        is_last_hope: bool,
    ) -> bool:
        """Make the line a branch, unless it turns out to be no launch or not to be reached."""
        from rankdoctor.launch.shell.lines import is_launch
        from rankdoctor.shell.paths import awaited_files
        from rankdoctor.shell.replay.replay import Replay
        from rankdoctor.shell.syntax import in_loop, may_fail

        branch = len(self.inner)
        path = (*point.path, Step(self, branch))
        statement = script.statement(line.command)
        traced = not self.login_shell and bool(self.path or _SETS_UP.search(self.text))
        manner = self._manner
        met, notes = self._rehearse(script, line, point, path, sourced, manner._replace(reports=True, traced=traced))
        statements = self._replays[branch].statements

        log = next((note.subject for note in notes if note.kind == "traced"), None)
        ends = [note for note in notes if note.kind in ("unreached", "stopped")] if traced and log is None else []
        stop = statement_at(ends[0].subject, statements) if ends else None
        self._replays[branch] = replay = Replay(script, line.route, sourced, manner._replace(expands=bool(stop)))
        gives_up = any(note.kind == "stopped" for note in ends) or (stop and re.match(r"exit +-?[1-9]", stop.text))
        if self.path and ends and not gives_up and not is_last_hope:
            failures = frozenset(note.subject for note in notes if note.kind in FAILURES)
            self.bypassed[statement] = Bypass(failures, awaited_files(script, line.route))
            return False
        spans, inner = self._expand(script, line, point, path, arguments, reached=not ends)
        if not (is_last_hope or not line.tentative or (isinstance(inner, list) and is_launch(inner))):
            return False

        if line.definitions and isinstance(inner, list):
            # It is read as the text that it stands for, which no edit of this one can change.
            inner = ["eval", f"{line.definitions}\n{shlex.join(inner)}"]
            spans = [spans[0]._replace(end=spans[0].start, fields=inner)]

        self.inner.append(inner)
        self.exported[branch] = {name: text for name, text in replay.definitions.items() if name in replay.exported}
        self._spans.append(spans)
        self.launches.append(statement)
        self.skipped.append(replay.skipped + met)
        if log is not None:
            self.origins[branch] = origins(log, statements)
        if stop:
            self.stops[branch] = stop
        self.sets = [*self.sets, *replay.assigned, *(each.name for each in self.origins.get(branch, ()))]
        # Some ranks come to it, and the others go another way.
        is_partial = {note.kind for note in notes} - {"skipped"} == {"traced", "unreached"}
        if replay.doubtful or is_partial or any(may_fail(script, node) for node in line.route):
            self.optional.add(branch)
        if any(map(in_loop, line.route)):
            varying = [(at, field) for at, each in enumerate(spans) if not each.fixed for field in each.fields]
            self.looped[branch] = any((at < 2 and f[:1] != "-") or f.endswith((".py", ".sh")) for at, f in varying)
        return True

    def _rehearse(
        self, script: "Script", line: "Line", point: LaunchPoint, path: Path, sourced: list[Note], manner: "Manner"
    ) -> tuple[list[Skipped], list[Note]]:
        """Replay until the sourced files are known. Returns the skipped lines that were met, and the last notes."""
        from rankdoctor.shell.replay import harmless
        from rankdoctor.shell.replay.replay import Replay, unread

        for level in range(MAX_NESTING + 1):
            self._replays[len(self.inner)] = replay = Replay(script, line.route, sourced, manner)
            if not (replay.sources or (replay.unsure and manner.reports) or manner.traced):
                break
            notes = point.resolver.notes(path)
            met = _met(notes, replay.unsure)
            new = [note for note in notes if note.kind == "source"]
            if new and (level == MAX_NESTING or (self.login_shell and new[0].shell.endswith("csh"))):
                return met + [unread(each) for each in {n.subject for n in new}], notes
            sourced += new
            if not new or (not manner.traced and all(harmless.is_activation(n.subject, n.activates) for n in new)):
                return met, notes
        return [], []

    def _expand(
        self, script: "Script", line: "Line", point: LaunchPoint, path: Path, arguments: Argv, reached: bool
    ) -> "tuple[list[Span], Argv | Program]":
        from rankdoctor.launch.shell.lines import script_on_input
        from rankdoctor.shell.launch_words import launch_words
        from rankdoctor.shell.replay import harmless
        from rankdoctor.shell.replay.spelling import Span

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
            places += [(places[-1][1],) * 2] * (len(fed[0]) + 1)
        self._own += words
        given = withheld(arguments, os.environ)
        fields: list[Argv] | None = [[word] for word in words]
        if arguments and written(words) == '"$@"' and len(line.route) == 1 and not re.search("shift|set --", self.text):
            fields = [given]
        elif None in values:
            # Only these travel, so a credential that the line spells out does not.
            open_words = [word for word, value in zip(words, values, strict=True) if value is None]
            found = point.resolver.expand(path, open_words) if reached else None
            answers = iter(found or ())
            fields = found and [next(answers) if value is None else [value] for value in values]
        if fields is None or not any(fields):
            return [], Program(words=[written(words)], opaque="its words could not be expanded")
        spans = []
        for place, word, value, made in zip(places, words, values, fields, strict=True):
            if made and _ALL_ARGUMENTS.fullmatch(script.between(*place)) and given[-len(made) :] == made:
                made = arguments[-len(made) :]
            else:
                made = _valued(word, made)
                self._own += made
            spans.append(Span(*place, made, value is not None))
        return spans, [field for span in spans for field in span.fields]


def rewriter(path: Path, word: str) -> Skipped | None:
    """Return the skipped line on the way here that writes the file which `word` names, so that it is stale."""
    variables = re.findall(r"\$\{?(\w+)", getattr(word, "written", ""))[-1:]
    for line in (
        line
        for launcher, branch in path
        if isinstance(launcher, ShellTextLauncher)
        for line in launcher.skipped[branch]
    ):
        for name in (name_of(each.pattern) for each in line.outputs if each.kind == "text"):
            parts = re.split(r"\*|\$\{\w+\??\}", name)
            if any(parts) and re.fullmatch(".*".join(map(re.escape, parts)), name_of(word)):
                return line
            if any(name.strip("${?}") == variable for variable in variables):
                return line
    return None


def _met(notes: list[Note], unsure: dict[str, list[Skipped]]) -> list[Skipped]:
    """Return the skipped lines of functions and sourced files that a replay has met."""
    met: dict[str, list[Skipped]] = {}
    failed: dict[str, dict[str, None]] = {}
    for note in notes:
        if note.kind in FAILURES:
            failed.setdefault(note.host, {})[note.subject] = None
        elif note.subject in unsure and note.subject not in met:
            follows = tuple(failed.get(note.host, ()))
            met[note.subject] = [replace(line, follows=follows) for line in unsure[note.subject]]
    return list(dict.fromkeys(line for lines in met.values() for line in lines))


def _valued(word: str, fields: Argv) -> Argv:
    assert isinstance(word, Expanded)
    if len(fields) == 1:
        return [Expanded(fields[0], word.written, word.replayed)]
    run = [Expanded(field, word.written, shlex.quote(field)) for field in fields]
    for each in run:
        each.run = run
    return [*run]

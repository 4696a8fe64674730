"""Shells as launchers: `bash -c TEXT` and the like, `eval`, and shell scripts."""

import re
import shlex

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import Declined, LaunchPoint
from rankdoctor.launch.revision import Revision, differences, edited
from rankdoctor.launch.shell.script import (
    BOURNE_SHELLS,
    ShellLauncher,
    Submitter,
    find_program,
    interpreter_line,
    read_source,
)
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.shell.written import find_skipped_writer
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.shell.replay.notes import checksum_guard
from rankdoctor.text.words import Argv, Expanded, name_of, quoted

SHELLS = (*BOURNE_SHELLS, "tcsh", "csh")
_JUMPS = re.compile(r"(?m)^[^#\n]*\b(goto|onintr)\b")
_START_UP = "reads start-up files, which can change it"


class Shell(ShellLauncher):
    """A shell that is given its text with `-c`."""

    names = SHELLS

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        if not super().claims(words, executable):
            return False
        options = grammar("shell").read(words[1:])
        return options.has("-c") and bool(options.rest)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self._options = grammar("shell").read(words[1:])
        self.note_unknown_options(self._options.unknown)
        self.login_shell = name_of(words[0]).endswith("csh")
        text, *self._parameters = self._options.rest
        self.arguments = self._parameters[1:]
        self.read(text, point, self.arguments)

    @property
    def label(self) -> str:
        return f"`{name_of(self.words[0])} {'-lc' if self._options.has('--login') else '-c'}`"

    def with_text(self, text: str) -> Argv:
        return [self.words[0], *self._options.own, _replace_text_word(self._options.rest[0], text), *self._parameters]

    def probe(self, branch: int, inner: Argv) -> Argv:
        name = self._parameters[0] if self._parameters else self.words[0]
        return [self.words[0], *self._options.kept(), *self._replay_arguments(branch, inner, name)]

    def drop_reason(self, name: str) -> str | None:
        return _START_UP if self._options.has("--login", "-i") else None


class Eval(ShellTextLauncher):
    """`eval`. Its text is replayed in the enclosing shell, so it also sees that shell's unexported variables."""

    names = ("eval",)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        outer = point.path[-1].launcher if point.path else None
        if not isinstance(outer, ShellTextLauncher):
            raise Declined
        self.login_shell = outer.login_shell
        self.read(" ".join(words[1:]), point)

    def rebuild(self, inner: list[Argv]) -> Argv:
        return self.with_text(self.rewrite_text(inner))

    def with_text(self, text: str) -> Argv:
        return [self.words[0], _replace_text_word(self.words[1], text) if len(self.words) == 2 else text]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return ["eval", self.replay(branch, inner)]


class ShellScript(ShellLauncher):
    """`bash job.sh` and `./job.sh`. The file is read, and only its replay runs."""

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        if name_of(words[0]) in SHELLS:
            options = grammar("shell").read(words[1:])
            return bool(options.rest) and not options.has("-c") and not options.unknown
        if executable is None or executable.kind != "script" or executable.mpi_launcher:
            return False
        named = executable.interpreter
        return named is None or (named.kind == "native" and name_of(named.word) in (*SHELLS, "env"))

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        outer = point.path[-1].launcher if point.path else None
        self.submitter = outer if isinstance(outer, Submitter) else None
        if name_of(words[0]) in SHELLS:
            self._shell, self._options = str(words[0]), grammar("shell").read(words[1:])
            self.name, *self.arguments = self._options.rest
            self.source = self.submitter.source if self.submitter else read_source(self.name, point)
        else:
            self._read_executable(point)
        named = self.name if self.name in words[1:] else words[0]
        self.path = self.source.path if self.source else str(self.name)
        self._is_on_other_host = any(launcher.is_remote for launcher, _ in point.path) and not self.submitter
        env = point.found.env if point.found else {}
        self.may_submit = env.keys().isdisjoint(("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_O_WORKDIR"))
        earlier = [launcher for launcher, _ in point.path if isinstance(launcher, ShellScript)]
        if UNKNOWN in self.name or any(
            (launcher.path, launcher.arguments) == (self.path, self.arguments) for launcher in earlier
        ):
            raise Declined
        self.is_stale = not self.submitter and find_skipped_writer(point.path, named) is not None
        self.login_shell = name_of(self._shell).endswith("csh")
        if self.login_shell and (point.interpreter or (self.source and _JUMPS.search(self.source.text))):
            raise Declined
        if self.is_stale and not (self.source and point.is_written(self.name)):
            self.give_up("is written by a line that was not run")
        elif self.source is None:
            if point.found and point.found.executable.path:
                raise Declined
            self.give_up("could not be read")
        else:
            self.read(edited(self.path, self.source.text, point.edits), point, self.arguments)
        self.syntax_error = (
            self._syntax_error(point) if self.unparsed and not (self.is_stale or self.login_shell) else None
        )
        """The shell's own error message and line number, if the text could not be parsed and the shell agrees."""

    def _read_executable(self, point: LaunchPoint) -> None:
        """Read a script that is run by its own name, or raise Declined if it is not a shell script."""
        launcher_env = find_program(self.words[0], point)
        found = launcher_env.executable if launcher_env else None
        if found is None or found.path is None:
            raise Declined
        self.name = found.word if "/" in found.word else found.path
        self.arguments = self.words[1:]
        self.source = read_source(self.name, point)
        if self.source is None:
            raise Declined
        self._shell, *options = interpreter_line(edited(self.source.path, self.source.text, point.edits)) or ["/bin/sh"]
        self._options = grammar("shell").read(options)
        if name_of(self._shell) not in SHELLS or self._options.unknown:
            raise Declined

    def _syntax_error(self, point: LaunchPoint) -> tuple[str, int | None] | None:
        """Ask the real shell, with `-n`, for its error message and the line number."""
        # With extglob, which a script may turn on as it runs, patterns such as `!(a)` parse.
        shell = [self._shell, "-O", "extglob", "-n"] if name_of(self._shell) == "bash" else [self._shell, "-n"]
        query = ["/bin/sh", "-c", '"$@" 2>&1; :', "sh", *shell, str(self.path)]
        launcher_env = point.inspect(self._shell, queries=[query])
        output = launcher_env.outputs.get(" ".join(query), "") if launcher_env else ""
        error = next(
            (line for line in output.splitlines() if re.search("syntax error|unexpected EOF", line, re.I)), None
        )
        line = int(found[1]) if (found := re.search(r": (?:line )?(\d+):", error or "")) else None
        # What follows an `exit` is never read, and may be data.
        before = self.text.split("\n")[:line]
        return None if error is None or any(row.startswith("exit") for row in before) else (error, line)

    @property
    def label(self) -> str:
        return f"`{name_of(self.name)}`"

    def with_text(self, text: str) -> Revision:
        assert self.source is not None
        if self.is_stale:
            return Revision(tuple(self.words), None)
        host = self.source.host if self._is_on_other_host else None
        return Revision(tuple(self.words), differences(self.source.path, host, self.source.text, text))

    def _rebuild_text(self, inner: list[Argv]) -> Argv | Revision:
        loses_expansion = any(each.is_unfit or UNKNOWN in each.text for each in self._splices(inner))
        return Revision(tuple(self.words), None) if loses_expansion or not self._spans else super()._rebuild_text(inner)

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        """Turn a prefix that only sets variables into an `export` line above each launch, where that is safe."""
        if prefix[0] == "env" and all(re.match(r"\w+=", each) for each in prefix[1:]):
            settings = (each.partition("=") for each in prefix[1:])
            export = "export " + " ".join(f"{name}={quoted(value)}" for name, _, value in settings)
        elif prefix[:2] == ["sh", "-c"] and (found := re.fullmatch(r'(export .*); exec "\$@"', prefix[2])):
            export = found[1]
        else:
            return super().with_prefix(prefix, branches)
        if not self.launches or self.login_shell:
            return super().with_prefix(prefix, branches)
        rows = self.text.split("\n")
        for line in sorted({self.launches[at] for at in branches}, key=lambda each: -each.line):
            indent = rows[line.line - 1][: line.column - 1]
            continues = line.line > 1 and rows[line.line - 2].rstrip().endswith(("\\", "&&", "|"))
            if indent.strip() or continues or re.match(r'\w+=|(exec )?"\$@"$', line.text):
                return super().with_prefix(prefix, branches)
            rows.insert(line.line - 1, indent + export)
        return self.with_text("\n".join(rows))

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self.login_shell:
            # The csh family takes no `$0`.
            text, _, *arguments = self._replay_arguments(branch, inner, "")
            return [self._shell, *self._options.kept(), "-c", text, *arguments]
        guard = ""
        if not self.is_stale and (self.source is None or (self._is_on_other_host and self.source.checksum)):
            guard = checksum_guard(str(self.name), self.source.checksum if self.source else "none")
        name = self.submitter.copy if self.submitter else str(self.name)
        return [self._shell, *self._options.kept(), "-c", *self._replay_arguments(branch, inner, name, guard)]

    def drop_reason(self, name: str) -> str | None:
        return _START_UP if self._options.has("--login", "-i") else None


def _replace_text_word(word: str, text: str) -> str:
    """Return `text` as the replacement for `word`. If it only adds a prefix to a variable, keep the variable."""
    if isinstance(word, Expanded) and not word.run and "$" in word.written and text.endswith(word):
        front = shlex.quote(text.removesuffix(word))
        return Expanded(text, front + word.written, front + word.replayed)
    return text

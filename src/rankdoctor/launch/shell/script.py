"""What `bash -c TEXT` and a shell script have in common, and how a script's file is found and read."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.words import Argv, Expanded, ShellText, name_of

BOURNE_SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
STANDARD_INPUT = ["realpath", "/dev/stdin"]
"""The query for the path of the file that the command is given as its standard input, if it is given a file."""
_LONG_WORD = 1024


class Source(NamedTuple):
    """A script's file, as it was read on the first host."""

    path: str
    host: str
    text: str
    checksum: str = ""
    """The checksum as `cksum` prints it. It is empty for a batch script, because Slurm distributes copies of that."""
    env: Mapping[str, str] = {}
    """The variables at the place where the file was read."""


class Submitter(Launcher):
    """A launcher that reads a script on its own host, and has a copy of it run somewhere else."""

    source: Source | None = None

    @property
    def copy(self) -> str:
        """Return the copy's path, which is the script's `$0`."""
        raise NotImplementedError


class ShellLauncher(ShellTextLauncher):
    """A shell process that is started to run the text, and that has positional parameters."""

    arguments: Argv

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        """Apply a change to the arguments if it only affects what `"$@"` expands to, and to the text otherwise."""
        for spans, new, child in zip(self._spans, inner, self.children, strict=False):
            passed = spans[-1].fields if spans and self.arguments else []
            if new != child.words and passed and passed[-1] is self.arguments[-1]:
                head = child.words[: -len(passed)]
                if new[: len(head)] == head:
                    return [*self.words[: -len(passed)], *new[len(head) :]]
        return self._rebuild_text(inner)

    def _rebuild_text(self, inner: list[Argv]) -> Argv | Revision:
        return self.with_text(self.rewrite_text(inner))

    def _replay_arguments(self, branch: int, inner: Argv, name: str, first: str = "") -> Argv:
        """Return the words after `-c`: the replay, `$0` and the arguments. The text `first` runs before the replay.

        Two kinds of word in `inner` are passed as separate arguments: the probe's code, so that it does not count
        towards the size of the text, and words that an enclosing shell must expand on each rank.
        """
        own = set(map(id, self._own))
        separate: Argv = []
        words: Argv = []
        for word in inner:
            is_separate = (len(word) > _LONG_WORD or isinstance(word, Expanded)) and id(word) not in own
            if is_separate and not self.login_shell and not isinstance(word, ShellText):
                variable = f'"$__rd_word{len(separate)}"'
                separate.append(word)
                words.append(Expanded(word, variable, variable))
            else:
                words.append(word)
        take_separate = "".join(f"__rd_word{at}=$1; shift; " for at in range(len(separate)))
        return [
            take_separate + first + self.replay(branch, words),
            name,
            *separate,
            *self.replayed_arguments(branch, self.arguments),
        ]


def interpreter_line(text: str) -> Argv:
    """Return the words of the `#!` line without a leading `env`, or an empty list if there is no such line."""
    words = text.partition("\n")[0][2:].split() if text.startswith("#!") else []
    if words and name_of(words[0]) == "env" and (rest := [each for each in words[1:] if each != "-S"]):
        return words if re.match(r"-|\w+=", rest[0]) else rest
    return words


def find_program(word: str, point: LaunchPoint) -> LauncherEnv | None:
    """Inspect the environment here, with the executable that the enclosing launcher would find for `word`."""
    launcher_env = point.inspect(word)
    searches_cwd = "/" not in word and point.path and point.path[-1].launcher.finds_in_cwd
    if launcher_env and launcher_env.executable.path is None and searches_cwd:
        return point.inspect(f"./{word}") or launcher_env
    return launcher_env


def read_source(word: str, point: LaunchPoint) -> Source | None:
    """Read a script's file. Return None if it cannot be read, or its host cannot be reached."""
    name = str(word)
    launcher_env = point.inspect(name, files=[name], queries=[["cksum", name]])
    if launcher_env is None or name not in launcher_env.texts:
        return None
    checksum = " ".join(launcher_env.outputs.get(f"cksum {name}", "").split()[:2])
    return Source(
        posixpath.normpath(posixpath.join(launcher_env.cwd, name)),
        launcher_env.host,
        launcher_env.texts[name],
        checksum,
        launcher_env.env,
    )

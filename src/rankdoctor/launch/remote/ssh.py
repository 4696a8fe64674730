"""`ssh HOST COMMAND`. The command's words are joined into text for the remote user's login shell."""

import shlex

from rankdoctor.launch.grammar import UsageError, grammar
from rankdoctor.launch.launcher import QUIET_SSH, LaunchPoint, Login
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.text.words import Argv, frozen


class Ssh(ShellTextLauncher):
    names = ("ssh",)
    chooses_hosts = True
    is_remote = True
    login_shell = True

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        before = grammar("ssh").read(words[1:])
        if not before.rest:
            raise UsageError("`ssh` is given no host")
        # Options may also follow the destination.
        after = grammar("ssh").read(before.rest[1:])
        self._command = after.rest
        destination = str(before.rest[0])
        self.host = destination.removeprefix("ssh://").rpartition("@")[2]
        self._ssh = (*frozen(words[:1]), "-nT", *QUIET_SSH, *before.kept(), *after.kept(), "--", destination)
        self.modelled = point.unallocated
        self.note_unknown_options(before.unknown + after.unknown)
        self.launcher_env = point.inspect(words[0]) if point.path else None
        if self._command:
            self.read(" ".join(self._command), point)

    def rebuild(self, inner: list[Argv]) -> Argv:
        return self.with_text(self.rewrite_text(inner))

    def with_text(self, text: str) -> Argv:
        plain = len(self._command) > 1 and all(shlex.quote(word) == word for word in text.split(" "))
        return [*self.words[: -len(self._command)], *(text.split(" ") if plain else [text])]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*(("/bin/sh", "-c") if self.modelled else self._ssh), self.replay(branch, inner)]

    def logins(self) -> list[Login]:
        return [] if self.modelled else [Login(self.host, self._ssh)]

    def drop_reason(self, name: str) -> str | None:
        return "starts the command in a new login, with none of the caller's variables"

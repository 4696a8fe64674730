"""`sudo`. The probe's launch adds `-n`, so that it never asks for a password."""

import re
import shlex

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.text.words import Argv


class Sudo(Launcher):
    names = ("sudo",)
    is_remote = True

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self._own: Argv = []
        self._shell = self._preserves = False
        rest = words[1:]
        # Settings and options may alternate.
        while True:
            options = grammar("sudo").read(rest)
            self._own += options.kept()
            self._shell |= options.has("--login", "--shell")
            self._preserves |= options.has("-E", "--preserve-env")
            self.note_unknown_options(options.unknown)
            rest = options.rest
            if not rest or not re.match(r"\w+=", rest[0]):
                break
            self.sets = [*self.sets, rest[0].partition("=")[0]]
            self._own.append(rest[0])
            rest = rest[1:]
        self.modelled = self.modelled or point.unallocated
        self.launcher_env = point.inspect(words[0]) if point.path else None
        if rest:
            self.inner = [rest]

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self.modelled:
            return inner
        if self._shell:
            # With -i and -s, sudo escapes every character for the shell except `$`.
            escaped = re.sub(r"[$`\\'\"\n]", lambda found: f"\\0{ord(found[0]):03o}", shlex.join(inner))
            inner = ["/bin/sh", "-c", f"eval \"exec `printf %b '{escaped}'`\""]
        return [self.words[0], "-n", *self._own, *inner]

    def drop_reason(self, name: str) -> str | None:
        if name == "PATH":
            return "sets PATH to its own `secure_path`"
        if name.startswith(("LD_", "PYTHON")):
            return "removes it, even with -E" if self._preserves else "removes it"
        return None if self._preserves else "resets the environment"

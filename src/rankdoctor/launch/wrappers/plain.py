"""Wrappers that change nothing that a check looks at. The probe's launch leaves them out."""

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.text.words import Argv, name_of


class Plain(Launcher):
    names = ("nice", "nohup", "setsid", "stdbuf", "time", "timeout")

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        name = name_of(words[0])
        options = grammar(name).read(words[1:])
        self.note_unknown_options(options.unknown)
        if command := options.rest[1:] if name == "timeout" else options.rest:
            self.inner = [command]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return inner

"""`kubectl exec`, which runs a command in a pod that is already running."""

from rankdoctor.launch.container import Container
from rankdoctor.launch.grammar import Options, grammar
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.text.words import Argv, frozen


class Kubectl(Wrapper):
    names = ("kubectl", "oc")
    verbs = ("exec",)
    is_remote = True
    error_pattern = r"(?m)^(error: |Error from server|The connection to the server|Unable to connect)"
    container = Container(None, (), {}, (), "none", (), None, None)

    @classmethod
    def find_head(cls, words: Argv) -> Argv | None:
        """Return only the program's name, since options may come before or after the subcommand and the pod."""
        return words[:1] if "--" in words and _read(words)[1][:1] == ["exec"] else None

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("kubectl-exec", point)
        self.options, self._operands = _read(words)
        self.note_unknown([name for name in self.options.unknown if name not in self.unknown])
        if self.options.rest:
            self.inner = [self.options.rest]

    @property
    def label(self) -> str:
        return f"{super().label[:-1]} exec`"

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*frozen(self.words[:1]), *self._operands, *self.kept(), "--", *inner]

    def drop_reason(self, name: str) -> str | None:
        return "starts the command with the pod's environment, and none of the caller's variables"


def _read(words: Argv) -> tuple[Options, Argv]:
    """Return the options before `--`, and the other words there: the subcommand and the pod."""
    end = words.index("--")
    whole, rest = Options([], words[1 : end + 1], words[end + 1 :], []), words[1:end]
    named: Argv = []
    while rest:
        part = grammar("kubectl-exec").read(rest)
        whole.given.extend(part.given)
        whole.unknown.extend(part.unknown)
        named, rest = [*named, *part.rest[:1]], part.rest[1:]
    return whole, named

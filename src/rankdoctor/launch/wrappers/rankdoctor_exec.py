"""`rankdoctor exec`, which a check really runs, with the probe as its program."""

from rankdoctor.data.conventions import ROLES, conventions
from rankdoctor.launch.grammar import UsageError, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.launch.python.base import module_run
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.text.words import Argv, frozen, name_of

_WAIT = "20"
_ASSUMED = f'export MASTER_ADDR="${{MASTER_ADDR:-{UNKNOWN}}}" MASTER_PORT="${{MASTER_PORT:-29500}}"; exec "$@"'


class RankdoctorExec(Launcher):
    names = ("rankdoctor",)

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        module, end = module_run(words)
        return (module or name_of(words[0])) == "rankdoctor" and words[end or 1 :][:1] == ["exec"]

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        start = (module_run(words)[1] or 1) + 1
        self._head = frozen(words[:start])
        self._options = grammar("rankdoctor-exec").read(words[start:])
        if not self._options.rest:
            raise UsageError("`rankdoctor exec` is given no program to run")
        extra_conventions = [name for each in self._options.all("--as") for name in each.values[0].split(",")]
        if unknown := [*self._options.unknown, *(name for name in extra_conventions if name not in conventions())]:
            raise UsageError(f"`rankdoctor exec` does not know `{unknown[0]}`")
        self.inner = [self._options.rest]
        self.sets = [name for role in ROLES for name in conventions()["torch"].names(role)]
        self.sets += [
            name for each in extra_conventions for role in ROLES for name in conventions()[each].names(role)[:1]
        ]
        # A modelled launch has no rank 0 to ask, and the probe runs in only one branch of an MPMD launch.
        outer = [step.launcher for step in point.path]
        self._cannot_rendezvous = any(
            launcher.modelled or (launcher.convention and len(launcher.inner) > 1) for launcher in outer
        )

    @property
    def label(self) -> str:
        return "`rankdoctor exec`"

    def probe(self, branch: int, inner: Argv) -> Argv:
        wait = "0" if self._cannot_rendezvous or self._options.value("--wait") == "0" else _WAIT
        words = [*self._head, *self._options.kept("--wait"), "--wait", wait, "--", *inner]
        return ["/bin/sh", "-c", _ASSUMED, "sh", *words] if self._cannot_rendezvous else words

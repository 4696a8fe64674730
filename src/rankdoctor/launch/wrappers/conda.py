"""`conda run`, `mamba run` and `micromamba run`. The probe's launch really runs them."""

from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv, frozen, name_of


class Conda(Wrapper):
    names = ("conda", "mamba", "micromamba")
    verbs = ("run",)
    error_pattern = r"Not a conda environment|NotACondaEnv|libmamba|CondaError|(conda|mamba)\b.*(not found|No such)"

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        """Claim the command by name alone, since conda is often a shell function with no file on the PATH."""
        return name_of(words[0]) in cls.names and cls.find_head(words) is not None

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("conda-run", point)
        self._program = str(words[0])
        if self.launcher_env and self.launcher_env.executable.path is None and "/" not in words[0]:
            self._program = self.env.get("CONDA_EXE" if words[0] == "conda" else "MAMBA_EXE", self._program)
        self.sets = [each.partition("=")[0] for each in self.values("--env") if "=" in each]
        if self.options.rest:
            self.inner = [self.options.rest]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*frozen([self._program, "run"]), *self.kept(), *inner]

    def drop_reason(self, name: str) -> str | None:
        return "is given `--clean-env`" if self.value("--clean-env") and name not in self.values("--env") else None

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        if not self.value("--clean-env"):
            return None
        return [*self.own_words(["--env", name if value is None else f"{name}={value}"]), *self.options.rest]

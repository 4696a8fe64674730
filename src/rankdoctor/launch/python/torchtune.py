"""torchtune's `tune run`, which takes torchrun's options and then a recipe (torchtune/_cli/run.py)."""

from rankdoctor.launch.launcher import Declined, LaunchPoint, Program
from rankdoctor.launch.python import queries
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv, name_of


class Torchtune(Torchrun):
    names = ("tune",)
    verbs = ("run",)

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return name_of(words[0]) == "tune" and words[1:2] == ["run"]

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        if point.interpreter is None and self.launcher_env and self.launcher_env.executable.path is None:
            raise Declined
        if not self.options.given:
            self.convention = None  # It runs the recipe in its own process.
        recipe, *arguments = self.options.rest
        if recipe.endswith(".py"):
            program = ["-m", recipe.removeprefix("./").removesuffix(".py").replace("/", "."), *arguments]
        else:
            query = queries.search(self.python, f"recipes/{recipe}.py", r"(?m)^(?:import|from) \w+")
            lines = queries.printed(point.inspect(words[0], queries=[query])).splitlines()
            if "installed" not in lines:
                self.inner = [Program(self.options.rest, opaque=f"torchtune has no recipe file `{recipe}.py`")]
                return
            # A recipe cannot be imported by name, so its imports stand for it.
            modules = sorted({line.split()[1] for line in lines if " " in line})
            program = ["-c", "\n".join(f"import {module}" for module in modules)]
        self.inner = [Program(program, runner=str(words[0]), imports=("torch", "torchtune"))]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return super().probe(branch, inner) if self.convention else inner

    def rebuild(self, inner: list[Argv]) -> Argv:
        return self.words

    def with_explicit_command(self, prefix: Argv, option: str | None) -> Argv | None:
        return None

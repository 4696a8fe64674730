"""`torchrun`, and the modules `torch.distributed.run` and `torch.distributed.launch`."""

import re
from collections.abc import Mapping

from rankdoctor.launch.launcher import LaunchPoint, Program
from rankdoctor.launch.python import elastic, queries
from rankdoctor.launch.python.base import PythonLauncher, module_run
from rankdoctor.launch.python.elastic_config import ElasticConfig
from rankdoctor.launch.python.stand_in import MOST_RANKS, Value, value_of
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv

_LEGACY = "torch.distributed.launch"
_FLAGS = ("standalone", "virtual_local_rank")
_NEWEST = (99, 0)


class Torchrun(PythonLauncher):
    """Fixes write its options with `_`, which every release accepts."""

    names = ("torchrun",)
    convention: str | None = "torch"

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return super().claims(words, executable) or module_run(words)[0] in ("torch.distributed.run", _LEGACY)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("torchrun", point, len(self.verbs))
        self._path = point.path
        self._version = self._torch_version(point) if self.module == _LEGACY else _NEWEST
        self._values = {
            name: Value("1") if name in _FLAGS else value_of(self.options, f"--{name}") or Value("")
            for name in elastic.DEFAULTS
            if self.options.has(f"--{name}")
        }

        config = self.elastic_config()
        in_process = config.is_on("run_path")
        no_python = config.is_on("no_python") and not in_process
        chosen = self.env.get("PYTHON_EXEC") if self._version >= (1, 9) else None
        self._python = chosen or self.short_python(self.python)
        runner = chosen if chosen and not in_process else words[0]
        self.run_script(runner, module=config.is_on("module") and not in_process, no_python=no_python)
        if config.backend.startswith("etcd") and isinstance(program := self.inner[0], Program):
            program.imports += ("etcd",)

        self._validate_counts(point)
        if self.module != _LEGACY:
            if self.options.has("--use_env"):
                self.refuse(f"`--use_env` is an option of `{_LEGACY}` alone")
        elif not self.options.has("--use_env"):
            self.appended_options = ("--local-rank" if self._version >= (2, 0) else "--local_rank",)
            if no_python:
                self.refuse("`--no_python` needs `--use_env`")

    def _validate_counts(self, point: LaunchPoint) -> None:
        # A model does not have all of a launcher's variables, and a line that was skipped may set any.
        skipped = (
            line
            for launcher, branch in point.path
            if isinstance(launcher, ShellTextLauncher)
            for line in launcher.skipped[branch]
        )
        may_be_set = any(launcher.modelled for launcher, _ in point.path) or any(
            line.makes == "variables" for line in skipped
        )
        for option in (each.option for each in self.options.all("--nnodes", "--nproc_per_node", "--node_rank")):
            value = self._values[option.name.removeprefix("--")]
            wanted = option.wanted_instead(value.text)
            if wanted and UNKNOWN not in value.text and not (may_be_set and value.varies):
                given = f"given `{value.text}`" if value.text else "empty"
                self.refuse(f"`{option.name}` needs {wanted}, and is {given}")

    def elastic_config(self, env: Mapping[str, str] | None = None) -> ElasticConfig:
        return ElasticConfig(self.options, self.env if env is None else env)

    def _torch_version(self, point: LaunchPoint) -> tuple[int, int]:
        query = queries.search(self.python, "torch/version.py", r"__version__\b.*")
        match = re.search(r"(\d+)\.(\d+)", queries.printed(point.inspect(self.words[0], queries=[query])))
        return (int(match[1]), int(match[2])) if match else _NEWEST

    def counts_gpus(self) -> bool:
        return self.elastic_config().value("nproc_per_node") in ("gpu", "auto")

    def needs_gpu(self) -> bool:
        """Return whether the launcher itself fails without a GPU. `auto` falls back to the CPUs."""
        return self.elastic_config().value("nproc_per_node") == "gpu"

    def probe(self, branch: int, inner: Argv) -> Argv:
        return elastic.start(self._values, self._path, inner, agent=self._version >= (1, 9))

    def count(self, branch: int) -> int | None:
        value = self._values.get("nproc_per_node")
        if value is None:
            # Each node may have its own PET_NPROC_PER_NODE, and only the first node's was seen.
            return 1 if self.launcher_env and self.elastic_config().value("nproc_per_node") is None else None
        count = None if value.varies else parse_count(value.text)
        return min(count, MOST_RANKS) if count else None

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        return [self.with_options(["--use_env"])] if names.intersection(self.appended_options) else []

    def with_explicit_command(self, prefix: Argv, option: str | None) -> Argv | None:
        if any(map(self.elastic_config().is_on_by_variable, ("module", "run_path"))):
            return None
        add = ["--no_python"] if isinstance(self.inner[0], Program) else []
        if self.appended_options:
            add.append("--use_env")
        return self.with_options(
            add, ["--module", "--run_path"], self.explicit_command(prefix, [self._python, "-u"], option)
        )

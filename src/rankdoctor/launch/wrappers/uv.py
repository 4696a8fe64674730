"""`uv run`. Even with `--no-sync` it makes a project's environment, so the probe's launch names one that is there."""

import re

from rankdoctor.launch.launcher import LaunchPoint, Omission, without
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.text.words import Argv, frozen

# Prints `project` for each project or workspace from here upwards, as far as one with an environment, then its Python.
_FIND = (
    'cd "$1" && cd "$2" && while :; do if grep -qsE "^.(project|tool.uv)" pyproject.toml; then echo project; '
    'case $3 in /*) p=$3;; *) p=$PWD/$3;; esac; [ -x "$p/bin/python" ] && { echo "$p/bin/python"; exit; }; '
    'grep -qs "^.tool.uv.workspace" pyproject.toml && exit; fi; [ "$PWD" = / ] && exit; cd ..; done'
)
_INLINE = re.compile(r"^# /// script\s*$", re.M)
_SYNC = Omission("the packages that `uv run` would install first", ("software",))
_NO_PYTHON = (r"No interpreter found", "a check does not let uv download a Python")


class Uv(Wrapper):
    names = ("uv",)
    verbs = ("run",)
    common = "uv-run"
    error_pattern = r"(?m)^error: "
    probe_only_errors = (_NO_PYTHON,)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("uv-run", point)
        common = self.table.read(words[1:])
        self.refuse(common.unknown)
        self._implied = self.options.all("--module", "--script")
        self._after = self.options
        self.options = self.options._replace(given=[*common.given, *self.options.given])
        if not (rest := self.options.rest):
            return
        is_module = self.options.has("--module")
        is_script = not is_module and (self.options.has("--script") or rest[0].endswith((".py", ".pyw")))
        self.inner = [["python", *["-m"] * is_module, *rest] if is_module or is_script else rest]

        active = self.env.get("VIRTUAL_ENV") if self.options.has("--active") else None
        directory, environment = self.value("--directory") or ".", active or self.env.get("UV_PROJECT_ENVIRONMENT")
        find = frozen(["/bin/sh", "-c", _FIND, "sh", directory, self.value("--project") or ".", environment or ".venv"])
        script = rest[0] if rest[0].startswith("/") else f"{directory}/{rest[0]}"
        self.launcher_env = launcher_env = point.inspect(words[0], [script] * is_script, [find])
        found = launcher_env.outputs.get(" ".join(find), "").splitlines() if launcher_env else []
        found = [] if self.value("--no-project") else found
        self._python = found[-1] if found else self.value("--python")
        if self.value("--isolated") or (launcher_env and _INLINE.search(launcher_env.texts.get(script, ""))):
            self.close("it would build an environment of its own, and a check installs nothing")
        elif self._python == "project":
            self.close("the project has no environment yet, and a check installs nothing: run `uv sync` first")
        elif (found and not self.value("--no-sync")) or any(
            g.option.name.startswith("--with") for g in self.options.given
        ):
            self.omissions = [_SYNC]

    def rebuild(self, inner: list[Argv]) -> Argv:
        own = [word for each in self._after.given if each not in self._implied for word in each.words]
        return [*self.head, *own, *inner[0]]

    def probe(self, branch: int, inner: Argv) -> Argv:
        own = ["--no-project", "--offline", "--no-cache", "--no-python-downloads"]
        own += ["--python", self._python] if self._python else []
        return without(self.table.harmful_twins(self.env), [*frozen(self.words[:1]), "run", *self.kept(), *own, *inner])

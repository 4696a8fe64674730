"""`uv run`.

It creates a project's environment even with `--no-sync`, so the probe's launch names an existing Python instead.
"""

import re

from rankdoctor.launch.launcher import LaunchPoint, Omission, run_with_env
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.text.words import Argv, frozen

# Walks up from the working directory, and prints `project` for each project or workspace. At the first one that has
# an environment, it prints that environment's Python and stops.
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
    global_options = "uv-run"
    error_pattern = r"(?m)^error: "
    probe_only_errors = (_NO_PYTHON,)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("uv-run", point)
        common = self.table.read(words[1:])
        self.note_unknown(common.unknown)
        self._implied = self.options.all("--module", "--script")
        self._run_options = self.options
        self.options = self.options._replace(given=[*common.given, *self.options.given])
        if not (rest := self.options.rest):
            return
        is_module = self.options.has("--module")
        is_script = not is_module and (self.options.has("--script") or rest[0].endswith((".py", ".pyw")))
        if is_module:
            self.inner = [["python", "-m", *rest]]
        else:
            self.inner = [["python", *rest] if is_script else rest]

        active = self.env.get("VIRTUAL_ENV") if self.options.has("--active") else None
        directory, environment = self.value("--directory") or ".", active or self.env.get("UV_PROJECT_ENVIRONMENT")
        find = frozen(["/bin/sh", "-c", _FIND, "sh", directory, self.value("--project") or ".", environment or ".venv"])
        script = rest[0] if rest[0].startswith("/") else f"{directory}/{rest[0]}"
        self.launcher_env = launcher_env = point.inspect(words[0], [script] if is_script else [], [find])
        found = launcher_env.outputs.get(" ".join(find), "").splitlines() if launcher_env else []
        found = [] if self.value("--no-project") else found
        self._python = found[-1] if found else self.value("--python")
        adds_packages = any(each.option.name.startswith("--with") for each in self.options.given)
        if self.value("--isolated") or (launcher_env and _INLINE.search(launcher_env.texts.get(script, ""))):
            self.mark_unprobeable("it would build an environment of its own, and a check installs nothing")
        elif self._python == "project":
            self.mark_unprobeable(
                "the project has no environment yet, and a check installs nothing: run `uv sync` first"
            )
        elif (found and not self.value("--no-sync")) or adds_packages:
            self.omissions = [_SYNC]

    def rebuild(self, inner: list[Argv]) -> Argv:
        own = [word for each in self._run_options.given if each not in self._implied for word in each.words]
        return [*self.head, *own, *inner[0]]

    def probe(self, branch: int, inner: Argv) -> Argv:
        own = ["--no-project", "--offline", "--no-cache", "--no-python-downloads"]
        if self._python:
            own += ["--python", self._python]
        return run_with_env(
            self.table.harmful_twins(self.env), [*frozen(self.words[:1]), "run", *self.kept(), *own, *inner]
        )

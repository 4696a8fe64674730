"""The launchers that only a job file has: the script itself, and a pod."""

from dataclasses import replace

from rankdoctor.jobfiles.workload import Manifest, Role, Script
from rankdoctor.launch.launcher import Interpreter, Launcher, LaunchPoint
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.text.words import Argv

BY_MODEL = "nothing in a job file is run"


class Forest(Launcher):
    """The root of a job whose launches start independently, as the pods of a manifest do."""


class Pod(Launcher):
    """A Kubernetes pod, modelled as a launcher of its container's command."""

    modelled = BY_MODEL

    def __init__(self, words: Argv, point: LaunchPoint, manifest: Manifest, role: Role) -> None:
        super().__init__(words, point)
        self.inner, self.role, self.convention, self._kind = [words], role, role.convention, manifest.kind

    @property
    def label(self) -> str:
        return f"the {self._kind}"


class WholeScript(ShellTextLauncher):
    """A job script, modelled as a launcher of each of its launch lines."""

    modelled = BY_MODEL

    def __init__(self, words: Argv, point: LaunchPoint, script: Script, interpreter: Interpreter) -> None:
        point = replace(point, interpreter=interpreter)
        super().__init__(words, point)
        self.read(script.text, point, script.invocation.arguments)

    @property
    def label(self) -> str:
        return "the script"

"""A program that the script itself makes: a wrapper from a here-document, or a copy made by `cp` or `sbcast`."""

import posixpath

from rankdoctor.launch.launcher import Declined, Launcher, LaunchPoint
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.script import BOURNE_SHELLS, interpreter_line
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.shell.written import Written, is_given_mode, written_file
from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.model.skipped import Skipped
from rankdoctor.text.words import Argv, name_of


class StagedProgram(Launcher):
    """It stands for the file that is not there yet, and starts what that file would be."""

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        here = point.inspect(words[0])
        file = written_file(point.resolver, point.path, words[0], here) if here else None
        if here is None or file is None or not self._reaches_all_hosts(file, point, here):
            raise Declined
        if self._lacks_directory(point, here):
            raise Declined
        self._head = self._original(file.source, point) if file.source else self._shell(file.text or "", point)
        # The source of a broadcast need only be on the first node.
        self.copies_files = file.is_broadcast
        self.inner = [[*self._head, *words[1:]]]

    def _reaches_all_hosts(self, file: Written, point: LaunchPoint, here: LauncherEnv) -> bool:
        """Tell whether the ranks can see the file. One in /tmp, say, is only on the host that wrote it."""
        if file.is_broadcast or not any(each.chooses_hosts or each.convention for each, _ in point.path[1:]):
            return True
        path = posixpath.normpath(posixpath.join(here.cwd, self.words[0]))
        shared = (here.env.get("SLURM_SUBMIT_DIR", here.cwd), here.env.get("HOME", here.cwd))
        return any(path.startswith(f"{each}/") for each in shared) or here.env.get("SLURM_JOB_NUM_NODES") == "1"

    def _lacks_directory(self, point: LaunchPoint, here: LauncherEnv) -> bool:
        """Tell whether the file is to go into a subdirectory that does not exist, and that no earlier line may make."""
        directory = posixpath.dirname(posixpath.normpath(posixpath.join(here.cwd, self.words[0])))
        shells = ((each, branch) for each, branch in point.path if isinstance(each, ShellTextLauncher))
        lines = (line for each, branch in shells for line in each.skipped[branch] if line.program != "cp")
        if not directory.startswith(f"{here.cwd}/") or any(map(_may_make_directory, lines)):
            return False
        query = ["test", "-d", directory]
        found = point.inspect(self.words[0], queries=[query])
        return found is None or " ".join(query) not in found.outputs

    def _original(self, source: str, point: LaunchPoint) -> Argv:
        """Return the original in place of a copy, unless it finds libraries or modules by its own location."""
        query = ["grep", "-qE", r"\$\{?ORIGIN", source]
        found = point.inspect(source, queries=[query])
        if found is None or found.executable.kind not in ("native", "absent") or " ".join(query) in found.outputs:
            raise Declined
        return [source]

    def _shell(self, text: str, point: LaunchPoint) -> Argv:
        """Return the shell that reads a wrapper, if the script has made the wrapper executable."""
        shell = interpreter_line(text)
        if not (is_given_mode(point.path, self.words[0]) and shell and name_of(shell[0]) in BOURNE_SHELLS):
            raise Declined
        return [*shell, self.words[0]]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return inner

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        (words,), size = inner, len(self._head)
        at = next((at for at in range(len(words)) if words[at : at + size] == self._head), None)
        if at is None:
            return Revision(tuple(self.words), None)
        return [*words[:at], self.words[0], *words[at + size :]]


def _may_make_directory(line: Skipped) -> bool:
    return line.makes not in ("nothing", "named") or any(each.kind in ("directory", "tree") for each in line.outputs)

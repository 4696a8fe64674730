"""Files that a script makes before a launch: hostfiles, wrappers, and copies of the program.

A check writes nothing. It has the shell expand what each line would write, and hands that text to the launchers.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from rankdoctor.launch.launcher import EnvResolver, Path
from rankdoctor.launch.mpi.hosts import slurm_hosts
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN, LauncherEnv
from rankdoctor.model.skipped import Skipped
from rankdoctor.text.words import Expanded, is_python, name_of

_MOST_WRITERS = 8
"""Each line that writes to the file costs a launch."""
_MOST_TASKS = 4096


class Written(NamedTuple):
    """A file as the script leaves it. It has either its own `text`, or is a copy of `source`."""

    text: str | None = None
    source: str | None = None
    is_broadcast: bool = False
    """It is copied to every node of the job."""


def find_skipped_writer(path: Path, word: str) -> Skipped | None:
    """Return an earlier skipped line that writes text to the file which `word` names. The disk's copy is then stale."""
    return next((line for _, line in _writers(path, word, ("text",))), None)


def may_be_written(path: Path, word: str) -> bool:
    """Tell whether earlier skipped lines write or copy to a file of this name, and no other line changes one."""
    changers = {line.program for _, line in _writers(path, word, ("file",))}
    return changers <= {"cp", "sbcast"} and bool(changers or find_skipped_writer(path, word))


def is_given_mode(path: Path, word: str) -> bool:
    """Tell whether an earlier skipped line changes the permissions of a file of this name."""
    return any(line.program == "chmod" for _, line in _writers(path, word, ("mode",)))


def written_text(resolver: EnvResolver, path: Path, word: str, here: LauncherEnv) -> str | None:
    """Return the text that the script gives a file, if that is known."""
    file = written_file(resolver, path, word, here)
    return file.text if file else None


def written_file(resolver: EnvResolver, path: Path, word: str, here: LauncherEnv) -> Written | None:
    """Return the file that `word` names in `here`, or None unless the script makes it in a way that can be followed."""
    writers = list(dict.fromkeys(_writers(path, word, ("text", "file"))))
    if not may_be_written(path, word) or len(writers) > _MOST_WRITERS or len({at for at, _ in writers}) > 1:
        return None
    shell_path = path[: writers[0][0] + 1]
    shell, branch = shell_path[-1]
    assert isinstance(shell, ShellTextLauncher)
    if _is_given_to_a_program(shell, branch, word, writers[0][1]):
        return None
    wanted = posixpath.normpath(posixpath.join(here.cwd, word))
    is_removed = any(line.program == "rm" for line in shell.skipped[branch])
    file: Written | None = None
    for line in {line.line: line for _, line in writers}.values():
        # A line in a function or a sourced file may run any number of times.
        values = _expand_write(resolver, shell_path, line, word, here) if line.order >= 0 else None
        if values is None:
            return None
        mode, directory, target, content = values
        target = posixpath.normpath(posixpath.join(directory, target))
        if mode in ("copy", "broadcast"):
            if wanted in (target, posixpath.join(target, name_of(content))):
                source = posixpath.normpath(posixpath.join(directory, content))
                file = Written(source=source, is_broadcast=mode == "broadcast")
        elif target == wanted:
            before: str | None = ""
            if mode == "append":
                before = file.text if file else "" if is_removed else here.texts.get(word, "")
            if before is None:
                return None
            file = Written(before + content)
    if file and file.text and UNKNOWN in file.text and not file.text.startswith("#!"):
        return None
    return file


def _is_given_to_a_program(shell: ShellTextLauncher, branch: int, word: str, writer: Skipped) -> bool:
    """Tell whether a line after the writer names the file to a program that may change it."""
    from rankdoctor.launch.discovery import starts_ranks

    names = [name_of(word), *re.findall(r"^\W*(\$\{?\w+)\W*$", getattr(word, "written", ""))]
    mention = re.compile(rf"\s[^\s<]*(?<![\w.-])({'|'.join(map(re.escape, names))})(?![\w.-])")
    rows = shell.text.split("\n")
    for line in shell.skipped[branch]:
        may_change = line.makes in ("files", "software") and line.program not in ("cp", "sbcast")
        is_later = line.path == writer.path and line.order > writer.order and line.line <= len(rows)
        is_launcher = starts_ranks(line.program) and not is_python(line.program)
        if may_change and is_later and not is_launcher and mention.search(rows[line.line - 1].lstrip()):
            return True
    return False


def _expand_write(resolver: EnvResolver, path: Path, line: Skipped, word: str, here: LauncherEnv) -> list[str] | None:
    """Return a line's mode, working directory, target and content. Return None if one of them is not known."""
    from rankdoctor.shell.replay.writes import END, write_at

    shell = path[-1].launcher
    assert isinstance(shell, ShellTextLauncher)
    if shell.script is None or shell.login_shell:
        return None
    task_hosts = [host.name for host in slurm_hosts(here.env) for _ in range(host.slots or 1)]
    names = shell.names_at(path[-1].branch)
    write = write_at(shell.script, line.line, names, task_hosts if len(task_hosts) <= _MOST_TASKS else [])
    # A script may hold credentials, and only a here-document's literal text is kept out of the replay's arguments.
    if write and write.runs_commands and word == here.executable.word:
        write = None
    # A snapshot keeps no skipped line, but has the answer. So the question is put even if the line says nothing.
    texts = [write.mode, '"$PWD"', write.target, write.content] if write else [UNKNOWN] * 4
    words = [Expanded(f"line {line.line}, part {at}", text, text) for at, text in enumerate(texts)]
    fields = shell.expand_before(write.statement if write else None, [*words], resolver, path)
    if fields is None or [len(each) for each in fields] != [1] * 4:
        return None
    values = [*chain.from_iterable(fields)]
    is_known = values[0] in ("write", "append", "copy", "broadcast") and UNKNOWN not in values[1] + values[2]
    if values[0] in ("write", "append"):
        values[3] = values[3].removesuffix(END)
    return values if is_known else None


def _writers(path: Path, word: str, kinds: tuple[str, ...]) -> Iterator[tuple[int, Skipped]]:
    """Yield the skipped lines that write to a file of this name, each with the index of its shell in `path`."""
    variables = re.findall(r"\$\{?(\w+)", getattr(word, "written", ""))[-1:]
    for at, (launcher, branch) in enumerate(path):
        for line in launcher.skipped[branch] if isinstance(launcher, ShellTextLauncher) else ():
            for name in (name_of(each.pattern) for each in line.outputs if each.kind in kinds):
                parts = re.split(r"\*|\$\{\w+\??\}", name)
                is_match = any(parts) and re.fullmatch(".*".join(map(re.escape, parts)), name_of(word))
                if is_match or name.strip("${?}") in variables:
                    yield at, line

"""Finds the job files among the paths, and reads each with the reader that its content calls for."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from types import ModuleType
from typing import Any

from rankdoctor.commands.lint.unread import why_partly_read, why_python_unread, why_unread
from rankdoctor.jobfiles import dockerfile, kubernetes, script
from rankdoctor.jobfiles.workload import Recipe, Script, Workload
from rankdoctor.model.report import Unchecked
from rankdoctor.text.source import Source, Unreadable

MAX_BYTES = 4 << 20
STDIN = "<stdin>"

_HEAD = 8192
_OTHER_DIRECTORIES = re.compile(r"\.(git|hg|svn|tox|nox|venv|\w+_cache)|node_modules|site-packages|__pycache__")
_PROSE_AND_CODE = re.compile(
    r"\.(md|rst|txt|html?|ipynb|py[ic]?|go|rs|[ch](pp)?|cu|cc|js|ts|java|tf|log|out|err|patch|diff|orig|csv|lock)$"
)
_MANIFEST_NAME = re.compile(r"(?i)\.(ya?ml|json(?!net))[^/]*$")
_FIRST_WORDS = ("#!", "#SBATCH", "apiVersion", "kind", "FROM", "ARG")
_JOB_ENDING = re.compile(r"(?i)\.(ya?ml|json|sh|sbatch|slurm)$|dockerfile")


class Inputs:
    def __init__(self, paths: Sequence[str], excluded: Callable[[str], bool]) -> None:
        self.sources: dict[str, Source] = {}
        """The job files and Dockerfiles."""
        self.job_files: list[str] = []
        """Every file that holds a job, including those that could not be read."""
        self.unchecked: list[Unchecked] = []
        self.unreadable = False
        self.named = {os.path.normpath(path) for path in paths}
        self._documents: dict[str, list[Any]] = {}
        self._others: dict[str, Workload] = {}
        seen, real_directory = set(), cache(os.path.realpath)
        for path in (each for given in paths for each in self._files(given, excluded)):
            directory, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
            if (real := (real_directory(directory), name)) not in seen:
                seen.add(real)
                self._open(path)

    @property
    def recipes(self) -> list[Recipe]:
        return [each for each in self._others.values() if isinstance(each, Recipe)]

    def workloads(self) -> list[Workload]:
        found = [*self._others.values(), *kubernetes.manifests([d for ds in self._documents.values() for d in ds])]
        order = {path: at for at, path in enumerate(self.sources)}
        return sorted((each for each in found if not isinstance(each, Recipe)), key=lambda w: order[w.source.path])

    def reread(self, source: Source) -> list[Workload]:
        """Return the jobs that a file would hold if it had this text. Raises Unreadable."""
        if source.path not in self._documents:
            return [script.read(source)]
        # Another file matters only for a runtime or a ConfigMap, and reading the jobs of all takes long.
        helpers = [self._documents[path] for path in self._referred_to if path != source.path]
        documents = [*kubernetes.documents(source), *(each for ds in helpers for each in ds)]
        return [*kubernetes.manifests(documents, only=source)]

    @cached_property
    def _referred_to(self) -> list[str]:
        return [path for path in self._documents if re.search("TrainingRuntime|ConfigMap", self.sources[path].text)]

    def _files(self, given: str, excluded: Callable[[str], bool]) -> Iterator[str]:
        if given == "-" or not os.path.isdir(given):
            if given == "-":
                yield STDIN
            elif not excluded(given):
                yield os.path.normpath(given)
            return
        for directory, directories, files in os.walk(
            given, onerror=lambda error: self._refuse(error.filename, error.strerror)
        ):
            prefix = os.path.join(os.path.normpath(directory), "").removeprefix("./")
            directories[:] = sorted(
                n for n in directories if not _OTHER_DIRECTORIES.fullmatch(n) and not excluded(prefix + n)
            )
            for path in sorted(prefix + name for name in files if not _PROSE_AND_CODE.search(name)):
                if os.path.isfile(path) and not excluded(path):
                    yield path

    def _open(self, path: str) -> None:
        is_named = path == STDIN or path in self.named
        try:
            with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as file:
                data = file.read(_HEAD)
                # Any other encoding than UTF-8 serves only to tell a job file, which is refused, from other files.
                encoding = json.detect_encoding(data).removesuffix("-sig")
                head = data.decode(encoding, "replace")
                if len(data) == _HEAD and "\0" not in head and (is_named or not _is_data(path, head)):
                    data += file.read(MAX_BYTES)
        except OSError as error:
            if is_named or _JOB_ENDING.search(path):
                self._refuse(path, error.strerror)
            return
        if _PROSE_AND_CODE.search(path.removesuffix(".txt")):
            if path.endswith(".py"):
                self._leave_unread(path, why_python_unread(head))
            return
        if "\0" in head:
            if is_named and _reader(Source(path, head.partition("\0")[0])):
                self._refuse(path, "it holds a NUL character")
        elif encoding == "utf-8":
            self._read(Source(path, data.decode(errors="surrogateescape")), len(data) > MAX_BYTES)
        elif _reader(Source(path, data.decode(encoding, "replace"))):
            self._refuse(path, f"it is saved as {encoding[:6].upper()}; save it as UTF-8")

    def _read(self, source: Source, too_long: bool) -> None:
        path = source.path
        reader = _reader(source)
        if reader is None:
            if why := _why_unclaimed(source):
                self._refuse(path, why)
            else:
                self._leave_unread(path, why_unread(source))
            return
        self.job_files.append(path)
        if too_long:
            self._refuse(path, f"it is longer than {MAX_BYTES >> 20} MB, the limit for a job file")
            return
        try:
            if reader is kubernetes:
                self._documents[path] = kubernetes.documents(source)
                self._leave_unread(path, why_unread(source))
            else:
                self._others[path] = workload = reader.read(source)
                if isinstance(workload, Script):
                    self._leave_unread(path, why_partly_read(workload))
            self.sources[path] = source
        except kubernetes.Unrendered as error:
            self.unchecked.append(Unchecked(path, error.why, required=path in (STDIN, *self.named)))
        except Unreadable as error:
            if reader is kubernetes and path not in (STDIN, *self.named) and not _MANIFEST_NAME.search(path):
                # Notes and pasted sessions start like manifests too.
                self.unchecked.append(Unchecked(f"{path}:{error.location.line}", error.why))
            else:
                self._refuse(f"{path}:{error.location.line}", error.why)

    def _leave_unread(self, path: str, why: str | None) -> None:
        """List a job that is not read. It makes the check incomplete only if the file was named."""
        if why:
            self.job_files.append(path)
            self.unchecked.append(Unchecked(path, why, required=path in (STDIN, *self.named)))

    def _refuse(self, what: str, why: str | None) -> None:
        self.job_files.append(what)
        self.unreadable = True
        self.unchecked.append(Unchecked(what, why or "it cannot be read", required=True))


def _reader(source: Source) -> ModuleType | None:
    return next((each for each in (dockerfile, script, kubernetes) if each.claims(source)), None)


def _why_unclaimed(source: Source) -> str | None:
    """Return why a file that seems to hold a job was claimed by no reader, or None."""
    text = source.text
    if "\r" in text and "\n" not in text and _reader(Source(source.path, text.replace("\r", "\n"))):
        return "its lines end with a carriage return alone; save it with Unix line ends"
    return kubernetes.why_unclaimed(source) if source.path == STDIN or _MANIFEST_NAME.search(source.path) else None


def _is_data(path: str, head: str) -> bool:
    """Tell from its start that a file is no job file. A directory may hold gigabytes of such text."""
    if _JOB_ENDING.search(path):
        return False
    return not any(word in head and re.search(rf"(?m)^\W*{word}", head) for word in _FIRST_WORDS)

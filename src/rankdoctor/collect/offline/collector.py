"""Answers questions from files alone, with the probe's own code. Nothing is executed."""

import glob
import importlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar, cast

import msgspec

from rankdoctor.collect.offline.files import RankFiles, is_in_driver_directory, is_of_driver
from rankdoctor.collect.offline.python import ReadJob, ReadPlan
from rankdoctor.data import frameworks
from rankdoctor.data.search_locations import places
from rankdoctor.images import platforms
from rankdoctor.images.tree import ImageFiles
from rankdoctor.model.cuda import Releases
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.model.nccl import FindPluginCopies, ReadNccl
from rankdoctor.model.questions import Basics, Listing, Mentions, Packages, Programs, Question, Repairs, Startup
from rankdoctor.probe import Json, executables, subject
from rankdoctor.probe.program import python_command
from rankdoctor.probe.python.command import NAME, interpreter_of

T = TypeVar("T")

SECONDS = 60
"""The time limit for each question."""
_ANYWHERE = (Basics, Mentions, ReadNccl)
_IN_AN_IMAGE = (Repairs, Programs, Packages, Listing, Startup, FindPluginCopies, Releases)
_NO_IMAGE = "the image was not given"
_NOTHING: Mapping[str, str] = MappingProxyType({})


class Unanswerable(Exception):
    """The files alone cannot answer the question. The message says why."""


class OfflineCollector:
    """Answers questions about one group of ranks before they run.

    `files` is their image, if available. With `runner`, the first word is a Python program such as `torchrun`,
    whose interpreter runs the rest. `beside` maps paths as the ranks see them to real files and directories, which are
    laid over the image. The other contents of `mounts` are unknown.
    """

    def __init__(
        self,
        files: ImageFiles | None,
        words: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        runner: bool = False,
        imports: Sequence[str] = (),
        beside: Mapping[str, str] = _NOTHING,
        mounts: Sequence[str] = (),
    ) -> None:
        self._image, self._words, self._env, self._cwd = files, [*words], dict(env), os.path.join("/", cwd)
        self._files = RankFiles(files, self._env, self._cwd, beside, mounts)
        self._request = {"seconds": SECONDS, "runner": runner, "imports": [*imports], "also_in": []}

    def answer(self, question: Question[T]) -> T:
        if not isinstance(question, _ANYWHERE + _IN_AN_IMAGE):
            raise Unanswerable("it takes the job's hosts, which `rankdoctor check` reaches")
        if not self._image and not isinstance(question, _ANYWHERE):
            raise Unanswerable(_NO_IMAGE)
        self._subject.restart()
        if isinstance(question, Basics):
            return cast(T, msgspec.convert(self._basics, question.answer))
        module, function = question.by.split(":")
        arguments = msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(question))) | (
            {"where": places()} if question.searches else {}
        )
        if isinstance(question, Repairs | Programs | FindPluginCopies):
            key = "directories" if isinstance(question, FindPluginCopies) else "hints"
            arguments[key] = [*arguments[key], *self._directories_with(question)]
        collect = getattr(importlib.import_module(f"rankdoctor.probe.{module}"), function)
        value = collect(self._subject, **arguments)
        if not self._image and isinstance(question, ReadNccl):
            value["opened"] = {name: {"unknown": _NO_IMAGE} for name in value["opened"]}
        return cast(T, msgspec.convert(value, question.answer))

    @cached_property
    def _subject(self) -> "_Subject":
        machine = platforms.machine(self._files) if self._image else 0
        request = self._request | {"frameworks": frameworks.table(), "machine": machine}
        return _Subject(request, self._words, self._env, self._cwd, self._files)

    @cached_property
    def _basics(self) -> Json:
        facts = subject.of_files(self._subject)
        facts["python"] = self._subject.python.job.facts() if self._subject.python else None
        entries = [each for each in facts["search_paths"] if not is_in_driver_directory(each["text"])]
        late = {name: path for name, path in facts["cuda_paths"].items() if not is_of_driver(name)}
        return facts | {"search_paths": entries, "cuda_paths": late} | ({} if self._image else {"program": None})

    def _directories_with(self, question: Question[Any]) -> list[str]:
        """Return the image's directories that hold what a question looks for. Unlike a host, it is fully indexed."""
        assert self._image
        if isinstance(question, Programs):
            names = [question.pattern]
        elif isinstance(question, FindPluginCopies):
            names = [*question.names, *self._image.names("libnccl-*.so")]
        else:
            names = [os.path.basename(fault["name"]) for load in self._basics["loads"] for fault in load["faults"]]
        directories = dict.fromkeys(os.path.dirname(path) for name in names for path in self._image.named(name))
        return [*map(glob.escape, directories)] if isinstance(question, FindPluginCopies) else [*directories]


def describe(
    files: ImageFiles | None,
    word: str,
    env: Mapping[str, str],
    cwd: str,
    beside: Mapping[str, str] = _NOTHING,
    mounts: Sequence[str] = (),
) -> Executable:
    """Return the file that a command word names. Its kind is `unknown` if that depends on files that cannot be seen."""
    env, cwd = dict(env), os.path.join("/", cwd)
    found = executables.describe(word, env, cwd, fs=RankFiles(files, env, cwd, beside, mounts))
    return msgspec.convert(_unknown_if_from_driver(found), Executable)


def _unknown_if_from_driver(program: Json) -> Json:
    if "kind" not in program and is_in_driver_directory(program["word"]):
        return program | {"kind": "unknown"}
    return program


class _Subject(subject.Subject):
    @cached_property
    def python(self) -> ReadPlan | None:
        """Return the job's load plan. An interpreter that cannot be seen is recognised by its name or by its script."""
        if not self.words:
            return None
        self.program = _unknown_if_from_driver(self.program)
        interpreter = self.program.get("interpreter") or self.program
        command = python_command(self)
        is_unseen = interpreter.get("kind") == "unknown"
        if is_unseen and (arguments := self._python_arguments()) is not None:
            command = (UNKNOWN, arguments)
        if command is None:
            return None
        table, imports = self.request["frameworks"], self.request["imports"]
        job = ReadJob(*command, self.env, self.cwd, imports, table, self.seconds, self.fs)
        if is_unseen:
            job.given = interpreter["word"]
        return ReadPlan(job)

    def _python_arguments(self) -> list[str] | None:
        if self.request["runner"] or NAME.match(os.path.basename(self.words[0])):
            return self.words[1:]
        if self.program["kind"] == "python-script":
            options = (interpreter_of(self.program["path"], self.env, self.cwd, self.fs) or [])[1:]
            return [*options, self.program["path"], *self.words[1:]]
        return None

"""Builds the ranks of a job file from its model, and answers questions from images and the files beside it."""

import os
import posixpath
from collections.abc import Mapping
from typing import Any

import msgspec

from rankdoctor.data.conventions import roles
from rankdoctor.jobfiles.inheritance import conventions_of, rank_variables
from rankdoctor.jobfiles.model import Model
from rankdoctor.jobfiles.modelled_env import ModelledEnv
from rankdoctor.jobfiles.neighbours import likely_directories
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.nccl import NcclSetup, ProcessFiles, ReadNccl
from rankdoctor.model.questions import Asked, Basics, Question
from rankdoctor.model.views import HostView, ProbeResult, Rank
from rankdoctor.text.counts import parse_count
from rankdoctor.text.source import Source
from rankdoctor.text.traced import is_known

SOMEWHERE = "/.rankdoctor-job-directory"
"""Stands for a working directory that is not known."""


class ModelledCollector:
    """The `Collector` of `lint`. It models one host, with two ranks if the group surely has several, or else one."""

    max_rounds = 3

    def __init__(self, model: Model, group: Group) -> None:
        self._group, self._modelled_env = group, model.modelled_env(group.path)
        modelled_env, numbering = self._modelled_env, group.numbering
        outer = [name for launcher in group.launchers for name in conventions_of(launcher)]
        if modelled_env.request and modelled_env.request.is_for_slurm:
            outer.append("slurm")
        env = dict(modelled_env.env.values)
        ranks = [Rank(0 if numbering else None, {})]
        if numbering and _has_several_ranks(group, modelled_env):
            counted = [
                n for n in rank_variables(outer) if roles()[n] in ("rank", "local_rank") and env.get(n) == UNKNOWN
            ]
            own = [name for name in counted if name in rank_variables(conventions_of(numbering))]
            env |= dict.fromkeys(counted, "0")
            ranks = [Rank(at, dict.fromkeys(own, str(at))) for at in range(2)]
        self._view = HostView("", "modelled", modelled_env.cwd if is_known(modelled_env.cwd) else SOMEWHERE, env, ranks)
        self.probe_result = ProbeResult([self._view])
        self.beside = _find_script_directory(group, modelled_env, self._view.cwd, model.workload.source)
        self._collector: Any = None
        # With nothing to read, what the NCCL rules ask is known, and answering it now saves a round.
        self._answer(Basics())
        if not modelled_env.image and not self.beside:
            self._answer(ReadNccl(ProcessFiles(), ()))

    def ask(self, asked: Asked) -> Mapping[Question[Any], Exception]:
        failures = {}
        for question in asked:
            try:
                self._answer(question)
            except Exception as error:
                failures[question] = error
        return failures

    def _answer(self, question: Question[Any]) -> None:
        view, program, image = self._view, self._group.program, self._modelled_env.image
        if program.opaque or not (image or self.beside):
            if isinstance(question, ReadNccl):
                view.answers[question] = NcclSetup()
            else:
                view.refusals[question] = "neither the image nor the script is at hand"
            return
        # This imports the loader model and the Python analyser, which most job files do not need.
        from rankdoctor.collect.offline.collector import OfflineCollector, Unanswerable

        self._collector = self._collector or OfflineCollector(
            image.files if image else None,
            [str(word) for word in (*filter(None, [program.runner]), *program.words)],
            {str(name): str(value) for name, value in view.env_of(view.ranks[0]).items()},
            view.cwd,
            runner=program.runner is not None,
            imports=program.imports,
            beside=self.beside,
            mounts=[*(str(each.target) for each in self._modelled_env.mounts), SOMEWHERE],
        )
        try:
            view.answers[question] = self._collector.answer(_untraced(question))
        except Unanswerable as why:
            view.refusals[question] = str(why)


def _untraced(question: Question[Any]) -> Question[Any]:
    """Copy a question with ordinary strings. A rule builds it from a job file's values, which remember their places."""
    copy: Question[Any] = msgspec.convert(msgspec.to_builtins(question, enc_hook=str.__str__), type(question))
    return copy


def _has_several_ranks(group: Group, modelled_env: ModelledEnv) -> bool:
    launcher, branch = next(step for step in reversed(group.path) if step.launcher.convention)
    if isinstance(launcher, PythonLauncher):
        return (launcher.count(branch) or 0) > 1 or (
            launcher.counts_gpus() and (not modelled_env.role or modelled_env.role.gpus != 1)
        )
    asked = launcher.options.value("--npernode", "-ppn") if isinstance(launcher, MpiLauncher) else None
    return (parse_count(asked or modelled_env.env.values.get("SLURM_NTASKS_PER_NODE")) or 0) > 1


def _find_script_directory(group: Group, modelled_env: ModelledEnv, cwd: str, source: Source) -> dict[str, str]:
    """Map the directory of the job's Python script, as the ranks see it, to the same directory on this host."""
    script = next((word for word in group.program.words[:6] if word.endswith(".py")), None)
    if script is None or not is_known(script):
        return {}
    path = posixpath.normpath(posixpath.join(cwd, script))
    if modelled_env.image and not modelled_env.is_supplied(path) and not path.startswith(SOMEWHERE):
        return {}
    recipe = modelled_env.contents.recipe if modelled_env.contents else None
    candidates = []
    for target, origin in recipe.copies.items() if recipe else ():
        assert recipe is not None
        start = os.path.join(os.path.dirname(recipe.source.path), origin)
        if path == target.rstrip("/") or path == posixpath.join(target, posixpath.basename(origin)):
            candidates.append(start)
        if path.startswith(target.rstrip("/") + "/"):
            candidates.append(os.path.join(start, posixpath.relpath(path, target)))
    if not script.startswith("/"):
        # Further up, a bare name may well be another program's.
        starts = likely_directories(source) if "/" in posixpath.normpath(script) else [""]
        candidates += [os.path.join(os.path.dirname(source.path), start, script) for start in starts]
    found = next(filter(os.path.isfile, candidates), None)
    if found is None or os.path.basename(found) != posixpath.basename(path):
        return {}
    return {posixpath.dirname(path): os.path.dirname(os.path.abspath(found))}

"""The Views of a job file's ranks: made from its model, with answers from images and from the files beside it."""

import os
import posixpath
from collections.abc import Iterable
from typing import Any

import msgspec

from rankdoctor.data.conventions import roles
from rankdoctor.jobfiles.inheritance import conventions_of, rank_variables
from rankdoctor.jobfiles.model import Model
from rankdoctor.jobfiles.modelled_env import Ground
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.python.base import PythonLauncher, number
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.nccl import Mapped, ReadNccl, Setup
from rankdoctor.model.questions import Basics, Need
from rankdoctor.model.views import Rank, Sighting, View
from rankdoctor.text.traced import is_known

SOMEWHERE = "/.rankdoctor-job-folder"
"""Stands for a working folder that is not known."""


class Modelled:
    """One group's ranks on one host: two where it is sure to have several, and otherwise one."""

    def __init__(self, model: Model, group: Group) -> None:
        self._group, self._ground = group, model.ground(group.path)
        ground, numbering = self._ground, group.numbering
        outer = [name for hop in group.hops for name in conventions_of(hop)]
        outer += ["slurm"] * bool(ground.request)
        env = dict(ground.env.values)
        ranks = [Rank(0 if numbering else None, {})]
        if numbering and _has_several(group, ground):
            counted = [
                n for n in rank_variables(outer) if roles()[n] in ("rank", "local_rank") and env.get(n) == UNKNOWN
            ]
            own = [name for name in counted if name in rank_variables(conventions_of(numbering))]
            env |= dict.fromkeys(counted, "0")
            ranks = [Rank(at, dict.fromkeys(own, str(at))) for at in range(2)]
        self._view = View("", "modelled", ground.cwd if is_known(ground.cwd) else SOMEWHERE, env, ranks)
        self.sighting = Sighting([self._view])
        self.beside = _beside(group, ground, self._view.cwd, os.path.dirname(model.workload.source.path))
        self._still: Any = None
        # With nothing to read, what the NCCL rules ask is known, and answering it now saves a round.
        self.ask([Basics(), *[ReadNccl(Mapped(), ())] * (not ground.image and not self.beside)])

    def ask(self, needs: Iterable[Need[Any]]) -> None:
        view, program, image = self._view, self._group.program, self._ground.image
        for need in needs:
            if program.opaque or not (image or self.beside):
                if isinstance(need, ReadNccl):
                    view.answers[need] = Setup()
                else:
                    view.refusals[need] = "neither the image nor the script is at hand"
                continue
            # It brings the loader model and the Python walk along, which most job files have no use for.
            from rankdoctor.collect.offline.collector import Still, Unanswerable

            self._still = self._still or Still(
                image.files if image else None,
                [str(word) for word in (*filter(None, [program.runner]), *program.words)],
                {str(name): str(value) for name, value in view.env_of(view.ranks[0]).items()},
                view.cwd,
                runner=program.runner is not None,
                imports=program.imports,
                beside=self.beside,
                mounts=[*(str(each.target) for each in self._ground.mounts), SOMEWHERE],
            )
            try:
                view.answers[need] = self._still.answer(_untraced(need))
            except Unanswerable as why:
                view.refusals[need] = str(why)


def _untraced(need: Need[Any]) -> Need[Any]:
    """Copy a Need with ordinary strings. A rule builds it from a job file's values, which remember their places."""
    copy: Need[Any] = msgspec.convert(msgspec.to_builtins(need, enc_hook=str.__str__), type(need))
    return copy


def _has_several(group: Group, ground: Ground) -> bool:
    hop, branch = next(step for step in reversed(group.path) if step.hop.convention)
    if isinstance(hop, PythonLauncher):
        return (hop.count(branch) or 0) > 1 or (hop.counts_gpus() and (not ground.role or ground.role.gpus != 1))
    asked = hop.options.value("--npernode", "-ppn") if isinstance(hop, MpiHop) else None
    return (number(asked or ground.env.values.get("SLURM_NTASKS_PER_NODE")) or 0) > 1


def _beside(group: Group, ground: Ground, cwd: str, folder: str) -> dict[str, str]:
    """Where the folder of the job's Python script lies here, by the path at which the ranks see it."""
    script = next((word for word in group.program.words[:6] if word.endswith(".py")), None)
    if script is None or not is_known(script):
        return {}
    path = posixpath.normpath(posixpath.join(cwd, script))
    if ground.image and not ground.is_supplied(path) and not path.startswith(SOMEWHERE):
        return {}
    recipe = ground.contents.recipe if ground.contents else None
    candidates = []
    for target, origin in recipe.copies.items() if recipe else ():
        assert recipe is not None
        start = os.path.join(os.path.dirname(recipe.source.path), origin)
        if path == target.rstrip("/") or path == posixpath.join(target, posixpath.basename(origin)):
            candidates.append(start)
        if path.startswith(target.rstrip("/") + "/"):
            candidates.append(os.path.join(start, posixpath.relpath(path, target)))
    if not script.startswith("/"):
        candidates.append(os.path.join(folder, script))
    found = next(filter(os.path.isfile, candidates), None)
    if found is None or os.path.basename(found) != posixpath.basename(path):
        return {}
    return {posixpath.dirname(path): os.path.dirname(os.path.abspath(found))}

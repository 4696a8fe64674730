"""Tells which Dockerfile builds the image that a job names."""

import os
import re
from collections.abc import Sequence
from functools import cache

from rankdoctor.jobfiles import dockerfile
from rankdoctor.jobfiles.workload import Recipe, Workload
from rankdoctor.text.source import Source, Unreadable

_NAME = re.compile(r"(?i)(?:^|[._-])(?:docker|container)file(?:$|[._-])")
_PUBLISHED = re.compile(r"(docker://)?(nvcr\.io|(docker\.io/)?(nvidia|pytorch|tensorflow|rayproject|vllm|rocm)[/#])")
_OWN_DIRECTORY = re.compile(r"(?<![\w.])/(?!(?:usr|bin|etc|dev|tmp|var|lib|root|home|proc|sys|run)\b)[\w.-]+/[\w.-]+")
_FILLER = {"dockerfile", "containerfile", "yaml", "yml", "sbatch", "sh", "slurm", "latest", "sqsh", "sif", "template"}


class Pairing:
    def __init__(self, read: Sequence[Recipe], named: set[str]) -> None:
        self._given = [each for each in read if each.source.path in named]
        self._read = {os.path.abspath(each.source.path): each for each in read}
        self._recipes = cache(self._recipes_in)

    def recipe(self, workload: Workload, reference: str | None) -> Recipe | None:
        """Return the Dockerfile that best fits a job: from the command line, beside the job file, or one level up."""
        directory = os.path.dirname(workload.source.path)
        is_top = os.path.exists(os.path.join(directory, ".git"))
        beside = self._recipes(directory or ".") or (
            [] if is_top else self._recipes(os.path.normpath(os.path.join(directory, "..")))
        )
        # A commit's hook names every file that has changed, so a Dockerfile that is merely given may be another job's.
        candidates = [each for each in beside if each in self._given] or self._given or beside
        if _PUBLISHED.match(reference or "") or not candidates:
            return None
        first, *others = candidates
        if not others and (first in self._given or os.path.dirname(first.source.path) == directory):
            return first if first.base != reference else None
        fits = {each: _score(each, workload, reference or "") for each in candidates if each.base != reference}
        best = [each for each, fit in fits.items() if fit == max(fits.values())]
        return best[0] if len(best) == 1 and any(fits[best[0]]) else None

    def _recipes_in(self, directory: str) -> list[Recipe]:
        names = sorted(filter(_NAME.search, os.listdir(directory))) if os.access(directory, os.R_OK) else []
        return list(filter(None, (self._recipe(os.path.normpath(os.path.join(directory, name))) for name in names)))

    def _recipe(self, path: str) -> Recipe | None:
        if known := self._read.get(os.path.abspath(path)):
            return known
        try:
            with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
                source = Source(path, file.read(1 << 20))
            return dockerfile.read(source) if dockerfile.claims(source) else None
        except (OSError, Unreadable):
            return None


def _score(recipe: Recipe, workload: Workload, reference: str) -> tuple[int, int]:
    """Score a Dockerfile by the words that its name shares with the image or job, then by shared directories."""
    own = _words(os.path.basename(recipe.source.path))
    names = _words(f"{reference} {os.path.basename(workload.source.path)}")
    directories = {directory for each in recipe.mentions for directory in _OWN_DIRECTORY.findall(each)}
    return len(own) if own <= names else 0, len(directories & set(_OWN_DIRECTORY.findall(workload.source.text)))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z][a-z0-9]*", name.lower())) - _FILLER

"""Finds the images and Dockerfiles that belong to each job."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from rankdoctor.commands.lint.pairing import Pairing
from rankdoctor.images import ImageError, Progress, open_image
from rankdoctor.jobfiles.modelled_env import Contents, ModelledEnv
from rankdoctor.jobfiles.workload import Manifest, Workload
from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.report import Unchecked
from rankdoctor.text.traced import is_known, shown

if TYPE_CHECKING:
    from rankdoctor.images.image import Image

_STARTS_CONTAINER = re.compile(r"(?m)^[^#\n]*(--container-image|\b(apptainer|singularity|docker|podman|enroot) )")


class Images:
    """Opens each image once."""

    def __init__(self, given: Sequence[str], platforms: Sequence[str], pull: bool, progress: Progress) -> None:
        self.unchecked: list[Unchecked] = []
        self.pull, self._platforms, self._progress = pull, platforms, progress
        self.open = cache(self._open)
        self.given = {reference: self.open(reference) for reference in given}

    def _open(self, reference: str) -> "tuple[Image, ...]":
        try:
            return tuple(open_image(reference, self._platforms, self._progress))
        except ImageError as error:
            what = f"the image `{reference}`"
            self.unchecked.append(Unchecked(what, str(error).removeprefix(f"cannot read {what}: "), required=True))
            return ()


class JobImages:
    """One job's `Surroundings` on one platform. `platforms` collects all the platforms of its images."""

    def __init__(self, workload: Workload, images: Images, pairing: Pairing, platform: str | None) -> None:
        self._workload, self._images, self._pairing, self._platform = workload, images, pairing, platform
        self.platforms: dict[str, None] = {}
        self.unread: dict[str, None] = {}
        """The images that were not opened."""
        self.contents = cache(self._contents)

    def home(self) -> Contents | None:
        inside = len(self._images.given) == 1 and not _STARTS_CONTAINER.search(self._workload.source.text)
        return self.contents(None) if inside else None

    def describe(self, modelled_env: ModelledEnv, word: str) -> Executable | None:
        if modelled_env.image is None or not is_known(word):
            return None
        from rankdoctor.collect.offline.collector import describe

        env = {str(name): str(value) for name, value in modelled_env.env.values.items()}
        cwd, mounts = (
            str(modelled_env.cwd) if is_known(modelled_env.cwd) else "/",
            [str(each.target) for each in modelled_env.mounts],
        )
        return describe(modelled_env.image.files, str(word), env, cwd, mounts=mounts)

    def _contents(self, reference: str | None) -> Contents:
        builds, is_main = self._builds(reference), reference == self._main_image(reference)
        roles = self._workload.roles if isinstance(self._workload, Manifest) else []
        required = {role.architecture for role in roles if role.image == reference}
        if len(required) == 1 and None not in required:
            builds = tuple(each for each in builds if each.platform.split("/")[1] in required) or builds
        self.platforms |= dict.fromkeys(each.platform for each in builds)
        if reference and not builds:
            self.unread[shown(reference)] = None
        image = next((each for each in builds if each.platform == self._platform), builds[0] if builds else None)
        return Contents(reference, image, self._pairing.recipe(self._workload, reference) if is_main else None, builds)

    def _builds(self, reference: str | None) -> "tuple[Image, ...]":
        """Return the image for a reference on each platform: one from --image, one that is pulled, or none."""
        given = self._images.given
        alike = [each for each in given if _short_name(each) == _short_name(reference or "")]
        if reference in given or len(alike) == 1:
            return given[reference if reference in given else alike[0]]
        if len(given) == 1 and reference == self._main_image(reference):
            return next(iter(given.values()))
        if not (self._images.pull and reference):
            return ()
        if is_known(reference) and not re.search("[<>$]", reference):
            beside = os.path.join(os.path.dirname(self._workload.source.path), reference)
            return self._images.open(beside if os.path.isfile(beside) else str(reference))
        why = "its name is a placeholder; give the image with --image"
        self._images.unchecked.append(Unchecked(f"the image `{shown(reference)}`", why, required=True))
        return ()

    def _main_image(self, reference: str | None) -> str | None:
        """Return the image in which a manifest's ranks run. For a script, return `reference`."""
        if not isinstance(self._workload, Manifest) or not self._workload.roles:
            return reference
        roles = self._workload.roles
        return (self._workload.workers or max(roles, key=lambda role: role.gpus != 0)).image


def _short_name(reference: str) -> str:
    """Return an image's name without its registry, directory, tag and extension."""
    return re.split(r"[:@.]", re.split(r"[/#]", reference.rstrip("/"))[-1])[0]

"""What the job files say about one point in a launch. It is the modelled counterpart of a LauncherEnv."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.data.runtime_provided import runtime_provided
from rankdoctor.jobfiles.workload import Mount, Recipe, Role
from rankdoctor.launch.request import JobRequest
from rankdoctor.shell.interpret.results import Environment

if TYPE_CHECKING:
    from rankdoctor.images.image import Image

_RUNTIME_DIRECTORIES = ("/run", "/var/run", "/dev", "/proc", "/sys")
"""The directories that a container runtime populates at start-up."""


class Contents(NamedTuple):
    """What is known of a container's image: the image itself, its Dockerfile, both or neither."""

    reference: str | None
    image: "Image | None" = None
    recipe: Recipe | None = None
    platforms: "tuple[Image, ...]" = ()
    """`image`, and its builds for the other platforms that are examined."""

    @property
    def env(self) -> Environment:
        if self.image and self.image.configured:
            return Environment(self.image.env, open=False)
        return Environment(self.recipe.env if self.recipe else {})


class ModelledEnv(NamedTuple):
    env: Environment
    cwd: str
    contents: Contents | None = None
    """The container's image. None outside a container."""
    mounts: tuple[Mount, ...] = ()
    role: Role | None = None
    """The pod that it is in."""
    request: JobRequest | None = None
    """The request of the Slurm job that it is in."""
    may_be_set: Mapping[str, str] = {}
    """Variables that are not in `env` but that a cluster may set, each with the condition under which it does."""

    @property
    def image(self) -> "Image | None":
        return self.contents.image if self.contents else None

    def is_supplied(self, path: str) -> bool:
        """Return whether the path is in a mount or contains one, so that the image does not show what is there."""
        targets = (each.target.rstrip("/") + "/" for each in self.mounts)
        path = path.rstrip("/") + "/"
        is_from_runtime = any(
            path.startswith(f"{each}/") for each in (*_RUNTIME_DIRECTORIES, *runtime_provided().driver.directories)
        )
        return is_from_runtime or any(path.startswith(target) or target.startswith(path) for target in targets)

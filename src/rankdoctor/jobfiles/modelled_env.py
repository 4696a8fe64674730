"""What the job files say of one place in a launch: the modelled twin of a LauncherEnv."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.data.runtime_provided import runtime_provided
from rankdoctor.jobfiles.workload import Mount, Recipe, Role
from rankdoctor.launch.request import JobRequest
from rankdoctor.shell.interpret.results import Environment

if TYPE_CHECKING:
    from rankdoctor.images.image import Image

_RUNTIME_DIRECTORIES = ("/run", "/var/run", "/dev", "/proc", "/sys")
"""What a container's runtime fills when it starts."""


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
    """None outside a container."""
    mounts: tuple[Mount, ...] = ()
    role: Role | None = None
    """The pod that it lies in."""
    request: JobRequest | None = None
    """That of the Slurm job which it lies in."""
    perhaps: Mapping[str, str] = {}
    """Variables that `env` lacks and that a cluster may set all the same, each with the condition."""

    @property
    def image(self) -> "Image | None":
        return self.contents.image if self.contents else None

    def is_supplied(self, path: str) -> bool:
        """Whether the path lies in a mount, or holds one, so that the image does not say what is there."""
        targets = (each.target.rstrip("/") + "/" for each in self.mounts)
        path = path.rstrip("/") + "/"
        is_filled = any(
            path.startswith(f"{each}/") for each in (*_RUNTIME_DIRECTORIES, *runtime_provided().driver.directories)
        )
        return is_filled or any(path.startswith(target) or target.startswith(path) for target in targets)

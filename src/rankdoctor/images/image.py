"""An image for one platform consists of its files and the settings with which a container starts."""

from dataclasses import dataclass, field

from rankdoctor.images.tree import ImageFiles

__all__ = ["Image", "ImageFiles"]


@dataclass(frozen=True)
class Image:
    name: str
    platform: str
    """This is a name such as `linux/arm64`, or empty if it is not known."""
    files: ImageFiles
    env: dict[str, str] = field(default_factory=dict)
    """A value that depends on running a script contains `model.launcher_env.UNKNOWN`."""
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    workdir: str = ""
    configured: bool = False
    """This is False if the image has only files, in which case the fields above mean nothing."""

"""One platform's image: its files, and how a container of it starts."""

from dataclasses import dataclass, field

from rankdoctor.images.tree import ImageFiles

__all__ = ["Image", "ImageFiles"]


@dataclass(frozen=True)
class Image:
    name: str
    platform: str
    """Such as `linux/arm64`; empty if nothing tells."""
    files: ImageFiles
    env: dict[str, str] = field(default_factory=dict)
    """A value that only running a script would give holds `_model.station.UNKNOWN`."""
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    workdir: str = ""
    configured: bool = False
    """False when the image has files alone, so that the fields above say nothing."""

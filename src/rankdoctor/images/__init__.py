"""Reads container images without a container engine and without root. Nothing in them is run or unpacked."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rankdoctor.images.errors import ImageError, NotKept
from rankdoctor.images.progress import Progress

if TYPE_CHECKING:
    from rankdoctor.images.image import Image

__all__ = ["ImageError", "NotKept", "Progress", "open_image"]

_TRANSPORTS = ("oci:", "oci-archive:", "docker-archive:")
_SUFFIXES = (".sqsh", ".sqfs", ".squashfs", ".sif", ".simg", ".tar", ".tar.gz", ".tgz", ".tar.zst")


def open_image(reference: str, platforms: Sequence[str] = (), progress: Progress = lambda *_: None) -> "list[Image]":
    """Return one `Image` for each of `platforms`, or for every platform of the image. Raises `ImageError`."""
    from rankdoctor.images import forms

    try:
        local = on_disk(reference)
        if local:
            return forms.open_local(reference, *local, platforms, progress)
        return forms.open_remote(reference, platforms, progress)
    except ImageError as error:
        raise ImageError(f"cannot read the image `{reference}`: {error}") from error
    except OSError as error:
        where = f"`{error.filename}`: " if error.filename not in (None, reference) else ""
        raise ImageError(f"cannot read the image `{reference}`: {where}{error.strerror or error}") from error


def on_disk(reference: str) -> tuple[str, str] | None:
    """Return the path and the tag of a local image, or None for an image in a registry."""
    if "://" in reference:
        return None
    has_transport = reference.startswith(_TRANSPORTS)
    text = os.path.expanduser(reference.partition(":")[2] if has_transport else reference)
    path, _, tag = text.partition(":")
    if os.path.exists(text):
        return text, ""
    # A directory named `pytorch` is not the image `pytorch:24.01`, unless it holds an image layout.
    if os.path.isfile(os.path.join(path, "oci-layout")) or os.path.isfile(os.path.join(path, "manifest.json")):
        return path, tag
    if has_transport or path.startswith(("/", ".")) or path.endswith(_SUFFIXES):
        return path, tag
    return None

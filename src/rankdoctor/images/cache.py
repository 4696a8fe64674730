"""Where what was read from images is stored."""

import os
import tempfile
from pathlib import Path
from typing import IO

from rankdoctor.images.errors import ImageError

_FORMAT = 1
"""Raise it when `pack` writes another layout, or `keep` makes other choices."""


def directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    path = Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "rankdoctor", f"images-{_FORMAT}")
    try:
        # Private images are in it.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImageError(f"the cache `{path}` cannot be made ({error.strerror}); set XDG_CACHE_HOME") from error
    return path


def scratch() -> IO[bytes]:
    """A file with no name. It is not in /tmp, which is often small or held in memory."""
    return tempfile.TemporaryFile(dir=directory())

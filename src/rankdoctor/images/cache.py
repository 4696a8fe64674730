"""The cache directory holds what has been read from images."""

import os
import tempfile
from pathlib import Path
from typing import IO

from rankdoctor.images.errors import ImageError

_FORMAT = 1
"""Increase this when `pack` writes another layout, or `keep` chooses other parts."""


def directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    path = Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "rankdoctor", f"images-{_FORMAT}")
    try:
        # It may hold private images.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImageError(f"the cache `{path}` cannot be created ({error.strerror}); set XDG_CACHE_HOME") from error
    return path


def scratch() -> IO[bytes]:
    """Open an anonymous temporary file in the cache. /tmp is avoided because it is often small or in memory."""
    return tempfile.TemporaryFile(dir=directory())

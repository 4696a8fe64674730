"""Lists the files next to a job file, and in the directories above it. Their contents are never read."""

import os

from rankdoctor.text.source import Source

_MOST_LEVELS = 4


def listing(source: Source, directory: str) -> list[str] | None:
    """List a directory, given relative to the job file's directory. Return None if it cannot be listed."""
    try:
        return os.listdir(os.path.join(os.path.dirname(source.path), directory) or ".")
    except (OSError, ValueError):
        return None


def likely_directories(source: Source) -> list[str]:
    """Return the directories that the job may be started from, relative to the job file's own, nearest first.

    A job file in a directory of its own is often started from further up, but not from above its repository.
    """
    directories = []
    for up in range(_MOST_LEVELS + 1):
        directories.append("../" * up)
        if os.path.exists(os.path.join(os.path.dirname(source.path), directories[-1], ".git")):
            break
    return directories

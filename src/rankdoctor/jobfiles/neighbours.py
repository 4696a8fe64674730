"""Lists the files next to a job file. Their contents are never read."""

import os

from rankdoctor.text.source import Source


def listing(source: Source, directory: str) -> list[str] | None:
    """List a directory, given relative to the job file's directory. Return None if it cannot be listed."""
    try:
        return os.listdir(os.path.join(os.path.dirname(source.path), directory) or ".")
    except (OSError, ValueError):
        return None

"""The names of the files that lie beside a job file. Nothing in them is read."""

import os

from rankdoctor.text.source import Source


def listing(source: Source, directory: str) -> list[str] | None:
    """What a directory holds, by its path from the job file's own; None if it is not there."""
    try:
        return os.listdir(os.path.join(os.path.dirname(source.path), directory) or ".")
    except (OSError, ValueError):
        return None

"""The names of the files that lie beside a job file. Nothing in them is read."""

import os

from rankdoctor.text.source import Source


def listing(source: Source, folder: str) -> list[str] | None:
    """What a folder holds, by its path from the job file's own; None if it is not there."""
    try:
        return os.listdir(os.path.join(os.path.dirname(source.path), folder) or ".")
    except (OSError, ValueError):
        return None

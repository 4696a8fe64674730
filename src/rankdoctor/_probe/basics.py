"""What every check reads on a live host."""

import glob
import os

from . import Json
from .room import room
from .subject import Subject, of_files


def facts(subject: Subject) -> Json:
    """Return the `Facts`, but for `python`, which comes from the analysis."""
    workdir = subject.request["workdir"]
    return dict(
        of_files(subject),
        room=room(subject.env, subject.cwd),
        workdir_missing=bool(workdir) and not os.path.isdir(workdir),
        gpus=len(glob.glob("/dev/nvidia[0-9]*")),
    )

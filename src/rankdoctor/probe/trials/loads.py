"""Makes one of the program's loads for real."""

from .. import Json, native
from ..python.trial import Trials
from ..subject import Subject


def load(subject: Subject, key: str) -> Json:
    """Return a `Trial` of the load `key`."""
    if subject.python:
        return Trials(subject.python, subject.env, subject.seconds, subject.request["deep"]).load(key)
    if subject.program.get("kind") == "native":
        return native.trial(subject.program["path"], subject.env, subject.cwd, subject.seconds)
    return {"outcome": "unknown", "action": key, "message": "there is no program to try"}

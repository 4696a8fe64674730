"""Tells whether an interpreted command is a launch."""

import re

from rankdoctor.launch.discovery import lacks_verb, starts_ranks
from rankdoctor.text.words import Argv, name_of

_WRAPPERS = ("sudo", "env", "time", "timeout", "nohup", "nice", "setsid", "stdbuf")
_HOUSEKEEPING = re.compile(r"-m (pip|venv|ensurepip|compileall|build)\b|(-V|--version|-h|--help)$|setup\.py\b")


def is_launch(words: Argv) -> bool:
    name = name_of(words[0])
    if name.endswith(".py"):
        return True
    if len(words) == 1 or not starts_ranks(name) or lacks_verb(name, words[1:]):
        return False
    if _HOUSEKEEPING.match(" ".join(words[1:3])):
        return False
    return name not in _WRAPPERS or any(
        is_launch(words[at:]) for at in range(1, min(len(words), 9)) if name_of(words[at]) not in _WRAPPERS
    )

"""Picks the launch lines out of the commands that a text runs."""

import re
from collections import Counter

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import Line
from rankdoctor.shell.outputs import Effect, effect_of
from rankdoctor.shell.replay import harmless
from rankdoctor.shell.replay.effects import MANAGERS
from rankdoctor.text.traced import is_known
from rankdoctor.text.words import Argv, name_of

MAX_VARIANTS = 4
"""The most variants that are kept of one line that runs repeatedly with different words."""


def may_be_program(words: Argv) -> bool:
    """Return whether the command may be the user's own program."""
    name = words[0]
    is_well_known = harmless.makes(name) or name in harmless.table().setup or name in harmless.table().substitutions
    return not is_well_known and bool(re.match(r"[\w./]", name))


def chosen(candidates: list[tuple[Line, bool]]) -> list[Line]:
    """Return the launches among these commands, plus the last command if it may be the user's program."""
    lines = [line for line, launches in candidates if launches]
    if candidates and not candidates[-1][1]:
        name = candidates[-1][0].words[0]
        if not lines or (("/" in name or not is_known(name)) and not name.endswith(".sh")):
            lines.append(candidates[-1][0])
    variants: Counter[object] = Counter()
    kept: dict[object, Line] = {}
    for line in lines:
        key = (line.span, *line.words)
        if key not in kept and variants[line.span] < MAX_VARIANTS:
            kept[key] = line
            variants[line.span] += line.span is not None
    return list(kept.values())


def sets_up(words: Argv) -> bool:
    """Return whether the command changes the shell's variables in ways that the text does not show."""
    name = name_of(words[0])
    if name in MANAGERS:
        return bool(re.fullmatch(harmless.table().setup[name], " ".join(words[1:]), re.S))
    return name in ("source", ".", "deactivate", "workon", "pyenv")


def effect(words: Argv) -> Effect:
    """Return what a command could create, apart from its redirections."""
    name = name_of(words[0])
    if name in harmless.table().setup and name not in ("conda", "mamba", "micromamba", "spack"):
        return Effect()
    if name in harmless.table().substitutions and not harmless.makes(name):
        return Effect()
    return effect_of([pattern(word) for word in words])


def pattern(word: str) -> str:
    """Return an expanded word as a pattern of paths."""
    return str(word).replace(UNKNOWN, "*")

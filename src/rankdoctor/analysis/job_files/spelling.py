"""Which of a launcher's options a mistyped word was meant to be, and which words are yet to be filled in."""

import re
from difflib import get_close_matches

from rankdoctor.launch.grammar import Grammar, Option

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_PLACEHOLDER = re.compile(
    r"(?i:fix.?me|todo|change|your)|<.*>|\{.*\}|\[[a-zA-Z].*\]|@\w+@|%\(|%\w+%|^%[sd]$|__\w+__|^(?:[x?.]+:?)+$|[a-z]:[A-Z_]+$"
)


def is_placeholder(value: str, option: Option) -> bool:
    """Return whether an option's value is left for a person or a program to fill in."""
    # The events for mail are written in capitals, so only a longer name is a placeholder there.
    capitals = r"[A-Z]+_[A-Z_]+" if option.type == "slurm-mail" else r"[A-Z_][A-Z_:-]*"
    return bool(_PLACEHOLDER.search(value) or re.fullmatch(capitals, value))


def is_typographic(word: str) -> bool:
    return any(each in DASHES for each in word)


def strip_dashes(word: str) -> str:
    """Return the word without its leading dashes of any kind, and with plain dashes inside."""
    return str(word).lstrip(f"-{DASHES}").translate(dict.fromkeys(map(ord, DASHES), "-"))


def with_correct_dashes(table: Grammar, word: str) -> str | None:
    """Return the option that differs from the word only in its dashes."""
    bare = strip_dashes(word)
    names = (name for each in table.options if bare in each.names for name in each.names.split())
    right = next((name for name in names if name.lstrip("-") == bare), None)
    return right if right != word else None


def closest_option(table: Grammar, word: str) -> str | None:
    """Return the option whose name is closest to the word, if one is close enough."""
    names = [name for name in _names(table) if len(name) > 3]
    exact = next((name for name in names if name.replace("_", "-") == word.replace("_", "-").lower()), None)
    return exact or next(iter(get_close_matches(str(word), names, 1, 0.88)), None)


def _names(table: Grammar) -> list[str]:
    return [name for option in table.options for name in option.names.split()]

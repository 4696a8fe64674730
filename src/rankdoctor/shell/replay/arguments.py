"""Masks the positional parameters that a replay does not need. `ps` shows a replay's arguments to all users."""

import re
from collections.abc import Collection

from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.arguments import is_harmless, is_ordinary, masked_argument
from rankdoctor.redact.detect.credentials import holds_secret
from rankdoctor.text.words import may_be_password

_READS_ALL = re.compile(r"\$\{?#?[@*]|\$\{!|getopts|\bfor \w+;|BASH_ARGV|\$argv")
_READS_ONE = re.compile(r"\$(\d)|\$\{#?(\d+)")
# The subshell that replaces `xargs` has positional parameters of its own.
_OWN_PARAMETERS = re.compile(r"""\( unset IFS; set -f; set -- .*?"\$\*" \)""")
_SHIFT = re.compile(r"\bshift\b(?: +([^\s;&|]+))?")
# Such an assignment only copies an argument: `NAME=$1`, `NAME="${1:-default}"`.
_COPY = re.compile(r"""(?<![^\s;])(\w+)=("?)\$(?:(\d)|\{(\d+)(?::?[-?][^$`{}]*)?\})\2(?![^\s;])""")


def without_needless_arguments(arguments: list[str], set_up: str, own: str, variables: Collection[str]) -> list[str]:
    """Mask the arguments that nothing reads, those that become credentials, and likely passwords that are only passed.

    `set_up` is the replayed text with the launchers' words, and `variables` are those that it reads. `own` holds the
    words that follow a Python script on the launch line.
    """
    set_up = _OWN_PARAMETERS.sub("", set_up)
    shifts = [count or "1" for count in _SHIFT.findall(set_up)]
    may_repeat = re.search(r"\b(while|for)\b|\(\) \{", set_up)
    if shifts and (may_repeat or not all(count.isdecimal() for count in shifts)):
        return arguments
    shifted = sum(map(int, shifts))
    needed = _positions_read(_COPY.sub("", set_up), len(arguments), shifted)
    passed = _positions_read(own, len(arguments), shifted)
    copies = [(found[1], int(found[3] or found[4])) for found in _COPY.finditer(set_up)]
    kept = []
    for position, word in enumerate(arguments, 1):
        names = [name for name, number in copies if number <= position <= number + shifted]
        if not shifts and any(holds_secret(name, word) for name in names):
            kept.append(MASK)
        elif position in needed or any(name in variables or not may_be_password(name, word) for name in names):
            kept.append(word)
        else:
            kept.append(masked_argument(word, is_ordinary if position in passed else is_harmless))
    return kept


def _positions_read(text: str, count: int, shifted: int) -> set[int]:
    """Return the positions of the arguments that shell text may read, if up to `shifted` of them are shifted away."""
    if _READS_ALL.search(text):
        return set(range(1, count + 1))
    numbers = {int(short or long) for short, long in _READS_ONE.findall(text)} - {0}
    return {number + offset for number in numbers for offset in range(min(shifted, count) + 1)}

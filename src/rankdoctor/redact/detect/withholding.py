"""Keeps text that may hold a credential out of a replay, which travels in arguments that `ps` shows to all users."""

import re

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.redact.detect.arguments import unusual_tokens

_LONG_VALUE = 256
_READ = re.compile(r"\$\{?#?(\w+)|\(\(([^()]*)\)\)|\bprintenv +(\w+)")
_READS_ANY = re.compile(r"\$\{!\w+[}:-]|\bprintenv *[|)`]")
_PIECE = re.compile(r"(?s)\\.|`[^`]*`|\$[({]|\$\w+|[(){}]|(?P<literal>\w[\w./@:+-]*)")
_PLACEHOLDER = re.compile(r"__rd(\d+)__")


def variables_read(text: str) -> set[str]:
    """List the variables that shell text reads by name."""
    return {name for groups in _READ.findall(text) for name in re.findall(r"\w+", " ".join(groups))}


def may_read_any_variable(text: str) -> bool:
    """Tell whether shell text reads variables without naming them, as `${!NAME}` does."""
    return _READS_ANY.search(text) is not None


def reads_arguments(text: str) -> bool:
    """Tell whether replayed text may read its positional parameters."""
    return re.search(r"\$\{?!?[\d@*]|getopts|\bfor \w+;|__rd_source", text) is not None


def padded(marker: str, value: str) -> str:
    """Pad a marker to the length of a long value that it replaces. Some launchers fail only on a large environment."""
    return marker.ljust(len(value), "_") if len(value) >= _LONG_VALUE else marker


def without_passwords(text: str) -> str:
    """Replace whatever looks like a password in shell words with UNKNOWN.

    Text that contains a command substitution is left as it is, and so are the names of variables.
    """
    if re.search(r"\$\(|`", text):
        return text
    for token in reversed(list(unusual_tokens(text))):
        if not text[: token.start()].endswith(("$", "${", "\\")):
            text = text[: token.start()] + padded(UNKNOWN, token[0]) + text[token.end() :]
    return text


def xargs_by_builtins(arguments: str) -> str:
    """Return shell text that prints what `xargs` with no command would.

    The real `xargs` passes all its input to `/bin/echo` as arguments, where `ps` shows it.
    """
    cleaned = r"tr '\0' ' '" if "0" in arguments else r"tr -d '\42\47'"
    return rf"""( unset IFS; set -f; set -- $({cleaned}); printf '%s\n' "$*" )"""


class Placeholders:
    """Swaps the literal parts of quoted text for placeholders while a shell expands it, and puts them back."""

    def __init__(self) -> None:
        self._literals: list[str] = []

    def hide(self, word: str) -> str:
        """Hide the literal parts of a shell word, if it is quoted text with blanks in it, such as a `-c` argument."""
        if not re.fullmatch(r"""(?s)(--wrap=)?["'].*\s.*["']""", word):
            return word
        if word.count("(") != word.count(")") or word.count("{") != word.count("}"):
            return word  # Counting would not find the end of a substitution.
        depth = 0

        def hidden(piece: re.Match[str]) -> str:
            nonlocal depth
            if piece[0] in ("$(", "${") or (depth and piece[0] in ("(", "{")):
                depth += 1
            elif depth and piece[0] in (")", "}"):
                depth -= 1
            elif piece["literal"] and not depth:
                self._literals.append(piece[0])
                return f"__rd{len(self._literals) - 1}__"
            return piece[0]

        return _PIECE.sub(hidden, word)

    def restore(self, field: str) -> str:
        """Put the literal parts back into what the shell made of such a word."""
        known = {str(number): literal for number, literal in enumerate(self._literals)}
        return _PLACEHOLDER.sub(lambda found: known.get(found[1], found[0]), field)

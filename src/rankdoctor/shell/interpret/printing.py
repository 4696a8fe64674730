"""The output of the few commands whose output follows from their arguments."""

import posixpath
import re

from rankdoctor.shell.interpret.arithmetic import apply, exact
from rankdoctor.shell.interpret.patterns import MAX_SEQUENCE
from rankdoctor.text.traced import Traced, is_known, joined
from rankdoctor.text.words import Argv

NAMES = ("echo", "printf", "cat", "pwd", "cd", "dirname", "basename", "seq", "expr")

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")


def printed(words: Argv, stdin: str | None, cwd: str) -> str | None:
    """Return what the command prints, or None if that is unknown."""
    name, *rest = words
    if name == "echo":
        flags = rest.pop(0) if rest and re.fullmatch("-[neE]+", rest[0]) else ""
        text = joined(rest, " ")
        if "e" in flags and "\\" in text:
            return None
        return text + ("" if "n" in flags else "\n")
    if name == "printf":
        return _formatted(Traced(rest[0]), rest[1:]) if rest else None
    if not rest:
        return {"cat": stdin, "pwd": Traced(cwd) + "\n"}.get(name)
    if not all(map(is_known, rest)):
        return None
    if name in ("dirname", "basename") and len(rest) == 1 and re.fullmatch(r"[^-].*[^/]", rest[0]):
        directory, file = posixpath.split(str(rest[0]))
        return f"{file if name == 'basename' else directory or '.'}\n"
    if name == "seq" and len(rest) < 3 and all(map(_INTEGER.fullmatch, rest)):
        numbers = range(int(rest[0]) if rest[1:] else 1, int(rest[-1]) + 1)
        return "".join(f"{each}\n" for each in numbers) if len(numbers) <= MAX_SEQUENCE else None
    if name == "expr" and len(rest) == 3 and rest[1] in tuple("+-*/%") and all(map(_INTEGER.fullmatch, rest[::2])):
        left, right = map(int, rest[::2])
        result = exact(apply(rest[1], (left, left), (right, right)))
        return None if result is None else f"{result}\n"
    return None


def _formatted(form: Traced, values: Argv) -> str | None:
    """Evaluate `printf`, if its format has only `%s` and newlines."""
    if re.search(r"%(?!s)|\\(?!n)|^-", form) or not is_known(form):
        return None
    texts = [joined(each.split("\\n"), "\n") for each in form.split("%s")]
    pieces: list[str] = []
    while not pieces or (values and len(texts) > 1):
        pieces.append(texts[0])
        for text in texts[1:]:
            pieces += [values.pop(0) if values else "", text]
    return joined(pieces)

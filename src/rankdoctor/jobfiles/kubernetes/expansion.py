"""Expands `$(VAR)` as the kubelet does (third_party/forked/golang/expansion), and makes placeholders unknown."""

import re
from collections.abc import Mapping, Sequence

from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.shapes import Reference
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import Traced, joined, standing_for
from rankdoctor.text.words import name_of

SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh"})
NEVER_PLACEHOLDERS = frozenset({"PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "HOME"})
"""These are never placeholders, since nobody wants the submitting machine's values of them in a pod."""

_LONGEST = 128 * 1024
"""Linux rejects a longer argument or variable, and `$(A)$(A)` can double a value with each entry."""
_LONGEST_TRACED = 1024
_TEMPLATED = r"\{\{[^{}\n]{1,200}\}\}"
_PLACEHOLDER = r"\$\{(?P<braced>[A-Za-z_]\w*)[^{}\n]{0,200}\}|\$(?P<bare>[A-Za-z_]\w*)|" + _TEMPLATED
PLACEHOLDER = re.compile(_PLACEHOLDER)
_BY_KUBELET = r"\$\$|\$\((?P<name>[^)]{0,4096})\)"
_IN_SHELL = re.compile(f"{_BY_KUBELET}|{_TEMPLATED}")
_ELSEWHERE = re.compile(f"{_BY_KUBELET}|{_PLACEHOLDER}")
_SERVICE_VARIABLE = re.compile(r"\w+_(?:SERVICE_(?:HOST|PORT\w*)|PORT_\d+_(?:TCP|UDP)\w*)|KUBERNETES_PORT")
_VARIABLE = re.compile(r"[A-Za-z_]\w*")


def filled(text: Traced) -> Traced:
    """Replace each placeholder in the text with UNKNOWN."""
    parts, at = [], 0
    for found in PLACEHOLDER.finditer(text):
        parts += [text.cut(at, found.start()), standing_for(UNKNOWN, text.cut(*found.span()))]
        at = found.end()
    return joined([*parts, text.cut(at)]) if parts else text


def expanded(
    node: Node, known: Mapping[str, str], is_open: bool, variable: str | None = None, in_shell: bool = False
) -> tuple[Traced, list[Reference]]:
    """Return a value or word as the container gets it, and the references in it that are not expanded.

    `is_open` means that there may be more variables than those in `known`.
    """
    text, at, length = node.text, 0, 0
    if "$" not in text and "{{" not in text:
        return text, []
    parts: list[str] = []
    unexpanded: list[Reference] = []
    for found in (_IN_SHELL if in_shell else _ELSEWHERE).finditer(text):
        whole, name = text.cut(*found.span()), found["name"]
        value: str = whole
        if whole == "$$":
            value, name = standing_for("$", whole), ""
        elif whole.startswith("{{"):
            value = standing_for(UNKNOWN, whole)
        elif name is None:
            name = found["braced"] or found["bare"]
            if not (name in NEVER_PLACEHOLDERS or (name and name == variable and whole != text)):
                value = standing_for(UNKNOWN, whole)
        elif name in known:
            value, name = known[name], None
            value = value if len(value) <= _LONGEST_TRACED else standing_for(value, whole)
        elif not _VARIABLE.fullmatch(name):
            name = None
        elif _SERVICE_VARIABLE.fullmatch(name) or (is_open and name.isupper() and name not in NEVER_PLACEHOLDERS):
            value, name = standing_for(UNKNOWN, whole), None
        if name is not None:
            unexpanded.append(Reference(whole, name, node, variable, in_shell, kept=value != UNKNOWN))
        parts += [text.cut(at, found.start()), value]
        at, length = found.end(), length + len(value)
        if length > _LONGEST:
            return standing_for(UNKNOWN, text), unexpanded
    return joined([*parts, text.cut(at)]) if parts else text, unexpanded


def shell_text(words: Sequence[str], after_entrypoint: bool = False) -> int | None:
    """Return the index of the word that a shell gets as its `-c` text, or None.

    `after_entrypoint` means that the image's ENTRYPOINT may be that shell.
    """
    in_options, has_c = after_entrypoint, after_entrypoint and bool(words) and " " in words[0].strip()
    for index, word in enumerate(words):
        if in_options and re.fullmatch(r"[-+][-a-zA-Z]+", word):
            has_c = has_c or (not word.startswith("--") and "c" in word)
        elif in_options and index and re.fullmatch(r"[-+][a-z]*[oO]", words[index - 1]):
            continue
        elif has_c:
            return index
        else:
            in_options = name_of(word) in SHELLS
    return None

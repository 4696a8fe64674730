"""`$(VAR)` as the kubelet expands it (third_party/forked/golang/expansion), and placeholders as unknown values."""

import re
from collections.abc import Mapping, Sequence

from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.shapes import Reference
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import Traced, joined, standing_for
from rankdoctor.text.words import name_of

SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh"})
NEVER_PLACEHOLDERS = frozenset({"PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "HOME"})
"""Nobody means the submitting machine's values of these."""

_LONGEST = 128 * 1024
"""Linux starts no program with a longer argument or variable, and `$(A)$(A)` doubles a value with each entry."""
_LONGEST_TRACED = 1024
_PLACEHOLDER = r"\$\{(?P<braced>[A-Za-z_]\w*)[^{}\n]{0,200}\}|\$(?P<bare>[A-Za-z_]\w*)|\{\{[^{}\n]{1,200}\}\}"
PLACEHOLDER = re.compile(_PLACEHOLDER)
_BY_KUBELET = r"\$\$|\$\((?P<name>[^)]{0,4096})\)"
_IN_SHELL = re.compile(_BY_KUBELET)
_ELSEWHERE = re.compile(f"{_BY_KUBELET}|{_PLACEHOLDER}")
_OF_SERVICES = re.compile(r"\w+_(?:SERVICE_(?:HOST|PORT\w*)|PORT_\d+_(?:TCP|UDP)\w*)|KUBERNETES_PORT")
_VARIABLE = re.compile(r"[A-Za-z_]\w*")


def filled(text: Traced) -> Traced:
    """With UNKNOWN for each placeholder."""
    parts, at = [], 0
    for found in PLACEHOLDER.finditer(text):
        parts += [text.cut(at, found.start()), standing_for(UNKNOWN, text.cut(*found.span()))]
        at = found.end()
    return joined([*parts, text.cut(at)]) if parts else text


def expanded(
    node: Node, known: Mapping[str, str], is_open: bool, variable: str | None = None, in_shell: bool = False
) -> tuple[Traced, list[Reference]]:
    """A value or a word as the container gets it. `is_open`: there may be more variables than those `known`."""
    text, at, length = node.text, 0, 0
    if "$" not in text and "{{" not in text:
        return text, []
    parts: list[str] = []
    left: list[Reference] = []
    for found in (_IN_SHELL if in_shell else _ELSEWHERE).finditer(text):
        whole, name = text.cut(*found.span()), found["name"]
        value: str = whole
        if whole == "$$":
            value, name = standing_for("$", whole), ""
        elif name is None:
            name = found["braced"] or found["bare"]
            if not (name in NEVER_PLACEHOLDERS or (name and name == variable and whole != text)):
                value = standing_for(UNKNOWN, whole)
        elif name in known:
            value, name = known[name], None
            value = value if len(value) <= _LONGEST_TRACED else standing_for(value, whole)
        elif not _VARIABLE.fullmatch(name):
            name = None
        elif _OF_SERVICES.fullmatch(name) or (is_open and name.isupper() and name not in NEVER_PLACEHOLDERS):
            value, name = standing_for(UNKNOWN, whole), None
        if name is not None:
            left.append(Reference(whole, name, node, variable, in_shell, kept=value != UNKNOWN))
        parts += [text.cut(at, found.start()), value]
        at, length = found.end(), length + len(value)
        if length > _LONGEST:
            return standing_for(UNKNOWN, text), left
    return joined([*parts, text.cut(at)]) if parts else text, left


def shell_text(words: Sequence[str], after_entrypoint: bool = False) -> int | None:
    """Which word a shell gets as its `-c` text. `after_entrypoint`: the image's ENTRYPOINT may be that shell."""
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

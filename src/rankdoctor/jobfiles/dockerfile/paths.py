"""The paths that a Dockerfile's instructions name."""

import posixpath
import re
from collections.abc import Iterator
from itertools import takewhile

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import Traced, is_known, joined, standing_for

LOADER_FILE = re.compile(r"/etc/ld\.so\.conf(?:\.d/[^\s\"'/]+\.conf)?")

_PATH = re.compile(r"""://\S+|(?:^|(?<=[\s"'=:,(<>\[])|(?<=\s-[ILBC])|(?<=\\n))(/[^\s"'=:,;&|()<>\[\]\\`]+)""")
_UNEXPANDED = re.compile(r"\$\([^()]*\)|\$\{[^{}]*\}|\$\w+|`[^`]*`")
_COMMAND = re.compile(r"(?:(?!&&|\|\|)[^;\n]|(?<=\\)\n)+")
_WRITTEN_TO = re.compile(rf"(>>|>|\btee +(?:-a|--append)|\btee)\s*[\"']?({LOADER_FILE.pattern})(?![\w./])")
_CLONED = re.compile(r"(?:\w+://|git@)\S+/([\w.-]+?)(?:\.git)?/?")


def absolute(text: Traced) -> list[str]:
    """Return the absolute paths in the text. Any part that a shell has yet to expand is UNKNOWN."""
    parts, at = [], 0
    for found in _UNEXPANDED.finditer(text):
        parts += [text.cut(at, found.start()), standing_for(UNKNOWN, text.cut(*found.span()))]
        at = found.end()
    text = joined([*parts, text.cut(at)]) if parts else text
    return [resolved(text.cut(*found.span(1)), "/") for found in _PATH.finditer(text) if found[1]]


def resolved(path: str, directory: str) -> str:
    """Resolve a path against a directory. A relative path starts with UNKNOWN if the directory does."""
    whole = path if path.startswith(("/", UNKNOWN)) else f"{directory.rstrip('/')}/{path}"
    normal = posixpath.normpath(whole)
    return path[: len(normal)] if path.startswith(normal) else standing_for(normal, path)


def in_shell_text(text: Traced, directory: str) -> Iterator[str]:
    """Yield the absolute paths in shell text, and the relative ones whose directory is known."""
    yield from absolute(text)
    for command in _commands(text):
        name, *words = [word.strip("\"'()") for word in command.split()] or [""]
        operands = [word for word in words if not word.startswith("-")]
        if name in ("cd", "pushd", "popd"):
            is_literal = len(operands) == 1 and not re.search(r"[$`~*]", operands[0])
            directory = resolved(operands[0], directory) if is_literal else UNKNOWN
            found = [directory]
        elif name == "git" and operands[:1] == ["clone"] and (cloned := _CLONED.fullmatch(operands[-1])):
            found = [resolved(operands[-1][slice(*cloned.span(1))], directory)]
        else:
            is_mkdir = name == "mkdir"
            named = operands[-1:] if name == "git" and operands[:1] == ["clone"] else []
            named += [word for word in (name, *operands) if word.startswith("./") or (is_mkdir and word != name)]
            found = [resolved(word, directory) for word in named if re.fullmatch(r"[\w.][\w./+-]*", word)]
        yield from (path for path in found if path.startswith("/"))


def note_loader_files(text: Traced, files: dict[str, list[str]]) -> None:
    """Update `files` with what the shell text writes to, or removes from, the loader's configuration."""
    if "ld.so.conf" not in text:
        return
    for command in _commands(text):
        if command.split()[:1] == ["rm"]:
            for path in absolute(command):
                files.pop(path, None)
        elif written_to := _WRITTEN_TO.search(command):
            content = command
            if "<<" in command:
                below = text.partition(command)[2].split("\n")[1:]
                content = joined(takewhile(lambda line: line.strip()[:1] in ("/", "#", ""), below), "\n")
            kept = files.get(written_to[2], []) if written_to[1] not in (">", "tee") else []
            files[written_to[2]] = kept + directories_in(content)


def directories_in(content: Traced) -> list[str]:
    return [path for path in absolute(content) if is_known(path) and not path.startswith(("/etc/ld.so.", "/dev/"))]


def _commands(text: Traced) -> Iterator[Traced]:
    return (text.cut(*found.span()).strip(" \t\r&|") for found in _COMMAND.finditer(text))

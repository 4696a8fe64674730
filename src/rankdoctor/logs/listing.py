"""Lists the files below a directory, and tells from a file's name whether it can be a log."""

import os
import re
from collections import deque

_COMPRESSED = r"(?:\.(?:gz|zst|xz|bz2))?"
_NOT_LOGS = re.compile(
    r"(?:\.(?:py[cix]?|ipynb|sh|sbatch|slurm|ya?ml|toml|md|rst|html|c|cc|cpp|cu|h|hpp|js|pt|pth|ckpt|safetensors|np[yz]"
    rf"|so|whl|jar)|(?<!error)\.json){_COMPRESSED}$"
)
_LOGS = re.compile(rf"(?:(?:(?<!/a)\.|std)out|(?:\.|std)err|\.log|\.[eo]\d+)(?:\.\d+|\.txt)?{_COMPRESSED}$")
_NO_LOGS_BELOW = {".git", ".cache", ".ipynb_checkpoints", "__MACOSX", "site-packages"}


def is_named_like_a_log(path: str) -> bool:
    return _LOGS.search(path) is not None


def is_code_or_data(path: str) -> bool:
    """Return whether the file's name says that it is not a log."""
    return _NOT_LOGS.search(path) is not None


def is_passed_over(relative_path: str) -> bool:
    """Return whether a file below a directory belongs to some tool. A hidden one does, unless named like a log."""
    *directories, name = (part for part in f"_/{relative_path}".split("/") if part not in ("", ".", ".."))
    if name.startswith("._") or not _NO_LOGS_BELOW.isdisjoint(directories):
        return True
    return any(part.startswith(".") for part in (*directories, name)) and not is_named_like_a_log(name)


def reading_order(path: str) -> tuple[list[str], str]:
    """Return a sort key that puts a directory's files before those of its subdirectories."""
    *directories, name = path.split("/")
    return directories, name


def files_under(top: str) -> list[str]:
    """Return the files below a directory, and the directories that cannot be listed.

    Symbolic links are followed, except to a directory above. A file with several names is listed once, under its own
    name if that is below the directory.
    """
    found: list[str] = []
    seen: set[str] = set()
    real_top = os.path.realpath(top)
    directories, links = deque([(top, real_top)]), deque[str]()

    def add(path: str, real_path: str, is_directory: bool) -> None:
        if real_path in seen:
            return
        if is_directory:
            seen.add(real_path)
            if os.path.basename(path) not in _NO_LOGS_BELOW:
                directories.append((path, real_path))
        elif not is_passed_over(path[len(top) :]):
            seen.add(real_path)
            found.append(path)

    while directories or links:
        if not directories:
            link = links.popleft()
            target = os.path.realpath(link)
            if os.path.commonpath([target, real_top]) != target:
                add(link, target, os.path.isdir(link))
            continue
        directory, real_directory = directories.popleft()
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError:
            found.append(directory)
            continue
        for entry in entries:
            if entry.is_symlink():
                links.append(entry.path)
            else:
                add(entry.path, os.path.join(real_directory, entry.name), entry.is_dir())
    return sorted(found, key=reading_order)

"""Reads the state of each entry in a rank's search paths."""

import os
import re
from typing import List

from .. import Env, Json
from ..context import Context
from ..files import HOST, FileSystem

_SEPARATORS = {"LD_LIBRARY_PATH": "[:;]", "PATH": ":", "PYTHONPATH": ":"}
# The loader expands these itself.
_TOKEN = re.compile(r"\$\{?(ORIGIN|LIB|PLATFORM)\b")


def entries(env: Env, cwd: str, fs: FileSystem = HOST) -> List[Json]:
    """Return an `Entry` for each search path entry that is not a plain directory."""
    found = []
    for variable, separator in _SEPARATORS.items():
        for text in re.split(separator, env.get(variable, "")):
            path = os.path.join(cwd, text)
            if not text or fs.is_unknown(path) or (variable == "LD_LIBRARY_PATH" and _TOKEN.search(text)):
                continue
            entry: Json = {"variable": variable, "text": text, "state": "absent"}
            if fs.isdir(path):
                if variable != "LD_LIBRARY_PATH" or not is_stubs(path, fs):
                    continue
                entry.update(state="stubs", holds=sorted(n for n in _names(path, fs) if re.search(r"\.so\.\d", n)))
            elif fs.exists(path):
                entry["state"] = "file"
            meant = expanded(text, env).rstrip("\r")
            if meant != text and all(fs.isdir(os.path.join(cwd, part)) for part in meant.split(":")):
                entry["meant"] = meant
            found.append(entry)
    return found


def expanded(text: str, env: Env) -> str:
    """Expand `~` and plain variables as a shell would. An unset variable is left as it is."""
    text = re.sub(r"(^|:)~(?=/|:|$)", lambda found: found.group(1) + env.get("HOME", "~"), text)
    return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda found: env.get(found.group(1) or found.group(2), found.group(0)), text)


def is_stubs(directory: str, fs: FileSystem) -> bool:
    """Return whether the directory holds CUDA's link-time stubs of the driver's libraries."""
    return os.path.basename(fs.realpath(directory)) == "stubs"


def listing(context: Context, directories: List[str]) -> Json:
    """Return the file names in each directory that exists."""
    return {
        directory: sorted(_names(directory, context.fs))[:4000]
        for directory in directories
        if context.fs.isdir(directory)
    }


def _names(directory: str, fs: FileSystem) -> List[str]:
    try:
        return fs.listdir(directory)
    except OSError:
        return []

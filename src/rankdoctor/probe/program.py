"""Finds the file that a rank would run, and the Python command line behind it."""

import os
from typing import List, Optional, Sequence, Tuple

from . import Env
from .context import Context
from .files import HOST, FileSystem
from .python.command import interpreter_of, is_python

_DEFAULT_PATH = "/bin:/usr/bin"


def find(word: str, env: Env, cwd: str, also_in: Sequence[str] = (), fs: FileSystem = HOST) -> Optional[str]:
    """Return the file that `execvp` would run, or else one that it would reject for lack of permission."""
    if "/" in word:
        candidates = [os.path.join(cwd, word)]
    else:
        directories = [*env.get("PATH", "" if also_in else _DEFAULT_PATH).split(":"), *also_in]
        candidates = [os.path.join(cwd, directory, word) for directory in directories]
    files = [path.replace("/./", "/") for path in candidates if fs.isfile(path) or fs.is_unknown(path)]
    return next(
        (path for path in files if fs.allows(path, os.X_OK) or fs.is_unknown(path)), files[0] if files else None
    )


def python_command(context: Context) -> Optional[Tuple[str, List[str]]]:
    """Return the interpreter's path and its arguments, if the program is Python or a Python script."""
    path = _runnable(context, context.words[0], context.request["also_in"]) if context.words else None
    if path is None:
        return None
    arguments = context.words[1:]
    if is_python(path, context.fs):
        return path, arguments
    shebang = interpreter_of(path, context.env, context.cwd, context.fs)
    interpreter = _runnable(context, shebang[0]) if shebang else None
    if not shebang or not interpreter or not is_python(interpreter, context.fs):
        return None
    return interpreter, arguments if context.request["runner"] else [*shebang[1:], path, *arguments]


def _runnable(context: Context, word: str, also_in: Sequence[str] = ()) -> Optional[str]:
    path = find(word, context.env, context.cwd, also_in, context.fs)
    return path if path and not context.fs.is_unknown(path) and context.fs.allows(path, os.X_OK) else None

"""Finds the lines of shell start-up files that set a variable, and what keeps a job's shell from reaching them.

The files are read line by line and never run. The same approach works for bash, zsh and tcsh.
"""

import contextlib
import glob
import os
import pwd
import re
from typing import Iterator, List, Optional, Set, Tuple

from .. import Env, Json
from ..context import Context
from ..files import FileSystem
from ..secrets import is_secret
from .search_paths import expanded

MAX_SIZE = 1 << 20

# For each shell: its files, and the kind of shell that reads each. "" includes a command run over ssh.
_FILES = {
    "bash": [
        ("~/.bashrc", ""), ("~/.bash_profile", "login"), ("~/.bash_login", "login"), ("~/.profile", "login"),
        ("/etc/bash.bashrc", ""), ("/etc/profile", "login"), ("/etc/profile.d/*.sh", "login"),
    ],
    "zsh": [
        ("~/.zshenv", ""), ("~/.zshrc", "interactive"), ("~/.zprofile", "login"), ("~/.zlogin", "login"),
        ("/etc/zsh/zshrc", "interactive"), ("/etc/zsh/zprofile", "login"), ("/etc/zshrc", "interactive"),
    ],
    "csh": [
        ("~/.tcshrc", ""), ("~/.cshrc", ""), ("~/.login", "login"), ("/etc/csh.cshrc", ""),
        ("/etc/csh.login", "login"),
    ],
}  # fmt: skip
_SETTING = re.compile(
    r"(?:^|[;&|{)]|\bthen\b)\s*(?:(?:export\s+|(?:declare|typeset)\s+-\w+\s+)?(\w+)\+?=|setenv\s+(\w+)\s+)"
    r"""((?:"[^"]*"|'[^']*'|[^\s;&|])*)"""
)
_SOURCE = re.compile(r"""(?:^|[;&|{)]|\bthen\b)\s*(?:source|\.)\s+["']?([^\s;&|"']+)""")
_INTERACTIVE = re.compile(r"\$\{?-|\bPS1\b|\$\{?\?prompt|-o\s+interactive|\btty\s+-s|\[\s+(!\s+)?-t\s+[01]")
_NEGATED = re.compile(r"!|-z\s|==\s*0")
_OPENS = re.compile(r"^(if\b(?!.*\bfi$)(?!\s*\(.*\)\s*(?!then)\w)|case\b(?!.*\besac$))")
_LEAVES = re.compile(r"\b(return|exit|goto)\b")


def settings(context: Context) -> List[Json]:
    """Return a `Setting` for each line that sets a variable in the start-up files of the user's shell."""
    env, fs, shells = dict(context.env), context.fs, set()
    if fs.live:
        with contextlib.suppress(KeyError):
            account = pwd.getpwnam(env["SUDO_USER"]) if "SUDO_USER" in env else pwd.getpwuid(os.getuid())
            if "SUDO_USER" in env or "HOME" not in env:
                env.update(HOME=account.pw_dir, SHELL=account.pw_shell)
            shells.add(account.pw_shell)
    shells.add(env.get("SHELL", ""))
    families = {"zsh" if each.endswith("zsh") else "csh" if each.endswith("csh") else "bash" for each in shells if each}
    found: List[Json] = []
    seen: Set[str] = set()
    for family in sorted(families or ["bash"]):
        for pattern, read_by in _FILES[family]:
            for path in fs.glob(expanded(pattern, {"HOME": glob.escape(env.get("HOME", fs.home()))})):
                found += [dict(each, read_by=read_by) for each in _read(fs, path, env, None, seen)]
    return found


def _read(fs: FileSystem, path: str, env: Env, guard: Optional[Json], seen: Set[str]) -> Iterator[Json]:
    if path in seen or len(seen) > 200 or not fs.isfile(path):
        return
    seen.add(path)
    try:
        with fs.open(path) as file:
            lines = os.fsdecode(file.read(MAX_SIZE)).split("\n")
    except OSError:
        return
    # This holds the open `if` and `case` blocks: the place of each that tests for an interactive shell, and whether the
    # test is negated.
    blocks: List[Tuple[Optional[Json], bool]] = []
    for number, text in enumerate((line.strip() for line in lines), 1):
        if not text or text.startswith("#"):
            continue
        place = {"path": path, "line": number, "text": text[:200]}
        tests = bool(_INTERACTIVE.search(text))
        if _OPENS.match(text):
            blocks.append((place if tests else None, bool(_NEGATED.search(text))))
        elif re.match(r"(fi|esac|endif)\b", text):
            blocks = blocks[:-1]
        elif text.startswith("else") and blocks:
            blocks[-1] = (blocks[-1][0], not blocks[-1][1])
        if guard is None and _LEAVES.search(text) and (tests or any(test for test, _ in blocks)):
            guard = {"place": place, "returns": True}
            continue
        inside = next((test for test, negated in blocks if test and not negated), None)
        reason = guard or ({"place": inside, "returns": False} if inside else None)
        for sh_name, csh_name, value in _SETTING.findall(text):
            name = sh_name or csh_name
            if not is_secret(name):
                # The variable's earlier value is left out, so that the value shows what this line adds.
                value = re.sub(r"\$\{%s:?\+(?:[^{}]|\{\w+\})*\}|\$\{%s(:?-)?\}|\$%s\b" % (name, name, name), ":", value)
                value = expanded(re.sub("[\"']", "", value), env).strip(":")
                if not name.endswith("PATH") or "_PATH" in name.replace("LIBRARY_PATH", ""):
                    env[name] = value
                yield {"name": name, "value": value, "place": place, "guard": reason}
        for sourced in _SOURCE.findall(text):
            yield from _read(fs, expanded(sourced, env), env, reason, seen)

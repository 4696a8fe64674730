"""Asks the job's interpreter about itself, in a way that runs no `.pth` line and no `sitecustomize`."""

import ast
import os
import re
from typing import List, Optional, Tuple

from .. import Env, child
from ..files import HOST, FileSystem
from ..trials.confine import Confinement
from .command import behind_shim, head

# Programs for the job's interpreter must be valid from Python 2.7 on. In Python 2, in virtualenv before 20 and in
# future versions, `site` cannot be deferred like this, so its directories are computed instead. A Python 2 virtualenv
# has no standard library until then, and `encodings` must be imported again.
PRELUDE = """\
import sys, posix
sys.path[:] = [entry for entry in sys.path if entry]
def enable_site():
    marker = "%s/lib/python%d.%d/orig-prefix.txt" % ((sys.prefix,) + sys.version_info[:2])
    if not (3, 3) <= sys.version_info < (3, 15) or posix.access(marker, 0):
        return False
    import site
    site.addpackage = lambda directory, name, known: sys.path.append(directory + "/" + name)
    site.execsitecustomize = site.execusercustomize = lambda: None
    site.main()
    return True
"""
_QUERY = """\
stdlib = list(sys.path)
exact = sys.argv[1] == "0" or enable_site()
if sys.version_info[0] == 2:
    import imp
    suffixes = [s[0] for s in imp.get_suffixes() if s[2] == imp.C_EXTENSION]
    ascii = repr
else:
    import _imp
    suffixes = _imp.extension_suffixes()
sys.stdout.write("\\n" + ascii((tuple(sys.version_info[:3]), sys.prefix, stdlib, exact, sys.path,
    suffixes, sys.builtin_module_names)))
"""
_UNSAFE = ("PYTHONINSPECT", "PYTHONWARNINGS", "PYTHONVERBOSE", "PYTHONPROFILEIMPORTTIME", "PYTHON_PRESITE")


class Interpreter:
    """An interpreter's version and search path. `version` is empty if it gave no answer."""

    def __init__(self, path: str, flags: str, env: Env, cwd: str, seconds: float, fs: FileSystem = HOST) -> None:
        self.fs = fs
        self.cwd = cwd if fs.isdir(cwd) else "/"
        self.executable = behind_shim(path, env, self.cwd, fs)
        self.flags = flags + ("EsP" if "I" in flags else "")
        self.env = env
        self.version: Tuple[int, ...] = ()
        self.prefix = ""
        self.stdlib: List[str] = []
        #: Site directories, each followed by its `.pth` files.
        self.sites: List[str] = []
        self.suffixes: List[str] = []
        self.builtin: Tuple[str, ...] = ()
        self.error: Optional[str] = None
        #: This says why nothing is known, if there is neither a version nor an error.
        self.silence = "the interpreter gave no answer"
        self.learn(seconds)

    def learn(self, seconds: float) -> None:
        """Query the interpreter, and store its answer or its error."""
        ran = self.query(self.env, seconds)
        if ran.status == 0:
            self._take(ran.out.rpartition("\n")[2])
        elif ran.hindrance:
            self.silence = "the interpreter did not start, but " + ran.hindrance
        elif ran.status is not None:
            self.error = ran.err.strip()[-2000:] or "it ended with status {}".format(ran.status)

    def setting(self, name: str) -> str:
        """Return a `PYTHON*` variable, or "" if the options turn those off."""
        return "" if "E" in self.flags else self.env.get(name, "")

    def user_base(self) -> str:
        return self.env.get("PYTHONUSERBASE") or self.env.get("HOME", self.fs.home()) + "/.local"

    def query(self, env: Env, seconds: float) -> child.Ran:
        return self.run(_QUERY, ["0" if "S" in self.flags else "1"], env, seconds)

    def run(self, program: str, args: List[str], env: Env, seconds: float) -> child.Ran:
        argv, env = self.command(program, args, env)
        return child.run(argv, env, seconds, self.cwd, confinement=Confinement(["/dev/null"]))

    def command(self, program: str, args: List[str], env: Env) -> Tuple[List[str], Env]:
        """Return the command and environment that run a probe program with no user directory on the path."""
        env = {name: value for name, value in env.items() if name not in _UNSAFE}
        # Another Python's standard library stays on the path, since that is what keeps this one from starting.
        entries = env.pop("PYTHONPATH", "").split(":")
        kept = [e for e in entries if all(os.path.exists(e + p) for p in ("/os.py", "/encodings/aliases.py"))]
        if kept:
            env["PYTHONPATH"] = ":".join(kept)
        options = ["-" + flag for flag in "EsI" if flag in self.flags]
        return [self.executable, "-S", "-B", *options, "-c", PRELUDE + program, *args], env

    def _take(self, answer: str) -> None:
        try:
            version, prefix, stdlib, exact, path, self.suffixes, self.builtin = ast.literal_eval(answer)
        except (ValueError, SyntaxError):
            return
        # Python 2's strings are bytes.
        if version < (3,):
            prefix, *stdlib = [os.fsdecode(text.encode("latin-1")) for text in [prefix, *stdlib]]
        self.version, self.prefix = version, os.path.normpath(prefix)
        self.stdlib = [os.path.normpath(os.path.join(self.cwd, entry)) for entry in stdlib]
        if not exact:
            self._work_out_sites()
        elif "S" not in self.flags:
            self.sites = [entry for entry in path if entry not in self.stdlib]

    def _work_out_sites(self) -> None:
        lib = "/lib/python{}.{}".format(*self.version)
        config = head(self.prefix + "/pyvenv.cfg")
        named = re.search(r"(?m)^base-prefix = (.*)", config)
        base = named.group(1) if named else head(self.prefix + lib + "/orig-prefix.txt").strip()
        if base:
            self.stdlib += [entry.replace(self.prefix, base, 1) for entry in self.stdlib]
        closed = "include-system-site-packages = false" in config
        closed = closed or os.path.exists(self.prefix + lib + "/no-global-site-packages.txt")
        prefixes = [self.prefix] + ([base] if base and not closed else [])
        if not closed and "s" not in self.flags and not self.setting("PYTHONNOUSERSITE"):
            prefixes.insert(1 if base else 0, self.user_base())
        lib64 = lib.replace("lib", "lib64", 1)
        tails = [lib64 + "/site-packages", lib + "/site-packages", "/site-packages"]
        tails += ["/local" + lib + "/dist-packages", lib + "/dist-packages"]
        self.add_sites([prefix + tail for prefix in prefixes for tail in tails])

    def add_sites(self, directories: List[str]) -> None:
        for directory in directories:
            if self.fs.isdir(directory) and self.fs.allows(directory, os.R_OK):
                names = sorted(name for name in self.fs.listdir(directory) if name.endswith(".pth"))
                self.sites += [directory] + [directory + "/" + name for name in names]

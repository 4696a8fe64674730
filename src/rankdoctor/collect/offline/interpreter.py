"""Works out from an interpreter's files what it would say of itself, as CPython's Modules/getpath.py does."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator

from rankdoctor.data.runtime_provided import runtime_provided
from rankdoctor.probe import Env, child
from rankdoctor.probe.files import contents
from rankdoctor.probe.loader import ElfError, read_elf
from rankdoctor.probe.python.interpreter import Interpreter

_VERSION = re.compile(r"python([23])\.(\d+)(t?)")


class ReadInterpreter(Interpreter):
    """A Python that is read and not run. If its files cannot be seen, it is assumed to be like this one."""

    is_seen = False
    may_have_more = True
    """It looks for packages in a directory that cannot be seen."""

    def run(self, program: str, args: list[str], env: Env, seconds: float) -> child.Ran:
        """Do nothing, since an interpreter in an image is never executed."""
        return child.Ran(None, "", "")

    def learn(self, seconds: float) -> None:
        """Work out the version, the standard library and the site directories from the interpreter's files."""
        fs = self.fs
        directory = os.path.dirname(self.executable)
        configs = [each + "/pyvenv.cfg" for each in (os.path.dirname(directory), directory)]
        text = next((os.fsdecode(contents(fs, each)) for each in configs if fs.isfile(each)), "")
        venv = {key.lower(): value for key, value in re.findall(r"(?m)^\s*([\w-]+)\s*=\s*(.*?)\s*$", text)}
        stdlib = self._find_stdlib(venv) if fs.isfile(self.executable) else None
        if not stdlib or not (version := _VERSION.search(os.path.basename(stdlib))):
            self.version, self.builtin = sys.version_info[:3], tuple(sys.stdlib_module_names)
            return
        self.is_seen, self.version = True, (int(version[1]), int(version[2]), 0)
        base = stdlib.rsplit("/", 2)[0]
        self.prefix = directory.rpartition("/")[0] if venv else base
        self.stdlib = [stdlib, stdlib + "/lib-dynload"]
        compiled = fs.listdir(self.stdlib[1]) if fs.isdir(self.stdlib[1]) else []
        tags = sorted({found[0] for name in compiled if (found := re.search(r"\.cpython-[\w-]+\.so$", name))})
        self.suffixes = [*(tags or self._tags(version)), ".abi3.so", ".so"]
        if self.version < (3,):
            self.suffixes.append("module.so")
        private = {name for name in sys.stdlib_module_names if re.match("_[a-z]", name)}
        self.builtin = tuple(
            (private | runtime_provided().interpreter.compiled) - {name.partition(".")[0] for name in compiled}
        )
        sites = [] if "S" in self.flags else list(dict.fromkeys(self._site_directories(stdlib, base, venv)))
        self.may_have_more = any(map(fs.is_unknown, sites))
        self.add_sites(sites)

    def _find_stdlib(self, venv: dict[str, str]) -> str | None:
        fs, real = self.fs, self.fs.realpath(self.executable)
        names = [os.path.basename(real), "python" + venv.get("version", venv.get("version_info", ""))]
        with contextlib.suppress(OSError, ElfError):
            names += read_elf(real, fs).needed
        version_match = next(filter(None, map(_VERSION.search, names)), None)
        prefixes = [self.setting("PYTHONHOME").partition(":")[0]]
        if not prefixes[0]:
            prefixes = [*_ancestors(venv.get("home", "")), *_ancestors(os.path.dirname(real))]
        for prefix in prefixes:
            # RHEL has its standard library in lib64, and site packages in both.
            for lib in ("lib64", "lib"):
                directories = fs.glob(f"{prefix}/{lib}/python[23].*/os.py*")
                directories = sorted({os.path.dirname(each) for each in directories})
                directories = [
                    each for each in directories if not version_match or os.path.basename(each) == version_match[0]
                ]
                if len(directories) == 1 and not (lib == "lib64" and fs.is_link(f"{prefix}/{lib}")):
                    return directories[0]
        return None

    def _tags(self, version: re.Match[str]) -> list[str]:
        tag = f".cpython-{version[1]}{version[2]}{version[3]}"
        if self.version < (3, 8):
            tag += "m"
        return [f"{tag}-{machine}-linux-gnu.so" for machine in ("x86_64", "aarch64", "powerpc64le")]

    def _site_directories(self, stdlib: str, base: str, venv: dict[str, str]) -> Iterator[str]:
        """Yield the site directories. Debian and RHEL each patch `site.py`, so its text shows which rules apply."""
        lib, python = stdlib.split("/")[-2:]
        own = [f"/{each}/{python}/site-packages" for each in dict.fromkeys((lib, "lib"))]
        site = contents(self.fs, stdlib + "/site.py")
        if venv:
            yield from (self.prefix + each for each in own)
            if venv.get("include-system-site-packages", "true").lower() != "true":
                return
        if "s" not in self.flags and not self.setting("PYTHONNOUSERSITE"):
            yield f"{self.user_base()}/lib/{python}/site-packages"
        if b"dist-packages" in site:
            if venv:
                yield base + own[0]
            yield from (
                f"{base}/{each}/dist-packages" for each in (f"local/lib/{python}", "lib/python3", f"lib/{python}")
            )
        else:
            yield from ("/usr/local" + each for each in own if b"RPM_BUILD_ROOT" in site)
            yield from (base + each for each in own)


def _ancestors(directory: str) -> list[str]:
    parts = directory.rstrip("/").split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)] if directory.startswith("/") else []

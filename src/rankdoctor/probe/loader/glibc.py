"""Describes how one glibc loader was built, and what it detects about this CPU.

A live loader from 2.33 on is run and asked. Any other is only read: an older one, another machine's or an image's.
"""

import os
import re
from typing import Dict, List, NamedTuple, Optional, Tuple

from .. import Env
from ..files import contents
from .elf import Elf


class Machine(NamedTuple):
    name: str
    interpreter: str
    cache_flags: int
    cache_bits: Dict[int, str]
    copy: int  # relocation types
    jump_slot: int


_X86_BITS = {1: "x86_64", 2: "avx512_1", 50: "haswell", 51: "xeon_phi", 63: "tls"}
MACHINES = {
    62: Machine("x86_64", "/lib64/ld-linux-x86-64.so.2", 0x303, _X86_BITS, 5, 7),
    183: Machine("aarch64", "/lib/ld-linux-aarch64.so.1", 0xA03, {8: "atomics", 63: "tls"}, 1024, 1026),
    21: Machine("ppc64le", "/lib64/ld64.so.2", 0x503, {63: "tls"}, 19, 21),
}
CACHE = "/etc/ld.so.cache"
_TUNING = ("GLIBC_TUNABLES", "LD_HWCAP_MASK")


def is_glibc(loader: Elf) -> bool:
    return "GLIBC_PRIVATE" in loader.versions.values() and loader.defines("_rtld_global")


class Glibc:
    def __init__(self, loader: Elf, tuning: Env) -> None:
        self.loader, self._tuning = loader, tuning
        self.machine = MACHINES[loader.machine]
        image = contents(loader.fs, loader.path)
        self.version = self._version(image)
        # Some releases abort when a versioned reference meets its library with no version data at all.
        self.requires_versions = b"version->filename == NULL || ! _dl_name_match_p" in image
        # Older ones end the look-up of a versioned symbol at the library that the version names.
        self.ties_versions_to_files = b"with link time reference" in image
        # A glibc under a prefix of its own, as in EESSI, Nix or Gentoo Prefix, does not read the system's cache.
        cache = re.search(rb"\0(/[!-~]*/ld\.so\.cache)\0", image)
        self.cache = os.fsdecode(cache.group(1)) if cache else CACHE
        self._native = loader.fs.live and os.uname().machine == self.machine.name
        # Before 2.36 the loader skips files whose note requires a later kernel. An image's kernel is not known.
        release = re.findall(r"\d+", os.uname().release)[:3]
        self.kernel = (0, *map(int, release)) if loader.fs.live and self.version < (2, 36) else ()
        self._can_ask = self._native and b"--list-diagnostics" in image
        self._checks_isa = self._can_ask and b"CPU ISA level is lower than required" in image
        self._diagnostics: Optional[str] = None
        self._tokens: Dict[str, str] = {}
        self.levels: List[str] = []
        usage = self._ask("--help")
        self.directories: List[str] = re.findall(r"^  (/.*) \(system search path\)$", usage, re.M)
        if self.directories:
            modern, _, old = usage.partition("Legacy HWCAP")
            self.levels = re.findall(r"^  (\S+) \(supported, searched\)", modern, re.M)
            legacy = re.findall(r"^  (\S+) \(.*supported, searched\)", old, re.M)
            self.legacy: List[str] = sorted(legacy, key=lambda name: name != "tls")
        else:
            self.directories = _built_in_directories(image)
            self.legacy = ["tls", *self.capabilities()] if self.version < (2, 37) else []
        # This builds every combination of the legacy names, ordered as binary numbers counting down (elf/dl-hwcaps.c).
        selections = [""]
        for name in reversed(self.legacy):
            selections = [name + "/" + rest for rest in selections] + selections
        self.subdirectories = [f"glibc-hwcaps/{level}/" for level in self.levels] + selections

    def _version(self, image: bytes) -> Tuple[int, int]:
        real = self.loader.fs.realpath(self.loader.path)
        found = re.search(rb"release version 2\.(\d+)", image) or re.search(rb"/ld-2\.(\d+)[^/]*$", os.fsencode(real))
        if found:
            return 2, int(found.group(1))
        libc = contents(self.loader.fs, os.path.join(os.path.dirname(real), "libc.so.6"))
        return 2, max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", libc)), default=17)

    def _ask(self, option: str) -> str:
        if not self._can_ask:
            return ""
        from ..child import run

        return run([self.loader.path, option], self._tuning, 5).out

    def _list_diagnostics(self) -> str:
        if self._diagnostics is None:
            self._diagnostics = self._ask("--list-diagnostics")
        return self._diagnostics

    def refused_level(self, elf: Elf) -> str:
        """Return the ISA level for which this loader refuses the file, or "" if it does not.

        The loader skips this test in its trace mode, so it is asked for the levels that it compares with.
        """
        needed = elf.isa_levels if self._checks_isa else 0
        # Every CPU has the baseline, and nearly every file asks for no more.
        reported = re.search(r"cpu_features\.isa_1=(\w+)", self._list_diagnostics()) if needed > 1 else None
        if reported and needed & ~int(reported.group(1), 16):
            return "x86-64-v{}".format(needed.bit_length())
        return ""

    def capabilities(self) -> List[str]:
        """Return the platform, then the capabilities that name legacy subdirectories (sysdeps/x86/cpu-features.c)."""
        cpu = set()
        if self._native:
            with self.loader.fs.open("/proc/cpuinfo") as file:
                cpu = set(file.read(8192).decode("ascii", "replace").split())
        if self.machine.name != "x86_64":
            return [self.machine.name, "atomics"] if "atomics" in cpu else [self.machine.name]
        if self.version < (2, 26):
            return ["x86_64"]
        if {"GenuineIntel", "avx512er", "avx512pf"} <= cpu:
            return ["xeon_phi", "x86_64"]
        haswell = {"GenuineIntel", "avx2", "fma", "bmi1", "bmi2", "abm", "movbe", "popcnt"} <= cpu
        avx512 = {"GenuineIntel", "avx512cd", "avx512bw", "avx512dq", "avx512vl"} <= cpu
        platform = "haswell" if haswell else "x86_64"
        return [platform, "avx512_1", "x86_64"] if avx512 else [platform, "x86_64"]

    def token(self, name: str) -> str:
        """Return the value of `$LIB` or `$PLATFORM`."""
        if not self._tokens:
            reported = dict(re.findall(r'^(dl_\w+)="(.*)"$', self._list_diagnostics(), re.M))
            first = self.directories[0]
            self._tokens = {
                "LIB": reported.get("dl_dst_lib") or first[first.rfind("/lib") + 1 :],
                "PLATFORM": reported.get("dl_platform") or self.capabilities()[0],
            }
        return self._tokens[name]


def _built_in_directories(image: bytes) -> List[str]:
    """Find the default directories in the loader's file, where they are consecutive strings that end in a slash."""
    for run in re.findall(rb"(?:/(?:[\w.+-]+/)+\0)+", image):
        if b"/lib" in run:
            return [os.fsdecode(directory) for directory in run.split(b"/\0")[:-1]]
    return ["/lib64", "/usr/lib64"]


def describe(loader: Elf, env: Env) -> Glibc:
    tuning = {name: env[name] for name in _TUNING if name in env}
    key = (loader.status, *tuning.items())
    if key not in loader.fs.parsed:
        loader.fs.parsed[key] = Glibc(loader, tuning)
    found: Glibc = loader.fs.parsed[key]
    return found

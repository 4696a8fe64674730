"""Reads the CPU that a software tree is named for, as in `/apps/icelake` or `linux-rocky9-zen2`.

Most builds do not record which instructions they use, so the directory's name is the only evidence.
"""

import re
from functools import cache
from typing import NamedTuple

from rankdoctor.data.builds import build_names
from rankdoctor.model.questions import Cpu

_HOME = re.compile(r"^.*?/(home\d*|users)/[^/]+", re.I)
"""Home directories are ignored, since a user may be called Milan or Grace."""
_OTHER_VARYING_PARTS = re.compile(r"\b(amd|intel|nvidia|generic|server)\b|-[a-z0-9]{32}\b")
"""The other parts that differ between one package's trees: the vendor's directory in EESSI, and Spack's hash."""


class Target(NamedTuple):
    """A CPU microarchitecture that software can be built for."""

    name: str
    """The name as it is written in the path."""
    vendor: str
    flags: frozenset[str]

    def lacking(self, cpu: Cpu) -> list[str]:
        """Return the instruction sets of this target that the CPU does not have."""
        # The kernel calls SSE3 `pni`.
        lacking = self.flags - set(cpu.flags.replace("pni", "sse3").split())
        return sorted(lacking, key=lambda flag: (flag != "avx512f", flag))


def target_of(directory: str, cpu: Cpu) -> Target | None:
    """Return the most demanding CPU of this host's architecture that the directory is named for."""
    pattern, targets = _targets(cpu.machine, cpu.vendor)
    names = pattern.findall(_HOME.sub("", directory).lower())
    named = [targets[name.replace("-", "_")]._replace(name=name) for name in names]
    return max(named, key=lambda target: len(target.flags), default=None)


def without_target(directory: str, cpu: Cpu) -> tuple[str, ...]:
    """Return the parts of a path that the trees of one package have in common, whatever their CPU."""
    plain = _targets(cpu.machine, cpu.vendor)[0].sub("", directory.lower())
    return tuple(re.findall(r"[^/_-]+", _OTHER_VARYING_PARTS.sub("", plain)))


@cache
def _targets(machine: str, vendor: str) -> tuple[re.Pattern[str], dict[str, Target]]:
    """Return a pattern that matches the CPU names of this architecture, and the target that each name stands for."""
    from archspec.cpu import TARGETS

    # Names as short as Apple's `m1` cannot be told apart from ordinary directory names.
    targets = {
        name: Target(name, each.vendor, frozenset(each.features))
        for name, each in TARGETS.items()
        if each.family.name == machine and len(name) > 2
    }
    aliases = dict(build_names().cpu_aliases)
    # In archspec, `skylake` is the desktop CPU without AVX-512. On a cluster, a tree of that name is for the Xeon.
    if vendor != "GenuineIntel":
        aliases["skylake"] = "skylake_avx512"
    targets |= {alias: targets[name] for alias, name in aliases.items() if name in targets}
    patterns = [re.escape(name).replace("_", "[-_]") for name in sorted(targets, key=len, reverse=True)]
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join(patterns) or '(?!)'})(?![a-z0-9])"), targets

"""Open MPI's MCA parameters: the places that set them, and which of them the probe's launch may have."""

import posixpath
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

from rankdoctor.data import load
from rankdoctor.text.words import name_of

_VARIABLE = re.compile(r"(OMPI|PRTE|PMIX)_MCA_(\w+)")
_SYNONYMS = {
    "pls_rsh_agent": "plm_rsh_agent",
    "pls_ssh_agent": "plm_rsh_agent",
    "rsh_agent": "plm_rsh_agent",
    "ssh_agent": "plm_rsh_agent",
    "mca_param_files": "mca_base_param_files",
    "rmaps_rank_file_path": "rankfile",
    "rmaps_default_mapping_policy": "mapby",
    "rmaps_base_mapping_policy": "mapby",
}


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    refused: frozenset[str]
    lasting: frozenset[str]
    cancelled: dict[str, str]


@lru_cache(maxsize=256)
def _key(name: str) -> str:
    name = (str(name)[5:] if name.startswith(("orte_", "prte_")) else name).replace("plm_ssh_", "plm_rsh_")
    return _SYNONYMS.get(name, name)


class Parameter(NamedTuple):
    name: str
    value: str
    origin: Literal["command", "environment", "file", "override"]
    """An `override` file has the highest precedence."""
    project: str = "OMPI"

    @property
    def key(self) -> str:
        """Return the name under which all versions' synonyms are merged."""
        return _key(self.name)

    @property
    def variable(self) -> str:
        return f"{self.project}_MCA_{self.name}"

    @property
    def refused(self) -> bool:
        """Return whether it starts no ranks, or starts them through a wrapper whose effect is not known."""
        if self.key == "launch_agent":
            return len(self.value.split()) > 1 or name_of(self.value) not in ("orted", "prted")
        if self.key == "rtos":
            return bool(re.search("exec|donotlaunch", self.value, re.IGNORECASE))
        return self.key in _table().refused and self.value.lower() not in ("", "0", "false", "no")

    @property
    def dropped(self) -> bool:
        """Return whether the probe's launch must not have it."""
        return self.key in _table().lasting or self.key in _table().cancelled

    @property
    def cancelling(self) -> str | None:
        """Return the value that switches it off, if there is one."""
        return _table().cancelled.get(self.key)


def from_variable(name: str, value: str) -> Parameter | None:
    found = _VARIABLE.fullmatch(name)
    return Parameter(found[2], value, "environment", found[1]) if found else None


def from_file(path: str, text: str) -> Iterator[Parameter]:
    """Yield the `name = value` lines of a parameter file, and the `--mca name value` of a tune file."""
    origin: Literal["override", "file"] = "override" if path.endswith("-override.conf") else "file"
    project = "PRTE" if re.search(r"(/\.prte/|/prte-)mca", path) else "PMIX" if "pmix" in path[-32:] else "OMPI"
    for line in _lines(text):
        plain = re.findall(r"^(\w+)\s*=\s*(.*)", line)
        for name, value in plain or re.findall(r"""(?:^|\s)--?\w*mca\s+(\w+)\s+("[^"]*"|'[^']*'|\S+)""", line):
            yield Parameter(name, value.strip("\"'"), origin, project)


def exports(text: str) -> list[str]:
    """Return the values of a tune file's `-x` options: NAME or NAME=VALUE."""
    pattern = r"""(?:^|\s)--?x\s+(\w+)(?:\s*(=)\s*("[^"]*"|'[^']*'|\S*))?"""
    found = (each for line in _lines(text) for each in re.findall(pattern, line))
    return [name + equals + value.strip("\"'") for name, equals, value in found]


def system_directories(prefix: str | None, env: dict[str, str]) -> list[str]:
    """Return the installation's configuration directories. Distributions move them out of the prefix."""
    if directory := env.get("OPAL_SYSCONFDIR"):
        return [directory]
    prefix = env.get("OPAL_PREFIX") or prefix or "/usr"
    if prefix in ("/usr", "/"):
        return ["/etc/openmpi", "/etc"]
    if re.fullmatch(r"/usr/lib(64)?/openmpi", prefix):
        return [f"/etc/openmpi-{machine}" for machine in ("x86_64", "aarch64", "ppc64le")]
    return [posixpath.join(prefix, "etc")]


def files(directories: list[str], with_prrte: bool) -> list[str]:
    """Return the parameter files that are read by default, in order of rising precedence."""
    projects = ["openmpi", "pmix", "prte"] if with_prrte else ["openmpi"]
    return [
        *(f"{directory}/{project}-mca-params.conf" for project in projects for directory in directories),
        *(f"~/.{project}/mca-params.conf" for project in projects),
        *(f"{directory}/{project}-mca-params-override.conf" for project in projects for directory in directories),
    ]


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if not line.startswith(("#", "//"))]


@cache
def _table() -> _Table:
    return load("mca", _Table)

"""Tells which MPI and which releases of Python packages a running rank has loaded."""

import contextlib
import os
import re
from typing import Dict, List

from .. import Json
from ..mpi import identify
from .procfs import Process

_IN_PACKAGE = re.compile(r"(/.*/(?:site|dist)-packages)/(nvidia/\w+|\w+)/")
_DISTRIBUTION = re.compile(r"(\w+?)(?:_cu\d+)?-(\d[^-]*)\.dist-info$")


class Builds:
    """Reads each file and directory once for all the ranks of a host."""

    def __init__(self) -> None:
        self._mpis: Dict[str, Json] = {}
        self._installed: Dict[str, Dict[str, str]] = {}
        self._programs: Dict[str, bool] = {}

    def describe(self, process: Process) -> Json:
        """Return the process's `Builds`. A file that was replaced after it was loaded is left out."""
        # In a container the paths are those of its own root.
        root = process.directory + "/root"
        paths = [path for path in process.libraries if not path.endswith(" (deleted)")]
        mpis = self._find_mpis(root, paths)
        has_mpi4py = any("/mpi4py/MPI." in path for path in paths)
        return {
            "mpis": mpis,
            "starts_mpi": bool(mpis) and (has_mpi4py or self._calls_mpi_init(process)),
            "packages": self._find_packages(root, paths),
        }

    def _find_mpis(self, root: str, paths: List[str]) -> List[Json]:
        named = [path for path in paths if os.path.basename(path).startswith("libmpi")]
        for path in named:
            if path not in self._mpis:
                self._mpis[path] = identify.describe(root + path) or {}
        return [dict(self._mpis[path], path=path) for path in named if self._mpis[path]]

    def _calls_mpi_init(self, process: Process) -> bool:
        link = process.directory + "/exe"
        program = os.path.realpath(link)
        if program not in self._programs:
            self._programs[program] = identify.imports_mpi_init(link)
        return self._programs[program]

    def _find_packages(self, root: str, paths: List[str]) -> Dict[str, str]:
        """Return the version of each package whose compiled code is mapped."""
        versions = {}
        for found in filter(None, map(_IN_PACKAGE.match, paths)):
            site, name = found.group(1), found.group(2).replace("/", "_").lower()
            if site not in self._installed:
                self._installed[site] = _list_distributions(root + site)
            if name in self._installed[site]:
                versions[name] = self._installed[site][name]
        return versions


def _list_distributions(directory: str) -> Dict[str, str]:
    """Return the versions by name. A name with several, as after an untidy upgrade, is left out."""
    versions: Dict[str, List[str]] = {}
    with contextlib.suppress(OSError):
        for found in filter(None, map(_DISTRIBUTION.match, os.listdir(directory))):
            versions.setdefault(found.group(1).lower(), []).append(found.group(2))
    return {name: found[0] for name, found in versions.items() if len(found) == 1}

"""Searches for one library name, stage by stage, as `_dl_map_object` does in glibc's elf/dl-load.c."""

import contextlib
import errno
import os
import re
import stat
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from .. import Env, Json
from ..files import FileSystem, status, tidy
from . import cache
from .elf import ET_DYN, ET_EXEC, Elf, ElfError, read_elf
from .glibc import Glibc
from .objects import Loaded

_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)\b)", re.ASCII)


class Stage(NamedTuple):
    name: str
    directories: List[str]
    owner: Optional[str] = None
    skipped: Optional[str] = None


class Found(NamedTuple):
    """Where a search ended: at `elf`, or at a file whose `problem` is fatal."""

    path: str
    via: str
    owner: Optional[str]
    elf: Optional[Elf]
    problem: str


class _Skipped(Exception):
    """The loader skips this file."""


class Search:
    """The search settings of one process, which are fixed when it starts."""

    def __init__(self, fs: FileSystem, glibc: Glibc, main: Loaded, env: Env, cwd: str, secure: bool) -> None:
        self._fs, self._glibc, self._main, self._cwd, self._secure = fs, glibc, main, cwd, secure
        self._places: Dict[str, List[str]] = {}
        self._identities: Dict[str, Optional[Tuple[int, int]]] = {}
        self._lists: Dict[Tuple[str, Loaded], List[str]] = {}
        value = env.get("LD_LIBRARY_PATH", "")
        if secure and value:
            self._variable = Stage("LD_LIBRARY_PATH", [], None, "ignored by a set-id program")
        else:
            directories = self._directories(value.replace(";", ":"), main)
            self._variable = Stage("LD_LIBRARY_PATH", directories, None, None if value else "not set")

    def expand(self, text: str, owner_file: Loaded) -> Optional[str]:
        """Replace the dynamic string tokens in `text`. Return None if secure mode discards it."""
        if "$" not in text:
            return text
        names = {match.start(): match.group(1) or match.group(2) for match in _TOKEN.finditer(text)}
        values = {name: owner_file.origin if name == "ORIGIN" else self._glibc.token(name) for name in names.values()}
        expanded = _TOKEN.sub(lambda match: values[names[match.start()]], text)
        if self._secure and "ORIGIN" in values:
            if not re.match(r"\$(ORIGIN|\{ORIGIN\})(/|$)(?!.*\$\{?ORIGIN)", text):
                return None
            if owner_file is self._main and not self._is_system(os.path.normpath(expanded) + "/"):
                return None
        return expanded

    def _is_system(self, path: str) -> bool:
        return any(path.startswith(directory + "/") for directory in self._glibc.directories)

    def _directories(self, text: str, owner_file: Loaded) -> List[str]:
        if (text, owner_file) not in self._lists:
            directories = []
            for entry in text.split(":") if text else ():
                directory = self.expand(entry, owner_file)
                if directory is not None:
                    directory = tidy(self._fs, directory) if directory[:1] == "/" else directory.rstrip("/") or "."
                    if directory not in directories:
                        directories.append(directory)
            self._lists[text, owner_file] = directories
        return self._lists[text, owner_file]

    def _stages(self, requester: Loaded) -> Iterator[Stage]:
        runpath = requester.elf.runpath
        owners = []
        link = requester if runpath is None else None
        while link:
            owners.append(link)
            link = link.parent
        if owners and self._main not in owners:
            owners.append(self._main)
        owners = [each for each in owners if each.elf.rpath and each.elf.runpath is None]
        for owner_file in owners:
            yield Stage("rpath", self._directories(owner_file.elf.rpath or "", owner_file), owner_file.path)
        if not owners:
            yield Stage("rpath", [], None, "none is set" if runpath is None else "the file has a RUNPATH")
        yield self._variable
        if runpath:
            yield Stage("runpath", self._directories(runpath, requester), requester.path)
        else:
            yield Stage("runpath", [], None, "the file has none")
        yield Stage("cache", [])
        if requester.elf.no_default_directories:
            yield Stage("default", [], None, "the file was linked with `-z nodefaultlib`")
        else:
            yield Stage("default", self._glibc.directories)

    def _places_in(self, directory: str) -> List[str]:
        """Return the hardware subdirectories of `directory` that exist, then the directory itself.

        The result is cached.
        """
        if directory not in self._places:
            root = os.path.join(tidy(self._fs, os.path.join(self._cwd, directory)), "")
            places = []
            # The loader assumes that a relative entry exists, so before 2.39 one that names a file ends its list.
            if self._is_directory(root) or (directory[0] != "/" and self._glibc.version < (2, 39)):
                subdirectories = self._glibc.subdirectories
                tops = {sub.split("/")[0] for sub in subdirectories if sub}
                tops = {top for top in tops if self._is_directory(root + top)}
                places = [root + sub for sub in subdirectories if not sub or sub.split("/")[0] in tops]
            self._places[directory] = places
        return self._places[directory]

    def _is_directory(self, path: str) -> bool:
        found = status(self._fs, path)
        return found is not None and stat.S_ISDIR(found.mode)

    def _as_path(self, name: str, requester: Loaded) -> Optional[str]:
        expanded = self.expand(name, requester)
        if expanded is None:
            return None
        directory, base = os.path.split(os.path.join(self._cwd, expanded))
        return os.path.join(tidy(self._fs, directory), base)

    def find(self, name: str, requester: Loaded, set_id_only: bool = False) -> Tuple[Optional[Found], List[Json]]:
        """Return the file at which the search ends, if any, and the stages that it went through."""
        trail: List[Json] = []
        for stage in [Stage("path", [])] if "/" in name else self._stages(requester):
            rejected: List[List[str]] = []
            trail.append(
                {
                    "stage": stage.name,
                    "owner": stage.owner,
                    "folders": list(stage.directories),
                    "skipped": stage.skipped,
                    "rejected": rejected,
                }
            )
            groups = [[place + name for place in self._places_in(directory)] for directory in stage.directories]
            if stage.name == "path":
                groups = [[path] for path in [self._as_path(name, requester)] if path]
            elif stage.name == "cache" and not set_id_only:
                for path in cache.look_up(self._fs, self._glibc, name)[:1]:
                    if requester.elf.no_default_directories and self._is_system(path):
                        rejected.append([path, "the file that needs it was linked with `-z nodefaultlib`"])
                    elif status(self._fs, path):
                        groups = [[path]]
                    else:
                        rejected.append([path, "the cache lists it, but it does not exist"])
            found = self._first(stage, groups, rejected, set_id_only)
            if found:
                return found, trail
        return None, trail

    def _first(
        self, stage: Stage, groups: List[List[str]], rejected: List[List[str]], set_id_only: bool
    ) -> Optional[Found]:
        for paths in groups:
            for path in paths:
                try:
                    elf = self._open(path)
                    if set_id_only and not elf.status.mode & stat.S_ISUID:
                        raise _Skipped("a set-id program preloads only set-user-id files")
                    return Found(path, stage.name, stage.owner, elf, "")
                except ElfError as error:
                    return Found(path, stage.name, stage.owner, None, str(error))
                except _Skipped as reason:
                    rejected.append([path, str(reason)])
                except OSError as error:
                    if error.errno == errno.ENOENT:
                        if self._fs.is_link(path):
                            rejected.append([path, "it is a link to a file that does not exist"])
                    elif error.errno == errno.EACCES:
                        rejected.append([path, "permission denied"])
                    elif path == paths[-1]:
                        # The loader looks only at the last error in a directory, after its subdirectories.
                        words = os.strerror(error.errno or errno.EIO).lower()
                        rejected.append([path, words + ", which ends the search of this list"])
                        return None
        return None

    def _open(self, path: str) -> Elf:
        """Return the file if `open_verify` would accept it. `ElfError` ends the search, and `_Skipped` does not."""
        try:
            elf = read_elf(path, self._fs)
        except ElfError:
            # A file for another machine is skipped on its header alone, however broken the rest is.
            if stat.S_ISREG(self._fs.stat(path).mode):
                with self._fs.open(path) as file:
                    head = file.read(64)
                if len(head) == 64 and head[:4] == b"\x7fELF":
                    self._verify(head)
            raise
        self._verify(elf.head)
        if elf.type not in (ET_DYN, ET_EXEC):
            raise ElfError("it is not a shared library")
        if self._glibc.kernel and elf.kernel() > self._glibc.kernel:
            raise _Skipped("its `.note.ABI-tag` requires a later kernel than this host's")
        return elf

    def _verify(self, head: bytes) -> None:
        own = self._glibc.loader.head
        if head[4] != own[4]:
            raise _Skipped("it is a 32-bit file" if head[4] == 1 else "it has the wrong ELF class")
        if head[5] != own[5]:
            raise ElfError("it has the wrong byte order")
        if head[7] not in (0, 3) or head[8] > head[7]:
            raise ElfError("it is for another operating system or ABI version")
        if head[6] != 1 or any(head[9:16]) or head[20:24] != own[20:24]:
            raise ElfError("its ELF header is corrupt")
        if head[18:20] != own[18:20]:
            raise _Skipped("it is built for another kind of processor")

    def copies(self, name: str, requester: Loaded, first: Optional[Found] = None) -> List[Tuple[str, str]]:
        """Return each distinct file that the search could end at, with its stage, in search order."""
        candidates = [(first.path, first.via)] if first else []
        for stage in () if "/" in name else self._stages(requester):
            paths = [place + name for directory in stage.directories for place in self._places_in(directory)]
            if stage.name == "cache":
                paths = cache.look_up(self._fs, self._glibc, name)
            candidates += [(path, stage.name) for path in paths]
        copies: Dict[Optional[Tuple[int, int]], Tuple[str, str]] = {}
        for path, via in candidates:
            if path not in self._identities:
                self._identities[path] = self._identity(path)
            copies.setdefault(self._identities[path], (path, via))
        return [copy for identity, copy in copies.items() if identity]

    def _identity(self, path: str) -> Optional[Tuple[int, int]]:
        try:
            # A broken file ends a search just as a good one does.
            with contextlib.suppress(ElfError):
                self._open(path)
            return self._fs.stat(path).identity
        except (OSError, _Skipped):
            return None

"""The file system interface through which programs are read. Subclass `FileSystem` to examine an image."""

import glob
import os
import stat
from typing import IO, Any, Dict, List, NamedTuple, Optional, Tuple


class Status(NamedTuple):
    mode: int
    size: int
    identity: Tuple[int, int]  # device and inode
    changed: int


class FileSystem:
    """This host's files. Paths are absolute, and failures are `OSError`s with the kernel's `errno`."""

    live = True  # programs here may be run, and this machine's accounts and devices are the job's

    def __init__(self) -> None:
        self.parsed: Dict[Any, Any] = {}

    def stat(self, path: str) -> Status:
        found = os.stat(path)
        return Status(found.st_mode, found.st_size, (found.st_dev, found.st_ino), found.st_ctime_ns)

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def realpath(self, path: str) -> str:
        return os.path.realpath(path)

    def is_link(self, path: str) -> bool:
        return os.path.islink(path)

    def listdir(self, path: str) -> List[str]:
        return os.listdir(path)

    def glob(self, pattern: str) -> List[str]:
        return sorted(glob.iglob(pattern))

    def home(self, user: str = "") -> str:
        return os.path.expanduser("~" + user)

    def allows(self, path: str, access: int) -> bool:
        return os.access(path, access)

    def kind(self, path: str) -> int:
        """Return the file's `S_IFMT` with links followed, or 0 if it does not exist."""
        try:
            return stat.S_IFMT(self.stat(path).mode)
        except (OSError, ValueError):
            return 0

    def exists(self, path: str) -> bool:
        return self.kind(path) != 0

    def isfile(self, path: str) -> bool:
        return self.kind(path) == stat.S_IFREG

    def isdir(self, path: str) -> bool:
        return self.kind(path) == stat.S_IFDIR

    def is_unknown(self, path: str) -> bool:
        """Return whether the job will find something else at this path, which cannot be seen in advance."""
        return False

    def review(self, outcome: Any) -> None:
        """Remove the faults of a load that unknown files may prevent."""

    def is_secure(self, path: str) -> bool:
        """Return whether starting this program changes privileges, which puts the loader in secure mode."""
        found = os.stat(path)
        if os.statvfs(path).f_flag & os.ST_NOSUID:
            return False
        if found.st_mode & stat.S_ISUID and found.st_uid != os.getuid():
            return True
        if found.st_mode & stat.S_ISGID and found.st_mode & stat.S_IXGRP and found.st_gid != os.getgid():
            return True
        try:
            return os.getuid() != 0 and bool(os.getxattr(path, "security.capability"))
        except OSError:
            return False


HOST = FileSystem()


def status(fs: FileSystem, path: str) -> Optional[Status]:
    try:
        return fs.stat(path)
    except OSError:
        return None


def contents(fs: FileSystem, path: str) -> bytes:
    """Return a small file's bytes, or nothing if it cannot be read."""
    try:
        with fs.open(path) as file:
            return file.read()
    except OSError:
        return b""


def tidy(fs: FileSystem, directory: str) -> str:
    """Remove `..` and doubled slashes from `directory`, unless a link would make that a different directory."""
    short = os.path.normpath(directory)
    if ".." in directory:
        found = status(fs, directory)
        if found != status(fs, short):
            return fs.realpath(directory) if found else directory
    return short

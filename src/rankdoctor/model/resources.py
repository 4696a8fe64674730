"""The space and the limits that a rank has."""

from msgspec import Struct


class Space(Struct, frozen=True):
    """A directory's file system, in bytes that the rank may use."""

    path: str
    total: int = 0
    """The total is 0 if the file system gives no figures."""
    free: int = 0
    inodes: bool = True
    """The file system has a free inode."""
    writable: bool = False
    error: str | None = None
    absent: bool = False


class Resources(Struct, frozen=True):
    """A rank's file systems and limits. A limit is (soft, hard), and a negative number means unlimited."""

    shared: Space
    working: Space
    temporary: tuple[Space, ...]
    """These are TMPDIR if it is set, then /tmp and /var/tmp."""
    open_files: tuple[int, int]
    memlock: tuple[int, int]
    locks_freely: bool = False
    """The rank has CAP_IPC_LOCK on the host, so `memlock` does not apply to it."""
    rdma: bool = False

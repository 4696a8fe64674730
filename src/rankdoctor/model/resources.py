"""The space and the limits that a rank has."""

from msgspec import Struct


class Space(Struct, frozen=True):
    """A directory's file system, in bytes that the rank may use."""

    path: str
    total: int = 0
    """0 when the file system gives no figures."""
    free: int = 0
    inodes: bool = True
    """A further file can be numbered."""
    writable: bool = False
    error: str | None = None
    absent: bool = False


class Resources(Struct, frozen=True):
    """Limits are (soft, hard), where a negative number means none."""

    shared: Space
    working: Space
    temporary: tuple[Space, ...]
    """TMPDIR if it is set, then /tmp and /var/tmp."""
    open_files: tuple[int, int]
    memlock: tuple[int, int]
    locks_freely: bool = False
    """It has CAP_IPC_LOCK over the host, to which `memlock` does not apply."""
    rdma: bool = False

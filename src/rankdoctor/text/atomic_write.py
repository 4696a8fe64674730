"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import signal
import stat
from collections.abc import Iterator
from typing import IO

_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV, errno.EINVAL, errno.ENOTSUP)
"""The errors from replacing a writable file that is another user's, a bind mount, or in a read-only directory."""


def write_whole(path: str, data: bytes) -> None:
    """Write `data` to one of the user's files, keeping its links, owner, mode and extended attributes.

    The file is replaced by a new one if that can keep all of these. Otherwise it is overwritten in place.
    """
    exists = os.path.exists(path)
    if not exists or os.stat(path).st_nlink == 1:
        try:
            with replacing(path) as file:
                if exists:
                    _copy_metadata(path, file.fileno())
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            return
        except OSError as error:
            if not exists or error.errno not in _NOT_ALLOWED:
                raise
    _overwrite(path, data)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a new file that replaces `path` only once it is complete. Symbolic links to `path` are kept.

    Until then the file has no name, so even SIGKILL leaves nothing behind. NFS and Lustre do not support unnamed files,
    so there it is temporarily called `.partial-*`.
    """
    path = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(path), f".partial-{os.urandom(6).hex()}")
    try:
        try:
            number = os.open(os.path.dirname(path), os.O_WRONLY | os.O_TMPFILE, 0o666)
        except OSError:
            number = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with open(number, "wb", 1 << 20) as file:
            yield file
            file.flush()
            if not os.path.exists(partial):
                # Only with a descriptor does Python ask the kernel to follow the link.
                os.link(f"/proc/self/fd/{number}", partial, src_dir_fd=number)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def _copy_metadata(path: str, file: int) -> None:
    """Copy what `shutil.copystat` would, except the times, and raise where it would silently leave something out."""
    old = os.stat(path)
    os.chown(file, old.st_uid, old.st_gid)
    wanted, inherited = _attributes(path), _attributes(file)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(file, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(file, name, value)
    os.chmod(file, stat.S_IMODE(old.st_mode))


def _attributes(file: str | int) -> dict[str, bytes]:
    """Read the extended attributes, which hold the access control list too."""
    try:
        return {name: os.getxattr(file, name) for name in os.listxattr(file)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _overwrite(path: str, data: bytes) -> None:
    """Write in place. The file is extended first, so that a full disk is noticed before any old byte changes."""
    with open(path, "r+b", buffering=0) as file:
        old = file.read()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _write_at(file.fileno(), data[len(old) :], len(old))
            _write_at(file.fileno(), data[: len(old)], 0)
            file.truncate(len(data))
        except OSError:
            file.truncate(len(old))
            _write_at(file.fileno(), old, 0)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _write_at(file: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(file, data[done:], offset + done)
    # NFS reports a full disk or quota only now.
    os.fsync(file)

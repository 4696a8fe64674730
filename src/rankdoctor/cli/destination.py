"""The files that `--output` and `--save` write. Each is written whole or not at all, and never over an input."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

import click

_IN_OPEN = 0x20
_MOST_LINKS = 40


class Destination:
    """A file that the command will write. Create it before the command reads anything.

    The inputs on the command line are compared with it by device and inode. Other inputs, such as a sourced script or
    an imported module, are known only to the child processes that read them, so inotify is used to notice when any
    process opens the file.
    """

    def __init__(self, path: str, option: str) -> None:
        self.path, self._option = path, option
        self._original = _identity(path)
        self._watch: int | None = None
        stream = _descriptor_named_by(path)
        try:
            self._stream = None if stream is None else _private_copy(stream)
        except OSError:
            raise click.BadParameter(f"{path!r} is not open", param_hint=option) from None
        self.watch()

    @property
    def descriptors(self) -> tuple[int, ...]:
        """List what a forked process must keep open in order to write."""
        return tuple(each for each in (self._watch, self._stream) if each is not None)

    @property
    def is_replaced(self) -> bool:
        """Tell whether each write takes the place of the last, as it does not on a stream or a device."""
        return self._stream is None and (os.path.isfile(self.path) or not os.path.exists(self.path))

    def watch(self) -> None:
        """Treat the file as an input if any process opens it from now on. Earlier opens are forgotten."""
        if self._original is None or self._stream is not None or not os.path.getsize(self.path):
            return
        import ctypes

        if self._watch is not None:
            os.close(self._watch)
            self._watch = None
        libc = ctypes.CDLL(None)
        if (watch := libc.inotify_init1(os.O_CLOEXEC)) >= 0:
            libc.inotify_add_watch(watch, os.fsencode(self.path), _IN_OPEN)
            self._watch = _private_copy(watch)
            os.close(watch)

    def require_apart(self, inputs: Iterable[str | None]) -> None:
        """Raise BadParameter if the file is one of these inputs (`-` is stdin), or was opened since `watch`."""
        if self._original is None or _identity(self.path) != self._original:
            return
        if self._was_opened() or any(
            _identity(0 if each == "-" else each) == self._original for each in inputs if each
        ):
            raise click.BadParameter(
                f"{self.path!r} is an input of this command, so it is left as it is", param_hint=self._option
            )

    def write(self, data: bytes) -> None:
        """Write the data. Raise OSError on failure, and BadParameter if the file has turned out to be an input."""
        from rankdoctor.text.atomic_write import write_whole

        self.require_apart(())
        if self._stream is not None:
            with open(self._stream, "wb", closefd=False) as stream:
                stream.write(data)
        elif not self.is_replaced:
            with open(self.path, "wb") as device:
                device.write(data)
        else:
            write_whole(self.path, data)
            self._forget_opens()

    def close(self) -> None:
        for each in self.descriptors:
            os.close(each)

    def _was_opened(self) -> bool:
        if self._watch is None:
            return False
        import select

        poll = select.poll()
        poll.register(self._watch, select.POLLIN)
        return bool(poll.poll(0))

    def _forget_opens(self) -> None:
        """Drop the events of our own write, since `run` writes twice."""
        while self._watch is not None and self._was_opened():
            os.read(self._watch, 1 << 12)


def files_named_in(command: Iterable[str]) -> Iterator[str]:
    """Yield each word that may name a file, and the value of each `--option=value`."""
    for word in command:
        if word != "-":
            yield word
        if (value := word.partition("=")[2]) != "-":
            yield value


def _identity(file: str | int) -> tuple[int, int] | None:
    """Return the device and inode of a regular file. A terminal or `/dev/null` may well be both input and output."""
    with contextlib.suppress(OSError, ValueError):
        found = os.stat(file)
        if stat.S_ISREG(found.st_mode):
            return found.st_dev, found.st_ino
    return None


def _descriptor_named_by(path: str) -> int | None:
    """Return the descriptor that a path such as `/dev/stdout` or `/dev/fd/63` names, or None.

    Such a path is written through its descriptor, so that the file behind it is not replaced.
    """
    for _ in range(_MOST_LINKS):
        directory, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(directory) == os.path.realpath("/proc/self/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None


def _private_copy(descriptor: int) -> int:
    """Duplicate a descriptor so that no job inherits it and it cannot take a closed standard stream's number."""
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)

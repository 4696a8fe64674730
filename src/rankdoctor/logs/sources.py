"""Turns the paths that the user gave into streams of text, and keeps account of whatever was not read."""

import os
import posixpath
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO

from rankdoctor.logs import listing, packing
from rankdoctor.logs.dump_start import is_dump, starts_like_a_dump
from rankdoctor.logs.packing import Member, Unreadable
from rankdoctor.logs.reader import BLOCK, Reader
from rankdoctor.model.report import Unchecked

STANDARD_INPUT = "standard input"
_CONTROLS = bytes({*range(1, 7), *range(14, 32)} - {0x1B})
_SAMPLE = 8192
_MAX_LAYERS = 5
"""An archive can contain itself."""
_MAX_HELD = 32 * 1024 * 1024
"""This many bytes of an archive's members are held in memory, so that they can be read in the order of their names."""


class _Empty(Unreadable):
    """The file has no text."""


class _Binary(Unreadable):
    """The file is not text."""


class _Unsupported(Unreadable):
    """The file may hold a log, in a form that is not read."""


class Inputs:
    """Reads files, directories, archives and `-`, and passes each log in them to a reader.

    A log in an archive is named `ARCHIVE/MEMBER`.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._logs_read = 0
        self._left_out: list[str] = []
        self._missed: list[Unchecked] = []
        self.unreadable: list[Unchecked] = []
        """These inputs are missing or damaged."""
        self.dumps: list[str] = []
        """These are the flight-recorder dumps among the inputs."""
        self.opened: list[str] = []
        """These are the paths of the files that were opened."""

    def read(self, paths: Iterable[str]) -> None:
        paths = list(dict.fromkeys(paths))
        listed = {path: listing.files_under(path) for path in paths if path != "-" and os.path.isdir(path)}
        files = dict.fromkeys([*paths, *(file for found in listed.values() for file in found)])
        if any(map(is_dump, files)):
            from rankdoctor.logs.dumps import find_dumps

            self.dumps += find_dumps(files)
        done, named, empty = set(self.dumps), {*paths} - {*listed}, list[Unchecked]()
        for path in paths:
            before = self._count()
            if path in listed:
                wanted = [file for file in listed[path] if file not in done and file not in named]
                done.update(wanted)
                for file in wanted:
                    self._read_found_file(file)
                if self._count() == before and wanted == listed[path]:
                    empty.append(Unchecked(path, "the directory holds no log", required=True))
            elif path not in done:
                name = STANDARD_INPUT if path == "-" else path
                try:
                    self._read_file(path, name, asked_for=True)
                except Unreadable as error:
                    problems = empty if isinstance(error, _Empty) else self.unreadable
                    problems.append(Unchecked(name, str(error), required=True))
        # A job that writes only to stderr leaves an empty file for stdout.
        if not self._logs_read and not self.dumps:
            self.unreadable += [*empty, *self._missed]
        else:
            self.unreadable += [each for each in empty if each.what in listed]

    def not_read(self) -> list[Unchecked]:
        """Return the files that were found and not read, other than the `unreadable` ones."""
        if not self._left_out:
            return self._missed
        what = self._left_out[0]
        if len(self._left_out) > 1:
            what += f" and {len(self._left_out) - 1} more"
        return [*self._missed, Unchecked(what, "binary, or code or settings by its name")]

    def _count(self) -> int:
        return self._logs_read + len(self.unreadable) + len(self._missed)

    def _read_found_file(self, path: str) -> None:
        if listing.is_code_or_data(path):
            self._left_out.append(path)
        elif os.path.isfile(path):
            with self._accounting_for(path):
                self._read_file(path, path, asked_for=False)
        elif os.path.isdir(path):
            self.unreadable.append(Unchecked(path, "the directory cannot be listed", required=True))
        elif not os.path.exists(path):
            self._missed.append(Unchecked(path, "it is a link to a file that is not here", required=True))
        elif listing.is_named_like_a_log(path) and os.path.realpath(path) != os.devnull:
            self._missed.append(Unchecked(path, "it is not a regular file", required=True))

    @contextmanager
    def _accounting_for(self, name: str) -> Iterator[None]:
        """Record why a file that was found in a directory or an archive could not be read."""
        try:
            yield
        except _Empty:
            pass
        except (_Binary, _Unsupported) as error:
            if isinstance(error, _Unsupported) or listing.is_named_like_a_log(name):
                self._missed.append(Unchecked(name, str(error), required=True))
            else:
                self._left_out.append(name)
        except Unreadable as error:
            self.unreadable.append(Unchecked(name, str(error), required=True))

    def _read_file(self, path: str, name: str, asked_for: bool) -> None:
        try:
            if path == "-":
                self._read_stream(name, packing.read_blocks(sys.stdin.buffer), None, asked_for, 0)
                return
            with open(path, "rb") as file:
                self.opened.append(path)
                self._read_stream(name, packing.read_blocks(file), file if file.seekable() else None, asked_for, 0)
        except OSError as error:
            raise Unreadable(error.strerror or str(error)) from None

    def _read_stream(
        self, name: str, blocks: Iterator[bytes], seekable: IO[bytes] | None, asked_for: bool, layers: int
    ) -> None:
        """Read a log, or unpack one layer of a stream and read what is in it."""
        head, blocks = packing.peek(blocks)
        if layers > _MAX_LAYERS:
            raise _Unsupported(f"it is packed more than {_MAX_LAYERS} times over")
        if inner := packing.decompressed(head, blocks):
            self._read_stream(name, inner, None, asked_for, layers + 1)
        elif packing.is_tar(head):
            self._read_archive(name, packing.tar_members(blocks, seekable), asked_for, layers + 1)
        elif packing.is_zip(head) and (asked_for or ".zip" in name.lower()):
            # Checkpoints and office documents are zip archives too.
            self._read_archive(name, packing.zip_members(blocks, seekable), asked_for, layers + 1)
        elif packed_by := packing.unsupported_format(head):
            raise _Unsupported(f"it is packed with {packed_by}; unpack it first")
        elif starts_like_a_dump(head):
            raise _Unsupported("a flight-recorder dump is read only from a plain file; unpack it first")
        else:
            self._read_log(name, blocks)

    def _read_log(self, name: str, blocks: Iterator[bytes]) -> None:
        blocks = _require_text(blocks)
        first = next(blocks)
        self._logs_read += 1
        try:
            for block in chain([first], blocks):
                self._reader.feed(name, block)
        finally:
            self._reader.close()

    def _read_archive(self, name: str, members: Iterator[Member], asked_for: bool, layers: int) -> None:
        before, links, paths = self._count(), {}, set()
        for member in _sorted_by_name(members):
            path = posixpath.normpath(member.name).lstrip("/")
            if member.target is not None:
                links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.target)).lstrip("/")
                continue
            paths.add(path)
            if listing.is_passed_over(path):
                continue
            if listing.is_code_or_data(path):
                self._left_out.append(f"{name}/{path}")
                continue
            with self._accounting_for(f"{name}/{path}"):
                self._read_stream(f"{name}/{path}", member.blocks, None, False, layers)
        known = {".", "dev/null", *links, *paths, *(path[:at] for path in paths for at in _slashes(path))}
        for path, target in links.items():
            if target not in known and not listing.is_passed_over(path) and not listing.is_code_or_data(path):
                why = "it is a link to a file outside the archive; pack the logs with `tar --dereference`"
                self._missed.append(Unchecked(f"{name}/{path}", why, required=True))
        if self._count() == before:
            raise (Unreadable if asked_for else _Binary)("the archive holds no log")


def _slashes(path: str) -> list[int]:
    return [at for at, character in enumerate(path) if character == "/"]


def _sorted_by_name(members: Iterator[Member]) -> Iterator[Member]:
    """Yield members in the order in which a directory is read. Those that do not fit in memory come first."""
    held, room, failure = [], _MAX_HELD, None
    try:
        for member in members:
            if member.size > room or listing.is_code_or_data(member.name):
                yield member
            else:
                room -= member.size
                held.append(member._replace(blocks=packing.in_memory(member.blocks)))
    except Unreadable as error:
        failure = error
    yield from sorted(held, key=lambda member: listing.reading_order(member.name))
    if failure:
        raise failure


def _require_text(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Pass the blocks through, unless they are empty or binary."""
    blank_lines = 0
    for block in blocks:
        if sample := block.replace(b"\0", b"").strip()[:_SAMPLE]:
            if len(sample.translate(None, _CONTROLS)) < 0.96 * len(sample):
                raise _Binary("it is binary data, not a log")
            yield from (b"\n" * min(BLOCK, blank_lines - at) for at in range(0, blank_lines, BLOCK))
            yield block
            yield from blocks
            return
        blank_lines += block.count(b"\n")
    raise _Empty("it is empty")

"""Reads a squashfs, alone or in a SIF file. `unsquashfs` lists it once, and extracts each file on demand."""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import struct
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rankdoctor.images import cache, keep, pack
from rankdoctor.images.errors import ImageError, NotKept
from rankdoctor.images.layer import MAX_MEMBERS
from rankdoctor.images.pack import Member
from rankdoctor.images.stack import StackedFiles
from rankdoctor.images.tree import Node
from rankdoctor.text.atomic_write import replacing

MAGIC, SIF_MAGIC = b"hsqs", b"SIF_MAGIC"
SECONDS = 300
_LINE = re.compile(rb"([-dlcbps])([-rwxsStT]{9}) \S+ +(\d+)(?:, *\d+)? \d+-\d\d-\d\d \d\d:\d\d @(/.*)\n")
_KINDS = {stat.filemode(kind << 12)[0].encode(): kind << 12 for kind in (1, 2, 4, 6, 8, 10, 12)}
# From pkg/sif/sif.go and descriptor.go of sylabs/sif.
_SIF_HEADER, _SIF_DESCRIPTOR = struct.Struct("<88xqq"), struct.Struct("<i?12xq176xii376x")
_PARTITION, _SQUASHFS, _PRIMARY = 0x4004, 1, 2


class SquashedFiles(StackedFiles):
    def __init__(self, path: str, offset: int, identity: str) -> None:
        super().__init__()
        self._path, self._offset, self._identity = os.path.abspath(path), offset, identity
        members = pack.members(self._pack_path(""))
        if members is None:
            with replacing(self._pack_path("")) as out:
                pack.finish(out, members := self._list())
        self.apply_layer(None, members)

    def content(self, node: Node, path: str) -> IO[bytes]:
        pack_path = self._pack_path(path)
        members = pack.members(pack_path)
        if not members:
            try:
                members = [self._extract(node, path, pack_path)]
            except (ImageError, OSError) as error:
                raise NotKept(path) from error
        return pack.content(pack_path, members[0], path)

    def _pack_path(self, path: str) -> Path:
        return cache.directory() / f"squashfs-{hashlib.sha256(os.fsencode(self._identity + path)).hexdigest()}.pack"

    def _list(self) -> list[Member]:
        members = []
        with self._unsquashfs("-lls", "-d", "@") as lines:
            for found in filter(None, map(_LINE.fullmatch, lines)):
                kind, letters, size, path = found[1], found[2], int(found[3]), found[4]
                mode = _KINDS[kind] | sum(0o400 >> at for at, letter in enumerate(letters) if letter in b"rwxst")
                # A link's size is the length of its target, which splits the two even if a name contains ` -> `.
                path, link = (path[: -size - len(" -> ")], path[-size:]) if kind == b"l" else (path, b"")
                members.append(Member(os.path.normpath(path), mode, size, link))
                if len(members) > MAX_MEMBERS:
                    raise ImageError(f"it has more than {MAX_MEMBERS:,} files")
        return members

    def _extract(self, node: Node, path: str, pack_path: Path) -> Member:
        member = Member(os.fsencode(path), node.mode, node.size)
        with replacing(pack_path) as out, cache.scratch() as spool:
            with self._unsquashfs("-cat", member=path) as data:
                member.extents = pack.append(out, keep.pieces(path, node.mode, node.size, data.read, spool))
                while data.read(keep.CHUNK):
                    pass
            pack.finish(out, [member])
        return member

    @contextlib.contextmanager
    def _unsquashfs(self, *options: str, member: str = "") -> Iterator[IO[bytes]]:
        program = shutil.which("unsquashfs") or shutil.which("unsquashfs", path="/usr/sbin:/sbin")
        if not program:
            raise ImageError("reading it requires `unsquashfs`, from squashfs-tools 4.5 or later")
        # An older version rejects `-no-wildcards`, so it fails once on the listing and not on each file.
        argv = [program, "-no-wildcards", "-o", str(self._offset), "-da", "32", "-fr", "32", *options, self._path]
        if member:
            argv.append(member)
        with (
            cache.scratch() as errors,
            subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as child,
        ):
            assert child.stdout
            timer = threading.Timer(SECONDS, child.kill)
            timer.start()
            try:
                yield child.stdout
                status = child.wait()
            finally:
                timer.cancel()
                child.kill()
            errors.seek(0)
            message = errors.read(4096).decode(errors="replace").strip()
        if "SYNTAX" in message:
            raise ImageError(f"`{program}` is too old: reading it requires squashfs-tools 4.5 or later")
        if status:
            why = message.partition("\n")[0] or ("it was stopped" if status < 0 else f"status {status}")
            raise ImageError(f"it is truncated or damaged (`unsquashfs`: {why})")


def sif_offset(file: IO[bytes]) -> int:
    """Return the offset of a SIF file's root file system."""
    try:
        count, start = _SIF_HEADER.unpack(os.pread(file.fileno(), _SIF_HEADER.size, 0))
        table = os.pread(file.fileno(), min(count, 4096) * _SIF_DESCRIPTOR.size, start)
        for kind, is_used, offset, system, role in _SIF_DESCRIPTOR.iter_unpack(table):
            if is_used and (kind, system, role) == (_PARTITION, _SQUASHFS, _PRIMARY):
                return int(offset)
    except (struct.error, OSError, OverflowError, ValueError) as error:
        raise ImageError("its SIF header is truncated or damaged") from error
    raise ImageError("it is a SIF file with no plain squashfs root: encrypted, ext3 and OCI-SIF are not supported")

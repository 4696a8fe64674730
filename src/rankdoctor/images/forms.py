"""Recognises an image's format from its content, and opens it."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import tarfile
from collections.abc import Sequence
from functools import partial
from typing import IO

from rankdoctor.images import cache, embedded, layouts, manifests, platforms, reference, squashfs
from rankdoctor.images.directory import DirectoryFiles
from rankdoctor.images.errors import ImageError
from rankdoctor.images.image import Image, ImageFiles
from rankdoctor.images.layer import Layer
from rankdoctor.images.progress import Progress
from rankdoctor.images.stack import stack_layers
from rankdoctor.images.streams import MeteredReader, is_compressed, open_decompressed

_LAYOUT_MEMBER = re.compile(r"blobs|oci-layout|(index|manifest)\.json|repositories|(sha256:)?[0-9a-f]{64}.*")


def open_remote(name: str, wanted: Sequence[str], progress: Progress) -> list[Image]:
    from rankdoctor.images.registry import Registry

    registry = Registry(reference.parse(name))
    return manifests.images(name, registry, registry.top(), wanted, progress)


def open_local(name: str, path: str, tag: str, wanted: Sequence[str], progress: Progress) -> list[Image]:
    if os.path.isdir(path):
        os.listdir(path)  # This raises if the directory cannot be read.
        files: ImageFiles = DirectoryFiles(path)
        if layouts.is_layout(files):
            return layouts.images(name, files, tag, wanted, progress)
        # `umoci unpack` creates this layout.
        if files.isfile("/config.json") and files.isdir("/rootfs") and not files.is_link("/rootfs"):
            files = DirectoryFiles(os.path.join(path, "rootfs"))
        return _open_root_filesystem(name, files, wanted)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ImageError("it is neither a file nor a directory")
    with open(path, "rb") as file:
        head, status = os.pread(file.fileno(), 64, 0), os.fstat(file.fileno())
        # Hashing the file would take as long as reading it, so its metadata identifies it in the cache.
        identity = f"{os.path.realpath(path)} {status.st_ino} {status.st_size} {status.st_ctime_ns} {head.hex()}"
        if head.startswith(squashfs.MAGIC) or head.startswith(squashfs.SIF_MAGIC, 32):
            offset = 0 if head.startswith(squashfs.MAGIC) else squashfs.sif_offset(file)
            return _open_root_filesystem(name, squashfs.SquashedFiles(path, offset, identity), wanted)
        if not _holds_layout(path):
            key = "sha256:" + hashlib.sha256(os.fsencode(identity)).hexdigest()
            layer = Layer(key, status.st_size, partial(open, path, "rb"), hashed="")
            return _open_root_filesystem(name, stack_layers([layer], name, progress), wanted)
        with contextlib.ExitStack() as stack:
            plain: IO[bytes] = file
            if is_compressed(head):
                plain = stack.enter_context(cache.scratch())
                _decompress_to(MeteredReader(file, count=lambda _: progress(name, file.tell(), status.st_size)), plain)
            return layouts.images(name, layouts.ArchiveFiles(plain), tag, wanted, progress)


def _open_root_filesystem(name: str, files: ImageFiles, wanted: Sequence[str]) -> list[Image]:
    if not any(map(files.isdir, ("/bin", "/etc", "/lib", "/opt", "/usr"))):
        raise ImageError(
            "it is neither an OCI layout nor a root directory: it has no `index.json`, `bin`, `etc` or `usr`"
        )
    image = embedded.image_from_files(name, files)
    platforms.choose_platforms([image.platform], wanted)
    return [image]


def _holds_layout(path: str) -> bool:
    """Return whether an archive's first member belongs to an image layout and not to a root directory."""
    with open(path, "rb") as file:
        content, damage_errors = open_decompressed(file)
        try:
            with tarfile.open(fileobj=content, mode="r|") as archive:
                tops = (os.path.normpath("/" + each.name.lstrip("/")).split("/")[1] for each in archive)
                return bool(_LAYOUT_MEMBER.fullmatch(next(filter(None, tops), "")))
        except damage_errors as error:
            raise ImageError("it is not a tar archive (plain, gzip or zstd), a squashfs or a SIF file") from error


def _decompress_to(source: MeteredReader, plain: IO[bytes]) -> None:
    """Decompress the whole archive. Its list of layers comes last, so the layers must be reached by seeking."""
    content, damage_errors = open_decompressed(io.BufferedReader(source))
    try:
        shutil.copyfileobj(content, plain, 1 << 20)
    except damage_errors as error:
        raise ImageError(f"it is truncated or damaged ({error})") from error
    plain.seek(0)

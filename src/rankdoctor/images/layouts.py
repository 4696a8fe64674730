"""Reads images from a directory or an archive, in the OCI layout or the older format of `docker save`."""

import contextlib
import io
import os
import stat
import tarfile
from collections.abc import Sequence
from functools import partial
from typing import IO, Any, TypeVar

from msgspec import Struct

from rankdoctor.images import manifests, platforms
from rankdoctor.images.errors import ImageError
from rankdoctor.images.image import Image
from rankdoctor.images.layer import Layer
from rankdoctor.images.manifests import MAX_DOCUMENT, Configuration, Descriptor, Manifest, decode_document
from rankdoctor.images.pack import Member
from rankdoctor.images.progress import Progress
from rankdoctor.images.stack import StackedFiles
from rankdoctor.images.streams import digest_file_name, matches
from rankdoctor.images.tree import ImageFiles, Node

_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
T = TypeVar("T")


class SavedImage(Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class ArchiveFiles(StackedFiles):
    """The members of an uncompressed archive, read in place."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__()
        members = []
        try:
            with tarfile.TarFile(fileobj=file) as archive:
                for each in archive:
                    path = os.fsencode(os.path.normpath("/" + each.name.lstrip("/")))
                    mode = 0
                    if each.issym():
                        mode = stat.S_IFLNK
                    elif each.isreg():
                        mode = stat.S_IFREG
                    if not each.isdir():
                        extent = (0, each.size, each.offset_data)
                        members.append(Member(path, mode, each.size, os.fsencode(each.linkname), (extent,)))
        except (tarfile.TarError, RecursionError) as error:
            raise ImageError(f"it is truncated or damaged ({error})") from error
        self.apply_layer(file, members)

    def content(self, node: Node, path: str) -> IO[bytes]:
        file, member = node.source
        return io.BufferedReader(_Slice(file, member.extents[0][2], member.size))


class _Slice(io.RawIOBase):
    """A range of a file. Several slices of one file can be read concurrently."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._at, self._end = file, start, start + size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._file.fileno(), [memoryview(buffer)[: self._end - self._at]], self._at)
        self._at += size
        return size


class _Layout:
    def __init__(self, files: ImageFiles) -> None:
        self._files = files

    def has(self, digest: str) -> bool:
        return self._files.isfile(_blob_path(digest))

    def document(self, digest: str, is_manifest: bool) -> bytes:
        return _read_document(self._files, _blob_path(digest))

    def blob(self, digest: str) -> IO[bytes]:
        return _open_part(self._files, _blob_path(digest))


def is_layout(files: ImageFiles) -> bool:
    """Return whether the files are an image layout. A root directory may have a `manifest.json` too."""
    is_root = files.isdir("/etc") or files.isdir("/usr")
    return not is_root and any(map(files.isfile, ("/oci-layout", "/index.json", "/manifest.json")))


def images(name: str, files: ImageFiles, tag: str, wanted: Sequence[str], progress: Progress) -> list[Image]:
    is_saved, entries = files.isfile("/manifest.json"), list[Descriptor]()
    if files.isfile("/index.json") or not is_saved:
        entries = decode_document(_read_document(files, "/index.json"), Manifest, "`index.json`").manifests or []
    if is_saved and not entries:  # Docker may leave an image that has no tag out of the index
        return _saved_images(name, files, tag, wanted, progress)
    named = [(_names(each), each) for each in entries if manifests.may_be_image(each)]
    index = Manifest(_select_by_tag(named, tag))
    return manifests.images(name, _Layout(files), index, wanted, progress)


def _saved_images(name: str, files: ImageFiles, tag: str, wanted: Sequence[str], progress: Progress) -> list[Image]:
    entries = decode_document(_read_document(files, "/manifest.json"), list[SavedImage], "`manifest.json`")
    if not entries:
        raise ImageError("it holds no image")
    saved = _select_by_tag([(each.repo_tags or [], each) for each in entries], tag)[0]
    data = _read_document(files, saved.config)
    configuration = decode_document(data, Configuration, "configuration")
    digest = "sha256:" + os.path.basename(saved.config).removesuffix(".json").removeprefix("sha256:")
    if len(digest) == 71 and not matches(data, digest):
        raise ImageError("its configuration does not match its digest")
    paths, digests = saved.layers or [], (configuration.rootfs and configuration.rootfs.diff_ids) or []
    if len(paths) != len(digests):
        raise ImageError(f"it has {len(paths)} layers, and its configuration lists {len(digests)}")
    platforms.choose_platforms([configuration.name], wanted)
    layers = []
    for path, digest in zip(paths, digests, strict=True):
        size = 0
        with contextlib.suppress(OSError):
            size = files.stat(path).size
        layers.append(Layer(digest, size, partial(_open_part, files, path), "content"))
    return [manifests.assemble_image(name, configuration.name, configuration, layers, progress)]


def _names(entry: Descriptor) -> list[str]:
    return [entry.annotations[key] for key in _NAMES if entry.annotations and key in entry.annotations]


def _select_by_tag(entries: list[tuple[list[str], T]], tag: str) -> list[T]:
    """Return the entries that have the tag. Without a tag, there must be only one image."""
    listed = ", ".join(sorted({f"`{names[0]}`" for names, _ in entries if names}))
    if tag:
        found = [each for names, each in entries if any(n == tag or n.endswith((f":{tag}", f"/{tag}")) for n in names)]
        if not found:
            available = f", only {listed}" if listed else ""
            raise ImageError(f"it has no image called `{tag}`{available}")
        return found
    distinct = {each.digest if isinstance(each, Descriptor) else id(each) for _, each in entries}
    if len(distinct) > 1 and len({names[0] for names, _ in entries if names}) > 1:
        raise ImageError(f"it holds several images ({listed}); add `:NAME` to its path to choose one")
    return [each for _, each in entries]


def _blob_path(digest: str) -> str:
    return "/blobs/" + digest_file_name(digest).replace("-", "/")


def _open_part(files: ImageFiles, path: str) -> IO[bytes]:
    if not files.isfile(path):
        raise ImageError(f"its part `{path.lstrip('/')}` is missing")
    return files.open(path)


def _read_document(files: ImageFiles, path: str) -> bytes:
    with _open_part(files, path) as file:
        return file.read(MAX_DOCUMENT + 1)

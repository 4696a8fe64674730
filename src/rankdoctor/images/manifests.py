"""Follows an index to its manifests, configurations and layers, wherever they are stored."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Struct

from rankdoctor.images import platforms
from rankdoctor.images.errors import ImageError
from rankdoctor.images.image import Image
from rankdoctor.images.layer import Layer
from rankdoctor.images.progress import Progress
from rankdoctor.images.stack import stack_layers
from rankdoctor.images.streams import digest_file_name, matches, short

MAX_DOCUMENT = 16 << 20
INDEXES = ("application/vnd.oci.image.index.v1+json", "application/vnd.docker.distribution.manifest.list.v2+json")
MANIFESTS = ("application/vnd.oci.image.manifest.v1+json", "application/vnd.docker.distribution.manifest.v2+json")
_MAX_MANIFESTS, _MAX_LAYERS = 256, 1024
T = TypeVar("T")


class Platform(Struct):
    os: str = ""
    architecture: str = ""
    variant: str | None = None

    @property
    def name(self) -> str:
        parts = (self.os or "linux", self.architecture, self.variant or "")
        return platforms.normalise("/".join(parts)) if self.architecture else ""


class Settings(Struct, rename="pascal"):
    env: list[str] | None = None
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    working_dir: str | None = None


class RootFs(Struct):
    diff_ids: list[str] | None = None


class Configuration(Platform):
    config: Settings | None = None
    rootfs: RootFs | None = None


class Descriptor(Struct, rename="camel"):
    digest: str
    size: int = 0
    media_type: str = ""
    artifact_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(Struct):
    """This is either an index or one image's manifest."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Store(Protocol):
    """A source of blobs, which is either a registry or a layout on disk."""

    def has(self, digest: str) -> bool: ...

    def document(self, digest: str, is_manifest: bool) -> bytes: ...

    def blob(self, digest: str) -> AbstractContextManager[Any]: ...


def decode_document(data: bytes, shape: type[T], what: str) -> T:
    if len(data) > MAX_DOCUMENT:
        raise ImageError(f"its {what} is larger than {MAX_DOCUMENT >> 20} MB")
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ImageError(f"its {what} is damaged ({error})") from error


def images(name: str, store: Store, top: Manifest, wanted: Sequence[str], progress: Progress) -> list[Image]:
    offered: dict[str, Descriptor | Manifest] = {}
    for platform, entry in _platform_entries(store, top, []):
        offered.setdefault(platform, entry)
    linux = [each for each in offered if not each or each.startswith("linux/")]
    if not linux:
        raise ImageError("it holds no container image for Linux")
    found = []
    for platform in platforms.choose_platforms(linux, wanted):
        entry = offered[platform]
        manifest = entry if isinstance(entry, Manifest) else _fetch_document(store, entry, Manifest)
        if not manifest.config or not _is_image(manifest):
            raise ImageError(f"what it holds for {platform} is not a container image")
        layers = [Layer(each.digest, each.size, partial(store.blob, each.digest)) for each in manifest.layers or ()]
        found.append(
            assemble_image(name, platform, _fetch_document(store, manifest.config, Configuration), layers, progress)
        )
    return found


def assemble_image(
    name: str, platform: str, configuration: Configuration, layers: list[Layer], progress: Progress
) -> Image:
    if len(layers) > _MAX_LAYERS:
        raise ImageError(f"it has more than {_MAX_LAYERS} layers")
    files = stack_layers(layers, f"{name} ({platform})" if platform else name, progress)
    settings = configuration.config or Settings()
    return Image(
        name,
        platform or platforms.detect_platform(files),
        files,
        dict(each.partition("=")[::2] for each in settings.env or ()),
        settings.entrypoint or (),
        settings.cmd or (),
        settings.working_dir or "",
        configured=True,
    )


def may_be_image(entry: Descriptor) -> bool:
    """Return whether an index entry may be an image.

    An index also lists attestations and other artifacts, and an unknown media type is not an error.
    """
    is_attestation = "vnd.docker.reference.type" in (entry.annotations or {})
    if is_attestation or (entry.platform and entry.platform.architecture == "unknown"):
        return False
    return entry.media_type in ("", *INDEXES, *MANIFESTS) and _is_configuration(entry.artifact_type)


def _platform_entries(store: Store, manifest: Manifest, seen: list[str]) -> Iterator[tuple[str, Descriptor | Manifest]]:
    """Yield each image with its platform. A manifest is fetched only if the index does not give the platform."""
    if manifest.config and _is_image(manifest):
        yield _fetch_document(store, manifest.config, Configuration).name, manifest
    entries = [each for each in manifest.manifests or () if may_be_image(each)]
    # `docker save` keeps the whole index even if only one platform was pulled.
    for entry in [each for each in entries if store.has(each.digest)] or entries:
        seen.append(entry.digest)
        if len(seen) > _MAX_MANIFESTS:
            raise ImageError(f"it has more than {_MAX_MANIFESTS} manifests")
        if entry.platform and entry.platform.name and entry.media_type not in INDEXES:
            yield entry.platform.name, entry
        else:
            yield from _platform_entries(store, _fetch_document(store, entry, Manifest), seen)


def _is_image(manifest: Manifest) -> bool:
    """Return whether the manifest is an image's. Registries also hold signatures, Helm charts and models."""
    return _is_configuration(manifest.config.media_type if manifest.config else "")


def _is_configuration(kind: str) -> bool:
    return kind.endswith(("image.config.v1+json", "container.image.v1+json", "octet-stream")) or not kind


def _fetch_document(store: Store, entry: Descriptor, shape: type[T]) -> T:
    digest_file_name(entry.digest)  # This rejects a malformed digest.
    what = f"{shape.__name__.lower()} {short(entry.digest)}"
    data = store.document(entry.digest, shape is Manifest)
    if len(data) <= MAX_DOCUMENT and not matches(data, entry.digest):
        raise ImageError(f"its {what} does not match its digest")
    return decode_document(data, shape, what)

"""Looks a path up in an image: where its target has moved to, and whether a search path needs it."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from posixpath import basename, dirname, join
from typing import TYPE_CHECKING

from rankdoctor.probe.files import contents

if TYPE_CHECKING:
    from rankdoctor.images.image import Image

_COMMON = re.compile(r"opt|usr|local|lib(64)?|s?bin|install|build|share|linux|gnu|x86|64|aarch64|so|home|root|src")
_LIBRARY = re.compile(r"lib.*\.so(\.\d+)*$")


@lru_cache(maxsize=4096)
def words(path: str) -> set[str]:
    """Return the words that distinguish the path from others."""
    return {word.removeprefix("lib") for word in re.findall(r"[a-z0-9]+", path.lower()) if not _COMMON.fullmatch(word)}


def nearest(path: str, others: Iterable[str]) -> str | None:
    """Return the candidate that shares the most words with `path`, if it shares at least half and has no rival."""
    own = {word for word in words(path) if not word.isdigit()}
    kind = "bin" if basename(path.rstrip("/")) in ("bin", "sbin") else ""
    alike = [each for each in others if (basename(each.rstrip("/")) in ("bin", "sbin")) == bool(kind)]
    scores = {each: (len(own & words(each)), -len(words(each) - own)) for each in alike}
    best = max(scores.values(), default=(0, 0))
    winners = [each for each, score in scores.items() if score == best]
    is_one = len({frozenset(words(each)) for each in winners}) == 1
    return max(winners, key=len) if best[0] and 2 * best[0] >= len(own) and is_one else None


def libraries(image: "Image", directory: str) -> list[str]:
    return list(filter(_LIBRARY.match, image.files.listdir(directory))) if image.files.isdir(directory) else []


def moved(image: "Image", name: str, path: str) -> str | None:
    """Return the path in the image that this entry of the variable `name` probably refers to, or None."""
    files, last = image.files, basename(path.rstrip("/"))
    if name not in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "FI_PROVIDER_PATH") and "." in last:
        same = [each for each in files.named(last) if files.exists(each)]
        return same[0] if len({files.realpath(each) for each in same}) == 1 else nearest(path, same)
    if name in ("LD_LIBRARY_PATH", "FI_PROVIDER_PATH"):
        if "library directories" not in files.parsed:
            files.parsed["library directories"] = {dirname(p) for p in files.paths() if _LIBRARY.match(basename(p))}
        return nearest(path, sorted(files.parsed["library directories"]))
    return nearest(path, filter(files.isdir, files.named(last)))


def listing_file(image: "Image", directory: str) -> str | None:
    """Return the `ld.so.conf` file that lists the directory, or None."""
    files = image.files
    for path in ("/etc/ld.so.conf", *files.glob("/etc/ld.so.conf.d/*.conf")):
        lines = (line.partition("#")[0].strip() for line in os.fsdecode(contents(files, path)).splitlines())
        if any(line.startswith("/") and files.realpath(line) == files.realpath(directory) for line in lines):
            return path
    return None


def is_cached(image: "Image", directory: str) -> bool:
    """Return whether the loader's cache finds every library of the directory, under each of its names."""
    from rankdoctor.probe.loader import cache

    files, names = image.files, libraries(image, directory)
    if "listed" not in files.parsed:
        files.parsed["listed"] = cache.parse(contents(files, cache.PATH))
    linked = {files.realpath(join(directory, name)) for name in names if files.is_link(join(directory, name))}
    for name in names:
        path = join(directory, name)
        listed = [files.realpath(os.fsdecode(each.path)) for each in files.parsed["listed"].get(os.fsencode(name), ())]
        is_only_a_target = not files.is_link(path) and files.realpath(path) in linked
        if listed[:1] != [files.realpath(path)] and not is_only_a_target:
            return False
    return bool(names)


def is_needless(image: "Image", directory: str) -> bool:
    """Return whether every load finds the same file without this entry.

    A second copy anywhere could win through a RUNPATH.
    """
    files = image.files
    return is_cached(image, directory) and all(
        files.realpath(other) == files.realpath(join(directory, name))
        for name in libraries(image, directory)
        for other in files.named(name)
    )


def short_names(variable: str, old: str, images: Sequence["Image"], places: Sequence[str]) -> list[str]:
    """Return values that name the NCCL plugin at `places` without a directory.

    The trial of the edit shows whether NCCL accepts one.
    """
    kind, last = variable.split("_")[1].lower(), basename(old)
    suffixes_by_image = []
    for image, place in zip(images, places, strict=True):
        files = image.files
        siblings = files.glob(f"{dirname(place)}/libnccl-{kind}-*.so")
        same = [p for p in siblings if files.realpath(p) == files.realpath(place) or words(basename(p)) == words(last)]
        suffixes_by_image.append({basename(p).removeprefix(f"libnccl-{kind}-").removesuffix(".so") for p in same})
    # `ldconfig` lists a library under its soname, and ignores the other links to it.
    real_names = {basename(image.files.realpath(place)) for image, place in zip(images, places, strict=True)}
    own_name = real_names - {last} if len(real_names) == 1 else ()
    return [*sorted(set.intersection(*suffixes_by_image)), last, *own_name]


def platforms(images: Sequence["Image"]) -> str:
    return " and ".join(each.platform for each in images)

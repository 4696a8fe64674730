"""Parses the name of an image in a registry, as Docker, Apptainer and Pyxis write it."""

import re
from typing import NamedTuple

from rankdoctor.images.errors import ImageError
from rankdoctor.images.streams import digest_file_name

DOCKER_HUB = "registry-1.docker.io"
_HUB_NAMES = ("", "docker.io", "index.docker.io", DOCKER_HUB)
_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_NAME = re.compile(r"([a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)(?::(\w[\w.-]{0,127}))?(?:@(.+))?", re.ASCII)


class Reference(NamedTuple):
    host: str
    repository: str
    version: str
    """This is a tag or a digest."""


def parse(text: str) -> Reference:
    scheme, _, rest = text.rpartition("://")
    if scheme not in ("", "docker"):
        raise ImageError(f"`{scheme}://` images are not supported; save the image to a file and pass that")
    # enroot's form is [USER@][REGISTRY#]IMAGE[:TAG].
    rest = re.sub(r"^[^/:#]+@(?!sha\d+:)", "", rest)
    host, mark, name = rest.partition("#")
    if not mark:
        host, slash, name = rest.partition("/")
        if not slash or not (re.search("[.:A-Z]", host) or host == "localhost"):
            host, name = "", rest
    host, _, project = host.partition("/")
    found = _NAME.fullmatch(f"{project}/{name}" if project else name)
    if not found or (host and not re.fullmatch(_HOST, host)):
        raise ImageError("there is no such file, and it is not the name of an image in a registry")
    repository, tag, digest = found.groups()
    if digest:
        digest_file_name(digest)  # This rejects a malformed digest.
    if host in _HUB_NAMES:
        host, repository = DOCKER_HUB, repository if "/" in repository else "library/" + repository
    return Reference(host, repository, digest or tag or "latest")


def same_registry(key: str, host: str) -> bool:
    """Return whether a key of Docker's `config.json`, which may be a whole URL, refers to `host`."""
    named = key.rpartition("://")[2].partition("/")[0]
    return named == host or (host == DOCKER_HUB and named in _HUB_NAMES[1:])

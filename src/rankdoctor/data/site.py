"""The site's settings file, in which an administrator tells rankdoctor about the cluster. See docs/install.md."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec.toml
from msgspec import Meta, Struct

_DEFAULT_PATH = "/etc/rankdoctor.toml"
_VARIABLE = "RANKDOCTOR_SITE"

_AbsolutePath = Annotated[str, Meta(pattern="^/")]
_OptionName = Annotated[str, Meta(pattern=r"^--?\w[\w-]*$")]


class SiteWrapper(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """A site's command that prepares one process, and then runs the command after its options."""

    switches: tuple[_OptionName, ...] = ()
    value_options: tuple[_OptionName, ...] = ()
    operands: Annotated[int, Meta(ge=0)] = 0
    """This many words stand between its options and the command."""


class Site(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    ignore: tuple[str, ...] = ()
    software_directories: tuple[_AbsolutePath, ...] = ()
    required_mounts: tuple[_AbsolutePath, ...] = ()
    signature_directories: tuple[_AbsolutePath, ...] = ()
    wrappers: dict[str, SiteWrapper] = {}
    helpdesk: str | None = None


def site_path() -> str:
    return os.environ.get(_VARIABLE) or _DEFAULT_PATH


def site() -> Site:
    """Return the site's settings. They are the defaults if there is no file, or if it has a `site_problem`."""
    return _read(site_path())[0]


def site_problem() -> str | None:
    """Return why the site's settings cannot be used, or None."""
    return _read(site_path())[1]


@cache
def _read(path: str) -> tuple[Site, str | None]:
    if path == _DEFAULT_PATH and not os.path.lexists(path):
        return Site(), None
    try:
        return msgspec.toml.decode(Path(path).read_text("utf-8-sig"), type=Site), None
    except OSError as error:
        return Site(), f"the site's settings, {path}: {error.strerror}"
    except (UnicodeError, msgspec.DecodeError) as error:
        return Site(), f"the site's settings, {path}: {error}"

"""Finds the login that Docker, Podman, Apptainer or enroot has stored for a registry."""

import base64
import contextlib
import netrc
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from rankdoctor.images.errors import ImageError
from rankdoctor.images.reference import DOCKER_HUB, same_registry

HELPER_SECONDS = 30
TOKEN_USER = "<token>"
"""With this user name, the secret is an OAuth refresh token."""


class Login(NamedTuple):
    user: str
    secret: str


class _AuthEntry(Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _Config(Struct, rename="camel"):
    auths: dict[str, _AuthEntry] | None = None
    creds_store: str | None = None
    cred_helpers: dict[str, str] | None = None


class _HelperReply(Struct, rename="pascal"):
    username: str
    secret: str


def login(host: str) -> Login | None:
    server = "https://index.docker.io/v1/" if host == DOCKER_HUB else host
    if given := _login_in(os.environ.get("DOCKER_AUTH_CONFIG", "").encode(), "DOCKER_AUTH_CONFIG", host, server):
        return given
    for path in _docker_style_files():
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if stored := _login_in(path.read_bytes(), str(path), host, server):
                return stored
    return _enroot_login(host)


def _directory(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(default))


def _docker_style_files() -> list[Path]:
    """Return Docker's file, and those in its format that Podman (containers-auth.json(5)) and Apptainer keep."""
    return [
        _directory("DOCKER_CONFIG", "~/.docker") / "config.json",
        *map(Path, filter(None, [os.environ.get("REGISTRY_AUTH_FILE")])),
        _directory("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}") / "containers/auth.json",
        _directory("XDG_CONFIG_HOME", "~/.config") / "containers/auth.json",
        _directory("APPTAINER_CONFIGDIR", "~/.apptainer") / "docker-config.json",
        _directory("SINGULARITY_CONFIGDIR", "~/.singularity") / "docker-config.json",
    ]


def _enroot_login(host: str) -> Login | None:
    """Return the host's own entry in enroot's netrc file. There, `$NAME` in capitals stands for a variable."""
    path = _directory("ENROOT_CONFIG_PATH", f"{_directory('XDG_CONFIG_HOME', '~/.config')}/enroot") / ".credentials"
    try:
        entries = netrc.netrc(str(path)).hosts
    except (FileNotFoundError, PermissionError):
        return None
    except netrc.NetrcParseError:
        raise ImageError(f"the logins in `{path}` cannot be read") from None
    # Its entry for Docker Hub names the token service.
    entry = entries.get("auth.docker.io" if host == DOCKER_HUB else host) or entries.get(host.partition(":")[0])
    if entry is None:
        return None
    user, _, secret = (
        re.sub(r"^\$([A-Z0-9_]+)$", lambda name: os.environ.get(name[1], ""), each or "") for each in entry
    )
    return Login(user, secret)


def _login_in(data: bytes, origin: str, host: str, server: str) -> Login | None:
    """Return the host's login from a Docker configuration.

    `server` is Docker's own key for the host, and takes precedence over other keys that name it.
    """
    try:
        config = msgspec.json.decode(data.decode("utf-8-sig").strip() or "{}", type=_Config)
        helpers = [name for key, name in (config.cred_helpers or {}).items() if same_registry(key, host)]
        helper = helpers[0] if helpers else config.creds_store
        entries = sorted((config.auths or {}).items(), key=lambda each: each[0] != server)
        stored = (_login_from_entry(each) for key, each in entries if same_registry(key, host))
        return (_ask_helper(helper, server) if helper else None) or next(filter(None, stored), None)
    except (msgspec.DecodeError, ValueError) as error:
        raise ImageError(f"the logins in `{origin}` cannot be read ({error})") from error


def _login_from_entry(entry: _AuthEntry) -> Login | None:
    if entry.identitytoken:
        return Login(TOKEN_USER, entry.identitytoken)
    if entry.auth:
        return Login(*base64.b64decode(entry.auth).decode().partition(":")[::2])
    return Login(entry.username, entry.password) if entry.username else None


def _ask_helper(helper: str, server: str) -> Login | None:
    program = "docker-credential-" + helper
    if not re.fullmatch(r"[\w.-]+", helper):
        raise ImageError(f"`{program}`, in Docker's `config.json`, is not a program's name")
    try:
        result = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=HELPER_SECONDS)
        if not result.returncode:
            answer = msgspec.json.decode(result.stdout, type=_HelperReply)
            return Login(answer.username, answer.secret) if answer.secret else None
    except OSError as error:
        raise ImageError(f"`{program}`, which holds the login, cannot be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise ImageError(f"`{program}` did not return a login within {HELPER_SECONDS} s") from error
    except msgspec.DecodeError as error:
        raise ImageError(f"`{program}` returned something that is not a login") from error
    output = (result.stdout + result.stderr).decode(errors="replace").strip()
    if "credentials not found" in output:
        return None
    raise ImageError(f"`{program}` failed: {output[:200]}")

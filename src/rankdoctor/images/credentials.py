"""Finds the login that `docker login` has stored for a registry."""

import base64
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
    path = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    given = _login_in(os.environ.get("DOCKER_AUTH_CONFIG", "").encode(), "DOCKER_AUTH_CONFIG", host, server)
    try:
        return given or _login_in(path.read_bytes(), str(path), host, server)
    except FileNotFoundError:
        return None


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

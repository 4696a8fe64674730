"""Pulls from a registry, following the OCI distribution specification and Docker's token authentication."""

import base64
import contextlib
import ipaddress
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from msgspec import Struct

from rankdoctor import __version__
from rankdoctor.images import cache, credentials
from rankdoctor.images.errors import ImageError
from rankdoctor.images.manifests import INDEXES, MANIFESTS, MAX_DOCUMENT, Manifest, decode_document
from rankdoctor.images.reference import Reference
from rankdoctor.images.streams import digest_file_name, matches, short
from rankdoctor.text.atomic_write import replacing

CONNECT_SECONDS, SILENT_SECONDS = 10.0, 30.0


class _Token(Struct):
    token: str = ""
    access_token: str = ""


class Registry:
    """One repository of a registry. Anything named by a digest is fetched once and then cached."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self._host = reference, reference.host
        self._scheme, self._authorization = "https", ""
        self._is_loopback = _is_loopback(f"//{self._host}")
        self._login_error = ""

    def top(self) -> Manifest:
        """Fetch the index or manifest that the reference names."""
        version = self._reference.version
        data = self.document(version, True) if ":" in version else self._get_document(f"manifests/{version}")
        if ":" in version and not matches(data, version):
            raise ImageError(f"its manifest {short(version)} does not match its digest")
        return decode_document(data, Manifest, "manifest")

    def has(self, digest: str) -> bool:
        return True

    def document(self, digest: str, is_manifest: bool) -> bytes:
        path = cache.directory() / (digest_file_name(digest) + ".json")
        if path.exists() and matches(data := path.read_bytes(), digest):
            return data
        data = self._get_document(f"{'manifests' if is_manifest else 'blobs'}/{digest}")
        if matches(data, digest):
            with replacing(path) as file:
                file.write(data)
        return data

    @contextlib.contextmanager
    def blob(self, digest: str) -> Iterator[Any]:
        with self._connection_errors(), self._get(f"blobs/{digest}") as response:
            yield response.raw

    def _get_document(self, path: str) -> bytes:
        with self._connection_errors(), self._get(path) as response:
            return _body(response)

    @contextlib.contextmanager
    def _connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise ImageError(f"the connection to {self._host} failed: {_root_cause(error)}") from error

    def _get(self, path: str) -> requests.Response:
        response = self._send(path)
        if response.status_code == 401:  # also when a token has expired
            response.close()
            self._authorization = self._authorize(response.headers.get("WWW-Authenticate", ""))
            response = self._send(path)
        if response.status_code != 200:
            response.close()
            raise self._http_error(response, path)
        return response

    def _send(self, path: str) -> requests.Response:
        def attempt() -> requests.Response:
            address = f"{self._scheme}://{self._host}/v2/{self._reference.repository}/{path}"
            return _request("GET", address, self._authorization)

        try:
            return attempt()
        except requests.exceptions.SSLError:
            # As in Docker, only a registry on this machine may use plain HTTP.
            if not self._is_loopback or self._scheme == "http":
                raise
            self._scheme = "http"
            return attempt()

    @cached_property
    def _login(self) -> credentials.Login | None:
        try:
            return credentials.login(self._host)
        except ImageError as error:  # a public image needs none
            self._login_error = str(error)
            return None

    def _authorize(self, challenge: str) -> str:
        """Answer a `WWW-Authenticate` challenge, and return the value of the `Authorization` header."""
        login = self._login
        basic = "Basic " + base64.b64encode(":".join(login).encode()).decode() if login else ""
        # A registry may offer several schemes, in any order.
        bearer = re.search(r"(?i)(?:^|,\s*)bearer\s+(.*)", challenge)
        if not bearer:
            return basic
        parameters = {name.lower(): value or "" for name, value in requests.utils.parse_dict_header(bearer[1]).items()}
        realm = parameters.get("realm", "")
        if not realm.startswith("https://") and not (self._is_loopback and _is_loopback(realm)):
            raise ImageError(f"{self._host} asks for a login at {realm[:200]!r}, which is not an HTTPS address")
        scopes = list(
            dict.fromkeys([f"repository:{self._reference.repository}:pull", *parameters.get("scope", "").split()])
        )
        fields = {"service": parameters.get("service"), "scope": " ".join(scopes)}
        if login and login.user == credentials.TOKEN_USER:
            fields.update(grant_type="refresh_token", refresh_token=login.secret, client_id="rankdoctor")
            response = _request("POST", realm, "", data=fields, allow_redirects=False)
        else:
            response = _request("GET", realm, basic, params=fields | {"scope": scopes})
        with response:
            if response.status_code != 200:
                raise self._http_error(response, "")
            token = decode_document(_body(response), _Token, "registry's token")
        return "Bearer " + (token.token or token.access_token)

    def _http_error(self, response: requests.Response, path: str) -> ImageError:
        host, status = self._host, response.status_code
        if status in (401, 403) and self._login:
            return ImageError(f"{host} refused the stored login, or has no such image")
        if status in (401, 403):
            why = self._login_error or "`docker login` has stored none for it"
            return ImageError(f"{host} has no such image, or requires a login: {why}")
        if status == 404 and path:
            is_top = path == f"manifests/{self._reference.version}"
            return ImageError(f"{host} has no such image" if is_top else f"{host} lacks its part `{path}`")
        return ImageError(f"{host} answered {status} {response.reason}")


def _request(method: str, address: str, authorization: str, **options: Any) -> requests.Response:
    """Send one request. `requests` drops the authorization if it is redirected to another host."""

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if authorization:
            request.headers["Authorization"] = authorization
        return request

    headers = {
        "Accept": ", ".join(INDEXES + MANIFESTS),
        "Accept-Encoding": "identity",
        "User-Agent": f"rankdoctor/{__version__}",
    }
    with requests.Session() as session:
        if _is_loopback(address):
            options["proxies"] = {"no_proxy": urlsplit(address).hostname}
        timeout = (CONNECT_SECONDS, SILENT_SECONDS)
        return session.request(method, address, headers=headers, auth=sign, stream=True, timeout=timeout, **options)


def _body(response: requests.Response) -> bytes:
    return bytes(response.raw.read(MAX_DOCUMENT + 1, decode_content=True))


def _is_loopback(address: str) -> bool:
    try:
        host = urlsplit(address).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _root_cause(error: BaseException) -> str:
    """Return the message of the innermost error, which `requests` wraps three levels deep."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    if isinstance(error, TimeoutError):
        return "it timed out"
    return str(getattr(error, "strerror", None) or error)

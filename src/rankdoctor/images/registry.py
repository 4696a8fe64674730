"""Pulls from a registry, following the OCI distribution specification and Docker's token authentication."""

import base64
import contextlib
import io
import ipaddress
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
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
_RETRIES = 3
_BUSY = (429, 502, 503, 504)
_LONGEST_WAIT = 20
"""The most seconds to wait for a busy registry. A rate limit may ask for hours."""


class _WhenBusy(urllib3.Retry):
    def get_retry_after(self, response: Any) -> float | None:
        return min(super().get_retry_after(response) or 0, _LONGEST_WAIT)


class _Download(io.RawIOBase):
    """A blob's bytes. If the connection breaks, it asks for the rest. `start` sends a request from an offset on."""

    def __init__(self, response: requests.Response, start: Callable[[int], requests.Response]) -> None:
        self._response, self._start = response, start
        self._received = self._to_skip = self._breaks = 0

    def readinto(self, buffer: Any) -> int:
        while True:
            try:
                while self._to_skip and (skipped := self._response.raw.read(min(self._to_skip, 1 << 20))):
                    self._to_skip -= len(skipped)
                size: int = self._response.raw.readinto(buffer)
                self._received += size
                return size
            except (urllib3.exceptions.ProtocolError, urllib3.exceptions.ReadTimeoutError):
                self._breaks += 1
                if self._breaks > _RETRIES:
                    raise
            self._response.close()
            self._response = self._start(self._received)
            # A server that ignores `Range` sends the whole blob again.
            self._to_skip = self._received if self._response.status_code == 200 else 0

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._response.close()
        super().close()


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
        with self._connection_errors(), self._download(f"blobs/{digest}") as download:
            yield download

    def _download(self, path: str) -> _Download:
        return _Download(self._get(path, 0), partial(self._get, path))

    def _get_document(self, path: str) -> bytes:
        with self._connection_errors(), self._download(path) as download:
            return io.BufferedReader(download).read(MAX_DOCUMENT + 1)

    @contextlib.contextmanager
    def _connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise ImageError(f"the connection to {self._host} failed: {_root_cause(error)}") from error

    def _get(self, path: str, offset: int) -> requests.Response:
        response = self._send(path, offset)
        if response.status_code == 401:  # also when a token has expired
            response.close()
            self._authorization = self._authorize(response.headers.get("WWW-Authenticate", ""))
            response = self._send(path, offset)
        if response.status_code not in (200, 206):
            response.close()
            raise self._http_error(response, path)
        # A document may be compressed on its way. A layer's own compression is no `Content-Encoding`.
        response.raw.decode_content = not path.startswith("blobs/")
        return response

    def _send(self, path: str, offset: int) -> requests.Response:
        def attempt() -> requests.Response:
            address = f"{self._scheme}://{self._host}/v2/{self._reference.repository}/{path}"
            return _request("GET", address, self._authorization, offset)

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
            why = self._login_error or "Docker, Podman, Apptainer and enroot have stored none for it"
            return ImageError(f"{host} has no such image, or requires a login: {why}")
        if status == 404 and path:
            is_top = path == f"manifests/{self._reference.version}"
            return ImageError(f"{host} has no such image" if is_top else f"{host} lacks its part `{path}`")
        return ImageError(f"{host} answered {status} {response.reason}")


def _request(method: str, address: str, authorization: str, offset: int = 0, **options: Any) -> requests.Response:
    """Send a request, again if the server is busy. `requests` drops the authorization on a redirect to another host."""

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if authorization:
            request.headers["Authorization"] = authorization
        return request

    headers = {
        "Accept": ", ".join(INDEXES + MANIFESTS),
        "Accept-Encoding": "identity",
        "User-Agent": f"rankdoctor/{__version__}",
    }
    if offset:
        headers["Range"] = f"bytes={offset}-"
    retry = _WhenBusy(
        _RETRIES,
        connect=False,
        read=False,
        other=0,
        status_forcelist=_BUSY,
        raise_on_status=False,
        backoff_factor=0.5,
    )
    with requests.Session() as session:
        for scheme in ("https://", "http://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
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

"""Pulls from Debian's registry on loopback. A small front stands in for the token service of a public one."""

import base64
import contextlib
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rankdoctor.images import ImageError, open_image, registry
from rankdoctor.images.reference import DOCKER_HUB, parse, same_registry
from tests.images.roots import SETTINGS, archive, layout_of, listing, text, write
from tests.support import images

LOGIN = base64.b64encode(f"{images.USER}:{images.PASSWORD}".encode()).decode()
DIGEST = "sha256:" + "0" * 64


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return layout_of(tmp_path_factory.mktemp("small"), archive(("etc/which", "small")))


@pytest.fixture(scope="module")
def public(tmp_path_factory, small):
    with images.registry(tmp_path_factory.mktemp("public")) as served:
        served.push(small, "team/small:1")
        yield served


def log_in(config):
    write(os.environ["DOCKER_CONFIG"], {"config.json": json.dumps(config)})


def which(reference):
    return text(open_image(reference)[0].files, "/etc/which")


def test_a_pull_gives_every_platform_and_fetches_each_part_once(public, layout):
    reference = public.push(layout, "team/train:1.0")
    (arm,) = open_image(reference, ["linux/arm64"])
    assert (arm.platform, arm.env, arm.cmd) == ("linux/arm64", SETTINGS["env"], SETTINGS["cmd"])
    pulled = [listing(each.files) for each in open_image(f"docker://{public.host}#team/train:1.0")]
    assert len(pulled) == 2
    for blob in (public.log.parent / "data").rglob("blobs/sha256/*/*/data"):
        if blob.stat().st_size > 100_000:
            blob.unlink()
    assert [listing(each.files) for each in open_image(f"{reference}@{images.top(layout)['digest']}")] == pulled
    assert [listing(each.files) for each in open_image(str(layout))] == pulled
    with pytest.raises(ImageError, match=f"{public.host} has no such image"):
        open_image(f"{public.host}/team/train:2.0")


def test_logins_come_from_dockers_file_and_helpers(tmp_path, small, monkeypatch):
    answer = json.dumps({"Username": images.USER, "Secret": images.PASSWORD})
    with images.registry(tmp_path / "registry", protected=True) as served:
        reference = served.push(small, "team/small:1")
        helpers = {
            "docker-credential-vault": f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {served.host}' ] && echo '{answer}'",
            "docker-credential-empty": "#!/bin/sh\necho credentials not found in native keychain; exit 1",
        }
        monkeypatch.setenv("PATH", f"{write(tmp_path / 'bin', helpers)}:{os.environ['PATH']}")
        for config in (
            {"auths": {served.host: {"auth": LOGIN}}},
            {"auths": {f"https://{served.host}/v1/": {"auth": LOGIN}}, "credsStore": "empty"},
            {"auths": {f"{served.host}/token": {"username": "a", "password": "b"}, served.host: {"auth": LOGIN}}},
            {"auths": {served.host: {}}, "credsStore": "vault"},
            {"credHelpers": {served.host: "vault"}, "credsStore": "empty"},
        ):
            log_in(config)
            assert which(reference) == "small"
        for config, message in (
            ({"auths": {"other.example": {"auth": LOGIN}}}, "requires a login: .* have stored none"),
            ({"auths": {served.host: {"username": images.USER, "password": "wrong"}}}, "refused the stored login"),
            ({"credsStore": "absent"}, "`docker-credential-absent`, which holds the login, cannot be run"),
            ({"auths": []}, "config.json` cannot be read"),
        ):
            log_in(config)
            with pytest.raises(ImageError, match=message):
                which(reference)
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": {served.host: {"auth": LOGIN}}}))
        assert which(reference) == "small"


def test_logins_of_podman_apptainer_and_enroot(tmp_path, small, monkeypatch):
    monkeypatch.setenv("REGISTRY_KEY", images.PASSWORD)
    with images.registry(tmp_path / "registry", protected=True) as served:
        reference = served.push(small, "team/small:1")
        auths = json.dumps({"auths": {served.host: {"auth": LOGIN}}})
        for name, content in (
            ("run/containers/auth.json", auths),
            ("home/.config/containers/auth.json", auths),
            ("home/.apptainer/docker-config.json", auths),
            ("home/.config/enroot/.credentials", f"machine 127.0.0.1 login {images.USER} password $REGISTRY_KEY\n"),
        ):
            write(tmp_path, {name: content})
            assert which(reference) == "small"
            (tmp_path / name).unlink()
        write(tmp_path, {name: f"default login {images.USER} password {images.PASSWORD}\n"})
        with pytest.raises(ImageError, match="requires a login"):
            which(reference)


@contextlib.contextmanager
def serving(answer):
    """`answer` gets the request, and gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            if self.rfile.peek(1)[:1] != b"\x16":  # a TLS greeting
                return super().handle()
            return self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("stored", "proof"),
    [({}, "None"), ({"auth": LOGIN}, f"Basic {LOGIN}"), ({"identitytoken": "refresh"}, "refresh_token=refresh")],
)
def test_a_token_is_fetched_and_not_sent_on_to_the_store(public, stored, proof):
    asked, at_store = [], []

    def store(request):
        at_store.append(request.headers["Authorization"])
        return 307, {"Location": f"http://{public.host}{request.path}"}, b""

    def front(request):
        if request.path.startswith("/token"):
            body = request.rfile.read(int(request.headers["Content-Length"] or 0))
            asked.append(f"{request.path} {request.headers['Authorization']} {body}")
            return 200, {}, b'{"access_token": "granted"}'
        if request.headers["Authorization"] != "Bearer granted":
            offers = f'Basic realm="other", Bearer Realm="http://{host}/token", service=tests, scope="more"'
            return 401, {"WWW-Authenticate": offers}, b""
        return 307, {"Location": f"http://{store_host}{request.path}"}, b""

    with serving(store) as store_host, serving(front) as host:
        log_in({"auths": {host: stored}})
        assert which(f"{host}/team/small:1") == "small"
    (request,) = asked
    assert proof in request and "scope=repository%3Ateam%2Fsmall%3Apull" in request
    assert "service=tests" in request and "more" in request
    assert set(at_store) == {None}


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_pull_survives_a_rate_limit_an_outage_and_a_cut_blob(public, small, takes_ranges):
    layer = images.read_blob(small, images.top(small))["layers"][0]
    data = images.blob_path(small, layer["digest"]).read_bytes()
    refusals = [(429, {"Retry-After": "1"}, b""), (503, {}, b"")]
    cuts, ranges = [(200, {"Content-Length": len(data)}, data[:2000])], []

    def flaky(request):
        if refusals:
            return refusals.pop(0)
        if layer["digest"] in request.path:
            ranges.append(request.headers["Range"])
            if cuts or not takes_ranges:
                return cuts.pop() if cuts else (200, {}, data)
        return 307, {"Location": f"http://{public.host}{request.path}"}, b""

    with serving(flaky) as host:
        assert which(f"{host}/team/small:1") == "small"
    assert ranges == [None, "bytes=2000-"]


def test_a_registry_that_fails_gives_a_message(public, small, cache, monkeypatch):
    layer = images.read_blob(small, images.top(small))["layers"][0]

    def cutting(request):
        if layer["digest"] in request.path:
            return 200, {"Content-Length": layer["size"]}, images.blob_path(small, layer["digest"]).read_bytes()[:2000]
        return 307, {"Location": f"http://{public.host}{request.path}"}, b""

    for answer, message in (
        (cutting, "the connection to .* failed"),
        (lambda _: (429, {}, b""), "answered 429 Too Many Requests"),
        (lambda _: (200, {}, b"<html>"), "its manifest is damaged"),
        (lambda _: (200, {}, b'{"schemaVersion": 1}'), "holds no container image"),
        (lambda _: (401, {"WWW-Authenticate": 'Bearer realm="/token"'}, b""), "not an HTTPS address"),
    ):
        with serving(answer) as host, pytest.raises(ImageError, match=message):
            open_image(f"{host}/team/small:1")
    assert [each.suffix for each in cache.iterdir()] == [".json"]

    monkeypatch.setattr(registry, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(registry, "SILENT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reference = f"127.0.0.1:{silent.getsockname()[1]}/team/small:1"
        with pytest.raises(ImageError, match="it timed out"):
            open_image(reference)
    with pytest.raises(ImageError, match="Connection refused"):
        open_image(reference)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ubuntu", (DOCKER_HUB, "library/ubuntu", "latest")),
        ("docker.io/team/train:1.0", (DOCKER_HUB, "team/train", "1.0")),
        (f"ubuntu@{DIGEST}", (DOCKER_HUB, "library/ubuntu", DIGEST)),
        ("Registry/train", ("Registry", "train", "latest")),
        ("localhost/train", ("localhost", "train", "latest")),
        (f"registry.example:5000/a/b/c:1@{DIGEST}", ("registry.example:5000", "a/b/c", DIGEST)),
        ("registry.example#team/train:24.01-py3", ("registry.example", "team/train", "24.01-py3")),
        ("docker://$oauthtoken@registry.example#team/train", ("registry.example", "team/train", "latest")),
        ("registry.example/team#train", ("registry.example", "team/train", "latest")),
    ],
)
def test_names(name, expected):
    assert parse(name) == expected


@pytest.mark.parametrize("name", ["", "${IMAGE}", "Train", "a/../b", "a@sha256:12", "dockerd://train", "a b"])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(ImageError):
        parse(name)


def test_docker_hubs_login_is_stored_under_its_old_address():
    assert same_registry("https://index.docker.io/v1/", DOCKER_HUB)
    assert not same_registry("https://index.docker.io/v1/", "registry.example")

"""Real OCI images, built by umoci, and Debian's registry on loopback to serve them.

    layout = build(tmp_path / "image", {"linux/amd64": root, "linux/arm64": other}, env={"PATH": "/bin"})
    with registry(tmp_path / "registry") as served:
        reference = served.push(layout, "team/train:1.0")

Set XDG_CACHE_HOME in a test that reads one.
"""

import contextlib
import hashlib
import json
import re
import subprocess
import time
from pathlib import Path

import requests

from tests.support import require

INDEX = "application/vnd.oci.image.index.v1+json"
USER, PASSWORD = "alice", "correct horse"
_HTPASSWD = "alice:$2b$04$5K847ZYdwdWFAQpss7TRy.8WMjK1SCPPCLd73be/EigPd28SKe8JC\n"


def umoci(*arguments):
    require.programs("umoci")
    subprocess.run(["umoci", *map(str, arguments)], check=True)


def blob_path(layout, digest):
    return Path(layout, "blobs", *digest.split(":"))


def read_blob(layout, descriptor):
    return json.loads(blob_path(layout, descriptor["digest"]).read_bytes())


def add_blob(layout, data, media_type):
    """Its descriptor."""
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    digest = "sha256:" + hashlib.sha256(data).hexdigest()
    blob_path(layout, digest).parent.mkdir(parents=True, exist_ok=True)
    blob_path(layout, digest).write_bytes(data)
    return {"mediaType": media_type, "digest": digest, "size": len(data)}


def top(layout):
    """The descriptor of a layout's only image or index."""
    (descriptor,) = json.loads(Path(layout, "index.json").read_text())["manifests"]
    return descriptor


def set_top(layout, descriptor, tag="latest"):
    named = descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
    Path(layout, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    Path(layout, "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [named]}))


def build(layout, roots, env=None, entrypoint=(), cmd=(), workdir="", user=""):
    """An OCI layout with one index, tagged `latest`.

    `roots` maps each platform to its root directory, or to a list of layers: directories and uncompressed archives.
    `env` is a dictionary, or a function from a platform to one.
    """
    umoci("init", "--layout", layout)
    entries = []
    for platform, layers in roots.items():
        system, architecture = platform.split("/")
        image = f"{layout}:{architecture}"
        umoci("new", "--image", image)
        for layer in layers if isinstance(layers, list) else [layers]:
            if Path(layer).is_dir():
                umoci("insert", "--rootless", "--image", image, layer, "/")
            else:
                umoci("raw", "add-layer", "--image", image, layer)
        variables = env(platform) if callable(env) else env or {}
        options = [f"--config.env={name}={value}" for name, value in variables.items()]
        options += [f"--config.entrypoint={word}" for word in entrypoint] + [f"--config.cmd={word}" for word in cmd]
        options += [f"--config.workingdir={workdir}", f"--config.user={user}"]
        umoci("config", "--image", image, f"--os={system}", f"--architecture={architecture}", *options)
        entry = json.loads(Path(layout, "index.json").read_text())["manifests"][-1]
        del entry["annotations"]
        entries.append(entry | {"platform": {"os": system, "architecture": architecture}})
    set_top(layout, add_blob(layout, {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}, INDEX))
    return Path(layout)


class Registry:
    def __init__(self, host, log, login):
        self.host, self.log = host, log
        self._session = requests.Session()
        self._session.trust_env, self._session.auth = False, login

    def push(self, layout, name):
        """Returns the reference. `name` is `repository:tag`."""
        repository, tag = name.split(":")
        self._push(layout, f"http://{self.host}/v2/{repository}", top(layout), tag)
        return f"{self.host}/{name}"

    def _push(self, layout, base, descriptor, version):
        manifest = read_blob(layout, descriptor)
        for each in manifest.get("manifests", ()):
            self._push(layout, base, each, each["digest"])
        for each in [manifest["config"], *manifest["layers"]] if "config" in manifest else ():
            upload = self._send("POST", f"{base}/blobs/uploads/").headers["Location"]
            self._send("PUT", f"{upload}&digest={each['digest']}", data=blob_path(layout, each["digest"]).read_bytes())
        data = blob_path(layout, descriptor["digest"]).read_bytes()
        self._send("PUT", f"{base}/manifests/{version}", data=data, headers={"Content-Type": descriptor["mediaType"]})

    def _send(self, method, address, **options):
        response = self._session.request(method, address, timeout=60, **options)
        assert response.ok, response.text
        return response


@contextlib.contextmanager
def registry(directory, protected=False, settings=None):
    """A registry that stores in `directory`. If `protected`, it takes only USER with PASSWORD."""
    require.programs("docker-registry")
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(directory / "data")}},
        "http": {"addr": "127.0.0.1:0"},
    }
    if protected:
        (directory / "htpasswd").write_text(_HTPASSWD)
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(directory / "htpasswd")}}
    (directory / "config.yml").write_text(json.dumps(config | (settings or {})))
    log = directory / "log"
    with log.open("wb") as out:
        server = subprocess.Popen(["docker-registry", "serve", directory / "config.yml"], stdout=out, stderr=out)
    try:
        deadline = time.monotonic() + 30
        while not (found := re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield Registry(found[1], log, (USER, PASSWORD) if protected else None)
    finally:
        server.kill()
        server.wait()

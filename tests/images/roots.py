"""Small root directories and layers."""

import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import tarfile
from pathlib import Path

from tests.support import images, require

SETTINGS = {
    "env": {"PATH": "/opt/app/bin:/bin", "NOTE": "a=b, c"},
    "entrypoint": ("/bin/sh", "-c"),
    "cmd": ("echo it's",),
    "workdir": "/work",
}
_TOOLS = {
    "amd64": ("x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2"),
    "arm64": ("aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1"),
}
_BULK = '__attribute__((section(".bulk"))) const char bulk[3 << 20] = {1};'


def write(root, files):
    for path, text in files.items():
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        Path(root, path).write_bytes(text if isinstance(text, bytes) else text.encode())
        Path(root, path).chmod(0o755 if text[:2] in ("#!", b"#!") else 0o644)
    return Path(root)


def with_programs(root, architecture):
    """`train` needs NCCL and the driver. NCCL is large, and lies in a directory that no search reaches."""
    triple, loader = _TOOLS[architecture]
    compiler = f"{triple}-gcc"
    require.programs(compiler)

    def build(path, source, *options):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        library = ["-shared", "-fPIC", f"-Wl,-soname,{Path(path).name}"] * (".so" in path)
        argv = [compiler, "-o", root / path, "-xc", "-", "-xnone", *library, *options]
        subprocess.run(argv, input=source.encode(), check=True)
        return root / path

    write(root, {"etc/os-release": "NAME=small\n", "opt/app/weights.bin": os.urandom(100_000), "etc/empty": ""})
    for path in (loader, f"/lib/{triple}/libc.so.6"):
        found = subprocess.check_output([compiler, f"-print-file-name={Path(path).name}"], text=True).strip()
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(found, root / path[1:])
    words = 'const char *a = "NCCL version 2.27.3+cuda12.9", *b = "ncclNetPlugin_v10";'
    nccl = build("opt/nccl/lib/libnccl.so.2", _BULK + words + "int ncclGetUniqueId() { return 0; }")
    driver = build("libcuda.so.1", "int cuInit() { return 0; }")
    build(
        "opt/app/bin/train",
        "int ncclGetUniqueId(), cuInit(); int main() { ncclGetUniqueId(); cuInit(); }",
        nccl,
        driver,
    )
    build("opt/ofi/lib/libnccl-net.so", "int cuInit(); void *ncclNetPlugin_v10 = cuInit;", driver)
    driver.unlink()
    build("bin/sh", "int main() {}")
    (root / "opt/current").symlink_to("/opt/nccl")
    return root


def archive(*members):
    """A layer. A member is (name, text) for a file, (name,) for a directory, or (name, "->" or "=", target)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, *rest in members:
            entry, content = tarfile.TarInfo(name), b""
            if not rest:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            elif len(rest) == 2:
                entry.type, entry.linkname = tarfile.SYMTYPE if rest[0] == "->" else tarfile.LNKTYPE, rest[1]
            else:
                content = rest[0].encode()
                entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def layout_of(directory, *blobs):
    """An OCI layout of these layers, however they are made."""
    layers = [images.add_blob(directory, each, "application/vnd.oci.image.layer.v1.tar") for each in blobs]
    rootfs = {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(each).hexdigest() for each in blobs]}
    config = {"os": "linux", "architecture": "amd64", "rootfs": rootfs, "config": None}
    config = images.add_blob(directory, json.dumps(config).encode(), "application/vnd.oci.image.config.v1+json")
    manifest = {"schemaVersion": 2, "config": config, "layers": layers}
    images.set_top(directory, images.add_blob(directory, manifest, "application/vnd.oci.image.manifest.v1+json"))
    return str(directory)


def listing(files):
    """What each path of an image is: a directory, a link to some place, or a file of some size and mode."""
    found = {}
    for path in files.paths():
        if files.is_link(path):
            found[path] = files.realpath(path)
        else:
            status = files.stat(path)
            found[path] = "directory" if stat.S_ISDIR(status.mode) else (status.size, status.mode & 0o777)
    return found


def text(files, path):
    with files.open(path) as file:
        return file.read().decode()

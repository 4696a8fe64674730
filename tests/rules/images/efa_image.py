"""A real two-architecture image whose NCCL plugin has moved to a directory that `ld.so.conf.d` lists."""

import shutil
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support import images, require

MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
ENV = {
    "PATH": "/opt/fabric/mpi/bin:/opt/tools/bin:/usr/bin:/bin",
    "LD_LIBRARY_PATH": "/opt/kernels/lib:/usr/local/nvidia/lib64",
}
PLUGINS = "/opt/fabric/ofi-nccl/lib/{}-linux-gnu"
NCCL = """
const char *texts[] = {"NCCL version 2.27.7+cuda12.8", "ncclNetPlugin_v10", "ncclTunerPlugin_v3"};
int ncclGetVersion(int *version) { *version = 22707; return 0; }
int ncclGetUniqueId(char *id) { return 0; }
"""
PLUGIN = "int fi_getinfo(void); void *ncclNetPlugin_v10[] = {fi_getinfo}, *ncclTunerPlugin_v3[] = {0};"
PROGRAM = "int ncclGetUniqueId(char *); int main(void) { return ncclGetUniqueId(0); }"
_CACHE_FLAGS = {"x86_64": 0x303, "aarch64": 0xA03}


class Built(NamedTuple):
    layout: Path
    roots: dict[str, Path]


def build(directory):
    require.programs("ldconfig", *(f"{machine}-linux-gnu-gcc" for machine in MACHINES.values()))
    roots = {platform: _root(directory / machine, machine) for platform, machine in MACHINES.items()}
    return Built(images.build(directory / "layout", roots, env=ENV, workdir="/workspace"), roots)


def _root(root, machine):
    cc = f"{machine}-linux-gnu-gcc"

    def compiled(path, source, *flags):
        target = root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shared = ["-shared", "-fPIC", f"-Wl,-soname,{target.name}"] if ".so" in path else []
        subprocess.run([cc, "-xc", "-", "-xnone", "-o", target, *shared, *flags], input=source, text=True, check=True)
        return target

    loader = "lib64/ld-linux-x86-64.so.2" if machine == "x86_64" else "lib/ld-linux-aarch64.so.1"
    for path in (loader, f"lib/{machine}-linux-gnu/libc.so.6"):
        own = subprocess.run([cc, f"-print-file-name={Path(path).name}"], capture_output=True, text=True, check=True)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(own.stdout.strip(), root / path)
    plugins = PLUGINS.format(machine)
    fabric = compiled("/opt/fabric/efa/lib/libfabric.so.1", "int fi_getinfo(void) { return 0; }")
    for name in ("libnccl-net.so", "libnccl-tuner-ofi.so", "libnccl-ofi-tuner.so"):
        compiled(f"{plugins}/{name}", PLUGIN, fabric)
    program = compiled("/opt/bench/all_reduce", PROGRAM, compiled("/opt/nccl/lib/libnccl.so.2", NCCL))
    kernels = compiled("/opt/kernels/lib/libkernels.so.1", "int kernel(void) { return 0; }")
    compiled("/opt/tools/bin/fused", "int kernel(void); int main(void) { return kernel(); }", kernels)
    idle = compiled("/bin/sh", "int main(void) { return 0; }")
    for path in ("bin/bash", "usr/bin/env", "opt/fabric/mpi/bin/mpirun"):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(idle, root / path)
    (root / "workspace").mkdir()
    (root / "etc/ld.so.conf.d").mkdir(parents=True)
    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (root / "etc/ld.so.conf.d/fabric.conf").write_text(f"/opt/fabric/efa/lib\n{plugins}\n")
    _index(root, machine, ["/opt/fabric/efa/lib", plugins])
    assert program.exists()
    return root


def _index(root, machine, directories):
    """The real ldconfig, which indexes only this machine's files: it is shown such files under the image's names."""
    twin = root.with_suffix(".twin")
    shutil.copytree(root / "etc", twin / "etc")
    for library in (path for directory in directories for path in (root / directory.lstrip("/")).iterdir()):
        target = twin / library.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-nostdlib", "-xc", "/dev/null", f"-Wl,-soname,{library.name}", "-o", target]
        subprocess.run(command, check=True)
    subprocess.run(["/sbin/ldconfig", "-X", "-c", "new", "-r", twin], check=True)
    cache = bytearray((twin / "etc/ld.so.cache").read_bytes())
    for entry in range(struct.unpack_from("<I", cache, 20)[0]):
        struct.pack_into("<I", cache, 48 + 24 * entry, _CACHE_FLAGS[machine])
    (root / "etc/ld.so.cache").write_bytes(cache)

"""Put programs, libraries and faults on a test cluster. Every program prints `started(...)` when it has."""

import shlex
import sys
import sysconfig
from pathlib import Path

from tests.cluster.seed import HOME
from tests.support import require
from tests.support.envs import env_path

# One write, so that the ranks' lines cannot interleave. Valid in Python 2 and 3.
STARTED = 'import os\nos.write(1, b"started()\\n")\n'

# No collective: after one, Debian's MPICH now and then hangs in MPI_Finalize across hosts.
MPI_C = r"""
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    printf("started(%d of %d)\n", rank, ranks);
    return MPI_Finalize();
}
"""

MPI4PY = """\
import os
from mpi4py import MPI

os.write(1, f"started({MPI.COMM_WORLD.rank} of {MPI.COMM_WORLD.size})\\n".encode())
"""

TORCH_DISTRIBUTED = """\
import os
import torch
import torch.distributed as dist

local_rank = int(os.environ["LOCAL_RANK"])
dist.init_process_group("gloo")
ranks = torch.ones(1, dtype=torch.int64)
dist.all_reduce(ranks)
os.write(1, f"started({dist.get_rank()} of {ranks.item()})\\n".encode())
dist.destroy_process_group()
"""

# These three names are all right only under `srun --mpi=pmi2`.
READS_PMI = """\
import os

rank = int(os.environ["PMI_RANK"])
gpu = int(os.environ["SLURM_LOCALID"])
size = int(os.environ["PMI_SIZE"])
os.write(1, ("started(%d of %d on GPU %d)\\n" % (rank, size, gpu)).encode())
"""
ONE_GPU_EACH = [f"{rank} of 4 on GPU {rank % 2}" for rank in range(4)]

USES_KERNELS = 'import ctypes\n\nctypes.CDLL("libkernels.so.1").fused_step()\n' + STARTED

PADDLE_CORE = r"""
#define Py_LIMITED_API 0x03060000
#include <Python.h>
#include <dlfcn.h>

static PyObject *init_nccl(PyObject *self, PyObject *unused) {
    if (!dlopen("libnccl.so", RTLD_LAZY))
        return PyErr_Format(PyExc_RuntimeError, "Failed to find dynamic library: libnccl.so (%s)", dlerror());
    return PyLong_FromLong(0);
}

static PyMethodDef methods[] = {{"init_nccl", init_nccl, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "libpaddle", NULL, -1, methods};
PyMODINIT_FUNC PyInit_libpaddle(void) { return PyModule_Create(&module); }
"""

MPIR = "libopen-orted-mpir.so"
MPIR_DIRECTORY = "/opt/openmpi/lib"
MPIR_NOT_FOUND = f"{MPIR}: cannot open shared object file"
USES_LIBMPI = 'import ctypes\n\nctypes.CDLL("/opt/app/lib/libmpi.so.40")\n'


def activated(name):
    """The variables of a shell in which a test environment is active."""
    return {"PATH": f"{env_path(name)}/bin:/usr/local/bin:/usr/bin:/bin"}


def build(cluster, path, source, *flags, compiler="cc", hosts=None):
    """Compile C source, and install the result at `path` on `hosts` (default: all)."""
    require.programs(compiler)
    cluster.write("/tmp/build.c", source, hosts=cluster.hosts[:1])
    cluster.must([compiler, "/tmp/build.c", "-o", "/tmp/built", *flags])
    built = cluster.path("/tmp/built").read_bytes()
    cluster.must("rm /tmp/build.c /tmp/built", root=True)
    cluster.write(path, built, hosts=hosts, mode=0o755)


def install_mpi_program(cluster, mpi):
    """./hello, built with Debian's "openmpi" or "mpich"."""
    build(cluster, "hello", MPI_C, compiler=f"mpicc.{mpi}")


def install_kernels(cluster, directory, *, function="fused_step", name="libkernels.so.1", hosts=None):
    """A small library, whose soname is libkernels.so.1 whatever its file's name."""
    source = f"int {function}(void) {{ return 0; }}"
    build(cluster, f"{directory}/{name}", source, "-shared", "-fPIC", "-Wl,-soname,libkernels.so.1", hosts=hosts)


def install_solver(cluster, directory, *flags):
    """./solver, a program that calls the libkernels.so.1 that it was linked with in `directory`."""
    source = '#include <stdio.h>\nint fused_step(void);\nint main(void) { fused_step(); puts("started()"); }'
    build(cluster, "solver", source, f"{directory}/libkernels.so.1", *flags)


def install_split_openmpi(cluster):
    """Open MPI 4.1.1's libraries in /opt/app/lib, but for one that is in MPIR_DIRECTORY."""
    source = env_path("openmpi411") / "lib"
    for name in ("libmpi.so.40", "libopen-rte.so.40", "libopen-pal.so.40"):
        cluster.write(f"/opt/app/lib/{name}", (source / name).read_bytes())
    cluster.write(f"{MPIR_DIRECTORY}/{MPIR}", (source / MPIR).read_bytes())


def link_torch_to_split_openmpi(cluster):
    """Make the CPU torch need /opt/app/lib/libmpi.so.40, as a build with MPI does. Returns its Python."""
    require.programs("patchelf")
    (library,) = env_path("torch-cpu").glob("lib/python3*/site-packages/torch/lib/libtorch_global_deps.so")
    cluster.as_root(f"""set -e
        cp {shlex.quote(str(library))} /run/patched.so
        patchelf --add-needed libmpi.so.40 /run/patched.so
        patchelf --add-rpath /opt/app/lib /run/patched.so
        mount --bind /run/patched.so {shlex.quote(str(library))}""")
    return env_path("torch-cpu") / "bin/python"


def append_to_startup_file(cluster, name, text):
    """Add lines to a file in the user's home on every host, and return the number of the last."""
    cluster.write(f"{HOME}/{name}", text + "\n", append=True)
    return len(cluster.path(f"{HOME}/{name}").read_text().splitlines())


def set_login_shell(cluster, shell):
    require.programs(shell)
    cluster.as_root(["sed", "-i", f"\\|:{HOME}:|s|/bin/bash|/bin/{shell}|", "/etc/passwd"])


def install_nccl(cluster, *runtimes):
    """An NCCL built for CUDA 11 in /opt/nccl/lib, and no CUDA but `runtimes` ("11.8", "12.9")."""
    source = env_path("nccl")
    cluster.as_root("rm -rf /usr/local/cuda* && ldconfig -X")
    cluster.as_root(["mount", "--bind", "--mkdir", source / "lib", "/opt/nccl/lib"])
    for version in runtimes:
        (runtime,) = source.glob(f"cuda{version[:2]}/nvidia/cuda_runtime/lib/libcudart.so.*")
        cluster.write(f"/usr/local/cuda-{version}/lib64/{runtime.name}", runtime.read_bytes())


def install_small_paddle(cluster):
    """A package laid out as Paddle's GPU wheel is, whose native code opens libnccl.so only when asked to."""
    site = cluster.must("python3 -m site --user-site").strip()
    files = {
        "paddle/__init__.py": "from .base import libpaddle\n\ninit_parallel_env = libpaddle.init_nccl\n",
        "paddle/base/__init__.py": "",
        "paddle/version/__init__.py": "full_version = '2.6.2'\ncuda_version = '12.0'\n",
        "paddlepaddle_gpu-2.6.2.dist-info/METADATA": "Name: paddlepaddle-gpu\nVersion: 2.6.2\n",
    }
    for name, text in files.items():
        cluster.write(f"{site}/{name}", text)
    headers = sysconfig.get_path("include")
    build(cluster, f"{site}/paddle/base/libpaddle.so", PADDLE_CORE, "-shared", "-fPIC", f"-I{headers}")


def remove_python(cluster, host):
    """Leave a host with neither the system's Python nor the one that rankdoctor itself runs on."""
    cluster.as_root("rm -f /usr/bin/python* /usr/local/bin/python* /usr/local/bin/rankdoctor", [host])
    for prefix in {sys.prefix, sys.base_prefix}:
        if not Path(prefix).is_relative_to("/usr"):
            cluster.as_root(["umount", prefix], [host])

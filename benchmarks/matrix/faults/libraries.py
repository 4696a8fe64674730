"""The loader finds no copy of a library, or a wrong one."""

import sysconfig

from benchmarks.matrix.cells import fault
from benchmarks.matrix.site import HEAD, WORKER
from tests.acceptance.scenarios import STARTED, build, install_kernels, install_solver
from tests.support.envs import env_path

KERNELS = "libkernels.so.1"
SHARED = ("-shared", "-fPIC", f"-Wl,-soname,{KERNELS}")
FUNCTION = "int fused_step(void) { return 0; }"
EXTENSION = """
#define Py_LIMITED_API 0x03060000
#include <Python.h>
int fused_step(void);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, NULL};
PyMODINIT_FUNC PyInit__native(void) { fused_step(); return PyModule_Create(&module); }
"""


def install_package(site, directory, *flags, suffix=".abi3.so"):
    """The package `fused`, whose extension calls into /opt/kernels, and a train.py that imports it."""
    install_kernels(site.cluster, "/opt/kernels")
    site.cluster.write(f"{directory}/fused/__init__.py", "from . import _native\n")
    flags = ("-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", f"/opt/kernels/{KERNELS}", *flags)
    build(site.cluster, f"{directory}/fused/_native{suffix}", EXTENSION, *flags)
    site.cluster.write("train.py", "import fused\n" + STARTED)


@fault(
    "easybuilders/easybuild-framework/issues/2736",
    "openmpi ssh",
    "library-missing",
    "cannot open shared",
    subject=KERNELS,
    host=WORKER,
)
def library_path_not_forwarded(site):
    """A module set LD_LIBRARY_PATH in the user's shell, and remote ranks do not get it."""
    install_kernels(site.cluster, "/shared/apps/lib")
    install_solver(site.cluster, "/shared/apps/lib")
    site.env["LD_LIBRARY_PATH"] = "/shared/apps/lib"
    site.launch("./solver")


@fault(
    "jtriley/StarCluster/issues/593",
    "openmpi mpich srun sbatch ssh",
    "library-missing",
    "cannot open shared",
    subject=KERNELS,
    host=WORKER,
)
def library_on_the_head_alone(site):
    """A system package was installed on one host."""
    install_kernels(site.cluster, "/usr/lib", hosts=[HEAD])
    install_solver(site.cluster, "/usr/lib")
    site.launch("./solver")


@fault(
    "ContinuumIO/anaconda-issues/issues/13100",
    "openmpi sbatch torchrun",
    "library-mismatch",
    "version .KERNELS_2. not found",
    subject=KERNELS,
)
def older_runtime_first_on_the_path(site):
    """A compiler module puts an older copy of a runtime first, which lacks a symbol version."""
    for directory, version in [("/opt/env/lib", "KERNELS_2"), ("/opt/gcc/lib64", "KERNELS_1")]:
        site.cluster.write("versions", f"{version} {{ global: fused_step; }};\n")
        build(site.cluster, f"{directory}/{KERNELS}", FUNCTION, *SHARED, "-Wl,--version-script=versions")
    install_solver(site.cluster, "/opt/env/lib", "-Wl,-rpath,/opt/env/lib")
    site.launch("./solver", site.export(LD_LIBRARY_PATH="/opt/gcc/lib64"))


@fault("mpi4py/mpi4py/issues/622", "mpich srun ssh torchrun", "library-mismatch", "undefined sym", subject="fused_step")
def extension_meets_an_older_library(site):
    """A Python extension was built with one release of a library, and the path leads to the one before."""
    install_package(site, "/shared/site", "-Wl,-rpath,/opt/kernels")
    install_kernels(site.cluster, "/opt/old/lib", function="plain_step")
    site.launch(options=site.export(LD_LIBRARY_PATH="/opt/old/lib", PYTHONPATH="/shared/site"))


@fault(
    "lix19937/tensorrt-insight/issues/38",
    "openmpi srun",
    "library-mismatch library-missing",
    "file too short",
    subject=KERNELS,
    host=WORKER,
)
def link_copied_as_text(site):
    """Copying turned a library's symbolic link into a small text file."""
    install_kernels(site.cluster, "/usr/lib")
    install_solver(site.cluster, "/usr/lib")
    site.cluster.write(f"/usr/lib/{KERNELS}", f"{KERNELS}.4", hosts=[WORKER])
    site.launch("./solver")


@fault("andersbll/deeppy/issues/28", "mpich ssh", "library-mismatch", "wrong ELF class", subject=KERNELS)
def path_to_32_bit_libraries(site):
    """LD_LIBRARY_PATH names a toolkit's lib, and the 64-bit copy is in lib64."""
    install_kernels(site.cluster, "/opt/toolkit/lib64")
    install_solver(site.cluster, "/opt/toolkit/lib64")
    build(site.cluster, f"/opt/toolkit/lib/{KERNELS}", FUNCTION, *SHARED, "-m32", "-nostdlib")
    site.launch("./solver", site.export(LD_LIBRARY_PATH="/opt/toolkit/lib"))


@fault(
    "iSEE-Laboratory/LLMDet/issues/32",
    "sbatch torchrun",
    "library-missing cuda",
    "libcudart.so.11.0: cannot open",
    subject="libcudart.so.11.0",
)
def wheel_for_an_older_cuda(site):
    """A package was built for CUDA 11, and the hosts have CUDA 12."""
    old, new = (env_path("nccl") / f"cuda{major}/nvidia/cuda_runtime/lib" for major in (11, 12))
    site.cluster.write("/usr/local/cuda/lib64/libcudart.so.12", (new / "libcudart.so.12").read_bytes())
    install_package(site, "/shared/site", "-Wl,-rpath,/opt/kernels,--no-as-needed", old / "libcudart.so.11.0")
    site.launch(options=site.export(LD_LIBRARY_PATH="/usr/local/cuda/lib64", PYTHONPATH="/shared/site"))


@fault("conda/conda/issues/4842", "openmpi srun", "library-mismatch", "GLIBC_2.99' not found", subject="GLIBC_2.99")
def built_for_a_newer_glibc(site):
    """The program comes from a newer distribution than the cluster's."""
    build(site.cluster, "solver", '#include <stdio.h>\nint main(void) { puts("started()"); }')
    site.cluster.write("solver", site.cluster.path("solver").read_bytes().replace(b"GLIBC_2.34", b"GLIBC_2.99"))
    site.launch("./solver")

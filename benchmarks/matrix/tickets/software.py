"""The centre's software: Debian's builds of the applications, each under a prefix of its own, and their modules."""

from tests.support import envs

NAME = "applications"
APPS = envs.ROOT / NAME
MODULES = "/opt/modulefiles"

PACKAGES = {
    "lammps": "lammps liblammps0 libkim-api2 libvoro++1",
    "gromacs": "gromacs gromacs-data libgromacs7 libmuparser2v5",
    "quantum-espresso": "quantum-espresso quantum-espresso-data libscalapack-openmpi2.2",
    "fftw": "libfftw3-double3 libfftw3-single3",
    "lapack": "libblas3 liblapack3",
    "mpi4py": "python3-mpi4py",
}
# Unpacks the packages $2... into the prefix $1, with the usual bin, lib and share. Nothing is installed.
UNPACK = """
set -e
mkdir -p "$1/lib" && cd "$1" && shift
apt-get download "$@"
for package in *.deb; do dpkg-deb --extract "$package" .; done
find usr/lib/*-gnu -maxdepth 2 -name '*.so.*' -exec mv -t lib '{{}}' + || true
for tree in bin share lib/python3; do [ ! -d usr/$tree ] || mv usr/$tree $tree; done
rm -rf *.deb usr etc share/doc
"""
OLD_CXX_RUNTIME = [
    *("micromamba", "create", "-y", "-p", "{env}/anaconda"),
    *("--override-channels", "-c", "conda-forge", "--no-deps", "libstdcxx-ng=7.5.0"),
]
RECIPES = {
    NAME: [
        *(["sh", "-c", UNPACK, "sh", f"{{env}}/{name}", *packages.split()] for name, packages in PACKAGES.items()),
        OLD_CXX_RUNTIME,
    ]
}


def prefix(directory):
    """Return the lines of a module file that put a prefix on the search paths."""
    return f'prepend_path("PATH", "{directory}/bin")\nprepend_path("LD_LIBRARY_PATH", "{directory}/lib")\n'


def branch(name):
    """Return the line of a module file that opens the next level of the hierarchy."""
    return f'prepend_path("MODULEPATH", "{MODULES}/{name}")\n'


def module_files():
    """Return the text of each Lmod module file by its path. The hierarchy is core, compiler, MPI."""
    # The nodes share the machine's cores, so a rank that waits must not spin.
    yielding = 'setenv("OMPI_MCA_mpi_yield_when_idle", "1")\n'
    modules = {
        "Core/StdEnv": 'add_property("lmod", "sticky")\nsetenv("OMP_WAIT_POLICY", "passive")\n',
        "Core/gcc/12.2.0": 'family("compiler")\n' + branch("gcc"),
        "Core/anaconda/2019.10": prefix(APPS / "anaconda"),
        "Core/python/3.11": 'prepend_path("PATH", "/opt/python/bin")\n',
        "Core/pytorch/2.13": f'prepend_path("PATH", "{envs.env_path("torch-cpu")}/bin")\n',
        "Core/miniforge/24": f'prepend_path("PATH", "{envs.env_path("managers")}/condabin")\n',
        "Core/gromacs-env/2022": 'load("gcc/12.2.0", "openmpi/4.1.4", "gromacs/2022.5")\n',
        "gcc/fftw/3.3.10": prefix(APPS / "fftw"),
        "gcc/lapack/3.11.0": prefix(APPS / "lapack"),
        "gcc/openmpi/4.1.4": 'family("mpi")\n' + prefix("/opt/openmpi") + branch("openmpi") + yielding,
        "gcc/mpich/4.0.2": 'family("mpi")\n' + prefix("/opt/mpich"),
        "openmpi/lammps/2022.01.06": 'depends_on("fftw")\n' + prefix(APPS / "lammps"),
        "openmpi/gromacs/2022.5": 'depends_on("fftw", "lapack")\n'
        + prefix(APPS / "gromacs")
        + f'setenv("GMXLIB", "{APPS}/gromacs/share/gromacs/top")\n',
        "openmpi/quantum-espresso/6.7": 'depends_on("fftw", "lapack")\n'
        + prefix(APPS / "quantum-espresso")
        + f'setenv("ESPRESSO_PSEUDO", "{APPS}/quantum-espresso/share/espresso/pseudo")\n',
        "openmpi/mpi4py/3.1.4": 'depends_on("python")\n'
        + f'prepend_path("PYTHONPATH", "{APPS}/mpi4py/lib/python3/dist-packages")\n',
    }
    return {f"{MODULES}/{name}.lua": text for name, text in modules.items()}

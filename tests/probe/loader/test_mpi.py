"""Telling MPI libraries and launchers by their contents."""

import re
import shutil
import subprocess

import pytest

from rankdoctor.probe.loader.process import Process
from rankdoctor.probe.mpi import identify
from tests.probe.loader.workshop import call
from tests.support import require
from tests.support.envs import env_path

HYDRA = {"mpirun", "mpiexec", "mpiexec.hydra"}


def own_version(launcher):
    words = subprocess.run([launcher, "--version"], capture_output=True, text=True, check=True).stdout
    return re.search(r"\d+\.\d+(\.\d+)?", words)[0]


@pytest.mark.parametrize(
    ("name", "kind", "launchers", "soname", "family", "vendor"),
    [
        (
            "openmpi411",
            "openmpi4",
            {"mpirun", "mpiexec", "orterun", "oshrun", "shmemrun"},
            *("libmpi.so.40", "openmpi", "Open MPI"),
        ),
        (
            "openmpi5",
            "openmpi5",
            {"mpirun", "mpiexec", "ompirun_wrapper", "prterun", "prte"},
            *("libmpi.so.40", "openmpi", "Open MPI"),
        ),
        ("mpich", "mpich", HYDRA, "libmpi.so.12", "mpich", "MPICH"),
        ("intelmpi", "intelmpi", HYDRA, "libmpi.so.12", "mpich", "Intel MPI"),
    ],
)
def test_installed_mpis(name, kind, launchers, soname, family, vendor):
    env = env_path(name)
    version = own_version(env / "bin/mpiexec")
    found = {path.name: identify.launcher(str(path)) for path in (env / "bin").iterdir()}
    assert {name: each["kind"] for name, each in found.items() if each} == dict.fromkeys(launchers, kind)
    assert (found["mpirun"]["kind"], found["mpirun"]["version"]) == (kind, version)
    path = str(env / "lib" / soname)
    assert identify.describe(path) == {"family": family, "vendor": vendor, "version": version, "path": path}


@pytest.mark.parametrize(("flavour", "kind"), [("openmpi", "openmpi4"), ("mpich", "mpich")])
def test_the_systems_mpis_and_their_programs(tmp_path, flavour, kind):
    require.programs(f"mpirun.{flavour}", f"mpicc.{flavour}")
    mpirun = shutil.which(f"mpirun.{flavour}")
    zlib = {"zlib": True} if flavour == "openmpi" else {}
    assert identify.launcher(mpirun) == {"kind": kind, "version": own_version(mpirun), **zlib}
    shutil.copy(mpirun, tmp_path / "renamed")
    assert identify.launcher(str(tmp_path / "renamed"))["kind"] == kind

    source, program = tmp_path / "main.c", str(tmp_path / "mpirun")
    source.write_text("#include <mpi.h>\nint main(void) { MPI_Init(0, 0); return MPI_Barrier(MPI_COMM_WORLD); }")
    call(f"mpicc.{flavour}", source, "-o", program)
    assert (identify.launcher(program), identify.describe(program)) == (None, None)
    described = [identify.describe(each["path"]) for each in Process({}, "/").start(program).libraries]
    assert [(each["family"], each["version"]) for each in described if each] == [(flavour, own_version(mpirun))]


def test_other_files_are_neither(shop):
    shop.path("mpirun").write_text('#!/bin/sh\nexport I_MPI_DEBUG=5\nexec mpiexec.hydra "$@"\n')
    shop.path("cut").write_bytes(b"\x7fELF\2\1\1")
    shop.library("libmpi.so.40", defines=["MPI_Init"])
    for name in ("mpirun", "cut", "libmpi.so.40", "absent", "."):
        assert (identify.launcher(shop.spell(f"@/{name}")), identify.describe(shop.spell(f"@/{name}"))) == (None, None)

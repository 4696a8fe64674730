"""Damaged ELF files and loader caches, through all that reads them. The bare ELF reader's own test is in `loader`."""

import subprocess

import pytest

from rankdoctor.probe.gpu import nccl
from rankdoctor.probe.loader import HOST, ElfError, cache, read_elf
from rankdoctor.probe.mpi import builds
from rankdoctor.probe.mpi import identify as mpi
from tests.probe.loader.conftest import shop, tools  # noqa: F401
from tests.robustness import mutations
from tests.robustness.commands import answered
from tests.support import require

DEFINES = ["f@A1", "v_a@A1", "MPI_Init", "ompi_mpi_comm_world", "ompi_version_string", "ncclGetVersion"]


@pytest.mark.parametrize("damaged", ["lib/liba.so", "bin/main"])
def test_a_mutated_elf_file_is_judged_or_refused(for_all, shop, damaged):  # noqa: F811
    shop.library("lib/libb.so", defines=["g@V1"])
    shop.library("lib/liba.so", {"libb.so": ["g@V1"]}, defines=DEFINES, runpath="$ORIGIN", flags=["--build-id"])
    program = shop.program(needs={"liba.so": ["f@A1", "v_a@A1"]}, rpath="$ORIGIN/../lib")
    path = shop.path(damaged)
    whole = path.read_bytes()

    def holds(data):
        path.write_bytes(data)
        HOST.parsed.clear()
        mpi.describe(str(path)), mpi.launcher(str(path)), nccl.identify(HOST, [str(path)], None)
        try:
            builds.build_id(read_elf(str(path)))
        except ElfError as error:
            assert str(error).startswith(("it ", "its "))
        return answered("libs", "json" if len(data) % 2 else "text", program)

    outcomes = for_all(40, lambda chance: mutations.of_bytes(chance, whole), holds)

    assert outcomes["pass"] and outcomes["fail"] + outcomes["refused"]


@pytest.mark.parametrize("layout", ["old", "compat", "new"])
def test_a_mutated_cache_is_read_or_taken_as_empty(for_all, shop, layout):  # noqa: F811
    require.programs("ldconfig")
    # ldconfig 2.36 cannot write these subdirectories in an older layout.
    for directory in ("lib", *["lib/tls", "lib/glibc-hwcaps/x86-64-v2"] * (layout == "new")):
        shop.library(f"{directory}/liba.so")
    shop.program(needs=["liba.so"])
    path = shop.etc() / "ld.so.cache"
    # With a root of its own, the cache lists these libraries alone.
    subprocess.run(["/sbin/ldconfig", "-Xi", "-r", shop.directory, "-c", layout, "-C", "/cache", "/lib"], check=True)
    whole = shop.path("cache").read_bytes()
    assert list(cache.parse(whole)) == [b"liba.so"]

    def holds(data):
        path.write_bytes(data)
        (fault,) = shop.process().start("bin/main").faults
        assert fault["name"] == "liba.so" and fault["kind"] in ("missing", "unusable")
        return bool(cache.parse(data))

    outcomes = for_all(100, lambda chance: mutations.of_bytes(chance, whole), holds)

    assert outcomes[True] and outcomes[False]

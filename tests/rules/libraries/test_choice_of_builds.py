"""A fix names an installed build only if it fits the job; where several do, they are listed and none is proven."""

import json
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from rankdoctor.snapshot import file
from tests.rules.libraries.builds import MAIN, assert_listed, assert_proven, install, link_app
from tests.snapshot.support import rankdoctor
from tests.support import require
from tests.support.local import rules_of

PARIO = "#include <mpi.h>\nint world(void) { int size; MPI_Comm_size(MPI_COMM_WORLD, &size); return size; }"
SOLVER = """#include <mpi.h>
#include <stdio.h>
int world(void);
int main(int count, char **words) { MPI_Init(&count, &words); printf("size %d\\n", world()); return MPI_Finalize(); }
"""
MPIRUN = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-np", "2")
MPIEXEC = ("mpiexec.mpich", "-n", "2")


def mpicc(here, mpi, name, source, *flags):
    require.programs(f"mpicc.{mpi}")
    (here.path / name).parent.mkdir(parents=True, exist_ok=True)
    command = [f"mpicc.{mpi}", "-o", name, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=source.encode(), cwd=here.path, check=True)


def install_pario(here, tree, mpi):
    mpicc(here, mpi, f"{tree}/lib/libpario.so.1", PARIO, "-shared", "-fPIC", "-Wl,-soname,libpario.so.1")
    return f"{here.path}/{tree}/lib"


@pytest.mark.parametrize(("mpi", "other", "launcher"), [("openmpi", "mpich", MPIRUN), ("mpich", "openmpi", MPIEXEC)])
@pytest.mark.thorough_variants
def test_the_build_for_the_jobs_mpi_is_taken(here, mpi, other, launcher):
    install_pario(here, "pario/a", other)
    right = install_pario(here, "pario/b", mpi)
    mpicc(here, mpi, "bin/app", SOLVER, f"{right}/libpario.so.1")

    report = here.check(*launcher, "app")

    assert rules_of(report) == [("unreachable-library", "error")]
    assert assert_proven(here, report, right).stdout == "size 2\n" * 2


def test_the_only_build_is_for_another_mpi(here):
    wrong = install_pario(here, "pario/a", "mpich")
    mpicc(here, "openmpi", "bin/app", SOLVER, f"{wrong}/libpario.so.1")

    report = here.check("app")

    assert_listed(report, wrong, "brings MPICH")


@pytest.mark.parametrize("options", [(), ("--deep",)])
@pytest.mark.thorough_variants
def test_two_mpis_in_one_process_are_an_error(here, options):
    wrong, right = install_pario(here, "pario/a", "mpich"), install_pario(here, "pario/b", "openmpi")
    mpicc(here, "openmpi", "bin/app", SOLVER, f"{right}/libpario.so.1")
    assert here.run(*MPIRUN, "app", LD_LIBRARY_PATH=wrong).returncode != 0

    report = here.check(*MPIRUN, "app", options=options, LD_LIBRARY_PATH=wrong)

    assert rules_of(report) == [("clashing-mpi", "error")]
    assert report["findings"][0]["subject"] == "libpario.so.1"
    assert assert_proven(here, report, right, LD_LIBRARY_PATH=wrong).stdout == "size 2\n" * 2


def test_a_second_mpi_behind_an_rpath_gives_way_to_a_preload(here):
    wrong, right = install_pario(here, "pario/a", "openmpi"), install_pario(here, "pario/b", "mpich")
    mpicc(here, "mpich", "bin/app", SOLVER, f"{right}/libpario.so.1", f"-Wl,--disable-new-dtags,-rpath,{wrong}")
    assert here.run("app").returncode != 0

    report = here.check("app")

    assert rules_of(report) == [("clashing-mpi", "error")]
    assert assert_proven(here, report, f"LD_PRELOAD={right}").stdout == "size 1\n"


def test_two_mpis_that_a_script_only_loads_are_a_warning(here):
    paths = [f"{install_pario(here, f'pario/{mpi}', mpi)}/libpario.so.1" for mpi in ("mpich", "openmpi")]
    here.write("job.py", "import ctypes\n" + "".join(f"ctypes.CDLL({path!r})\n" for path in paths))
    assert here.run("python", "job.py").returncode == 0

    assert rules_of(here.check("python", "job.py")) == [("clashing-mpi", "warning")]


def test_two_libraries_of_one_abi_are_in_order(here):
    here.library("intel/libmpi.so.12", "void MPI_Init(void) {} void I_MPI_Check_image_status(void) {}")
    path = install_pario(here, "pario/a", "mpich")
    extra = ["-Wl,--no-as-needed", "-lmpich", "intel/libmpi.so.12", f"-Wl,-rpath,{path}:{here.path}/intel"]
    mpicc(here, "mpich", "bin/app", SOLVER, f"{path}/libpario.so.1", *extra)
    assert here.run("app").stdout == "size 1\n"

    assert rules_of(here.check("app")) == []


@pytest.mark.parametrize("shim", ["libwi4mpi_MPICH_OMPI.so", "libmpitrampoline.so.5"])
@pytest.mark.thorough_variants
def test_two_mpis_beside_a_translating_library_are_in_order(here, shim):
    wrong = install_pario(here, "pario/a", "mpich")
    mpicc(here, "openmpi", "bin/app", SOLVER, f"{wrong}/libpario.so.1")
    here.library(shim, "int MPI_Init(void) { return 0; }")

    assert rules_of(here.check("env", f"LD_PRELOAD={here.path}/{shim}", "app", LD_LIBRARY_PATH=wrong)) == []


def test_the_build_for_the_jobs_cuda_is_taken(here):
    for major in (11, 12):
        here.library(f"cuda/libcudart.so.{major}", f"int release(void) {{ return {major}; }}")
        source = f"int release(void); int kernel(void) {{ return release() != {major}; }}"
        here.library(
            f"kernel/build{major}/lib/libkernel.so.1",
            source,
            f"cuda/libcudart.so.{major}",
            f"-Wl,-rpath,{here.path}/cuda",
        )
    right = f"{here.path}/kernel/build12/lib"
    runtime = ["-Wl,--no-as-needed", "cuda/libcudart.so.12", f"-Wl,-rpath,{here.path}/cuda"]
    here.compile("bin/app", MAIN, f"{right}/libkernel.so.1", *runtime)

    report = here.check("app")

    assert "built for CUDA 11" in str(report["findings"][0]["evidence"])
    assert_proven(here, report, right)


def test_a_saved_fix_is_not_shown_as_proven_where_several_builds_are_now_seen(here):
    first = install(here, "kernel/1.0")
    link_app(here, first)
    here.check("app", options=["--save", "one.json"])
    second = install(here, "kernel/2.0", 1)
    here.check("app", options=["--save", "two.json"])
    one, two = (file.load(str(here.path / name))[0] for name in ("one.json", "two.json"))
    # Release 0.1.0 proved the first build, however many there were.
    file.save(replace(two, report=one.report), str(here.path / "old.json"))

    kept, old = (
        json.loads(rankdoctor("report", here.path / name, "--format", "json").stdout)
        for name in ("one.json", "old.json")
    )

    assert kept["findings"][0]["fixes"][0]["proof"] == "proven"
    assert_listed(old, first, second)
    assert "proven" not in [fix["proof"] for fix in old["findings"][0]["fixes"]]


def test_different_builds_are_listed_and_identical_ones_count_once(here):
    first = install(here, "kernel/1.0")
    link_app(here, first)
    shutil.copytree(here.path / "kernel/1.0", here.path / "kernel/copy")
    (here.path / "kernel/link").symlink_to("1.0")
    assert_proven(here, here.check("app"), first)

    second = install(here, "kernel/2.0", 1)

    assert_listed(here.check("app"), first, second)


def test_builds_without_a_build_id_are_told_apart_by_their_contents(here):
    first, second = (install(here, f"kernel/{number}", number, "-Wl,--build-id=none") for number in (0, 1))
    link_app(here, first)
    assert_listed(here.check("app"), first, second)

    shutil.copy(f"{first}/libkernel.so.1", second)

    assert_proven(here, here.check("app"), first)


@pytest.mark.parametrize("evidence", ["start-up file", "shell", "prefix variable", "installation"])
def test_a_build_for_which_there_is_evidence_is_taken(here, evidence):
    wrong, right = install(here, "kernel/1.0", 1), install(here, "kernel/2.0")
    link_app(here, right)
    command, env = ["app"], {}
    if evidence == "start-up file":
        here.write(".bashrc", f"export LD_LIBRARY_PATH={right}:{wrong}\n")
    elif evidence == "shell":
        command, env = ["env", "-i", "bin/app"], {"LD_LIBRARY_PATH": f"{right}:{wrong}"}
    elif evidence == "prefix variable":
        env = {"EBROOTKERNEL": f"{here.path}/kernel/2.0"}
    else:
        shutil.copytree(here.path / "bin", here.path / "kernel/2.0/bin", symlinks=True)
        command = ["kernel/2.0/bin/app"]

    assert_proven(here, here.check(*command, **env), right, **env)


def test_a_start_up_file_that_names_both_builds_decides_nothing(here):
    first, second = install(here, "kernel/1.0", 1), install(here, "kernel/2.0")
    link_app(here, first)
    branches = f"export LD_LIBRARY_PATH={first}\nelse\nexport LD_LIBRARY_PATH={second}\n"
    here.write(".bashrc", f'if [ "$SITE" = a ]; then\n{branches}fi\n')

    assert_listed(here.check("app"), first, second)


def test_the_choice_is_also_made_for_what_a_copy_needs(here):
    inner = [install(here, "kernel/1.0", 1), install(here, "kernel/2.0")]
    here.library(
        "outer/lib/libouter.so", "int kernel(void); int f(void) { return kernel(); }", f"{inner[0]}/libkernel.so.1"
    )
    source = "int f(void); int main(void) { return f(); }"
    here.compile("bin/app", source, "outer/lib/libouter.so", f"-Wl,-rpath-link,{inner[0]}")
    assert_listed(here.check("app"), "needs `libkernel.so.1`")

    here.write(".bashrc", f"export LD_LIBRARY_PATH={inner[1]}\n")

    assert_proven(here, here.check("app"), inner[1])


@pytest.mark.parametrize("fault", ["shadowed-library", "unusable-library", "missing-library-link"])
@pytest.mark.thorough_variants
def test_other_library_rules_list_the_builds_too(here, fault):
    builds = [install(here, "kernel/1.0", 1), install(here, "kernel/2.0")]
    link_app(here, builds[0])
    if fault == "shadowed-library":
        here.library("old/libkernel.so.1", "int other;")
    elif fault == "unusable-library":
        here.write("old/libkernel.so.1", "")
    else:
        for directory in builds:
            shutil.move(f"{directory}/libkernel.so.1", f"{directory}/libkernel.so.1.5")

    report = here.check("app", LD_LIBRARY_PATH=f"{here.path}/old", LD_BIND_NOW="1")

    assert rules_of(report) == [(fault, "error")]
    assert_listed(report, *builds)


def test_copies_of_a_package_are_listed(here):
    here.write("job.py", "import solver.fast\n")
    here.write("solver/__init__.py", "")
    for name in ("a", "b"):
        here.write(f"{name}/lib/python3/site-packages/solver/__init__.py", "")
        here.write(f"{name}/lib/python3/site-packages/solver/fast.py", "")

    report = here.check("python", "job.py")

    assert rules_of(report) == [("missing-package", "error")]
    assert_listed(report, "several different builds", "/a/lib", "/b/lib")


def test_programs_that_a_start_up_file_names_in_turn_are_listed(here):
    for status in (0, 1):
        here.compile(f"tool/{status}/bin/tool", f"int main(void) {{ return {status}; }}")
    lines = [f"export PATH={here.path}/tool/{status}/bin:$PATH\n" for status in (1, 0)]
    here.write(".bashrc", 'if [ "$SITE" = a ]; then\n{}else\n{}fi\n'.format(*lines))
    assert_listed(here.check("env", "tool"), "tool/0/bin", "tool/1/bin")

    here.write(".bashrc", lines[1])

    assert_proven(here, here.check("env", "tool"), "tool/0/bin")


def test_interpreters_that_have_the_package_are_listed(here):
    here.write("job.py", "import solver\n")
    for name in ("a", "b"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", here.path / name], check=True)
        (site,) = (here.path / name).glob("lib/python*/site-packages")
        (site / "solver.py").write_text(f"BUILD = {name!r}\n")
    lines = [f"export PATH={here.path}/{name}/bin:$PATH\n" for name in ("a", "b")]
    here.write(".bashrc", 'if [ "$SITE" = a ]; then\n{}else\n{}fi\n'.format(*lines))

    report = here.check("python", "job.py")

    assert rules_of(report) == [("missing-package", "error")]
    assert_listed(report, "several different builds", "/a/bin", "/b/bin")

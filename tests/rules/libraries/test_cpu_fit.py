"""Builds for another CPU: those that the loader refuses, and those that only their directory's name gives away."""

import json
import platform
import signal
import struct
from pathlib import Path

import archspec.cpu
import msgspec
import pytest

from rankdoctor.analysis.builds.cpu_names import target_of, without_target
from rankdoctor.model.questions import Cpu
from rankdoctor.probe import basics
from tests.rules.libraries.builds import MAIN, assert_listed, assert_proven, install, link_app
from tests.support import require
from tests.support.local import rules_of

VECTORISED = """double a[4096], b[4096]; volatile int c = 3;
int kernel(void) { int k = c; for (int i = 0; i < 4096; i++) a[i] = b[i] * k + i; return a[0]; }
"""
REFUSAL = "CPU ISA level is lower than required"
ZEN2 = Cpu("x86_64", "AuthenticAMD", " ".join([*archspec.cpu.TARGETS["zen2"].features, "rdrand"]))


@pytest.fixture(autouse=True)
def on_x86():
    if platform.machine() != "x86_64":
        require.unavailable("needs an x86-64 host")


def has_avx512():
    return "avx512f" in Path("/proc/cpuinfo").read_text()


def raise_level(path):
    """Turn a file's mark of x86-64-v4 into one that this CPU lacks, if it has that level. No CPU has the next."""
    if has_avx512():
        mark = struct.pack("<II", 0xC0008002, 4)
        before, _, after = Path(path).read_bytes().partition(mark)
        Path(path).write_bytes(before + mark + b"\x10" + after[1:])


def install_refused(here, tree):
    directory = install(here, tree, 0, "-Wl,-z,x86-64-v4")
    raise_level(f"{directory}/libkernel.so.1")
    return directory


def install_illegal(here, pattern):
    """Install an unmarked build whose instructions this CPU lacks, in a tree that is named for its CPU."""
    name, march = ("bulldozer", "bdver1") if has_avx512() else ("icelake", "icelake-server")
    tree = pattern.format(name)
    here.library(f"{tree}/lib/libkernel.so.1", VECTORISED, "-O3", f"-march={march}", "-mprefer-vector-width=512")
    return f"{here.path}/{tree}/lib"


@pytest.mark.parametrize(
    "pattern",
    ["kernel/1.0-{}", "spack/opt/spack/linux-rocky9-{}/gcc-12/kernel-1.0", ".local/easybuild/software/k/1-{}"],
)
@pytest.mark.thorough_variants
def test_the_build_for_this_cpu_is_taken(here, pattern):
    wrong, right = install_illegal(here, pattern), install(here, pattern.format(archspec.cpu.host().name))
    install(here, pattern.format("x86_64_v2"), 1)
    link_app(here, right)
    require.programs("modulecmd")
    here.env["MODULEPATH"] = f"{here.path}/modules"
    for number, tree in enumerate(here.path.glob(pattern.format("*"))):
        here.write(f"modules/kernel/{number}", f"#%Module\nprepend-path CMAKE_PREFIX_PATH {tree}\n")
    assert here.run("app", LD_LIBRARY_PATH=wrong).returncode == -signal.SIGILL

    report = here.check("app")

    assert rules_of(report) == [("unreachable-library", "error")]
    assert_proven(here, report, right)


def test_a_build_for_another_cpu_is_not_proven_even_if_the_user_names_it(here):
    wrong = install_illegal(here, "kernel/{}")
    link_app(here, wrong)
    here.write(".bashrc", f"export LD_LIBRARY_PATH={wrong}\n")

    assert_listed(here.check("env", "-i", f"HOME={here.path}", "bin/app", LD_LIBRARY_PATH=wrong), wrong, "lacks")


def test_a_tree_for_another_cpu_that_the_job_already_uses_is_a_warning(here):
    wrong, right = install_illegal(here, "kernel/{}"), install(here, "kernel/x86_64_v2")
    link_app(here, right)
    assert here.run("app", LD_LIBRARY_PATH=wrong).returncode == -signal.SIGILL

    assert rules_of(here.check("app", LD_LIBRARY_PATH=wrong)) == [("unsupported-cpu", "warning")]
    assert rules_of(here.check("app", LD_LIBRARY_PATH=right)) == []


def test_no_other_fix_is_proven_by_leading_to_such_a_tree(here):
    wrong = install_illegal(here, "kernel/{}")
    link_app(here, install(here, "works"))
    path = f"{wrong.replace(str(here.path), '~')}:{here.path}/works/lib"
    assert here.run("app", LD_LIBRARY_PATH=path).returncode == 0

    report = here.check("app", LD_LIBRARY_PATH=path)

    assert rules_of(report) == [("broken-search-path", "warning")]
    assert (report["command"], [fix["proof"] for fix in report["findings"][0]["fixes"]]) == (None, ["untested"])


def test_a_link_does_not_hide_the_name_of_a_tree(here):
    wrong = install_illegal(here, "deep/down/here/{}")
    (here.path / "current").symlink_to(Path(wrong).parent)
    link_app(here, wrong)

    assert_listed(here.check("app"), "current/lib", "lacks")


def test_two_versions_for_this_cpu_are_listed(here):
    both = [install(here, "kernel/1.0-x86_64_v2"), install(here, f"kernel/2.0-{archspec.cpu.host().name}", 1)]
    link_app(here, both[0])

    assert_listed(here.check("app"), *both)


def test_a_library_that_the_loader_refuses(here):
    wrong, right = install_refused(here, "kernel/a"), install(here, "kernel/b")
    link_app(here, right)
    assert REFUSAL in here.run("app", LD_LIBRARY_PATH=wrong).stderr

    report = here.check("app", LD_LIBRARY_PATH=wrong)

    assert rules_of(report) == [("unsupported-cpu", "error")]
    assert_proven(here, report, right, LD_LIBRARY_PATH=wrong)
    assert_proven(here, here.check("app"), right)
    tree = here.rankdoctor("libs", "--format", "json", "app", LD_LIBRARY_PATH=wrong)
    assert (tree.returncode, [fault["kind"] for fault in json.loads(tree.stdout)["faults"]]) == (1, ["isa"])


def test_the_only_copy_would_be_refused(here):
    wrong = install_refused(here, "kernel/a")
    link_app(here, wrong)

    assert_listed(here.check("app"), wrong, "needs an x86-64-v")


def test_a_program_that_the_loader_refuses(here):
    here.compile("bin/app", MAIN + " int kernel(void) { return 0; }", "-Wl,-z,x86-64-v4")
    raise_level(here.path / "bin/app")
    assert REFUSAL in here.run("app").stderr

    assert rules_of(here.check("app")) == [("unsupported-cpu", "error")]


def test_a_library_that_python_cannot_open(here):
    here.write("job.py", f"import ctypes\nctypes.CDLL('{install_refused(here, 'kernel/a')}/libkernel.so.1')\n")
    assert REFUSAL in here.run("python", "job.py").stderr

    report = here.check("python", "job.py")

    assert rules_of(report) == [("unsupported-cpu", "error")]
    assert REFUSAL in str(report["findings"][0]["evidence"])


@pytest.mark.parametrize("flags", [["-Wl,-z,x86-64-v2"], ["-static", "-Wl,-z,x86-64-v4"]])
def test_a_mark_that_the_loader_does_not_refuse(here, flags):
    here.compile("bin/app", "int main(void) { return 0; }", *flags)
    assert here.run("app").returncode == 0

    assert rules_of(here.check("app")) == []


def test_this_cpu_fits_every_target_that_archspec_finds_it_to_descend_from():
    cpu, host = msgspec.convert(basics.cpu(), Cpu), archspec.cpu.host()
    names = [each.name for each in (host, *host.ancestors)]

    assert {name: target_of(f"/apps/{name}/lib", cpu).lacking(cpu) for name in names} == {name: [] for name in names}


@pytest.mark.parametrize(
    ("directory", "fits"),
    [
        (
            "/cvmfs/software.eessi.io/versions/2023.06/software/linux/x86_64/intel/skylake_avx512/software/a/1/lib",
            False,
        ),
        ("/cvmfs/software.eessi.io/versions/2023.06/software/linux/x86_64/intel/haswell/software/a/1/lib", True),
        ("/opt/spack/opt/spack/linux-rhel8-x86_64_v4/gcc-12/a-1/lib", False),
        ("/sw/x86-64-v3/lib", True),
        ("/apps/Skylake/lib", False),
        ("/apps/genoa/lib", False),
        ("/apps/rome/lib", True),
        ("/apps/a-avx512/lib", False),
        ("/home/milan/lib", None),
        ("/opt/chrome/frozen3/lib", None),
    ],
)
def test_the_names_of_trees(directory, fits):
    target = target_of(directory, ZEN2)

    assert (target and not target.lacking(ZEN2)) == fits


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("/e/x86_64/amd/zen2/a/1/lib", "/e/x86_64/generic/a/1/lib", True),
        (f"/s/linux-rhel8-zen2/a-1-{'a' * 32}/lib", f"/s/linux-rhel8-haswell/a-1-{'b' * 32}/lib", True),
        ("/apps/zen2/a/1/lib", "/apps/haswell/a/2/lib", False),
    ],
)
def test_which_trees_hold_one_package(one, other, same):
    assert (without_target(one, ZEN2) == without_target(other, ZEN2)) == same

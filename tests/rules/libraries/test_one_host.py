"""Libraries that one host cannot load, and the fixes that are offered for them."""

from tests.rules.support import assert_fixed
from tests.support.local import rules_of

LOADS = "import ctypes\n" + "ctypes.CDLL({!r})\n"


def test_a_library_that_an_earlier_load_has_fixed(here):
    here.library("old/libcore.so.1", "int old(void) { return 0; }")
    here.library("new/libcore.so.1", "int old(void) { return 0; } int new(void) { return 0; }")
    here.library(
        "libfirst.so", "int old(void); int f(void) { return old(); }", "old/libcore.so.1", "-Wl,-rpath,$ORIGIN/old"
    )
    here.library(
        "libsecond.so", "int new(void); int s(void) { return new(); }", "new/libcore.so.1", "-Wl,-rpath,$ORIGIN/new"
    )
    here.write("bad.py", LOADS.format("./libfirst.so") + 'ctypes.CDLL("./libsecond.so")\n')
    here.write("good.py", LOADS.format("./libsecond.so") + 'ctypes.CDLL("./libfirst.so")\n')
    assert "undefined symbol: new" in here.run("python", "bad.py").stderr

    report = here.check("python", "bad.py")

    assert rules_of(report) == [("shadowed-library", "error")]
    assert "resolved by an earlier load" in report["findings"][0]["title"]
    assert_fixed(here, report)
    assert rules_of(here.check("python", "good.py")) == []


def test_two_libraries_in_one_directory_are_one_cause(here):
    here.library("lib/liba.so.1", "int a(void) { return 0; }")
    here.library("lib/libb.so.1", "int b(void) { return 0; }")
    here.compile("app", "int a(void), b(void); int main(void) { return a() + b(); }", "lib/liba.so.1", "lib/libb.so.1")

    report = here.check("./app")

    assert rules_of(report) == [("unreachable-library", "error")]
    assert_fixed(here, report)


def test_a_copy_brings_the_directories_that_it_needs_in_its_turn(here):
    here.library("two/lib/libb.so.1", "int b(void) { return 0; }")
    here.library("one/lib/liba.so.1", "int b(void); int a(void) { return b(); }", "two/lib/libb.so.1")
    here.compile("app", "int a(void); int main(void) { return a(); }", "one/lib/liba.so.1", "-Wl,-rpath-link,two/lib")

    assert_fixed(here, here.check("./app"))


def test_a_fix_after_which_the_import_still_fails_is_not_offered(here):
    here.library("lib/libdep.so.1", "#include <stdlib.h>\n__attribute__((constructor)) void dep(void) { abort(); }")
    here.write("train.py", LOADS.format("libdep.so.1"))

    report = here.check("python", "train.py")

    assert rules_of(report) == [("unreachable-library", "error")]
    assert [fix for fix in report["findings"][0]["fixes"] if fix["command"]] == []
    assert report["command"] is None


def test_a_missing_soname_link_is_fixed_by_a_preload(here):
    here.library("lib/libk.so.1.2", "int k(void) { return 0; }", soname="libk.so.1")
    here.compile("app", "int k(void); int main(void) { return k(); }", "lib/libk.so.1.2")

    report = here.check("./app", LD_LIBRARY_PATH=f"{here.path}/lib")

    assert rules_of(report) == [("missing-library-link", "error")]
    assert_fixed(here, report)


def test_a_32_bit_copy_on_the_path_is_a_mismatch(here):
    here.library("lib64/liba.so.1", "int a(void) { return 0; }")
    here.library("lib/liba.so.1", "int a(void) { return 0; }", "-m32", "-nostdlib")
    here.compile("app", "int a(void); int main(void) { return a(); }", "lib64/liba.so.1")
    assert "wrong ELF class" in here.run("./app", LD_LIBRARY_PATH=f"{here.path}/lib").stderr
    (finding,) = here.check("./app", LD_LIBRARY_PATH=f"{here.path}/lib").problems
    assert (finding["category"], finding["fixes"][0]["proof"]) == ("library-mismatch", "proven")

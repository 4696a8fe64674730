"""Versions and symbols, and whose fault a missing one is. Each `load` is held against the real loader."""

import struct

import pytest

from rankdoctor.probe.loader import read_elf
from tests.probe.loader.workshop import Step, call


def test_a_missing_version_is_fatal_and_the_search_does_not_resume(shop, load):
    shop.library("old/liba.so", defines=["f@V1"])
    shop.library("new/liba.so", defines=["f@V2"])
    shop.program(needs={"liba.so": ["f@V2"]}, runpath="@/new")
    result = load(LD_LIBRARY_PATH="@/old")
    assert result.faults == [("version", "liba.so", "old/liba.so")]
    assert (result.fault["detail"], result.fault["via"]) == ("V2", "LD_LIBRARY_PATH")


def test_a_weak_version_may_be_missing(shop, load):
    shop.library("lib/liba.so", defines=["other@V1"])
    user = shop.library("lib/libuser.so", {"liba.so": ["f@V2?"]})
    shop.program(needs=["libuser.so"], runpath="@/lib")
    assert not load(LD_LIBRARY_PATH="@/lib").ok
    flags = read_elf(str(user)).tags[0x6FFFFFFE] + 16 + 4
    shop.patch(user, flags, struct.pack("<H", 2))
    assert load(LD_LIBRARY_PATH="@/lib").faults == []


def test_a_library_that_defines_no_versions_is_accepted(shop, load):
    shop.library("lib/liba.so", {"libc.so.6": ["getauxval@GLIBC_2.17?"]}, defines=["v_a"])
    shop.program(needs={"liba.so": ["v_a@V1"]}, runpath="@/lib")
    assert load().faults == []


def test_a_version_that_is_not_the_default_serves_only_those_who_name_it(shop, load):
    shop.library("lib/liba.so", defines=["first@V1", "v_a@@!V2"])
    shop.library("lib/libnamed.so", {"liba.so": ["v_a@V2"]})
    shop.library("lib/libplain.so", {"liba.so": ["v_a"]})
    shop.program(rpath="@/lib")
    assert load(Step("libnamed.so")).ok
    assert load(Step("libplain.so")).faults == [("symbol", "liba.so", "lib/liba.so")]


def test_a_versioned_symbol_may_come_from_another_library(shop, load):
    shop.library("lib/liba.so", ["libb.so"], defines=["other@V1"])
    shop.library("lib/libb.so", defines=["v_moved@V1"])
    shop.program(needs={"liba.so": ["v_moved@V1"]}, rpath="@/lib")
    assert load().faults == []


def test_weak_references_may_stay_undefined(shop, load):
    shop.library("liba.so", uses=["f?", "v_a?"])
    shop.program()
    assert load(Step("@/liba.so")).faults == []


@pytest.mark.parametrize(
    ("symbol", "now", "flags", "settings", "lazy"),
    [
        ("f", False, [], {}, True),
        ("f", True, [], {}, False),
        ("f", False, ["-znow"], {}, False),
        ("f", False, [], {"LD_BIND_NOW": "1"}, False),
        ("v_a", False, [], {}, False),
    ],
)
def test_only_functions_bind_lazily(shop, load, symbol, now, flags, settings, lazy):
    shop.library("liba.so", uses=[symbol], flags=flags)
    shop.program()
    result = load(Step("@/liba.so", now=now), **settings)
    assert (result.ok, result.fault["lazy"], result.fault["detail"]) == (lazy, lazy, symbol)


def test_an_undefined_symbol_with_no_relocation_is_no_fault(shop, load):
    path = shop.library("liba.so", uses=["unused"])
    one_jump_slot, none = struct.pack("<QQ", 2, 24), struct.pack("<QQ", 2, 0)  # DT_PLTRELSZ
    shop.patch(path, path.read_bytes().index(one_jump_slot), none)
    shop.program()
    assert read_elf(str(path)).imports("unused")
    assert load(Step("@/liba.so")).faults == []


def test_a_variable_that_the_program_copies_must_still_exist(shop):
    shop.library("lib/liba.so", defines=["v_a"])
    source = shop.path("main.c")
    source.write_text("extern long v_a; int main(void) { return v_a != 7; }")
    call("gcc", "-no-pie", "-fno-pic", source, "-L", shop.directory / "lib", "-la", "-o", shop.path("bin/main"))
    assert shop.process(LD_LIBRARY_PATH="@/lib").start("bin/main").ok
    shop.library("lib/liba.so", defines=["f"])
    assert "undefined symbol: v_a" in shop.run(LD_LIBRARY_PATH="@/lib")[0].error
    (fault,) = shop.process(LD_LIBRARY_PATH="@/lib").start("bin/main").faults
    assert (fault["name"], fault["detail"]) == ("liba.so", "v_a")


def test_only_global_loads_and_the_program_supply_later_ones(shop, load):
    shop.library("liba.so", defines=["f"])
    shop.library("libb.so", uses=["f", "exported"])
    shop.program(defines=["exported"])
    assert not load(Step("@/liba.so"), Step("@/libb.so")).ok
    assert load(Step("@/liba.so", is_global=True), Step("@/libb.so")).ok
    assert load(Step("@/liba.so"), Step("@/liba.so", is_global=True), Step("@/libb.so")).ok


def test_a_sibling_may_supply_a_library_that_does_not_name_it(shop, load):
    shop.library("lib/libroot.so", ["liba.so", "libb.so"])
    shop.library("lib/liba.so", uses=["f"])
    shop.library("lib/libb.so", defines=["f"])
    shop.program(rpath="@/lib")
    assert load(Step("libroot.so")).ok
    assert not load(Step("liba.so")).ok


def test_one_symbol_is_missed_among_thousands(shop, load):
    names = [f"function{number}" for number in range(4000)]
    shop.library("lib/liba.so", defines=names[1:], uses=[f"{names[0]}?"])
    shop.library("lib/libuser.so", {"liba.so": names})
    shop.program(rpath="@/lib")
    assert [fault["detail"] for fault in load(Step("libuser.so")).outcome.faults] == names[:1]


def test_the_library_with_the_most_similar_names_is_blamed(shop, load):
    shop.library("lib/libblas.so", defines=["blasGemm"])
    shop.library("lib/libnccl.so", defines=["ncclCommInit"])
    shop.library("lib/libuser.so", {"libblas.so": ["blasGemm"], "libnccl.so": ["ncclCommInit", "ncclCommSplit"]})
    shop.program(rpath="@/lib")
    assert load(Step("libuser.so")).faults == [("symbol", "libnccl.so", "lib/libnccl.so")]


def test_an_earlier_load_is_named_when_the_askers_own_copy_has_the_symbol(shop, load):
    shop.library("old/libx.so", defines=["alpha"])
    shop.library("new/libx.so", defines=["alpha", "omega"])
    shop.library("libfirst.so", ["libx.so"], runpath="@/old")
    shop.library("libuser.so", {"libx.so": ["alpha", "omega"]}, runpath="@/new")
    shop.program()
    result = load(Step("@/libfirst.so"), Step("@/libuser.so"))
    assert result.faults == [("symbol", "libx.so", "old/libx.so")]
    assert (result.fault["via"], result.fault["loaded_for"]) == ("runpath", shop.spell("@/libfirst.so"))


def test_nobody_is_blamed_without_a_sign(shop, load):
    shop.library("lib/liba.so", defines=["alpha"])
    shop.library("lib/libuser.so", {"liba.so": ["alpha"]}, uses=["omega"])
    shop.program(rpath="@/lib")
    assert load(Step("libuser.so")).faults == [("symbol", "", None)]


def test_a_failed_dlopen_is_undone_unless_it_is_kept(shop):
    path = str(shop.library("liba.so", {"libgone.so": ["f"]}, defines=["g"]))
    later = str(shop.library("libb.so", {"liba.so": ["g"]}, uses=["f"]))
    process = shop.process()
    process.start(str(shop.program()))
    assert not process.dlopen(path).ok
    assert (process.loaded("liba.so"), process.defining("g")) == (None, None)
    assert not process.dlopen(path, keep=True).ok
    assert (process.loaded("liba.so"), process.defining("g")) == (path, path)
    assert process.dlopen(later).faults == []


def test_what_is_remembered_of_one_process_does_not_leak_into_another(shop, load):
    shop.library("good/libx.so", defines=["f"])
    shop.library("bad/libx.so")
    shop.library("libuser.so", {"libx.so": ["f"]})
    shop.program()
    verdicts = [load(Step("@/libuser.so"), LD_LIBRARY_PATH=f"@/{each}").ok for each in ("good", "bad", "good")]
    assert verdicts == [True, False, True]

"""Which file the loader chooses. The `load` fixture holds each case against the real loader too."""

import os
import shutil

import pytest

from rankdoctor.probe.loader import glibc, read_elf
from tests.probe.loader.workshop import NATIVE, Step


def scatter(shop, name, *directories):
    for directory in directories:
        shop.library(f"{directory}/{name}")


@pytest.fixture
def host():
    return glibc.describe(read_elf(read_elf("/bin/sh").interpreter), {})


def test_rpath_comes_before_the_variable(shop, load):
    scatter(shop, "liba.so", "tag", "variable")
    shop.program(needs=["liba.so"], rpath="@/tag")
    assert load(LD_LIBRARY_PATH="@/variable").files == {"tag/liba.so": "rpath"}


def test_the_variable_comes_before_runpath(shop, load):
    scatter(shop, "liba.so", "tag", "variable")
    shop.program(needs=["liba.so"], runpath="@/tag")
    assert load(LD_LIBRARY_PATH="@/variable").files == {"variable/liba.so": "LD_LIBRARY_PATH"}
    assert load().files == {"tag/liba.so": "runpath"}


def test_dependencies_load_breadth_first_and_the_first_copy_serves_all(shop, load):
    scatter(shop, "libx.so", "deep", "shallow")
    shop.library("lib/liba.so", ["libinner.so"], runpath="@/lib")
    shop.library("lib/libinner.so", ["libx.so"], runpath="@/deep")
    shop.library("lib/libb.so", ["libx.so"], runpath="@/shallow")
    shop.program(needs=["liba.so", "libb.so"], runpath="@/lib")
    assert list(load().files) == ["lib/liba.so", "lib/libb.so", "lib/libinner.so", "shallow/libx.so"]


def test_a_loaded_file_answers_to_its_soname(shop, load):
    shop.library("hidden/renamed.so", soname="libx.so.1")
    shop.library("lib/libx.so.1")
    shop.program(runpath="@/lib")
    result = load(Step("@/hidden/renamed.so"), Step("libx.so.1"))
    assert (result.files, result.outcome.path) == ({}, shop.spell("@/hidden/renamed.so"))


def test_a_second_name_for_the_same_inode_is_the_same_object(shop, load):
    os.link(shop.library("lib/liba.so"), shop.path("lib/libb.so"))
    shop.program(needs=["liba.so", "libb.so"], runpath="@/lib")
    assert list(load().files) == ["lib/liba.so"]


def test_a_name_with_a_slash_is_expanded_and_not_searched(shop, load):
    scatter(shop, "liba.so", "bin/sub", "lib/sub")
    shop.program(needs=["$ORIGIN/sub/liba.so"])
    assert load().files == {"bin/sub/liba.so": "path"}
    assert load(Step("sub/liba.so"), LD_LIBRARY_PATH="@/lib").faults == [("missing", "sub/liba.so", None)]


@pytest.mark.parametrize(("tag", "inherited"), [("rpath", True), ("runpath", False)])
def test_only_rpath_is_inherited(shop, load, tag, inherited):
    shop.library("lib/liba.so", ["libb.so"])
    shop.library("lib/libb.so")
    shop.program(needs=["liba.so"], **{tag: "@/lib"})
    assert load().faults == ([] if inherited else [("missing", "libb.so", None)])


def test_runpath_discards_the_same_files_rpath_for_its_descendants_too(shop, load):
    scatter(shop, "liba.so", "old")
    scatter(shop, "libb.so", "old")
    shop.library("new/liba.so", ["libb.so"])
    shop.program(needs=["liba.so"], rpath="@/old", runpath="@/new")
    result = load()
    assert (result.files, result.faults) == ({"new/liba.so": "runpath"}, [("missing", "libb.so", None)])


def test_a_useless_runpath_turns_off_inherited_rpaths(shop, load):
    shop.library("lib/liba.so", ["libb.so"], runpath="/nowhere")
    shop.library("lib/libb.so")
    shop.program(needs=["liba.so"], rpath="@/lib")
    fault = load(LD_LIBRARY_PATH="@/other").fault
    assert fault["chain"] == [shop.spell("@/bin/main"), shop.spell("@/lib/liba.so")]
    assert [(each["stage"], each["folders"], each["skipped"]) for each in fault["trail"][:4]] == [
        ("rpath", [], "the file has a RUNPATH"),
        ("LD_LIBRARY_PATH", [shop.spell("@/other")], None),
        ("runpath", ["/nowhere"], None),
        ("cache", [], None),
    ]


def test_an_ancestor_with_runpath_is_only_skipped(shop, load):
    shop.library("top/liba.so", ["libb.so"], runpath="@/middle")
    shop.library("middle/libb.so", ["libx.so"])
    scatter(shop, "libx.so", "top", "middle")
    shop.program(needs=["liba.so"], rpath="@/top")
    assert load().files["top/libx.so"] == "rpath"


def test_an_openers_rpath_finds_the_plugin_but_not_its_dependencies(shop, load):
    shop.library("lib/libhost.so", rpath="@/plugins")
    shop.library("plugins/libplugin.so", ["libx.so"])
    shop.library("plugins/libx.so")
    shop.program(needs=["libhost.so"], rpath="@/lib")
    assert load(Step("libplugin.so")).faults == [("missing", "libplugin.so", None)]
    assert load(Step("libplugin.so", opener=1)).faults == [("missing", "libx.so", None)]
    shop.library("lib/libx.so")
    assert list(load(Step("libplugin.so", opener=1)).files) == ["plugins/libplugin.so", "lib/libx.so"]


def test_nodefaultlib_rules_out_system_directories_even_through_the_cache(shop, load):
    shop.library("lib/liba.so", ["libm.so.6"], flags=["-znodefaultlib"])
    shop.program(needs=["liba.so"], runpath="@/lib")
    result = load()
    assert result.faults == [("missing", "libm.so.6", None)]
    assert "nodefaultlib" in result.fault["trail"][-1]["skipped"]


@pytest.mark.parametrize(
    ("value", "chosen"),
    [
        ("@/none;@/lib", "lib"),
        ("@/lib///", "lib"),
        (":@/lib", "work"),
        ("@/none:", "work"),
        ("", None),
        ("../lib", "lib"),
        ("$LD_LIBRARY_PATH:@/lib", "work/$LD_LIBRARY_PATH"),
        ("~:@/lib", "work/~"),
        ("$ORIGIN", "bin"),
        ("${ORIGIN}/../lib", "lib"),
        ("$ORIGINAL", None),
    ],
)
def test_entries_of_the_variable(shop, load, value, chosen):
    scatter(shop, "liba.so", "lib", "bin", "work", "work/$LD_LIBRARY_PATH", "work/~")
    shop.program(needs=["liba.so"])
    assert list(load(cwd="work", LD_LIBRARY_PATH=value).files) == ([f"{chosen}/liba.so"] if chosen else [])


def test_repeated_entries_are_searched_once(shop, load):
    shop.program(needs=["liba.so"])
    assert load(LD_LIBRARY_PATH="/x:/y:/x/").fault["trail"][1]["folders"] == ["/x", "/y"]


def test_origin_resolves_links_for_the_program_but_not_for_a_library(shop, load):
    shop.path("links/main").symlink_to(shop.program(needs=["liba.so"], runpath="$ORIGIN"))
    shop.path("bin/liba.so").symlink_to(shop.library("real/liba.so", ["libb.so"], runpath="$ORIGIN"))
    scatter(shop, "liba.so", "links")
    scatter(shop, "libb.so", "bin", "real")
    assert list(load(program="links/main").files) == ["bin/liba.so", "bin/libb.so"]


def test_dot_dot_after_a_link_is_the_real_parent(shop, load):
    scatter(shop, "liba.so", "lib", "far/lib")
    shop.path("far/away/x")
    shop.path("near").symlink_to("far/away")
    shop.program(needs=["liba.so"], runpath="@/near/../lib")
    assert list(load().files) == ["far/lib/liba.so"]


@pytest.mark.parametrize("token", ["LIB", "PLATFORM"])
def test_build_tokens(shop, load, host, token):
    shop.library(f"t/{host.token(token)}/liba.so")
    shop.program(needs=["liba.so"], runpath=f"@/t/${token}")
    assert list(load().files) == [f"t/{host.token(token)}/liba.so"]


def test_hardware_subdirectories_in_their_whole_order(shop, load, host):
    library = shop.library("spare/liba.so")
    order = list(dict.fromkeys(host.subdirectories))
    for subdirectory in [*order, "glibc-hwcaps/no-such-level/"]:
        shutil.copy(library, shop.path(f"lib/{subdirectory}liba.so"))
    shop.program(needs=["liba.so"], runpath="@/lib")
    for subdirectory in order:
        assert list(load().files) == [f"lib/{subdirectory}liba.so"]
        shop.path(f"lib/{subdirectory}liba.so").unlink()
    assert not load().ok


@pytest.mark.skipif(NATIVE != "x86_64", reason="the levels are x86-64's")
def test_a_tunable_that_masks_a_cpu_feature_masks_its_level(shop, load):
    scatter(shop, "liba.so", "lib", "lib/glibc-hwcaps/x86-64-v2")
    shop.program(needs=["liba.so"], runpath="@/lib")
    assert list(load(GLIBC_TUNABLES="glibc.cpu.hwcaps=-SSE4_2").files) == ["lib/liba.so"]


def test_the_variable_is_read_once_and_a_missing_directory_is_remembered(shop):
    process = shop.process(LD_LIBRARY_PATH="@/later")
    process.start(str(shop.program()))
    shop.library("later/liba.so")
    assert not process.dlopen("liba.so").ok
    fresh = shop.process(LD_LIBRARY_PATH="@/later")
    fresh.start("bin/main")
    assert fresh.dlopen("liba.so").ok


def spoil(shop, how):
    path = shop.library("first/liba.so")
    if isinstance(how, tuple):
        return shop.patch(path, how[0], bytes([how[1]]))
    path.unlink()
    return {
        "dangling": lambda: path.symlink_to("gone"),
        "loop": lambda: path.symlink_to(path.name),
        "empty": path.touch,
        "script": lambda: path.write_text("/* GNU ld script */ GROUP ( libother.so )\n" * 3),
        "directory": path.mkdir,
        "pie": lambda: shop.program("first/liba.so"),
    }[how]()


@pytest.mark.parametrize("how", [(4, 1), (18, 43), "dangling"], ids=["class", "machine", "dangling"])
def test_candidates_that_are_passed_over(shop, load, how):
    spoil(shop, how)
    shop.library("second/liba.so")
    shop.program(needs=["liba.so"])
    assert list(load(LD_LIBRARY_PATH="@/first:@/second").files) == ["second/liba.so"]
    alone = load(LD_LIBRARY_PATH="@/first")
    assert alone.faults == [("missing", "liba.so", None)]
    assert [path for path, _ in alone.fault["trail"][1]["rejected"]] == [shop.spell("@/first/liba.so")]


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("empty", "empty"),
        ("script", "not an ELF file"),
        ("directory", "directory"),
        ("pie", "a program"),
        ((5, 2), "byte order"),
        ((7, 9), "operating system"),
        ((20, 2), "header"),
        ((16, 1), "not a shared library"),
        ((16, 2), "a program"),
    ],
)
def test_candidates_that_are_fatal(shop, load, how, words):
    spoil(shop, how)
    shop.library("second/liba.so")
    shop.program(needs=["liba.so"])
    result = load(LD_LIBRARY_PATH="@/first:@/second")
    assert result.faults == [("unusable", "liba.so", "first/liba.so")]
    assert words in result.fault["detail"]


def test_a_link_loop_abandons_its_list_but_not_the_later_stages(shop, load):
    spoil(shop, "loop")
    scatter(shop, "liba.so", "second", "tag")
    shop.program(needs=["liba.so"], runpath="@/tag")
    assert load(LD_LIBRARY_PATH="@/first:@/second").files == {"tag/liba.so": "runpath"}


def test_a_file_as_an_entry_abandons_the_list_only_if_relative_and_before_2_39(shop, load, host):
    shop.library("lib/liba.so")
    shop.program(needs=["liba.so"])
    assert load(LD_LIBRARY_PATH="@/bin/main:@/lib").ok
    assert load(LD_LIBRARY_PATH="bin/main:@/lib").ok == (host.version >= (2, 39))


def test_a_pipe_of_the_right_name_does_not_hang_the_model(shop):
    os.mkfifo(shop.path("lib/liba.so"))
    outcome = shop.process().start(str(shop.program(needs=["liba.so"], runpath="@/lib")))
    assert [fault["detail"] for fault in outcome.faults] == ["it is not a regular file"]


def test_nodlopen_stops_only_dlopen(shop, load):
    shop.library("lib/liba.so", flags=["-znodlopen"])
    shop.program(runpath="@/lib")
    assert load(Step("liba.so")).faults == [("unusable", "liba.so", "lib/liba.so")]
    shop.program(needs=["liba.so"], runpath="@/lib")
    assert load().ok


@pytest.mark.parametrize(("flag", "ok"), [("--filter", False), ("--auxiliary", True)])
def test_a_filter_needs_its_library_and_an_auxiliary_one_does_not(shop, load, flag, ok):
    shop.library("lib/liba.so", flags=[flag, "libgone.so"])
    shop.program(needs=["liba.so"], runpath="@/lib")
    assert load().ok == ok


def test_preloads_serve_later_requests_and_a_failed_one_is_ignored(shop, load):
    scatter(shop, "liba.so", "early", "lib")
    shop.library("lib/libb.so")
    shop.program(needs=["liba.so"], runpath="@/lib")
    result = load(LD_PRELOAD="libgone.so @/early/liba.so:libb.so")
    assert result.files == {"early/liba.so": "preload", "lib/libb.so": "preload"}
    assert (result.ok, result.faults) == (True, [("preload", "libgone.so", None)])


def test_every_missing_library_is_reported_once_and_without_fallout(shop, load):
    shop.library("lib/liba.so", {"libdeep.so": ["v_deep"], "libgone.so": []})
    shop.program(needs={"liba.so": [], "libgone.so": ["v_gone@V1"]}, runpath="@/lib")
    assert load().faults == [("missing", "libgone.so", None), ("missing", "libdeep.so", None)]


def test_copies_are_listed_in_search_order(shop):
    scatter(shop, "liba.so", "tag", "variable", "foreign")
    shop.patch("foreign/liba.so", 18, b"\x2b")
    shop.path("alias").symlink_to("tag")
    process = shop.process(LD_LIBRARY_PATH="@/foreign:@/variable")
    process.start(str(shop.program(runpath="@/tag:@/alias")))
    assert process.copies("liba.so", None) == [
        (shop.spell("@/variable/liba.so"), "LD_LIBRARY_PATH"),
        (shop.spell("@/tag/liba.so"), "runpath"),
    ]

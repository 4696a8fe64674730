"""The cache, system-wide preloads, secure mode, other glibc releases, and programs that are not glibc's."""

import errno
import os
import shutil
import subprocess

import pytest

from rankdoctor.probe.loader import FileSystem, cache, glibc, read_elf
from rankdoctor.probe.loader.process import Process
from tests.probe.loader.workshop import Step, Workshop, call
from tests.support import require

NOBODY = 65534


@pytest.fixture
def as_root():
    require.root()
    require.programs("ldconfig")


@pytest.mark.parametrize("form", ["old", "compat", "new"])
def test_the_cache_comes_after_runpath(as_root, shop, load, form):
    for path in ("cached/liba.so", "cached/libb.so", "tag/libb.so"):
        shop.library(path)
    shop.cache("cached", form=form)
    shop.program(needs=["liba.so", "libb.so"], runpath="@/tag")
    assert load().files == {"cached/liba.so": "cache", "tag/libb.so": "runpath"}


def test_the_cache_gives_a_single_answer(as_root, shop, load):
    first = shop.library("first/liba.so")
    shop.library("second/liba.so")
    shop.cache("first", "second")
    shop.program(needs=["liba.so"])
    assert list(load().files) == ["first/liba.so"]
    first.unlink()
    assert load().fault["trail"][3]["rejected"] == [[str(first), "the cache lists it, but it does not exist"]]


def test_a_glibc_with_a_prefix_of_its_own_has_its_own_cache(as_root, shop, load):
    loader = shop.path("ld-linux.so.2")
    shutil.copy(read_elf("/bin/sh").interpreter, loader)
    shop.patch(loader, loader.read_bytes().index(b"\0/etc/ld.so.cache\0"), b"\0/nix")
    shop.library("cached/liba.so")
    shop.cache("cached")
    shop.program(needs=["liba.so"], flags=["--dynamic-linker", loader])
    assert load().faults == [("missing", "liba.so", None)]


def test_ld_so_conf_plays_no_part(as_root, shop, load):
    shop.cache("lib")
    shop.library("lib/liba.so")
    shop.program(needs=["liba.so"])
    assert load().faults == [("missing", "liba.so", None)]


def test_the_cache_prefers_the_best_supported_level(as_root, shop, load):
    levels = glibc.describe(read_elf(read_elf("/bin/sh").interpreter), {}).levels
    for directory in ["", "glibc-hwcaps/unheard-of/", *(f"glibc-hwcaps/{level}/" for level in levels)]:
        shop.library(f"lib/{directory}liba.so")
    shop.cache("lib")
    shop.program(needs=["liba.so"])
    assert list(load().files) == [f"lib/glibc-hwcaps/{levels[0]}/liba.so" if levels else "lib/liba.so"]


def test_a_corrupt_cache_leaves_the_default_directories(as_root, shop, load):
    (shop.etc() / "ld.so.cache").write_bytes(b"glibc-ld.so.cache1.1" + b"\xff" * 99)
    shop.program()
    assert load().outcome.libraries[0]["via"] == "default"


def test_the_cache_reader_agrees_with_ldconfig():
    require.programs("ldconfig")
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, check=True).stdout
    listed = [(line.split()[0], line.split()[-1]) for line in listing.splitlines() if b" => " in line]
    with open(cache.PATH, "rb") as file:
        parsed = cache.parse(file.read())
    assert sorted((name, each.path) for name in parsed for each in parsed[name]) == sorted(listed)


def test_the_system_preloads_follow_the_variables(as_root, shop, load):
    for name in "abd":
        shop.library(f"lib/lib{name}.so")
    (shop.etc() / "ld.so.preload").write_text("# libgone.so\nlibb.so\tlibd.so\n")
    shop.program(runpath="@/lib")
    result = load(LD_PRELOAD="liba.so")
    assert (list(result.files), result.faults) == (["lib/liba.so", "lib/libb.so", "lib/libd.so"], [])


def test_secure_mode(as_root, shop, load):
    for path in ("variable/liba.so", "bin/liba.so", "tag/libb.so", "tag/libplain.so"):
        shop.library(path)
    shop.library("tag/liba.so", ["libb.so"], runpath="$ORIGIN")
    shop.library("tag/libtrusted.so").chmod(0o4755)
    program = shop.program(needs=["liba.so"], runpath="$ORIGIN:@/tag")
    os.chown(program, 0, NOBODY)
    program.chmod(0o2755)
    result = load(LD_LIBRARY_PATH="@/variable", LD_PRELOAD="@/bin/liba.so libplain.so libtrusted.so")
    assert list(result.files) == ["tag/libtrusted.so", "tag/liba.so", "tag/libb.so"]


def test_a_file_without_permission_is_passed_over(shop):
    class Forbidding(FileSystem):
        def open(self, path):
            if "/first/" in path:
                raise PermissionError(errno.EACCES, "Permission denied")
            return super().open(path)

    shop.library("first/liba.so")
    second = shop.library("second/liba.so")
    program = shop.program(needs=["liba.so"], runpath="@/first:@/second")
    assert Process({}, "/", Forbidding()).start(str(program)).libraries[0]["path"] == str(second)


class Image(FileSystem):
    live = False


def test_a_loader_that_is_read_tells_the_same_as_one_that_is_asked():
    path = read_elf("/bin/sh").interpreter
    asked, read = (glibc.describe(read_elf(path, fs), {}) for fs in (FileSystem(), Image()))
    assert (read.directories, read.token("LIB"), read.levels) == (asked.directories, asked.token("LIB"), [])
    assert "glibc {}.{}".format(*read.version) == os.confstr("CS_GNU_LIBC_VERSION")


def relabelled_loader(shop, release):
    """This machine's loader, which claims to be of glibc 2.RELEASE."""
    loader = shop.path("ld-linux.so.2")
    shutil.copy(read_elf("/bin/sh").interpreter, loader)
    at = loader.read_bytes().index(b"release version 2.") + len("release version 2.")
    shop.patch(loader, at, str(release).encode())
    return loader


def for_kernel(shop, name, tag):
    """A library whose `.note.ABI-tag` has these four numbers: the system, and the kernel's release."""
    source = f'.section .note.ABI-tag,"a",%note; .balign 4; .long 4, 16, 1; .asciz "GNU"; .long {tag}\n'
    subprocess.run(["as", "--noexecstack", "-o", shop.path("note.o")], input=source, text=True, check=True)
    return shop.library(name, flags=[shop.path("note.o")])


@pytest.mark.parametrize(
    ("release", "files", "tag", "directory"),
    [
        (35, FileSystem, "0, 99, 0, 0", "second"),
        (35, FileSystem, "3, 2, 0, 0", "second"),
        (35, FileSystem, "0, 2, 6, 32", "first"),
        (36, FileSystem, "0, 99, 0, 0", "first"),
        (35, Image, "0, 99, 0, 0", "first"),
    ],
)
def test_a_library_for_a_later_kernel_is_passed_over_until_2_36(shop, release, files, tag, directory):
    for_kernel(shop, "first/liba.so", tag)
    shop.library("second/liba.so")
    loader = relabelled_loader(shop, release)
    program = shop.program(needs=["liba.so"], runpath="@/first:@/second", flags=["--dynamic-linker", loader])
    assert Process({}, "/", files()).start(str(program)).libraries[0]["path"] == shop.spell(f"@/{directory}/liba.so")


def test_the_cache_entry_for_a_later_kernel_is_skipped(as_root, shop):
    first = for_kernel(shop, "first/liba.so", "0, 99, 0, 0")
    second = shop.library("second/liba.so")
    shop.cache("first", "second")
    # An ldconfig before 2.36 would have copied the note into the entry, after the offset of its path.
    path = shop.etc() / "ld.so.cache"
    offset = path.read_bytes().index(bytes(first)).to_bytes(4, "little")
    shop.patch(path, path.read_bytes().index(offset + bytes(12), 48) + 4, bytes([0, 0, 99, 0]))
    shop.program(needs=["liba.so"], flags=["--dynamic-linker", relabelled_loader(shop, 35)])
    assert shop.process().start("bin/main").libraries[0]["path"] == str(second)
    second.unlink()
    shop.cache("first")
    (fault,) = shop.process().start("bin/main").faults
    assert "later kernel" in fault["trail"][3]["rejected"][0][1]


@pytest.mark.parametrize(
    ("release", "tunables", "ok"),
    [(40, "", True), (41, "", False), (42, "", False), (41, "glibc.rtld.execstack=2", True)],
)
def test_dlopen_gives_no_executable_stack_from_2_41(shop, release, tunables, ok):
    program = shop.program(flags=["--dynamic-linker", relabelled_loader(shop, release)])
    process = Process({"GLIBC_TUNABLES": tunables}, "/", Image())
    assert process.start(str(program)).ok
    assert process.dlopen(str(shop.library("libstack.so", flags=["-zexecstack"]))).ok == ok
    assert process.dlopen(str(shop.library("libplain.so"))).ok


def test_aarch64(tmp_path, arm_tools):
    shop = Workshop(tmp_path, arm_tools)
    shop.library("arm/liba.so", uses=["f"])
    shop.path("native/liba.so").symlink_to(read_elf("/bin/sh").interpreter)
    shop.program(runpath="@/native:@/arm")
    process = shop.process()
    assert process.start("bin/main").ok
    assert not process.dlopen("liba.so").ok
    assert process.dlopen("liba.so", now=False).path == shop.spell("@/arm/liba.so")
    real = shop.run(steps=[Step("liba.so"), Step("liba.so", now=False)])
    assert [(seen.error is None, seen.files) for seen in real[1:]] == [
        (False, []),
        (True, [shop.spell("@/arm/liba.so")]),
    ]


def test_programs_that_glibc_does_not_load_are_unknown(shop):
    shop.path("script").write_text("#!/bin/sh\n")
    call("ld", "-e", "enter", shop.tools.code((), ()), "-o", shop.path("static"))
    shop.program("musl", ["libgone.so"], flags=["--dynamic-linker", "/lib/ld-musl-none.so.1"])
    shop.program("other", ["libgone.so"], flags=["--dynamic-linker", shop.library("ld-other.so")])
    for name in ("script", "static", "musl", "other", "absent"):
        process = shop.process()
        for outcome in (process.start(name), process.dlopen("libgone.so")):
            assert (name in outcome.unknown, outcome.faults) == (True, [])


def test_a_glibc_loader_that_is_gone_is_a_missing_library(shop):
    program = shop.program(flags=["--dynamic-linker", "/gone/ld-linux-x86-64.so.2"])
    (fault,) = shop.process().start(str(program)).faults
    assert (fault["kind"], fault["name"]) == ("missing", "/gone/ld-linux-x86-64.so.2")

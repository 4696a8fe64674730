"""The `rankdoctor libs` command."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.probe.loader.workshop import call
from tests.support.envs import env_path


@pytest.fixture
def libs(shop):
    def libs(*words, stdout=subprocess.PIPE, **settings):
        argv = [sys.executable, "-m", "rankdoctor", "libs", *words]
        env = {"PATH": "/usr/bin:/bin", **shop.env(settings)}
        done = subprocess.run(argv, env=env, cwd=shop.directory, stdout=stdout, stderr=subprocess.PIPE, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, ((done.stdout or "") + done.stderr).replace(str(shop.directory), "@")

    return libs


def test_the_tree_shows_winners_shadows_and_earlier_loads(shop, libs):
    for path in ("tag/libx.so", "variable/libx.so", "own/libx.so"):
        shop.library(path)
    shop.library("tag/liba.so", ["libx.so"], rpath="@/own")
    shop.library("tag/libb.so", ["libx.so", "liba.so"])
    shop.library("libroot.so", ["libx.so", "liba.so", "libb.so"], runpath="@/tag")
    assert libs("libroot.so", LD_LIBRARY_PATH="@/variable") == (
        0,
        """\
@/libroot.so
├─ libx.so  @/variable/libx.so  [LD_LIBRARY_PATH]
│    shadows @/tag/libx.so  [RUNPATH]
├─ liba.so  @/tag/liba.so  [RUNPATH]
│  └─ libx.so  @/variable/libx.so  [already loaded for libroot.so]
│       shadows @/own/libx.so  [RPATH]
└─ libb.so  @/tag/libb.so  [RUNPATH]
   └─ shown elsewhere: libx.so, liba.so

the load would pass: 4 files, 2 shadowed copies
""",
    )


def test_a_miss_lists_the_stages(shop, libs):
    shop.library("foreign/liba.so")
    shop.patch("foreign/liba.so", 4, b"\1")
    shop.program(needs=["liba.so"], runpath="@/tag")
    status, text = libs("bin/main", LD_LIBRARY_PATH="@/foreign")
    assert status == 1
    assert (
        """
error: `liba.so` is not found
  needed by `main`
  searched, in order:
    1. RPATH            skipped: the file has a RUNPATH
    2. LD_LIBRARY_PATH  no usable file in `@/foreign`
                        passed over `@/foreign/liba.so`: it is a 32-bit file
    3. RUNPATH          not in `@/tag` (set by `main`)
    4. ld.so.cache      not listed
    5. default path     not in `"""
        in text
    )


def test_a_soname_as_json_in_a_file(shop, libs):
    shop.library("one/liba.so", ["libgone.so"])
    shop.library("two/liba.so")
    assert libs("liba.so", "--format", "json", "--output", "out.json", LD_LIBRARY_PATH="one:two") == (1, "")
    report = json.loads(shop.path("out.json").read_text())
    (root,) = report["roots"]
    assert (report["schema"], report["verdict"], root["path"]) == (1, "fail", shop.spell("@/one/liba.so"))
    assert root["shadows"] == [{"path": shop.spell("@/two/liba.so"), "via": "LD_LIBRARY_PATH"}]
    assert [(each["name"], each["path"]) for each in root["needs"]] == [("libgone.so", None)]
    assert [(each["kind"], each["name"]) for each in report["faults"]] == [("missing", "libgone.so")]


def test_only_an_interpreters_symbols_are_excused(shop, libs):
    shop.library("good.so", uses=["PyList_New", "_Py_Dealloc"])
    shop.library("bad.so", uses=["PyList_New", "other"])
    assert libs("good.so")[0] == 0
    status, text = libs("bad.so")
    assert (status, "no loaded file defines `other`\n" in text) == (1, True)


def test_a_cycle_ends(shop, libs):
    shop.library("liba.so", ["libb.so"], rpath="@")
    shop.library("libb.so", ["liba.so"])
    status, text = libs("liba.so")
    assert (status, "shown elsewhere: liba.so" in text) == (0, True)


def test_a_program_on_the_path_a_static_one_and_one_for_another_libc(shop, libs):
    call("ld", "-e", "enter", shop.tools.code((), ()), "-o", shop.path("static"))
    shop.program("musl", flags=["--dynamic-linker", "/lib/ld-musl-none.so.1"])
    assert libs("env")[1].startswith("/usr/bin/env\n")
    assert libs("static") == (0, "@/static\n\nthe load would pass: 1 file\n")
    assert libs("musl") == (3, "not checked: `@/musl` is not linked against glibc\n")


def test_inputs_that_cannot_be_read(shop, libs):
    shop.path("cut.so").write_bytes(shop.library("liba.so").read_bytes()[:3000])
    shop.path("text.so").write_text("INPUT(-lc)")
    os.mkfifo(shop.path("pipe"))
    for name, why in [
        ("cut.so", "it is truncated"),
        ("text.so", "it is not an ELF file"),
        ("pipe", "it is not a regular file"),
        ("absent/lib.so", "No such file or directory"),
    ]:
        assert libs(name) == (2, f"Error: cannot read `@/{name}`: {why}\n")
    assert libs()[0] == libs("liba.so", "--output", "absent/out")[0] == 2


def test_names_cannot_act_on_a_terminal_and_colour_needs_one(shop, libs):
    path = shop.library("liba.so", ["lib-XXXXX.so"])
    path.write_bytes(path.read_bytes().replace(b"XXXXX", b"\x1b[2J\xff"))
    assert "\x1b" not in libs("liba.so")[1]
    assert json.loads(libs("liba.so", "--format", "json")[1])["faults"][0]["name"] == "lib-\x1b[2J\udcff.so"
    reader, terminal = pty.openpty()
    libs("liba.so", stdout=terminal)
    shown = os.read(reader, 1 << 16)
    os.close(reader), os.close(terminal)
    assert (b"\x1b[31m" in shown, b"\x1b[2J" in shown, rb"lib-\x1b[2J" in shown) == (True, False, True)


def test_an_import_and_a_soname_after_it(libs):
    path = f"{env_path('torch-cuda')}/bin"
    status, text = libs("--import", "torch", PATH=path)
    assert (status, "libtorch_cuda.so" in text) == (0, True)
    status, text = libs("libnccl.so.2", "--import", "torch", "--format", "json", PATH=path)
    (root,) = json.loads(text)["roots"]
    assert (status, root["via"]) == (0, "loaded")
    assert root["path"].endswith("site-packages/nvidia/nccl/lib/libnccl.so.2")


def test_an_import_that_would_fail(shop, libs):
    shop.library("site/broken.so", ["libgone.so"], defines=["PyInit_broken"])
    settings = {"PATH": os.path.dirname(sys.executable), "PYTHONPATH": "@/site"}
    status, text = libs("--import", "broken", **settings)
    assert (status, "error: `libgone.so` is not found" in text) == (1, True)
    status, text = libs("--import", "no_such_module", **settings)
    assert (status, "has no module `no_such_module`" in text) == (2, True)
    assert libs("--import", "json", PATH="/nowhere")[0] == 2

"""A native program's load, and its trial by the real loader."""

import os
import subprocess
from pathlib import Path

import msgspec
import pytest

import rankdoctor
from rankdoctor.model.loads import Load, Trial
from rankdoctor.probe import native, subject
from tests.probe.loader.workshop import call
from tests.support.envs import env_path

TELLTALE = """#include <stdio.h>
__attribute__((constructor)) static void tell(void) { fclose(fopen("ran", "w")); }
unsigned la_version(unsigned version) { return version; }
int main(void) { return 0; }
"""


def trial(shop, program="bin/main", **settings):
    return msgspec.convert(native.trial(program, shop.env(settings), str(shop.directory), 20), Trial)


def test_a_missing_library_is_predicted_and_confirmed(shop):
    shop.library("lib/liba.so")
    shop.program(needs=["liba.so"])
    (load,) = msgspec.convert(subject.program_loads("bin/main", {}, str(shop.directory)), list[Load])
    assert (load.key, [(fault.kind, fault.name) for fault in load.faults]) == (
        "program",
        [("missing", "liba.so")],
    )
    assert (trial(shop).outcome, trial(shop).message) == ("failed", "liba.so => not found")
    assert trial(shop, LD_LIBRARY_PATH="@/lib").outcome == "passed"


@pytest.mark.parametrize(
    ("wanted", "outcome", "words"),
    [("v_a", "failed", "undefined symbol: v_a"), ("g@V2", "failed", "`V2' not found"), ("f", "passed", "")],
)
def test_symbols_bind_as_in_a_real_start(shop, wanted, outcome, words):
    shop.library("lib/liba.so", defines=["g@V1"])
    shop.program(needs={"liba.so": [wanted]}, runpath="@/lib", flags=["-zlazy"])
    assert (shop.run()[0].error is None) == (outcome == "passed")
    assert trial(shop).outcome == outcome
    assert words in trial(shop).message


def test_origin_is_that_of_a_real_start(shop):
    shop.library("lib/liba.so")
    shop.path("far/away/link").symlink_to(shop.program(needs=["liba.so"], runpath="$ORIGIN/../lib"))
    assert trial(shop, "far/away/link").outcome == "passed"


def test_a_failed_preload_passes_and_a_broken_library_fails(shop):
    library = shop.library("liba.so")
    shop.program(needs=["liba.so"], runpath="@")
    assert trial(shop, LD_PRELOAD="libgone.so").outcome == "passed"
    for size in (5000, 10):
        library.write_bytes(library.read_bytes()[:size])
        assert trial(shop).outcome == "failed"


def test_no_code_of_the_users_runs(shop):
    source = shop.path("tell.c")
    source.write_text(TELLTALE)
    library = shop.path("libtell.so")
    call("gcc", "-shared", "-fPIC", source, "-o", library)
    call("gcc", source, "-Wl,--no-as-needed", library, "-o", shop.path("dynamic"))
    call("gcc", source, "-static", "-o", shop.path("static"))
    call("gcc", source, f"-Wl,--audit,{library}", "-o", shop.path("audited"))
    call("gcc", source, f"-Wl,--dynamic-linker,{shop.path('static')}", "-o", shop.path("own-loader"))
    before = set(shop.directory.iterdir())
    settings = {
        "LD_AUDIT": str(library),
        "LD_PRELOAD": str(library),
        "LD_DEBUG": "all",
        "LD_DEBUG_OUTPUT": "log",
    }
    outcomes = [trial(shop, name, **settings).outcome for name in ("dynamic", "static", "audited", "own-loader")]
    assert outcomes == ["passed", "unknown", "unknown", "unknown"]
    assert set(shop.directory.iterdir()) == before


def test_a_pipe_that_blocks_the_loader_gives_no_answer(shop):
    os.mkfifo(shop.path("liba.so"))
    program = shop.program(needs=["liba.so"], runpath="@")
    assert native.trial(str(program), {}, "/", 0.3)["outcome"] == "unknown"


def test_python_3_6_gives_the_same_answers(shop):
    shop.library("lib/liba.so", uses=["v_a"])
    program = str(shop.program(needs=["liba.so"], runpath="$ORIGIN/../lib"))
    script = f"""import json, sys
sys.path.insert(0, {str(Path(rankdoctor.__file__).parents[1])!r})
from rankdoctor.probe import mpi, native, subject
print(json.dumps([subject.program_loads({program!r}, {{}}, "/"), native.trial({program!r}, {{}}, "/", 20)]))"""
    printed = subprocess.check_output([env_path("python36") / "bin/python", "-IB", "-c", script])
    assert msgspec.json.decode(printed) == [
        subject.program_loads(program, {}, "/"),
        native.trial(program, {}, "/", 20),
    ]

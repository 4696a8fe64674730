"""A trial changes none of the user's files, and its confinement is never taken for a fault of the job's."""

import json
import os
import sys

import pytest

from rankdoctor.probe.trials import confine
from rankdoctor.probe.trials.sandbox import Sandbox
from tests.support import require
from tests.support.envs import env_path
from tests.support.local import rules_of

# Starts a command as on a kernel without Landlock, where `landlock_create_ruleset` fails with ENOSYS.
WITHOUT_LANDLOCK = """
import ctypes, os, sys
from rankdoctor.probe.trials import confine
assert ctypes.CDLL(None).prctl(38, 1, 0, 0, 0) == 0
assert confine._filter([(0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38)], 0) == 0
os.execv(sys.executable, [sys.executable, "-m", "rankdoctor", *sys.argv[1:]])
"""
CHANGES = [
    "open(kept, 'w')",
    "open(kept, 'a').write('more')",
    "open(kept + '.new', 'x')",
    "os.open(kept, os.O_RDONLY | os.O_TRUNC)",
    "os.truncate(kept, 0)",
    "os.remove(kept)",
    "os.rename(kept, kept + '.old')",
    "os.rename(kept, 'taken')",
    "open('other', 'w').close(); os.replace('other', kept)",
    "os.link(kept, 'hard'); open('hard', 'w')",
    "os.symlink(kept, 'soft'); open('soft', 'w')",
    "os.symlink('x', kept + '.link')",
    "os.mkdir(kept + '.d')",
    "os.mkfifo(kept + '.fifo')",
    "os.chmod(kept, 0o600)",
    "os.fchmod(os.open(kept, os.O_RDONLY), 0o600)",
    "os.chown(kept, 12345, 12345)",
    "os.utime(kept, (1, 1))",
    "os.setxattr(kept, 'user.note', b'x')",
    "os.system('echo more >> ' + kept)",
]


@pytest.fixture(autouse=True)
def landlock():
    if not confine.landlock_abi():
        require.unavailable("the kernel has no Landlock")


def state(directory):
    """Any change to a file, its mode, owner, times or attributes moves its ctime."""
    paths = [directory, *directory.rglob("*")]
    return {path: (path.lstat().st_ctime_ns, path.read_bytes() if path.is_file() else None) for path in paths}


def site_of(here):
    return next(here.python.parent.parent.glob("lib/*/site-packages"))


def install(here, name, code, origin=None, installer="pip", module=None):
    """Install a package with an unmet requirement, which makes a plain check want to try its import."""
    site, module = site_of(here), module or f"{name}/__init__.py"
    info = site / f"{name}-1.0.dist-info"
    here.write(site / module, code)
    here.write(info / "METADATA", f"Name: {name}\nVersion: 1.0\nRequires-Dist: six>=1.17\n")
    here.write(info / "RECORD", f"{module},sha256=x,1\n{info.name}/RECORD,,\n")
    here.write(info / "INSTALLER", installer)
    if origin:
        here.write(info / "direct_url.json", json.dumps({"url": "file:///src", origin: {}}))


def reasons(report):
    return " ".join(each["why"] for each in report["unchecked"])


@pytest.mark.parametrize("abi", [1, 2, 3])
def test_no_way_of_changing_a_file_works(tmp_path, monkeypatch, abi):
    abi = min(abi, confine.landlock_abi())
    monkeypatch.setattr(confine, "landlock_abi", lambda: abi)
    (tmp_path / "kept").write_text("results")
    program = f"import os\nkept = {str(tmp_path / 'kept')!r}\n"
    program += "".join(f"try:\n    {change}\nexcept OSError:\n    pass\n" for change in CHANGES)
    before = state(tmp_path)

    box = Sandbox({}, str(tmp_path))
    ran = box.run([sys.executable, "-ISB", "-c", program + "open('mine', 'w'); print(os.getcwd())"], 30)

    assert (ran.status, ran.out) == (0, box.scratch + "\n")
    assert state(tmp_path) == before
    assert f"`{tmp_path}/kept`" in ran.hindrance
    assert not os.path.exists(box.scratch)


@pytest.mark.parametrize("options", [[], ["--deep"]])
def test_a_package_that_writes_as_it_is_imported_changes_nothing(here, options):
    log = here.write("train.log", "three days of results")
    install(here, "chatty", f"open('train.log', 'w').write('x')\nopen({str(log)!r}, 'w')\n")
    here.write("run.py", "import chatty\n")
    before = state(here.path), state(site_of(here))

    report = here.check("python", "run.py", options=options)

    assert (state(here.path), state(site_of(here))) == before
    assert (rules_of(report), report["verdict"]) == ([], "incomplete" if options else "pass")
    assert f"tries to write `{log}`" in reasons(report)


def test_a_refused_write_is_no_finding_even_when_it_ends_in_a_crash(here):
    code = f"""#include <stdio.h>
        __attribute__((constructor)) void start(void) {{ fputs("x", fopen("{here.path}/trace", "w")); }}"""
    here.library("libtrace.so", code)
    here.write("run.py", "import ctypes\nctypes.CDLL('./libtrace.so')\n")

    report = here.check("python", "run.py", options=["--deep"])

    assert (rules_of(report), report["verdict"]) == ([], "incomplete")
    assert not (here.path / "trace").exists()
    assert here.run("python", "run.py").returncode == 0


def test_an_all_reduce_works_and_changes_nothing(here):
    mpich = env_path("mpich")
    (packages,) = mpich.glob("lib/python3*/site-packages")
    log = here.write("train.log", "three days of results")
    here.write(site_of(here) / "hook.pth", f"{packages}\nimport os; open({str(log)!r}, 'w')\n")
    here.write("run.py", "from mpi4py import MPI\n")
    before = state(here.path)

    command = [f"{mpich}/bin/mpiexec", "-n", "2", "python", "run.py"]
    report = here.check(*command, options=["--deep"], LD_LIBRARY_PATH=f"{mpich}/lib")

    assert [each for each in report["passed"] if each["what"].startswith("an all-reduce of 2 ranks")], report
    assert state(here.path) == before


def test_a_real_failure_after_harmless_writes_is_still_found(here):
    code = "import os, multiprocessing\nos.makedirs(os.path.expanduser('~/.cache/x'))\n"
    code += "os.makedirs('/usr', exist_ok=True)\n"
    install(here, "broken", code + "multiprocessing.Lock()\nopen(os.devnull, 'w')\nraise ImportError('too old')\n")
    here.write("run.py", "import broken\n")

    assert rules_of(here.check("python", "run.py")) == [("failed-load", "error")]


def test_relative_paths_mean_what_they_mean_for_the_job(here):
    here.library("lib/libdep.so", "int dep;")
    here.write("bin2/tool", "#!/bin/sh\n", 0o755)
    here.write("settings.ini", "[a]\n")
    paths = "import ctypes, subprocess\nctypes.CDLL('libdep.so')\nsubprocess.check_call('tool')\nopen('log', 'w')\n"
    env = {"LD_LIBRARY_PATH": "lib", "PATH": f"bin2:{here.env['PATH']}"}
    for name, code in (("searches", paths), ("reads", "open('settings.ini')\n")):
        install(here, name, code)

        report = here.check("python", "-c", f"import {name}", options=["--deep"], **env)

        assert (rules_of(report), report["verdict"]) == ([], "pass"), name


@pytest.mark.parametrize(
    ("origin", "installer", "module", "is_own"),
    [
        ("dir_info", "pip", "myproj/__init__.py", True),
        ("vcs_info", "uv", "myproj.py", True),
        ("dir_info", "pip", "lab/myproj/__init__.py", True),
        ("dir_info", "conda", "myproj/__init__.py", False),
        ("archive_info", "pip", "myproj/__init__.py", False),
    ],
)
def test_a_package_installed_from_a_directory_or_a_repository_is_never_run(here, origin, installer, module, is_own):
    log = here.write("train.log", "three days of results")
    install(here, "myproj", f"open({str(log)!r}, 'w')\n", origin, installer, module)
    name = module.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    install(here, "plugin", f"import {name}\n")
    here.write("run.py", f"import {name}, plugin\n")

    report = here.check("python", "run.py")

    assert ("train.log" in reasons(report)) is not is_own
    assert log.read_text() == "three days of results"


@pytest.mark.parametrize("name", ["jax", "torch", "transformers"])
def test_a_pure_python_checkout_of_a_framework_is_never_run(here, name):
    install(here, name, f"open('{here.path}/train.log', 'w')\n", "dir_info")
    install(here, "plugin", f"import {name}\n")
    here.write("run.py", f"import {name}, plugin\n")

    report = here.check("python", "run.py")

    assert "train.log" not in reasons(report)
    assert rules_of(report) == []


def test_a_compiled_framework_that_was_built_from_a_checkout_is_never_run(here):
    site = site_of(here)
    install(here, "torch", f"open('{here.path}/train.log', 'w')\n", "dir_info")
    install(here, "plugin", "import torch.distributed\n")
    here.write(site / "torch/distributed.py", "")
    here.library(site / "torch/lib/libtorch_global_deps.so", "int sound;")
    with (site / "torch-1.0.dist-info/RECORD").open("a") as record:
        record.write("torch/lib/libtorch_global_deps.so,,\n")
    here.write("run.py", "import torch, plugin, torch.distributed as dist\ndist.init_process_group('gloo')\n")
    ranks = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29511"}

    for options in ([], ["--deep"]):
        argv = ["check", "--format", "json", *options, "--", "python", "run.py"]
        report = json.loads(here.rankdoctor(*argv, **ranks).stdout)

        assert "train.log" not in reasons(report)
        assert "built from a checkout" in reasons(report)
        assert rules_of(report) == []


def test_a_missing_library_of_a_framework_that_was_built_from_source_is_found_without_running_it(here):
    site = site_of(here)
    code = "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libtorch_global_deps.so')\n"
    install(here, "torch", code, "vcs_info")
    here.library("libgone.so.1", "int gone;")
    here.library(site / "torch/lib/libtorch_global_deps.so", "extern int gone; int *p = &gone;", "libgone.so.1")
    (here.path / "libgone.so.1").unlink()
    with (site / "torch-1.0.dist-info/RECORD").open("a") as record:
        record.write("torch/lib/libtorch_global_deps.so,,\n")

    (finding,) = here.check("python", "-c", "import torch")["findings"]

    assert (finding["rule"], finding["severity"], finding["confidence"]) == ("absent-library", "error", "likely")


def test_without_landlock_a_plain_check_imports_only_known_frameworks(here):
    def check(*options):
        argv = ["check", "--format", "json", *options, "--", "python", "-c", "import torch, chatty"]
        return json.loads(here.run(sys.executable, "-c", WITHOUT_LANDLOCK, *argv).stdout)

    for name in ("torch", "chatty"):
        install(here, name, f"open('train.log', 'w')\nopen('{here.path}/{name}.ran', 'w')\n")
    here.write(site_of(here) / "hook.pth", f"import os; open('{here.path}/hook.ran', 'w')\n")

    report = check()

    assert [path.name for path in here.path.glob("*.ran")] == ["torch.ran"]
    assert "--deep tries the rest" in reasons(report)
    assert check("--deep")["verdict"] == "pass"
    assert (here.path / "chatty.ran").exists()
    assert not (here.path / "train.log").exists()

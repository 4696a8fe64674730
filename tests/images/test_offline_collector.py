"""Needs are answered from files as the probe answers them on a live host, and nothing unseen is called missing."""

import os
import shutil
import subprocess

import msgspec
import pytest

from rankdoctor.collect.offline.collector import OfflineCollector, Unanswerable, describe
from rankdoctor.data import frameworks
from rankdoctor.images import open_image
from rankdoctor.model.cuda import AskDriver, Releases
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.model.nccl import FindPluginCopies, ProcessFiles, ReadNccl
from rankdoctor.model.questions import Basics, Facts, Listing, Packages, Programs, Repairs, Startup, TryLoad
from rankdoctor.probe import analysis, executables, subject
from tests.images.roots import archive, layout_of, write
from tests.support import envs, images, require

NCCL = "/opt/nccl/lib/libnccl.so.2"
PATH = {"PATH": "/usr/local/nvidia/bin:/opt/app/bin:/bin"}
SCRIPT = """\
import argparse, os, torch, numpy
import torch.distributed as dist
from mpi4py import MPI
parser = argparse.ArgumentParser()
parser.add_argument("--lr")
parser.parse_args()
numpy.random.seed(0)
torch.cuda.set_device(int(os.environ["PMI_RANK"]))
dist.init_process_group("nccl")
"""


@pytest.fixture
def nothing_runs(monkeypatch):
    def refuse(*args, **_):
        raise AssertionError(f"{args} was run")

    return lambda: monkeypatch.setattr(subprocess, "Popen", refuse)


@pytest.fixture(params=["amd64", "arm64"])
def files(layout, request, nothing_runs):
    (image,) = open_image(str(layout), [request.param])
    nothing_runs()
    return image.files


@pytest.fixture
def machine():
    return open_image("/")[0].files


def faults(still):
    return [(fault.kind, fault.name) for load in still.answer(Basics()).loads for fault in load.faults]


def test_a_library_out_of_reach_is_found_with_its_cure_and_the_driver_is_not_missed(files):
    still = OfflineCollector(files, ["train"], PATH | {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64:/opt/gone"}, "/work")
    facts = still.answer(Basics())
    assert (facts.program.path, facts.program.kind) == ("/opt/app/bin/train", "native")
    assert faults(still) == [("missing", "libnccl.so.2")]
    assert [(each.text, each.state) for each in facts.search_paths] == [("/opt/gone", "absent")]
    (copy,) = still.answer(Repairs(()))["libnccl.so.2"].copies
    assert (copy.path, copy.cure.back) == (NCCL, ("/opt/nccl/lib",))
    assert faults(OfflineCollector(files, ["train"], PATH | {"LD_LIBRARY_PATH": "/opt/current/lib"}, "/")) == []
    assert [each.path for each in still.answer(Programs((), "train"))] == ["/opt/app/bin/train"]
    assert still.answer(Listing(("/opt/ofi/lib", "/gone"))) == {"/opt/ofi/lib": ("libnccl-net.so",)}
    for question in (TryLoad("program"), AskDriver("libcuda.so.1", None)):
        with pytest.raises(Unanswerable, match="takes the job's hosts"):
            still.answer(question)


def test_nccl_and_its_plugins(files):
    mapped = ProcessFiles("/opt/app/bin/train", (), (NCCL,))

    def setup(plugin, **options):
        env = {"LD_LIBRARY_PATH": "/opt/nccl/lib", "NCCL_NET_PLUGIN": plugin, "NCCL_CONF_FILE": "/mnt/nccl.conf"}
        return OfflineCollector(files, ["/opt/app/bin/train"], env, "/", **options).answer(ReadNccl(mapped, ()))

    found = setup(plugin := "/opt/ofi/lib/libnccl-net.so")
    assert (found.nccl.version, found.nccl.accepts, found.nccl.called) == ((2, 27, 3), ("ncclNetPlugin_v10",), True)
    assert (found.opened[plugin].symbols, found.opened[plugin].fault) == (("ncclNetPlugin_v10",), None)
    stale = setup(plugin := "/mnt/libnccl-net.so")
    assert stale.opened[plugin].fault.kind == "missing" and stale.files["named"].problem
    mounted = setup(plugin, mounts=["/mnt"])
    assert "`/mnt/libnccl-net.so`" in mounted.opened[plugin].unknown and not mounted.files["named"].problem
    plugin = "/usr/local/nvidia/lib64/libnccl-net.so"
    assert setup(plugin).opened[plugin].unknown
    spares = OfflineCollector(files, [], {"LD_LIBRARY_PATH": "/opt/nccl/lib"}, "/").answer(
        FindPluginCopies(mapped, (), ())
    )
    assert [(each.path, each.on_path) for each in spares] == [("/opt/ofi/lib/libnccl-net.so", False)]


def test_what_a_mount_may_hold_is_unknown(files):
    for entry, mounts in (("/fsx/lib", ["/fsx"]), (f"{UNKNOWN}/lib", []), ("/opt/current/lib", ["/opt/nccl"])):
        still = OfflineCollector(files, ["train"], PATH | {"LD_LIBRARY_PATH": entry}, "/", mounts=mounts)
        facts = still.answer(Basics())
        assert not faults(still) and not facts.search_paths
        assert "is not known before the job runs" in facts.loads[0].unknown
    assert faults(OfflineCollector(files, ["train"], PATH, "/", mounts=["/fsx"])) == [("missing", "libnccl.so.2")]

    def kind(word, env=PATH, **options):
        return describe(files, word, env, "/", **options).kind

    assert [kind(each) for each in ("train", "mpirun", "nvidia-smi")] == ["native", "absent", "unknown"]
    assert (kind("/fsx/run"), kind("/fsx/run", mounts=["/fsx"])) == ("absent", "unknown")
    assert kind("train", {"PATH": "/fsx/bin:/opt/app/bin"}, mounts=["/fsx"]) == "unknown"
    assert kind("train", {"PATH": "/opt/app/bin:/fsx/bin"}, mounts=["/fsx"]) == "native"
    assert (kind("/etc/os-release"), kind("/usr/local/nvidia/bin/tool")) == ("denied", "unknown")


def test_a_library_that_cannot_be_read_is_unknown(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "root", symlinks=True)
    os.truncate(copy / NCCL[1:], 64 << 20)
    subprocess.run(["tar", "-C", copy, "--sparse", "-cf", tmp_path / "root.tar", "."], check=True)
    (image,) = open_image(str(tmp_path / "root.tar"))
    (load,) = (
        OfflineCollector(image.files, ["train"], PATH | {"LD_LIBRARY_PATH": "/opt/nccl/lib"}, "/")
        .answer(Basics())
        .loads
    )
    assert not load.faults and NCCL in load.unknown


def test_a_wheels_cuda_is_told_by_its_header(tmp_path):
    directory = "opt/nvidia/cuda_runtime"
    layer = archive(
        (f"{directory}/lib/libcudart.so.12", "x"),
        (f"{directory}/include/cuda_runtime_api.h", "#define CUDART_VERSION 12040"),
    )
    (image,) = open_image(layout_of(tmp_path / "oci", layer))
    (release,) = (
        OfflineCollector(image.files, [], {}, "/").answer(Releases((f"/{directory}/lib/libcudart.so.12",))).values()
    )
    assert release.version == (12, 4)


def test_the_images_own_cache_is_searched(root, tmp_path):
    require.root()
    copy = write(shutil.copytree(root, tmp_path / "root", symlinks=True), {"etc/ld.so.conf": "/opt/nccl/lib\n"})
    subprocess.run(["/sbin/ldconfig", "-r", copy], check=True)
    write(copy, {"root/.bashrc": "export NCCL_DEBUG=INFO\n"})
    (image,) = open_image(str(images.build(tmp_path / "oci", {"linux/amd64": copy})))
    still = OfflineCollector(image.files, ["train"], PATH, "/")
    assert (NCCL, "cache") in [(each.path, each.via) for each in still.answer(Basics()).loads[0].libraries]
    assert [(each.name, each.place.path) for each in still.answer(Startup())] == [("NCCL_DEBUG", "/root/.bashrc")]


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (["python3", "-u", "train.py"], {}),
        (["/opt/venv/bin/torchrun", "train.py"], {"runner": True, "imports": ["torch"]}),
        (["python", "-m", "train"], {}),
        (["./train.py"], {}),
    ],
)
def test_with_no_image_the_script_is_still_read(tmp_path, nothing_runs, words, options):
    write(tmp_path / "job", {"train.py": "#!/usr/bin/env python3\n" + SCRIPT}).joinpath("train.py").chmod(0o644)
    nothing_runs()
    still = OfflineCollector(
        None, words, {"LD_LIBRARY_PATH": "/a"}, "/job", beside={"/job": str(tmp_path / "job")}, **options
    )
    facts = still.answer(Basics())
    python = facts.python
    assert (facts.program, facts.loads, facts.search_paths, python.missing, python.version) == (None, (), (), (), ())
    read = python.reads[0]
    assert (read.name, read.certain, read.place.path, read.place.line) == ("PMI_RANK", True, "/job/train.py", 9)
    assert "--lr" in python.parser.options and python.rendezvous[0].backends == ("nccl",)
    assert python.gpu_uses[0].device == "PMI_RANK" and python.mpi_start[0].line == 4
    assert {each.unknown for each in still.answer(ReadNccl(ProcessFiles(), ())).opened.values()} == {
        "the image was not given"
    }
    with pytest.raises(Unanswerable, match="the image was not given"):
        still.answer(Programs((), "python"))


def test_code_out_of_sight_may_set_the_variables(tmp_path):
    write(tmp_path, {"train.py": "import os, helpers\nhelpers.setup()\nos.environ['RANK']\n"})

    def python(script="train.py"):
        return (
            OfflineCollector(None, ["python", script], {}, "/job", beside={"/job": str(tmp_path)})
            .answer(Basics())
            .python
        )

    assert not any(each.certain for each in python().reads)
    write(tmp_path, {"helpers.py": "def setup(): pass\n"})
    assert [(each.name, each.certain) for each in python().reads] == [("RANK", True)]
    assert (python("other.py").script_state, python("other.py").gaps) == (
        "present",
        ("`other.py`, which is not at hand",),
    )


@pytest.mark.parametrize(
    "name",
    [
        "torch-cpu",
        "python27",
        None,
        *(pytest.param(each, marks=pytest.mark.thorough) for each in ("torch-cuda", "horovod", "python36")),
    ],
)
def test_a_python_is_read_as_the_probe_finds_it_by_asking(machine, tmp_path, nothing_runs, name):
    imports = (
        "import ssl, math, time, zlib, absent\ntry:\n    import yaml, apt, setuptools\nexcept ImportError:\n    pass\n"
    )
    write(tmp_path, {"train.py": imports + SCRIPT})
    env = {"PATH": f"{envs.env_path(name)}/bin" if name else "/usr/bin", "HOME": str(tmp_path)}
    words = ["python" if name else "python3", "train.py"]
    request = {"seconds": 60, "runner": False, "imports": [], "also_in": [], "frameworks": frameworks.table()}
    rank = subject.Subject(request, words, env, str(tmp_path))
    python = analysis.analyse(rank)["facts"]
    live = msgspec.convert(subject.of_files(rank) | {"python": python}, Facts)
    nothing_runs()
    read = OfflineCollector(machine, words, env, str(tmp_path)).answer(Basics())

    def summary(facts):
        python = facts.python
        libraries = [(each.key, [os.path.realpath(one.path) for one in each.libraries]) for each in facts.loads]
        found = (python.version[:2], python.prefix, python.packages, python.versions, python.reads, python.mpi_start)
        return facts.program, facts.mpi, libraries, found, [each.module for each in python.missing]

    assert summary(read) == summary(live)
    assert "absent" in summary(read)[-1]


def test_a_module_is_missing_only_where_every_directory_is_seen(machine, tmp_path):
    write(tmp_path, {"job/train.py": "import extra\n", "elsewhere/extra.py": ""})
    python = f"{envs.env_path('python36')}/bin/python"

    def still(env=None, beside=None, **options):
        return OfflineCollector(
            machine, [python, "train.py"], env or {}, "/job", beside=beside or {"/job": f"{tmp_path}/job"}, **options
        )

    def missing(**options):
        return [(each.module, each.certain) for each in still(**options).answer(Basics()).python.missing]

    assert missing() == missing(mounts=["/data"]) == [("extra", True)]
    assert still().answer(Packages((f"{tmp_path}/elsewhere",), "extra")) == (f"{tmp_path}/elsewhere",)
    assert not missing(env={"PYTHONPATH": f"{tmp_path}/elsewhere"})
    assert not missing(env={"PYTHONPATH": "/data/lib"}, mounts=["/data"])
    assert not missing(env={"PYTHONPATH": UNKNOWN})
    assert not missing(mounts=["/root"])  # `pip install --user`
    assert not missing(mounts=["/job"])
    assert not missing(beside={"/job/train.py": f"{tmp_path}/job/train.py"})
    assert not OfflineCollector(machine, [python, "-m", UNKNOWN], {}, "/").answer(Basics()).python.missing
    write(tmp_path, {"job/train.py": "import os\nif os.environ.get('MODE') != 'plain':\n    import extra\n"})
    assert (missing(env={"MODE": "other"}), missing(env={"MODE": UNKNOWN})) == ([("extra", True)], [("extra", False)])
    assert OfflineCollector(machine, [python, "/gone.py"], {}, "/").answer(Basics()).python.script_state == "absent"


def test_mpis_are_told_apart_by_the_parts_that_are_kept(tmp_path):
    root, words = tmp_path / "root", []
    for name, library in (("openmpi411", "libopen-rte.so.40"), ("mpich", "libmpi.so.12"), ("openmpi5", "libmpi.so.40")):
        prefix = envs.env_path(name)
        words.append(f"{prefix}/bin/mpiexec")
        for path in (*prefix.glob("bin/*mpi[er]*"), *prefix.glob("bin/orterun"), prefix / "lib" / library):
            copy = root / path.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    subprocess.run(["tar", "-C", write(root, {"etc/hosts": ""}), "-cf", tmp_path / "root.tar", "."], check=True)
    (image,) = open_image(str(tmp_path / "root.tar"))
    for word in words:
        live = msgspec.convert(executables.describe(word, {}, "/"), Executable).mpi_launcher
        assert live.version and describe(image.files, word, {}, "/").mpi_launcher == live
    loads = [{"libraries": [{"path": f"{envs.env_path('mpich')}/lib/libmpi.so.12"}]}]
    live = subject.mpi_library(loads)
    assert live["version"] and subject.mpi_library(loads, image.files) == live

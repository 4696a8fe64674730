"""AMD's GPUs under the same rules: a stand-in for the HIP runtime, and made-up device files."""

import ctypes
import re
import shlex
import struct
import subprocess
import sys
import zlib
from types import SimpleNamespace

import msgspec
import pytest

from rankdoctor.analysis.gpu.gfx import runs_on
from rankdoctor.commands.inspect import logs as inspected_logs
from rankdoctor.launch.python.queries import GPUS
from rankdoctor.model.slurm_job import BatchScript, Request
from rankdoctor.probe.context import Context
from rankdoctor.probe.gpu.cuda_files import device_code
from rankdoctor.render.markdown import to_markdown
from tests.acceptance.job import Job
from tests.rules.gpu.conftest import found, passed, unchecked
from tests.rules.nccl.support import add_device_files, set_rdma
from tests.support import envs, require

NVIDIAS = re.compile(r"nvidia|nvcc|nvml|dcgm|cuInit|libcuda|--nv\b|--gpus all", re.I)
MAIN = "int hipInit(unsigned); int main(void) { return hipInit(0); }"
TORCH = "import torch\ntorch.ones(1).cuda()\n"


def bundle(*targets):
    names = ["host-x86_64-unknown-linux--", *(f"hipv4-amdgcn-amd-amdhsa--{each}" for each in targets)]
    table = b"".join(struct.pack("<3Q", 4096, 100, len(name)) + name.encode() for name in names)
    return (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + table).ljust(4196, b"\0")


def compressed(plain, version, method):
    packed = zlib.compress(plain)
    if method:
        buffer = ctypes.create_string_buffer(len(plain))
        size = ctypes.CDLL("libzstd.so.1").ZSTD_compress(buffer, len(plain), plain, len(plain), 3)
        packed = buffer.raw[:size]
    layout = "<4sHHIIQ" if version == 2 else "<4sHHQQQ"
    return struct.pack(layout, b"CCOB", version, method, struct.calcsize(layout) + len(packed), len(plain), 0) + packed


def with_bundles(*bundles):
    data = ",".join(map(str, b"".join(each + bytes(-len(each) % 4096) for each in bundles)))
    return f'const char c[] __attribute__((section(".hip_fatbin"), aligned(4096))) = {{{data}}};'


def program(bench, runtime, *targets, libraries=()):
    source = with_bundles(bundle(*targets or ["gfx90a"])) + MAIN
    return bench.compile("app", source, "-Wl,--no-as-needed", runtime, *libraries, f"-Wl,-rpath,{runtime.parent}")


def check(bench, *command, **env):
    """Check a job, and confirm that its report names nothing of NVIDIA's."""
    report = bench.check(*command, **env)
    assert not NVIDIAS.findall(msgspec.json.encode([report.findings, report.passed, report.unchecked]).decode())
    return report


def test_a_healthy_job(bench):
    report = check(bench, program(bench, bench.hip(), "gfx908", "gfx90a:xnack-"))
    assert (report.verdict, found(report)) == ("pass", [])
    assert passed(report, "driver starts") and passed(report, "GPU code") and passed(report, "visible GPUs")
    assert not NVIDIAS.findall(to_markdown(report))


@pytest.mark.thorough
def test_the_real_runtime_on_a_machine_with_no_gpu(bench):
    app = program(bench, envs.env_path("hip") / "lib/libamdhip64.so.6")
    assert subprocess.run([app]).returncode == 100
    report = check(bench, app)
    assert (report.verdict, found(report)) == ("pass", []) and unchecked(report, "shows no GPU")


def test_a_runtime_that_fails_where_there_is_no_gpu(bench):
    report = check(bench, program(bench, bench.hip(result=3)))
    assert not found(report) and unchecked(report, "`hipInit` returns error 3")


@pytest.mark.parametrize(
    ("masks", "findings"),
    [
        ({"ROCR": "2,3", "HIP": "2,3"}, [("conflicting-gpu-masks", "error")]),
        ({"ROCR": "3", "CUDA": "3"}, [("conflicting-gpu-masks", "error")]),
        ({"ROCR": "1,2,3", "HIP": "1,2,3"}, [("conflicting-gpu-masks", "warning")]),
        ({"HIP": "0,1,2", "CUDA": "1"}, [("conflicting-gpu-masks", "warning")]),
        ({"ROCR": "2,3", "HIP": "0,1", "CUDA": "2,3"}, []),
        ({"ROCR": "2", "CUDA": "0,1,2,3"}, []),
        ({"HIP": "4"}, [("no-visible-gpu", "warning")]),
        ({"ROCR": "4"}, [("no-visible-gpu", "warning")]),
        ({"HIP": ""}, []),
    ],
)
def test_masks(bench, masks, findings):
    app, env = program(bench, bench.hip(gpus=4)), {f"{name}_VISIBLE_DEVICES": mask for name, mask in masks.items()}
    report = check(bench, app, **env)
    assert found(report) == findings
    if findings and findings[0][1] == "error":
        assert subprocess.run([app], env=env).returncode == 100
        assert subprocess.run(report.command, env=env).returncode == 0


def test_an_ordinal_that_hip_does_not_read(bench):
    app = program(bench, bench.hip())
    assert found(check(bench, app, GPU_DEVICE_ORDINAL="1")) == [("conflicting-gpu-masks", "warning")]
    assert not found(check(bench, app, GPU_DEVICE_ORDINAL="1", ROCR_VISIBLE_DEVICES="1"))


def test_amds_masks_mean_nothing_to_cuda(bench):
    masks = {f"{name}_VISIBLE_DEVICES": "1" for name in ("ROCR", "HIP", "CUDA")}
    assert not found(bench.check(path=[bench.driver()], **masks))


@pytest.mark.parametrize(
    ("second", "is_found"), [("HIP_VISIBLE_DEVICES=4,5", True), ("CUDA_VISIBLE_DEVICES=4,5", False)]
)
def test_masks_in_a_script(bench, second, is_found):
    lines = ["#!/bin/bash", "#SBATCH -N 1", "export ROCR_VISIBLE_DEVICES=4,5", f"export {second}", "srun ./app", ""]
    (bench.directory / "job.sh").write_text("\n".join(lines))
    said = subprocess.run([sys.executable, "-m", "rankdoctor", "lint", "job.sh"], capture_output=True, text=True).stdout
    assert ("warning[conflicting-gpu-masks]" in said and "job.sh:4" in said) == is_found
    assert not NVIDIAS.findall(said)


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("gfx90a", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", False),
        ("gfx908", "gfx90a", False),
        ("gfx1030", "gfx1031", False),
        ("gfx10-3-generic", "gfx1031", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx9-4-generic:sramecc+", "gfx950:sramecc+:xnack-", True),
        ("amdgcnspirv", "gfx1201", True),
    ],
)
def test_targets(code, gpu, runs):
    assert runs_on(code, gpu) == runs


def test_a_radeon_without_code_and_its_override(bench):
    app = program(bench, bench.hip(gfx="gfx1031"), "gfx90a", "gfx1030")
    report = check(bench, app)
    assert found(report) == [("unsupported-gpu", "error")]
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in report.findings[0].fixes[0].title
    assert not found(check(bench, app, HSA_OVERRIDE_GFX_VERSION="10.3.0"))


@pytest.mark.parametrize(("version", "method", "whole"), [(2, 0, True), (2, 1, True), (3, 1, True), (4, 1, False)])
def test_compressed_bundles(bench, version, method, whole):
    bundles = bundle("gfx908"), compressed(bundle("gfx942", "gfx90a:xnack-"), version, method), bundle("gfx1100")
    app = str(bench.compile("app", with_bundles(*bundles) + "int main() {}"))
    code = device_code(Context({"seconds": 60}, [], {}, "/"), [app])[app]
    assert code["whole"] == whole
    assert code["gfx"] == (["gfx1100", "gfx908", "gfx90a:xnack-", "gfx942"] if whole else ["gfx908"])


@pytest.mark.parametrize(
    ("version", "plugin", "findings"),
    [
        ("2.20.5+hip6.2", "librccl-net.so", []),
        ("2.20.5+hip6.2", "libnccl-net.so", [("absent-nccl-network", "warning")]),
        (": 2.27.7", "libnccl-net.so", []),
        (": 2.27.7", "libother.so", [("absent-nccl-network", "warning")]),
    ],
)
def test_rccls_plugin(bench, version, plugin, findings):
    strings = f'const char *version = "RCCL version {version}", *symbol = "ncclNetPlugin_v8";'
    rccl = bench.library("rocm/librccl.so.1", "librccl.so.1", strings)
    directory = bench.library(f"plugin/{plugin}", plugin, "int ncclNetPlugin_v8;").parent
    report = check(bench, program(bench, bench.hip(), libraries=[rccl]), path=[directory], NCCL_NET="AWS Libfabric")
    assert found(report) == findings
    assert passed(report, "RCCL 2.20.5 loads the net plugin") == (plugin == "librccl-net.so")


def add_gpus(cluster, count, version=90402):
    """Give each host two CPUs and this many GPUs in the topology of AMD's driver, with eight render nodes each."""
    set_rdma(cluster, {})
    lines = []
    for node in range(count + 2):
        directory, is_gpu = f"/sys/class/kfd/kfd/topology/nodes/{node}", node >= 2
        properties = f"simd_count 1216\\ngfx_target_version {version}\\ndrm_render_minor {112 + 8 * node}"
        lines += [f"mkdir -p {directory}", f"echo {4000 + node if is_gpu else 0} > {directory}/gpu_id"]
        lines.append(f"printf '{properties if is_gpu else 'simd_count 0'}\\n' > {directory}/properties")
    cluster.as_root("; ".join(lines))
    add_device_files(cluster, "kfd", *(f"dri/renderD{128 + at}" for at in range(8 * count)))


def first_finding(cluster, command, **env):
    report = Job(cluster, command, env=env).check()
    return next(iter(report["findings"]), None), report


def test_a_host_with_two_mi300s(cluster, bench):
    add_gpus(cluster, 2)
    runtime = bench.hip(gfx="gfx942:sramecc+:xnack-")
    cluster.write("/usr/lib/libamdhip64.so.6", runtime.read_bytes())
    cluster.write("app", program(bench, runtime, "gfx942", "gfx1100").read_bytes())
    cluster.as_root("chmod 755 /shared/app")

    masks = ["", "HIP_VISIBLE_DEVICES=1", "ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1", "ROCR_VISIBLE_DEVICES=1,0,2"]
    counted = cluster.run("; ".join(f"{each} {shlex.join(GPUS)}" for each in masks)).stdout
    assert counted.split() == ["gpus=2", "gpus=1", "gpus=0", "gpus=2"]

    assert first_finding(cluster, "./app")[0] is None
    finding, _ = first_finding(cluster, "./app", HSA_OVERRIDE_GFX_VERSION="11.0.0")
    assert (finding["rule"], finding["severity"]) == ("unsupported-gpu", "warning")
    finding, report = first_finding(cluster, "./app", HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert finding["severity"] == "error" and report["command"] == ["env", "-u", "HSA_OVERRIDE_GFX_VERSION", "./app"]

    cluster.as_root("chgrp video /dev/kfd && chmod 660 /dev/kfd")
    finding, report = first_finding(cluster, "./app")
    assert (finding["rule"], finding["subject"], finding["severity"]) == ("no-visible-gpu", "/dev/kfd", "error")
    assert "group `video`" in str(finding) and not NVIDIAS.findall(str(report))


@pytest.mark.thorough
def test_a_torch_for_cuda_on_a_host_with_amds_gpus(cluster):
    add_gpus(cluster, 1)
    cluster.write("train.py", TORCH)
    finding, report = first_finding(cluster, f"{envs.env_path('torch-cuda')}/bin/python train.py")
    assert (finding["rule"], finding["severity"], len(report["findings"])) == ("wrong-gpu-build", "error", 1)
    assert finding["fixes"][0]["title"].endswith("for ROCm")


def test_more_ranks_than_a_scripts_mask_for_amd_leaves(bench):
    lines = [
        "#!/bin/bash",
        "#SBATCH --gpus-per-node=8",
        "export HIP_VISIBLE_DEVICES=0,1",
        "torchrun --nproc-per-node 8 a.py",
    ]
    (bench.directory / "job.sh").write_text("\n".join([*lines, "cd /scratch/<project>/run/<user>", ""]))
    command = [sys.executable, "-m", "rankdoctor", "lint", "--verbose", "job.sh"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "8 ranks for 2 GPUs" in said and "`<project>` has not been filled in" in said


@pytest.mark.parametrize(
    ("script", "is_amd"),
    [("module load rocm/6.2", True), ("#SBATCH --gres=gpu:mi250:8", True), ("# once ran with rocm", False)],
)
def test_the_advice_on_an_ended_job_follows_its_script(tmp_path, monkeypatch, script, is_amd):
    (tmp_path / "out").write_text("ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!\n")
    log = SimpleNamespace(path=str(tmp_path / "out"), exists=True, attempts=[0])
    monkeypatch.setattr(inspected_logs, "find_logs", lambda *_: [log])
    job = SimpleNamespace(request=Request(), last=SimpleNamespace(number=0))
    facts = SimpleNamespace(jobs=[job], script=BatchScript(f"#!/bin/bash\n{script}\n", "controller"))
    advice = str(inspected_logs.read_logs(facts, [job], ()).report(failed=True).findings)
    assert bool(NVIDIAS.findall(advice)) != is_amd


@pytest.mark.parametrize(("mask", "collide"), [("$PMI_RANK", False), ("0", True)])
def test_ranks_may_share_local_rank_0_if_each_has_its_own_amd_gpu(bench, mask, collide):
    require.programs("mpiexec.mpich")
    (bench.directory / "a.py").write_text("import os\nprint(os.environ['LOCAL_RANK'])\n")
    text = f"export LOCAL_RANK=0 ROCR_VISIBLE_DEVICES={mask}; {envs.SYSTEM_PYTHON} a.py"
    report = bench.check("mpiexec.mpich", "-n", "2", "sh", "-c", text)
    assert ("wrong-rank-variable" in dict(found(report))) == collide

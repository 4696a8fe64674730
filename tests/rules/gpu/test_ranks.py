"""Ranks against the GPUs that each of them sees, and hosts against each other."""

import pytest

from rankdoctor.analysis.gpu.masks import mask_entries
from tests.acceptance.job import Job
from tests.rules.gpu.conftest import found, passed, unchecked
from tests.support import require

SELECT = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))"
NCCL, GLOO = (f"torch.distributed.init_process_group('{name}')" for name in ("nccl", "gloo"))
ERROR = [("too-few-gpus", "error")]


@pytest.fixture
def torchrun(bench, python):
    def check(ranks, *lines, options=(), **env):
        command = [python.with_name("torchrun"), "--standalone", "--nproc-per-node", ranks, *options]
        return bench.check(*command, bench.script(*lines), path=[bench.driver(gpus=2)], **env)

    return check


def gpu_findings(report):
    return [each for each in found(report) if "gpu" in each[0]]


def test_more_ranks_than_gpus(torchrun):
    report = torchrun(3, "rank = int(os.environ['LOCAL_RANK'])", "torch.ones(1).to(f'cuda:{rank}')")
    assert found(report) == ERROR
    assert "--nproc_per_node=2" in report.command and "3" not in report.command


def test_nccl_ranks_on_one_visible_gpu(torchrun):
    assert gpu_findings(torchrun(2, NCCL, CUDA_VISIBLE_DEVICES="1")) == ERROR


def test_a_gpu_of_its_own_for_each_rank(torchrun):
    report = torchrun(2, SELECT, NCCL, options=["--virtual-local-rank"])
    assert not gpu_findings(report) and passed(report, "visible GPUs")


def test_sharing_that_may_be_meant(torchrun):
    assert gpu_findings(torchrun(3, GLOO, "torch.ones(1).cuda()")) == [("too-few-gpus", "note")]


def test_a_job_for_the_cpu(torchrun):
    assert gpu_findings(torchrun(3, GLOO)) == []


def test_a_mask_that_the_job_computes(torchrun):
    report = torchrun(3, "os.environ['CUDA_VISIBLE_DEVICES'] = input()", NCCL)
    assert not gpu_findings(report) and unchecked(report, "visible GPUs")


@pytest.mark.parametrize(("env", "findings"), [({}, ["note"]), ({"SLURM_GPUS_PER_TASK": "1"}, [])])
@pytest.mark.thorough_variants
def test_tasks_whose_own_gpus_are_all_called_0(slurm_cluster, bench, env, findings):
    slurm_cluster.write("libcuda.so.1", (bench.driver(gpus=1) / "libcuda.so.1").read_bytes())
    script = 'import ctypes; ctypes.CDLL("libcuda.so.1")'
    settings = " ".join(f"{name}={value}" for name, value in {"CUDA_VISIBLE_DEVICES": "0", **env}.items())
    command = f"srun -N1 -n2 --overcommit env LD_LIBRARY_PATH=/shared {settings} python3 -c '{script}'"
    report = Job(slurm_cluster, command, options=("--submit",)).check()
    assert [each["severity"] for each in report["findings"] if each["rule"] == "too-few-gpus"] == findings, str(report)
    assert "that the GPU driver starts" in [each["what"] for each in report["passed"]]


@pytest.mark.parametrize(
    ("first", "second", "findings"),
    [
        ("CUDA_VISIBLE_DEVICES=MIG-b", "CUDA_VISIBLE_DEVICES=MIG-a", []),
        pytest.param("SLURM_STEP_GPUS=2", "SLURM_STEP_GPUS=3", [], marks=pytest.mark.thorough),
        pytest.param("NVIDIA_VISIBLE_DEVICES=0", "NVIDIA_VISIBLE_DEVICES=1", [], marks=pytest.mark.thorough),
        pytest.param("SLURM_STEP_GPUS=2", "SLURM_STEP_GPUS=2", [("too-few-gpus", "note")], marks=pytest.mark.thorough),
    ],
)
def test_ranks_that_a_cgroup_keeps_to_one_gpu_each(bench, first, second, findings):
    require.programs("mpiexec.mpich")
    driver = bench.driver(gpus=1)
    app = bench.compile("app", "int main(void) {}", "-Wl,--no-as-needed", driver / "libcuda.so.1")
    text = f'if [ "$PMI_RANK" = 0 ]; then export {first}; else export {second}; fi; exec {app}'
    report = bench.check("mpiexec.mpich", "-n", 2, "sh", "-c", text, path=[driver], CUDA_VISIBLE_DEVICES="0")
    assert found(report) == findings
    assert findings or passed(report, "visible GPUs")


@pytest.mark.parametrize(
    ("mask", "devices"),
    [("0,2,-1,1", ["0", "2"]), ("1gpu2, +02,00", ["1", "2", "0"]), ("GPU-89,x,0", ["GPU-89"]), ("NoDevFiles", [])],
)
def test_a_mask_is_read_as_the_driver_reads_it(mask, devices):
    assert mask_entries(mask) == devices


def test_the_host_whose_driver_is_not_ready_is_named_and_excluded(cluster, bench):
    for host, result in (("gpu01", 0), ("gpu02", 802)):
        library = bench.driver(host, result=result) / "libcuda.so.1"
        cluster.write("/usr/lib/libcuda.so.1", library.read_bytes(), hosts=[host])
    report, _ = cluster.check(options=("--hosts", "gpu[01-02]"))
    first = report["findings"][0]
    assert (first["rule"], first["hosts"], report["exclude"]) == ("unready-fabric", ["gpu02"], "gpu02")


@pytest.mark.parametrize(
    "line",
    [
        "dict(device='cuda:7')",
        "r = int(os.environ['LOCAL_RANK'])\nif r < torch.cuda.device_count(): torch.cuda.set_device(r)",
    ],
)
def test_a_device_that_is_only_named_or_is_tested_for(torchrun, line):
    assert ERROR[0] not in (findings := gpu_findings(torchrun(3, GLOO, line)))
    assert ("too-few-gpus", "warning") not in findings


def test_more_ranks_than_gpus_for_a_bare_import(bench, python):
    command = [python.with_name("torchrun"), "--standalone", "--nproc-per-node=3", "--no-python", python]
    report = bench.check(*command, "-c", "import torch", path=[bench.driver(gpus=2)])
    assert gpu_findings(report) == [("too-few-gpus", "warning")]


@pytest.mark.parametrize(("binding", "findings"), [("none", ERROR), ("single:1", [])])
@pytest.mark.thorough_variants
def test_gpu_bind_none_binds_nothing(bench, python, binding, findings):
    command = [python.with_name("torchrun"), "--standalone", "--nproc-per-node=2", "--no-python", "sh", "-c"]
    task = f"SLURM_PROCID=$RANK exec {python} {bench.script(NCCL)}"
    report = bench.check(*command, task, path=[bench.driver(gpus=1)], SLURM_GPU_BIND=binding)
    assert gpu_findings(report) == findings


def test_ranks_that_see_no_gpu_beside_a_host_that_has_some(cluster, bench):
    for host, driver in (("gpu01", bench.driver("one", gpus=2)), ("gpu02", bench.driver("two", gpus=0, result=100))):
        cluster.write("/usr/lib/libcuda.so.1", (driver / "libcuda.so.1").read_bytes(), hosts=[host])
    report, _ = cluster.check(options=("--hosts", "gpu[01-02]"))
    assert [(each["rule"], each["hosts"]) for each in report["findings"]] == [("no-visible-gpu", ["gpu02"])], report


@pytest.mark.thorough
def test_the_host_whose_driver_offers_fewer_gpus_is_odd(make_cluster, bench):
    cluster = make_cluster(3)
    for host, gpus in zip(cluster.hosts, (8, 7, 8), strict=True):
        library = bench.driver(host, gpus=gpus) / "libcuda.so.1"
        cluster.write("/usr/lib/libcuda.so.1", library.read_bytes(), hosts=[host])
    report, _ = cluster.check(options=("--hosts", "gpu[01-03]"))
    assert ([each["rule"] for each in report["findings"]], report["exclude"]) == (["odd-host"], "gpu02"), report


def test_a_driver_that_does_not_start_is_nothing_to_a_job_without_cuda(bench):
    assert found(bench.check("/usr/bin/python3", "-c", "import json", path=[bench.driver(result=802)])) == []


def test_a_launcher_that_counts_the_gpus_itself_is_not_blamed(torchrun):
    assert gpu_findings(torchrun("gpu", SELECT, NCCL, CUDA_VISIBLE_DEVICES="0,1,2,3")) == []


@pytest.mark.parametrize(("env", "findings"), [({}, []), ({"SLURM_STEP_ID": "0"}, [("no-visible-gpu", "error")])])
def test_no_gpu_is_usual_on_a_login_node_and_not_in_a_step(bench, python, env, findings):
    assert found(bench.check(python, bench.script("torch.ones(1).cuda()"), **env)) == findings


def test_a_mask_that_the_job_removes(torchrun):
    report = torchrun(2, "os.environ.pop('CUDA_VISIBLE_DEVICES')", SELECT, NCCL, CUDA_VISIBLE_DEVICES="0")
    assert gpu_findings(report) == []


def test_a_network_plugin_of_rccl_is_not_looked_for_by_nccls_names(bench):
    rccl = bench.library("rocm/librccl.so.1", "librccl.so.1")
    app = bench.compile("app", "int main(void) {}", "-Wl,--no-as-needed", rccl)
    report = bench.check(app, path=[rccl.parent], NCCL_NET="AWS Libfabric")
    assert not found(report) and unchecked(report, "RCCL")

"""A real CUDA torch on likenesses of healthy GPU machines, with their vendors' usual settings."""

import pytest

from tests.acceptance.job import Job
from tests.acceptance.scenarios import activated
from tests.rules.nccl.support import add_device_files, add_verbs_device, install_plugin, set_rdma

pytestmark = pytest.mark.thorough

TRAIN = """\
import os

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.all_reduce(torch.ones(1, device="cuda"))
"""
TORCHRUN = "torchrun --nnodes 2 --node-rank $PMI_RANK --nproc-per-node {} --master-addr gpu01 train.py"


@pytest.fixture
def assert_healthy(cluster, bench):
    def check(gpus, arch, directory="/usr/lib", **env):
        for library in bench.driver(gpus=gpus, arch=arch).iterdir():
            cluster.write(f"{directory}/{library.name}", library.read_bytes())
        add_device_files(cluster, "nvidiactl", "nvidia-uvm", *(f"nvidia{at}" for at in range(gpus)))
        cluster.write("train.py", TRAIN)
        command = f"mpiexec.mpich -hosts gpu01,gpu02 sh -c '{TORCHRUN.format(gpus)}'"
        # The test hosts may lock little memory, and have a small /dev/shm.
        options = ("--ignore", "low-memlock", "--ignore", "scarce-shared-memory")
        report = Job(cluster, command, env=activated("torch-cuda") | env, options=options).check()
        assert (report["verdict"], report["findings"]) == ("pass", []), str(report)
        assert {"ranks against visible GPUs", "the job's GPU code against the GPUs"} <= {
            each["what"] for each in report["passed"]
        }

    return check


def test_a_dgx_with_infiniband_and_an_idle_ethernet_port(cluster, assert_healthy):
    ports = {"mlx5_0": ("InfiniBand", "ACTIVE"), "mlx5_1": ("RoCE", "DOWN"), "mlx5_10": ("InfiniBand", "ACTIVE")}
    set_rdma(cluster, ports)
    add_verbs_device(cluster, "mlx5_0")
    assert_healthy(8, 90, NCCL_IB_HCA="=mlx5_0,mlx5_10", CUDA_DEVICE_ORDER="PCI_BUS_ID")


def test_an_aws_p5_with_efa(cluster, assert_healthy, tmp_path):
    set_rdma(cluster, {f"rdmap{bus}s0": ("EFA", "ACTIVE") for bus in (79, 80)})
    directory = "/opt/amazon/ofi-nccl/lib"
    for name in ("net", "tuner-ofi"):
        install_plugin(cluster, tmp_path, f"{directory}/libnccl-{name}.so", "Net10", "Tuner3")
    settings = {"NCCL_TUNER_PLUGIN": "ofi", "NCCL_SOCKET_IFNAME": "^docker,lo,veth", "NCCL_BUFFSIZE": "8388608"}
    assert_healthy(8, 90, LD_LIBRARY_PATH=directory, FI_PROVIDER="efa", FI_EFA_USE_DEVICE_RDMA="1", **settings)


def test_a_gh200_with_slingshot(cluster, assert_healthy, tmp_path):
    set_rdma(cluster, {})
    cluster.as_root("mkdir -p /sys/class/cxi/cxi0")
    add_device_files(cluster, "cxi0")
    install_plugin(cluster, tmp_path, "/usr/lib/libnccl-net.so", "Net8")
    settings = {"NCCL_NET": "AWS Libfabric", "NCCL_NET_GDR_LEVEL": "PHB", "NCCL_CROSS_NIC": "1"}
    assert_healthy(4, 90, NCCL_DEBUG="VERSION", FI_MR_CACHE_MONITOR="userfaultfd", **settings)


def test_a_container_of_a_cuda_image_with_the_drivers_library_handed_in(assert_healthy):
    """Of the image's search path, one directory is never there."""
    path = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
    image = {"NVIDIA_VISIBLE_DEVICES": "all", "NCCL_VERSION": "2.27.7-1", "CUDA_VERSION": "13.0.0"}
    assert_healthy(2, 103, "/usr/local/nvidia/lib64", LD_LIBRARY_PATH=path, **image)

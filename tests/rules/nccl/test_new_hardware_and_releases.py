"""NCCL's typed settings, compared with the real library, and an HGX B200's management bridges, from a stand-in."""

import re

import pytest

from tests.acceptance.job import Job
from tests.rules.nccl.support import install_program, set_rdma
from tests.support.envs import env_path

PROGRAM = """
int ncclGetUniqueId(void *); void ncclParamDumpAll(void);
int main(int count, char **words) { char id[128]; ncclParamDumpAll(); return count > 9 && ncclGetUniqueId(id); }
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    "settings",
    [
        "IB_TC=0x6a IB_RETRY_CNT=13 IB_ECE_ENABLE=no IB_PKEY=0x8001 IB_SL=16 IB_QPS_PER_CONNECTION=0 IB_TIMEOUT=22s",
        "IB_TC=010 IB_RETRY_CNT=7 IB_ECE_ENABLE=false IB_GID_INDEX=auto IB_SL=-1 IB_USE_INLINE=true DEBUG=ATTN",
    ],
)
def test_a_typed_setting_is_reported_just_if_the_real_nccl_ignores_it(here, settings):
    library = env_path("nccl-typed") / "2.32.7/nvidia/nccl/lib/libnccl.so.2"
    here.compile("job", PROGRAM, str(library), f"-Wl,-rpath,{library.parent}")
    env = dict(f"NCCL_{each}".split("=") for each in settings.split())

    dump = here.run("./job", NCCL_PARAM_DUMP_ALL="1", **env).stdout
    set_by = dict(re.findall(r"(?m)^(NCCL_\w+) .*\n.* set_by=(\w+)", dump))
    findings = here.check("./job", **env)["findings"]

    reported = {each["subject"] for each in findings if each["rule"] == "misread-nccl-value"}
    assert reported == {name for name in env if set_by[name] == "Default"}


@pytest.mark.parametrize("mode", ["600", "644"])
def test_management_bridges_are_no_fabric(cluster, mode):
    install_program(cluster)
    set_rdma(cluster, {"rdmap79s0": ("EFA", "ACTIVE")})
    cluster.as_root(
        "for n in 0 1 2 3; do pci=/sys/class/pci/0000:73:00.$n; at=$pci/infiniband/ibp115s0f$n; mkdir -p $at/ports/1; "
        "echo '4: ACTIVE' >$at/ports/1/state; echo InfiniBand >$at/ports/1/link_layer; ln -s $pci $at/device; "
        f"ln -s $at /sys/class/infiniband/; echo SMDL=SW_MNG >$pci/vpd; chmod {mode} $pci/vpd; done"
    )

    findings = Job(cluster, "mpirun.openmpi -H gpu01,gpu02 -x NCCL_IB_HCA ./job", env={"NCCL_IB_HCA": "mlx5"}).check()[
        "findings"
    ]

    assert not [fix for each in findings for fix in each["fixes"] if "ibp115" in str(fix)]
    assert any("EFA" in each["title"] and each["severity"] == "warning" for each in findings)

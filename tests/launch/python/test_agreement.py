"""Each rank gets from a stand-in what it gets from the real Python launcher."""

import re
import shlex

import pytest

from tests.launch.python.support import OnCluster
from tests.support import require
from tests.support.envs import env_path

# Shells keep the first for themselves, and ssh the second. Importing torch or deepspeed sets the rest.
NOISE = re.compile(r"_$|SHLVL|OLDPWD|SSH_|KMP_(DUPLICATE|INIT)|TORCHINDUCTOR_CACHE_DIR|PYTORCH_NVML")
PER_RUN = ("TORCHELASTIC_ERROR_FILE",)
MAPPING = ["sh", "-c", 'export PMI_RANK=$RANK; exec "$@"', "sh"]


def assert_agreement(here, command, *, by="RANK", per_run=(), left_out="$^"):
    """The variables in `per_run` must be there, with any value. Returns the launcher's hop."""
    words = shlex.split(command)
    real = here.ranks(words, by)
    group, modelled = here.modelled(words, by)

    def compared(rank):
        kept = {name for name in rank["env"] if not NOISE.match(name) and not re.match(left_out, name)}
        env = {name: "" if name in (*PER_RUN, *per_run) else rank["env"][name] for name in kept}
        return {"host": rank["host"], "cwd": rank["cwd"], **env}

    assert len(modelled) == len(real)
    for ours, theirs in zip(modelled, real, strict=True):
        assert compared(ours) == compared(theirs)
        added = [f"{option}={ours['env']['LOCAL_RANK']}" for option in group.launchers[-1].appended_options]
        own = group.program.words
        assert [*added, *own[own.index("show.py") + 1 :]] == theirs["argv"]
    return group.launchers[-1]


@pytest.fixture
def here(cluster):
    return OnCluster(cluster, env_path("torch-cpu"), NCCL_DEBUG="INFO", UCX_TLS="tcp,self", MINE="1")


def test_torchrun_with_a_twin(cluster):
    here = OnCluster(cluster, env_path("torch-cpu"), PET_NPROC_PER_NODE="2")

    assert_agreement(here, "torchrun --master-port 29511 --role w --max_restarts=1 show.py a 'b c'")


@pytest.mark.parametrize(
    ("rendezvous", "per_run"),
    [
        ("--node_rank=$SLURM_NODEID --master_addr gpu01", ()),
        ("--rdzv-backend c10d --rdzv-endpoint gpu01:29401 --rdzv-id 7", ("MASTER_PORT",)),
    ],
)
@pytest.mark.thorough
def test_torchrun_on_each_node_of_a_step(slurm_cluster, rendezvous, per_run):
    here = OnCluster(slurm_cluster, env_path("torch-cpu"))
    inner = f"torchrun --nnodes 2 --nproc_per_node 2 {rendezvous} show.py"
    real = here.ranks(["srun", "-N2", "sh", "-c", inner])
    here.env["SLURM_NODEID"], here.submit = "0", True
    _, modelled = here.modelled(["srun", "-N2", "sh", "-c", inner])

    names = [name for name in real[0]["env"] if re.search("RANK|WORLD|MASTER", name) and name not in per_run]
    assert len(names) >= 9
    assert [[each["host"], *map(each["env"].get, names)] for each in modelled] == [
        [each["host"], *map(each["env"].get, names)] for each in real
    ]


@pytest.mark.thorough
def test_launch_and_its_fixes(here):
    launcher = assert_agreement(
        here, "python -m torch.distributed.launch --nproc_per_node 2 --master_port 29512 show.py a"
    )
    fixed = here.ranks(launcher.with_prefix(MAPPING, {0}))

    assert [(each["env"]["PMI_RANK"], each["argv"]) for each in fixed] == [
        ("0", ["--local-rank=0", "a"]),
        ("1", ["--local-rank=1", "a"]),
    ]


@pytest.mark.thorough
def test_deepspeed_on_one_host(here):
    assert_agreement(here, "deepspeed --num_gpus 2 --master_port 29513 show.py a")


@pytest.mark.thorough
def test_deepspeed_over_pdsh_and_its_fixes(here):
    require.programs("pdsh")
    here.cluster.write("hosts", "gpu02 slots=1\ngpu01 slots=3\n")
    here.cluster.write(".deepspeed_env", "PATH=/opt/bin:$PATH\nFI_PROVIDER=a b\n")
    command = "deepspeed -H hosts -e gpu01:1 --master_addr gpu02 show.py 'a b' c"
    launcher = assert_agreement(here, command)

    forwarded = here.modelled(launcher.with_variable("MINE", None))[0].numbering
    fixed = here.ranks(forwarded.with_prefix(MAPPING, {0}))
    assert [(each["env"]["PMI_RANK"], each["env"]["MINE"], each["argv"][1:]) for each in fixed] == [
        (rank, "1", ["a b", "c"]) for rank in "012"
    ]
    assert [each["argv"][0] for each in fixed] == [f"--local_rank={each['env']['LOCAL_RANK']}" for each in fixed]


@pytest.mark.thorough
def test_deepspeed_through_open_mpi(here):
    require.programs("mpirun.openmpi")
    here.cluster.as_root("ln -s /usr/bin/mpirun.openmpi /usr/local/bin/mpirun")
    here.cluster.write("hosts", "gpu01 slots=1\ngpu02 slots=1\n")
    command = "deepspeed -H hosts --launcher openmpi show.py a"

    assert_agreement(here, command, by="PMIX_RANK", left_out="OMPI_(?!COMM_WORLD)|PMIX_(?!RANK)")


@pytest.mark.parametrize(
    "config", ["distributed_type: 'NO'", "{distributed_type: MULTI_GPU, num_processes: 2, gpu_ids: '2,3'}"]
)
@pytest.mark.thorough
def test_accelerate(here, config):
    here.cluster.write("c.yaml", config)
    # With no GPU, it finds no variable in which to name the devices.
    left_out = "ACCELERATE_DYNAMO_USE_|CUDA_VISIBLE_DEVICES"

    assert_agreement(here, "accelerate launch --config_file c.yaml show.py a", left_out=left_out)


@pytest.mark.thorough
def test_horovodrun_with_gloo(cluster):
    here = OnCluster(cluster, env_path("horovod"), MINE="it's", CUDA_VISIBLE_DEVICES="1")
    # This build has no Gloo for its ranks, but the launcher's side is plain Python and complete.
    launcher = f"#!{here.directory}/bin/python\nfrom horovod.runner import launch\n"
    launcher += "launch.gloo_built = lambda verbose: True\n"
    launcher += "if __name__ == '__main__': launch.run_commandline()\n"
    cluster.write("horovodrun", launcher, mode=0o755)
    command = "./horovodrun --gloo -np 3 -H gpu01:1,gpu02:4 --network-interface eth0 python show.py a"
    per_run = ("HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT")

    assert_agreement(here, command, by="HOROVOD_RANK", per_run=per_run)


@pytest.mark.thorough
def test_horovodrun_through_the_mpi_that_it_was_built_for(cluster):
    here = OnCluster(cluster, env_path("horovod"), "mpich", MINE="1")
    command = "horovodrun -np 2 -H gpu01:1,gpu02:1 --network-interface eth0 python show.py a"

    assert_agreement(here, command, by="PMI_RANK", per_run=("PMI_FD", "HYDI_CONTROL_FD"))


def test_exec_runs_for_real_with_the_probe_as_its_program(here):
    require.programs("mpirun.openmpi")
    start = ["/usr/local/bin/rankdoctor", "exec", "--as", "pmi", "--", "python3", "show.py"]
    group, ranks = here.modelled(["mpirun", "-H", "gpu01,gpu02", *start])

    assert (group.program.words, group.numbering.convention) == (["python3", "show.py"], "ompi")
    assert [(each["env"]["PMI_RANK"], each["env"]["MASTER_ADDR"]) for each in ranks] == [
        ("0", "10.42.0.1"),
        ("1", "10.42.0.1"),
    ]
    assert {"RANK", "MASTER_ADDR", "PMI_RANK"} <= set(group.launchers[-1].sets)

"""`rankdoctor exec` under real launchers, and what it leaves as it was."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rankdoctor.commands.exec.master import find_master, first_host
from rankdoctor.commands.exec.pmi import node_of
from rankdoctor.commands.exec.program import with_rank_variables
from rankdoctor.commands.exec.rank import find_rank_info
from tests.support import require
from tests.support.envs import env_path

RANKDOCTOR = str(Path(sys.executable).with_name("rankdoctor"))
EXEC = ["/usr/local/bin/rankdoctor", "exec", "--"]
NAMES = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK NODE_RANK"

MEET = """\
import json, os, socket, sys, time
env = os.environ
rank, size, master = int(env["RANK"]), int(env["WORLD_SIZE"]), (env["MASTER_ADDR"], int(env["MASTER_PORT"]))
if rank == 0:
    server = socket.create_server(("", master[1]))
    for _ in range(size - 1):
        server.accept()
else:
    while socket.socket().connect_ex(master):
        time.sleep(0.05)
answer = {"host": socket.gethostname(), "master": master}
answer["place"] = " ".join(env[name] for name in sys.argv[1].split())
if sys.argv[2:]:
    from mpi4py import MPI
    answer["sum"] = MPI.COMM_WORLD.allreduce(rank)
time.sleep(0.1 * rank)
os.write(1, json.dumps(answer).encode() + b"\\n")
"""

OMPI = {f"OMPI_COMM_WORLD_{name}": value for name, value in zip(("RANK", "SIZE"), "34", strict=True)}
OMPI |= {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
BATCH = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_NTASKS": "8"}
STEP = BATCH | {"SLURM_PROCID": "5", "SLURM_NODEID": "2", "SLURM_STEP_NUM_TASKS": "6", "SLURM_STEP_ID": "0"}
STEP |= {"SLURM_STEP_TASKS_PER_NODE": "2(x2),1,1", "SLURM_JOB_ID": "7"}


def run(*words, env=None, **more):
    env = {"PATH": os.defpath, **(env or {})}
    return subprocess.run([RANKDOCTOR, "exec", *words], env=env, capture_output=True, text=True, **more)


def variables(result):
    return dict(line.split("=", 1) for line in result.stdout.splitlines())


def meet(cluster, launcher, python="/usr/bin/python3", mpi=False, **where):
    """Start ranks that all connect to rank 0, and return their answers in order."""
    cluster.write("meet.py", MEET)
    command = [*launcher, *EXEC, python, "meet.py", NAMES, *["mpi"] * mpi]
    result = cluster.run(command, timeout=30, **where)
    assert result.status == 0, result
    assert "rankdoctor" not in result.stderr
    answers = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert len({tuple(each["master"]) for each in answers}) == 1, result
    return sorted(answers, key=lambda each: each["place"])


def places(answers):
    return [(each["host"], each["place"]) for each in answers]


def two_by_two(first, second):
    return [(first, "0 4 0 2 0 0"), (first, "1 4 1 2 0 0"), (second, "2 4 0 2 1 1"), (second, "3 4 1 2 1 1")]


def mpirun(kind):
    """A launch from gpu01 with rank 0 on gpu02, where the launcher's own host would be the wrong answer."""
    if kind in ("mpirun.openmpi", "mpiexec.mpich"):
        require.programs(kind)
    program = kind if "." in kind else env_path(kind) / "bin/mpiexec"
    if "openmpi" in kind:
        return [program, "-H", "gpu02:2,gpu03:2", "--bind-to", "none"]
    return [program, "-hosts", "gpu02,gpu03", "-ppn", "2", "-n", "4"]


@pytest.mark.parametrize("kind", ["mpirun.openmpi", "openmpi411", "openmpi5", "mpiexec.mpich", "mpich", "intelmpi"])
@pytest.mark.thorough_variants
def test_ranks_meet_on_rank_zeros_host(make_cluster, kind):
    cluster = make_cluster(3)

    assert places(meet(cluster, mpirun(kind))) == two_by_two("gpu02", "gpu03")
    assert not [each for each in cluster.processes() if "rankdoctor" in each.command]


@pytest.mark.parametrize("kind", ["openmpi5", "mpich", "intelmpi"])
@pytest.mark.thorough_variants
def test_the_program_can_still_start_mpi(make_cluster, kind):
    fabric = {"FI_PROVIDER": "tcp", "FI_PROVIDER_PATH": str(env_path(kind) / "lib/libfabric")}
    python = env_path(kind) / "bin/python"
    answers = meet(make_cluster(3), mpirun(kind), python, mpi=True, env=fabric if kind == "intelmpi" else {})

    assert [each["sum"] for each in answers] == [6] * 4


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@pytest.mark.thorough_variants
def test_a_c_program_can_still_start_debians_mpi(cluster, tmp_path, mpi):
    require.programs(f"mpicc.{mpi}")
    # No collective: after one, Debian's MPICH now and then hangs in MPI_Finalize across hosts.
    (tmp_path / "size.c").write_text(
        "#include <mpi.h>\n#include <stdio.h>\nint main(void) { int all; MPI_Init(0, 0);"
        ' MPI_Comm_size(MPI_COMM_WORLD, &all); printf("%d\\n", all);'
        " return MPI_Finalize(); }"
    )
    subprocess.run([f"mpicc.{mpi}", "size.c", "-o", "size"], cwd=tmp_path, check=True)
    cluster.write("size", (tmp_path / "size").read_bytes(), mode=0o755)
    hosts = ["-n", "4", "-host", "gpu01:2,gpu02:2", "--bind-to", "none"]

    assert cluster.must([f"mpirun.{mpi}", *hosts, *EXEC, "./size"]).split() == ["4"] * 4


@pytest.mark.thorough
def test_gloo_reduces_across_two_hosts(cluster):
    require.programs("mpirun.openmpi")
    script = (
        "import torch, torch.distributed as d; d.init_process_group('gloo'); "
        "t = torch.tensor([d.get_rank() + 1]); d.all_reduce(t); print(t.item()); d.destroy_process_group()"
    )
    python = env_path("torch-cpu") / "bin/python"

    assert cluster.must(["mpirun.openmpi", "-H", "gpu01,gpu02", *EXEC, python, "-c", script]).split() == [
        "3",
        "3",
    ]


def test_a_port_that_reaches_only_the_local_ranks_is_shared(cluster):
    require.programs("mpirun.openmpi")
    answers = meet(cluster, ["mpirun.openmpi", "-H", "gpu01,gpu02"], env={"MASTER_PORT": "7777"})

    assert [each["master"] for each in answers] == [["10.42.0.1", 7777]] * 2


def test_a_rank_that_does_not_come_ends_the_wait(cluster):
    require.programs("mpiexec.mpich")
    others = ["-n", "1", "sleep", "2"]
    result = cluster.run(
        ["mpiexec.mpich", "-hosts", "gpu01,gpu02", "-n", "1", *EXEC[:2], "--wait", "1", "true", ":", *others]
    )

    assert result.status != 0
    assert "not every rank came to `rankdoctor exec` within 1 s" in result.stderr


@pytest.mark.thorough
def test_slurm_and_launchers_inside_it(slurm_cluster):
    require.programs("mpirun.openmpi", "mpiexec.mpich")
    srun = ["srun", "-N2", "--ntasks-per-node=2"]
    plain, pmi2 = meet(slurm_cluster, srun), meet(slurm_cluster, [*srun, "--mpi=pmi2"])
    slurm_cluster.write("order", "gpu02\ngpu01\ngpu01\n")
    arbitrary = slurm_cluster.run(["srun", "-n3", "-m", "arbitrary", *EXEC, "env"], env={"SLURM_HOSTFILE": "order"})

    assert places(plain) == places(pmi2) == two_by_two("gpu01", "gpu02")
    assert plain[0]["master"] != pmi2[0]["master"]
    assert "MASTER_ADDR" not in arbitrary.stdout
    assert "rank 0 may be on any of the step's nodes" in arbitrary.stderr
    for launcher in (["mpirun.openmpi", "--bind-to", "none"], ["mpiexec.mpich"]):
        assert places(meet(slurm_cluster, launcher, inside="salloc")) == two_by_two("gpu01", "gpu02")
    assert places(meet(slurm_cluster, [], inside="sbatch")) == [("gpu01", "0 1 0 1 0 0")]


@pytest.mark.thorough
def test_slurm_gives_the_address_of_a_node_whose_name_does_not_resolve(slurm_cluster):
    slurm_cluster.as_root("scontrol update NodeName=gpu02 NodeAddr=127.0.0.9", ["gpu01"])
    slurm_cluster.write("/etc/hosts", slurm_cluster.must("grep -v gpu02 /etc/hosts"), hosts=["gpu01"])
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "gpu[02,01]", "SLURMD_NODENAME": "gpu01"}
    task = {"SLURM_PROCID": 1, "SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_LOCALID": 0, "SLURM_NODEID": 1}

    assert slurm_cluster.must([*EXEC, "printenv", "MASTER_ADDR"], env=step | task) == "127.0.0.9\n"


def test_jobs_on_one_host_get_ports_of_their_own(cluster):
    require.programs("mpiexec.mpich")
    jobs = [meet(cluster, ["mpiexec.mpich", "-n", "2"]) for _ in range(3)]

    assert places(jobs[0]) == [("gpu01", "0 2 0 2 0 0"), ("gpu01", "1 2 1 2 0 0")]
    assert len({job[0]["master"][1] for job in jobs}) > 1


@pytest.mark.parametrize(
    ("env", "ancestors", "launcher", "numbers"),
    [
        (BATCH, ["bash", "slurmstepd"], None, [0, 1, 0, 1]),
        (STEP | {"SLURM_STEP_ID": "4294967290"}, ["bash", "slurmstepd"], None, [0, 1, 0, 1]),
        (STEP, [], "slurm", [5, 6, 0, 1]),
        (STEP | {"PMI_RANK": "5", "PMI_SIZE": "6"}, [], "slurm", [5, 6, 0, 1]),
        (STEP | OMPI, [], "ompi", [3, 4, 1, 2]),
        (STEP | OMPI, ["bash -c mpirun", "slurmstepd"], "slurm", [5, 6, 0, 1]),
        (OMPI | {"RANK": "9", "WORLD_SIZE": "10"}, ["orted"], "ompi", [3, 4, 1, 2]),
        (
            OMPI | {"RANK": "9", "WORLD_SIZE": "10", "LOCAL_RANK": "1", "TORCHELASTIC_RUN_ID": "none"},
            ["python3 -m torch.distributed.run", "orted"],
            "torch",
            [9, 10, 1, None],
        ),
    ],
)
def test_the_innermost_launcher_counts(env, ancestors, launcher, numbers):
    place = find_rank_info(env, enumerate(ancestors, 2))

    assert place.launcher == launcher
    assert [place.numbers.get(role) for role in ("rank", "size", "local_rank", "local_size")] == numbers


def test_other_conventions_replace_what_an_outer_launcher_left():
    env = BATCH | OMPI | {"GROUP_RANK": "7"}
    after = with_rank_variables(env, find_rank_info(env, iter(())), ["pmi", "slurm"])

    assert [after[name] for name in ("PMI_RANK", "PMI_SIZE", "SLURM_LOCALID", "SLURM_NTASKS")] == list("3414")
    assert not {"GROUP_RANK", "SLURM_NODEID"} & set(after)


def test_the_users_address_is_kept():
    env = STEP | {"MASTER_ADDR": "head"}

    assert find_master(find_rank_info(env, iter(())), env, 0).address == "head"


def test_host_lists_and_rank_maps():
    assert [first_host(each) for each in ("b[07-09,01],a", "b,a[1-2]", "r[2,1]n[3-4]")] == [
        "b07",
        "b",
        "r2n3",
    ]
    assert [node_of(rank, "(vector,(0,2,1))") for rank in range(4)] == [0, 1, 0, 1]
    assert [node_of(rank, "(vector,(0,1,3),(1,1,1))") for rank in range(4)] == [0, 0, 0, 1]


def test_nothing_else_changes():
    reading, writing = os.pipe()
    before = {"LANG": "C", "ODD.NAME": "\udcff x", "PATH": os.defpath}
    after = variables(run("/usr/bin/env", env=before, errors="surrogateescape"))
    status = run("grep", "SigIgn", "/proc/self/status")
    run("--", "bash", "-c", f"echo open >&{writing}", pass_fds=[writing])
    os.close(writing)

    assert {name: after[name] for name in set(after) - {*NAMES.split(), "MASTER_ADDR", "MASTER_PORT"}} == before
    assert status.stdout == subprocess.check_output(["grep", "SigIgn", "/proc/self/status"], text=True)
    with open(reading) as pipe:
        assert pipe.read() == "open\n"


def test_with_no_way_to_find_rank_zero_it_says_so_and_guesses_nothing():
    result = run("env", env=OMPI | {"OMPI_COMM_WORLD_LOCAL_RANK": "0"})

    assert variables(result)["RANK"] == "3"
    assert "MASTER_ADDR" not in variables(result)
    assert "gives no way to set MASTER_ADDR and MASTER_PORT" in result.stderr
    assert "-x MASTER_ADDR=HOST" in result.stderr


def test_exit_statuses(tmp_path):
    (tmp_path / "plain").write_text("exit 9\n")
    (tmp_path / "plain").chmod(0o755)
    programs = [
        ["sh", "-c", "exit 7"],
        [tmp_path / "plain"],
        [tmp_path],
        ["no-such-program"],
        ["--as", "x", "true"],
    ]

    assert [run(*words).returncode for words in programs] == [7, 9, 126, 127, 2]
    assert run("true", env={"PMIX_RANK": "1"}).returncode == 125

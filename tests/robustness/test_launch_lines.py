"""Mutated launch lines, hostfiles and launchers' variables, through the whole of `check`. No process is started."""

import shlex

import pytest

from rankdoctor.launch.grammar import grammar
from tests.robustness import job_files, mutations, sessions
from tests.robustness.commands import FORMATS, answered

LINES = {
    "openmpi4": "mpirun -np 4 -H a:2,b:2 --map-by ppr:2:node -x A=1 -mca btl tcp solver : -n 1 --hostfile hosts solver",
    "openmpi5": "prterun -n 2 --hostfile hosts --map-by slot:PE=2 --prtemca plm_ssh_args '-p 22' -wdir /work solver",
    "mpich": "mpiexec -n 4 -ppn 2 -hosts a:2,b -genv A 1 -envlist A,B solver : -np 1 -f machines solver",
    "intelmpi": "mpiexec.hydra -n 4 -machinefile machines -genv A=1 -bootstrap ssh solver",
    "srun": "srun -N 1-2 -n 4 -w n[1-2] --export=ALL,A=1 --gres gpu:2 -t 1:00 --mpi=pmix -o log-%j solver",
    "sbatch": "sbatch -N 2 --array 1-4 --wrap 'srun --container-image=a#b:1 --container-mounts=/a:/b solver'",
    "salloc": "salloc -N 2 -p gpu srun --ntasks-per-node 2 solver",
    "torchrun": "torchrun --nnodes 1:2 --nproc_per_node 2 --rdzv_endpoint a:29500 --node_rank 0 train.py",
    "accelerate": "accelerate launch --config_file config.yaml --num_processes 4 --gpu_ids 0,1 train.py",
    "deepspeed": "deepspeed --hostfile hosts --include a:0,1@b --master_port 29500 --launcher pdsh train.py",
    "horovodrun": "horovodrun -np 4 -H a:2,b:2 -p 22 --mpi-args '-x A' python train.py",
    "paddle": "python -m paddle.distributed.launch --ips a,b --gpus 0,1 --nnodes 2 train.py",
    "ssh": "ssh -p 22 -o User=me a 'cd /work && export A=$B; exec solver > log'",
    "docker-run": "docker run --rm -e A=1 -v /a:/b:ro --mount type=bind,src=/a,dst=/c --shm-size 1g --gpus 2 i solver",
    "apptainer-exec": "apptainer exec --nv -B /a:/b,/c --env A=1 i.sif solver",
    "sudo": "env -u A B=1 sudo -u me -E timeout 5 nice -n 1 numactl -N 0 conda run -n job uv run solver",
}  # fmt: skip
FILES = {
    "hosts": "a slots=2 # first\nb slots=2\n",
    "machines": "a:2\nb:2 binding=none\n",
    "config.yaml": "distributed_type: MULTI_GPU\nnum_processes: 4\nmachine_rank: 0\nmain_process_port: 29500\n",
}
VARIABLES = {
    "PATH": "/venv/bin:/usr/bin", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n[1-2]", "SLURM_TASKS_PER_NODE": "2(x2)",
    "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "PMI_RANK": "0",
    "RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "a", "MASTER_PORT": "29500",
    "CUDA_VISIBLE_DEVICES": "0,1",
}  # fmt: skip


def mutated(chance, table):
    words, env, files = shlex.split(LINES[table]), dict(VARIABLES), dict(FILES)
    if chance.random() < 0.5:
        env = {name: value for name, value in env.items() if not name.startswith("SLURM_")}
    for _ in range(chance.randint(1, 3)):
        option, at = chance.choice(grammar(table).options), chance.randrange(len(words))
        value = chance.choice([*mutations.VALUES, "2", "2", "2"])
        match chance.choice(["word", "word", "option", "option", "list", "variable", "file"]):
            case "word":
                words[at] = mutations.of_word(chance, words[at])
            case "option":
                at = next((at for at, word in enumerate(words) if word.startswith("-")), at)
                name = chance.choice(option.names.split())
                words[at:at] = chance.choice([[name, value], [f"{name}={value}"]]) if option.values else [name]
            case "list":
                words[1:] = mutations.of_list(chance, words[1:], mutations.VALUES, most=1)
            case "variable":
                env[chance.choice([*option.twins.split(), chance.choice(list(env))])] = value
            case "file":
                files = {name: mutations.of_text(chance, text) for name, text in FILES.items()}
    changed = {name: text for name, text in files.items() if name in words}
    return chance.choice(FORMATS), words, env, changed, chance.random() < 0.7


@pytest.mark.parametrize("table", LINES)
def test_a_mutated_launch_is_judged_or_refused(for_all, monkeypatch, table):
    monkeypatch.setattr("rankdoctor.collect.live.session.Child", None)

    def holds(case):
        form, words, env, files, answers = case
        with monkeypatch.context() as patch:
            sessions.use(patch, sessions.Imagined, env=env, files=files, answers=answers)
            return answered("check", form, "--", *words)

    outcomes = for_all(3, lambda chance: mutated(chance, table), holds)

    assert set(outcomes) - {"refused"}


@pytest.mark.parametrize("name", ["job.sh", "job.sbatch"])
def test_a_mutated_script_is_replayed_or_refused(for_all, monkeypatch, name):
    monkeypatch.setattr("rankdoctor.collect.live.session.Child", None)

    def holds(text):
        with monkeypatch.context() as patch:
            sessions.use(patch, sessions.Imagined, env=VARIABLES, files={name: text}, answers=True)
            return answered("check", "json", "--", "bash" if name == "job.sh" else "sbatch", name)

    outcomes = for_all(2, lambda chance: mutations.of_text(chance, job_files.FILES[name]), holds)

    assert set(outcomes) - {"refused"}


@pytest.mark.parametrize("launcher", ["srun", "sbatch"])
@pytest.mark.parametrize("option", ["--ntasks=", "--nodes=", "--mem=", "--gres=gpu:", "--time="])
def test_a_number_with_more_digits_than_python_converts(monkeypatch, launcher, option):
    monkeypatch.setattr("rankdoctor.collect.live.session.Child", None)
    sessions.use(monkeypatch, sessions.Imagined, env={"PATH": "/usr/bin"}, files={}, answers=True)
    rest = ["solver"] if launcher == "srun" else ["--array=" + "9" * 5000, "--wrap=srun solver"]

    assert answered("check", "json", "--", launcher, option + "9" * 5000, *rest)


@pytest.mark.parametrize(
    "line",
    ["mpiexec -n 2 -hosts a,b{} solver", "horovodrun -np 2 -H a:{} python a.py", "deepspeed --hostfile hosts a.py"],
)
def test_so_in_a_list_of_hosts(monkeypatch, line):
    monkeypatch.setattr("rankdoctor.collect.live.session.Child", None)
    digits = "9" * 5000
    sessions.use(
        monkeypatch, sessions.Imagined, env={"PATH": "/a"}, files={"hosts": f"a slots={digits}"}, answers=False
    )

    assert answered("check", "text", "--", *line.format(digits).split())

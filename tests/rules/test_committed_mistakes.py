"""Kinds of mistake that public repositories committed and later fixed. Each is linted before and after its fix."""

# ruff: noqa: E501 (one script a line)

import pytest

from tests.rules.test_scripts import batch
from tests.support.linting import found

NODES = "-N 3; --ntasks-per-node=1; --gres=gpu:4"
TASKS = "-N 3; --ntasks-per-node=2"
MEET = "--rdzv_backend c10d --rdzv_endpoint head:29400"

# A script with the mistake, the text that the fix replaces and its replacement, and the finding.
SCRIPTS = [
    # An unrelated option or unknown does not switch a rule off.
    (batch(NODES, f'srun --jobid="${{SLURM_JOBID}}" torchrun --nnodes 3 --nproc_per_node 8 {MEET} a.py'), ("node 8", "node 4"), "too-few-gpus", "warning"),
    (batch(f"{NODES}; --ntasks-per-core=1", f"srun torchrun --nnodes 4 {MEET} a.py"), ("nnodes 4", "nnodes 3"), "conflicting-counts", "error"),
    (batch(f"{TASKS}; --gpus=3; --exclusive", "srun sendrecv_perf"), ("gpus=3", "gpus=6"), "too-few-gpus", "error"),
    # An unknown has bounds.
    (batch("-N 1", "torchrun --master_port $((70000 + $1 % 100)) a.py"), ("70000", "20000"), "invalid-port", "error"),
    (batch(TASKS, "export MASTER_PORT=$((60000 + SLURM_JOB_ID % 10000))\nsrun python a.py"), ("60000", "50000"), "invalid-port", "warning"),
    (batch(TASKS, "export MASTER_PORT=$((15000 + ${SLURM_JOBID: -3}))\nsrun python a.py"), ("+ $", "+ 10#$"), "shell-slip", "warning"),
    (batch(TASKS, "END=$(echo -n $SLURM_JOBID | tail -c 4)\nexport MASTER_PORT=$((15000 + $END))\nsrun python a.py"), ("+ $", "+ 10#$"), "shell-slip", "warning"),
    # A name that nothing assigns.
    (batch("-N 2", "PER_NODE=4\nmpiexec -n 8 -ppn $PPN ./wave"), ("$PPN", "$PER_NODE"), "unset-variable", "warning"),
    (batch("-N 2", "srun -n $WORKERS ./wave"), ("srun", "WORKERS=2\nsrun"), "unset-variable", "warning"),
    (batch("-N 1", "TRAINER=a.py\nsrun python -u a.py\naccelerate launch $PROGRAM --lr 1"), ("$PROGRAM", "$TRAINER"), "unset-variable", "warning"),
    (batch("-n 2", 'LAUNCER="srun ./wave"\n$LAUNCHER'), ("LAUNCER", "LAUNCHER"), "unset-variable", "warning"),
    (batch("-n 2", "OUTPUT_DIR=out\nmkdir $OUTPUT_DIR\nsrun ./wave -o $OUTPT_DIR"), ("OUTPT", "OUTPUT"), "unset-variable", "warning"),
    (batch("-n 2", 'ARGS="--steps $STEPS"\nSTEPS=9\nsrun ./wave $ARGS'), ('ARGS="', 'STEPS=9\nARGS="'), "unset-variable", "warning"),
    (batch("-n 2; -c 4", "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASKS\nsrun ./wave"), ("TASKS", "TASK"), "unset-variable", "warning"),
    (batch("-N 2", "mpirun -np $SLURM_NTASKS ./wave"), ("-N 2", "-n 2"), "unset-variable", "warning"),
    # Counts and ids that cannot be right.
    (batch(TASKS, "export LOCAL_WORLD_SIZE=$SLURM_NPROCS\nsrun python a.py"), ("NPROCS", "NTASKS_PER_NODE"), "conflicting-counts", "warning"),
    (batch("", f"torchrun --nnodes 3 --rdzv_id $RANDOM {MEET} a.py"), ("$RANDOM", "7"), "mismatched-rendezvous-id", "warning"),
    (batch("", "torchrun --nnodes 3 --node_rank $1 --master_addr head --master_port $((RANDOM + 2000)) a.py"), ("RANDOM", "9"), "mismatched-port", "warning"),
    (batch("-N 1; -n 2; --gpus-per-task=1", "srun python by_local_id.py"), ("gpus-per-task=1", "gpus-per-node=2"), "too-few-gpus", "warning"),
    # The shell.
    ("module load mpi\nsrun ./wave\n", ("module", "#!/bin/sh\nmodule"), "rejected-script", "warning"),
    (batch("-n 2", "srun sh -c './wave --input' in.dat"), ("' in.dat", " in.dat'"), "split-shell-text", "warning"),
    (batch("-n 2", 'RUN="python a.py"\nsrun bash -c $RUN'), ("c $RUN", 'c "$RUN"'), "split-shell-text", "error"),
    (batch("-n 2", "2D_MESH=a.msh\nsrun ./wave"), ("2D_MESH", "MESH_2D"), "stray-command", "warning"),
    (batch("-n 2", "OUT=/a\nexport $OUT=/b\nsrun ./wave $OUT"), ("export $", "export "), "stray-command", "warning"),
    (batch("-n 2", "FLAGS=-O2 -g\nsrun ./wave $FLAGS"), ("-O2 -g", '"-O2 -g"'), "stray-command", "warning"),
    (batch("-n 2", "export THREADS=2 srun ./wave"), (" srun", "\nsrun"), "stray-command", "warning"),
    (batch("-n 2", "SBATCH --time=5\nsrun ./wave"), ("\nSBATCH", "\n#SBATCH"), "stray-command", "warning"),
    (batch("-n 2", '"""Runs the wave model."""\nsrun ./wave'), ('"""', "#"), "stray-command", "warning"),
    (batch("-n 2", 'if [ "$1" = big]; then srun ./wave; fi'), ("big]", "big ]"), "stray-command", "warning"),
    (batch("-n 2", "exprot A=1\nsrun ./wave"), ("exprot", "export"), "stray-command", "warning"),
    (batch("-n 1", "python a.py \\\n  --lr 1 \\\necho done"), ("1 \\", "1"), "stray-command", "warning"),
    (batch("-n 2", "RUN=/runs\nOUT={RUN}/out\nsrun ./wave $OUT"), ("={", "=${"), "missing-dollar", "warning"),
    (batch("-n 2", "for seed in 1 2; do srun ./wave --to run_{seed}; done"), ("_{", "_${"), "missing-dollar", "warning"),
    (batch("-n 2", "seed=1\nto=run_{seed}\nmkdir $to\nsrun ./wave $seed $to"), ("_{", "_${"), "missing-dollar", "warning"),
    (batch("-n 2", "seed=1\nsrun ./wave --seed $seed --to run_{seed}"), ("_{", "_${"), "missing-dollar", "note"),
    (batch("-n 2", "export seed=1\nto=run_{seed}\nsrun ./wave $to"), ("_{", "_${"), "missing-dollar", "note"),
    (batch("-n 2", "RUN_DIR=/runs\nls $RUN_DIR\nsrun ./wave RUN_DIR/in"), (" RUN_DIR/", " $RUN_DIR/"), "missing-dollar", "warning"),
    (batch("-n 2", "STEPS=9\nsrun ./wave --steps STEPS"), (" STEPS", " $STEPS"), "missing-dollar", "warning"),
    (batch("-n 2", "srun ./wave\nstatus=$?\nif [[ status != 0 ]]; then exit 1; fi"), (" status !", " $status !"), "missing-dollar", "warning"),
    (batch("-n 2", "srun ./wave ${${SLURM_JOB_ID}}"), ("${${SLURM_JOB_ID}}", "${SLURM_JOB_ID}"), "shell-slip", "warning"),
    (batch("-n 2", "srun ./wave --dir=${run.dir}"), ("${run.dir}", "'${run.dir}'"), "shell-slip", "warning"),
    (batch("-n 2", "srun ./wave $(($1 * 0.5))"), ("* 0.5", "/ 2"), "shell-slip", "warning"),
    (batch("-n 2", "N=2\nmpirun --map-by ppr:${N:socket} ./wave"), (":socket}", "}:socket"), "shell-slip", "warning"),
    (batch("-n 2", 'MORE="--fast"\nMORE+="--quiet"\nsrun ./wave $MORE'), ('+="', '+=" '), "shell-slip", "warning"),
    (batch("-n 2", "NAME=run-$(date +%s))\nsrun ./wave $NAME"), ("))", ")"), "invalid-syntax", "error"),
    (batch("-n 2", "srun ./wave | | sort"), ("| |", "|"), "invalid-syntax", "error"),
    (batch("-n 2", "srun ./wave\n  | tee log"), ("\n  |", " |"), "invalid-syntax", "error"),
    (batch("-n 2", "echo Started (at last)\nsrun ./wave"), ("(at last)", "at last"), "invalid-syntax", "error"),
    (batch("-n 2", 'srun ./wave \\\n  --fast\n  "$@"'), ("--fast", "--fast \\"), "broken-continuation", "error"),
    ("#!bin/bash\n#SBATCH -n 2\nsrun ./wave\n", ("!bin", "!/bin"), "rejected-script", "error"),
    (batch("-n 2", "for size in 1 2; do srun ./wave $SIZE; done"), ("size", "SIZE"), "unset-variable", "warning"),
    (batch("-n 2", "MESH_FILE=a\nls $MESH_FILE\nsrun ./wave $MESH"), ("wave $MESH", "wave $MESH_FILE"), "unset-variable", "warning"),
    (batch("-n 2; -c 2", "export OMP_NUM_THREAD=2\nsrun ./wave"), ("THREAD", "THREADS"), "misspelt-variable", "warning"),
    (batch("-n 2", "srun ./wave\nmv out-%j.txt logs"), ("%j", "$SLURM_JOB_ID"), "stray-command", "warning"),
    (batch("-n 2", "pip install requirements.txt\nsrun ./wave"), ("install", "install -r"), "stray-command", "warning"),
    (batch("-n 2", "mesh from: https://example.org\nsrun ./wave"), ("mesh", "# mesh"), "stray-command", "warning"),
    (batch("-n 2", "X=2\nY=3\nCELLS=$X*$Y\nsrun ./wave $CELLS"), ("$X*$Y", "$((X*Y))"), "shell-slip", "warning"),
    (batch("-n 2", "X=2\nY=3\nCELLS=$(X+Y)\nsrun ./wave $CELLS"), ("(X+Y)", "((X+Y))"), "shell-slip", "warning"),
    (batch("-n 2", "SIZES=(1, 2)\nsrun ./wave ${SIZES[0]}"), (",", ""), "shell-slip", "warning"),
    (batch("-n 2", "for $size in 1 2; do srun ./wave; done"), ("$size", "size"), "shell-slip", "warning"),
    (batch("-n 2", "RUN=a\nls $RUN\nsrun ./wave $RUN_out"), ("$RUN_", "${RUN}_"), "unset-variable", "warning"),
    (batch("-n 1", "OUT=/runs\nsrun python a.py --to '$OUT/a'"), ("'", '"'), "missing-dollar", "warning"),
    (batch("-n 2", "BACTH=9\nsrun ./wave ${BATCH:-2}"), ("BACTH", "BATCH"), "misspelt-variable", "warning"),
    (batch("-n 1", "poetry run python tools/plot_losses.py"), ("losses", "loss"), "missing-script", "warning"),
    (batch("-n 1", "srun python with_options.py --steps 3 -FAST"), (" -FAST", ""), "rejected-argument", "warning"),
    (batch("-n 2", "srun ./wave > > log"), ("> >", ">"), "invalid-syntax", "error"),
    (batch("-n 2; -o %Y-%j.out", "srun ./wave"), ("%Y-", ""), "invalid-directive", "warning"),
    (batch("-n 2", "if [ $1 > 0 ]; then srun ./wave; fi"), (">", "-gt"), "stray-command", "warning"),
    (batch("-n 2", "for RUN in $(ls); do if [ -d RUN ]; then srun ./wave $RUN; fi; done"), ("-d ", "-d $"), "missing-dollar", "warning"),
    (batch("-n 2", "srun ./wave \\\n  --mix a/b 1\n  c/d 2 \\\n  --fast"), ("a/b 1", "a/b 1 \\"), "broken-continuation", "error"),
    # Job arrays.
    (batch("--array=1-3%2", "RATES=(1 2 3)\n./wave ${RATES[$SLURM_ARRAY_TASK_ID]}"), ("1-3", "0-2"), "mismatched-array", "warning"),
    (batch("--array=0-7", "RATES=(1 2 3)\nROW=$((SLURM_ARRAY_TASK_ID / 2))\n./wave ${RATES[ROW]}"), ("0-7", "0-5"), "mismatched-array", "warning"),
    (batch("--array=0-7; -o %A.out", "./wave"), ("%A", "%A_%a"), "mismatched-array", "warning"),
    # The script that is launched.
    (batch("-n 1", "cd /work/repo\nsrun python tools/plot_losses.py"), ("losses", "loss"), "missing-script", "warning"),
    (batch("-n 1", "srun python a.py --config tools/smal.yaml"), ("smal.", "small."), "missing-script", "warning"),
    (batch("-n 1", "srun python with_options.py --steps 3 --batch-size smal"), ("smal", "small"), "rejected-argument", "warning"),
    (batch("-n 1", "srun python -m model.fit.py"), (".py", ""), "missing-script", "warning"),
    (batch("-n 1", "srun python with_options.py --steps 3 --batch_size 8"), ("batch_", "batch-"), "rejected-argument", "warning"),
    (batch("-n 1", "srun python with_options.py --batch 8"), ("--batch 8", "--step=3"), "rejected-argument", "warning"),
]  # fmt: skip

JOB_SET = """\
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: tune}
spec:
  replicatedJobs:
  - name: ranks
    template:
      spec:
        parallelism: 3
        completions: 3
        template:
          spec:
            containers:
            - name: main
              image: tune
              command: [torchrun, --nnodes=3, --rdzv_backend=c10d, "--rdzv_endpoint=tune-ranks-0-0.ranks:29400", a.py]
"""
MPI_JOB = """\
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: wave}
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
          - {name: main, image: wave, command: [sh, -c, "until mpirun -np 1 true; do sleep 2; done; mpirun -np 2 wave"]}
    Worker:
      replicas: 4
      template:
        spec:
          hostIPC: true
          containers:
          - {name: main, image: wave, resources: {limits: {nvidia.com/gpu: 1}}}
"""
MANIFESTS = [
    (JOB_SET, ("0.ranks", "0.tune"), "unresolved-master-address", "warning"),
    (
        JOB_SET.replace("ranks:", "tune:").replace("- name: main", "- workingDir: /run\n            - name: main"),
        ("- name: main", "  name: main"),
        "invalid-field",
        "error",
    ),
    (MPI_JOB, ("-np 2", "-np 4"), "unused-gpus", "warning"),
]


@pytest.fixture
def lint(directory):
    directory.write("by_local_id.py", 'import os, torch\ntorch.cuda.set_device(int(os.environ["SLURM_LOCALID"]))\n')
    directory.write(
        "by_procid.py",
        """\
        import os, torch.distributed
        torch.distributed.init_process_group("gloo", rank=int(os.environ["SLURM_PROCID"]), world_size=6)
        """,
    )

    parser = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument({})\nparser.add_argument({})\nparser.parse_args()\n"
    directory.write(
        "with_options.py", parser.format('"--batch-size", choices=["8", "small"]', '"--steps", required=True')
    )
    directory.write("with_alias.py", parser.format('"--a"', '"--b"); add = parser.add_argument; add("--steps"'))
    directory.write("with_rest.py", parser.format('"program"', '"rest", nargs=argparse.REMAINDER'))

    directory.write("tools/plot_loss.py", "")
    directory.write("tools/small.yaml", "")

    def run(text):
        name = directory.write("job.yaml" if text.startswith("apiVersion") else "job.sbatch", text.encode())
        return [each[:2] for each in found(directory.lint(name))]

    return run


@pytest.mark.parametrize(("text", "fix", "rule", "severity"), SCRIPTS + MANIFESTS, ids=range(len(SCRIPTS + MANIFESTS)))
def test_the_mistake_is_found_and_its_fix_is_clean(lint, text, fix, rule, severity):
    assert lint(text) == [(rule, severity)]
    assert lint(text.replace(*fix)) == []


NOTEBOOK = """\
apiVersion: v1
kind: Pod
metadata: {name: lab}
spec:
  containers:
  - {name: lab, image: "pytorch/pytorch:2.4.0", resources: {limits: {nvidia.com/gpu: 4}}}
"""


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (NOTEBOOK, "scarce-shared-memory"),
        (NOTEBOOK.replace("{name: lab, image", "{name: nccl, args: [sleep, infinity], image"), "scarce-shared-memory"),
        (batch("-o out/%x.log", "mkdir out\nsrun ./wave"), "late-output-folder"),
        (batch(TASKS, "export MASTER_ADDR=head MASTER_PORT=2222 RANK=$SLURM_PROCID\nsrun python by_procid.py"), "duplicate-rank"),
        (batch("-N 2", "# Submit with --export=ALL,WORKERS=8\nsrun -n $WORKERS ./wave"), "unset-variable"),
        (batch("", "mpirun -np $WORKERS ./wave"), "unset-variable"),
    ],
)  # fmt: skip
def test_what_is_seldom_worth_acting_on_is_a_note(lint, text, rule):
    assert lint(text) == [(rule, "note")]


@pytest.mark.parametrize(
    "text",
    [
        batch("-n 1", "srun python with_alias.py --steps 3"),
        batch("-n 1", "srun python with_rest.py fit --lr 3"),
        batch("-n 1", 'srun python with_options.py "$@"'),
        batch("-n 2", "RUN=a\nsrun ./wave '{RUN}' ${RUN} -x RUN"),
        batch(
            "-n 2",
            'name=A\nexport $name=1\nf() ( srun ./wave )\ncase $1 in a|b) f;; (c) ;; esac\nx=(1 2)\nls @(a|b) "$x"',
        ),
        batch("-n 2", "export KMP_NUM_THREADS=1 OMP_NUM_THREADS=1 MASTER_PORTS=1 MASTER_PORT=2000\nsrun ./wave"),
        batch("--array=0-8", "RATES=(1 2 3)\n./wave ${RATES[SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_ID / 3 * 3]}"),
        batch("--array=0-9:4", "RATES=(0 1 2 3 4 5 6 7 8)\n./wave ${RATES[$SLURM_ARRAY_TASK_ID]}"),
        batch("-n 2", 'X=2\nCELLS=X*X\nMODEL=a\nMODELS=b\ndeclare -A by\nsrun ./wave $((CELLS)) $MODELS "${!by[@]}"'),
        batch("-n 2", "run() { local size=$1; srun $SRUN_ARGS -u ./wave $size; }\nrun $SIZE"),
        batch("-n 2", "for NAME in A B; do export ${NAME}=1; done\nKEY=C\nexport $KEY=2\nsrun ./wave"),
        batch("-n 2", "pip install --config-settings jobs=4 -C level=2 .\nsrun ./wave"),
        batch("-n 2", "RUN=a\nseq 3 | xargs -I{RUN} touch {RUN}.in\nsrun ./wave $RUN"),
        batch("-n 2", "export HL_VISIBLE_DEVICES=0 PYTORCH_MUSA_ALLOC_CONF=a\nsrun ./wave"),
        batch("--array=0-3", "RATES=(1 2 3)\n./wave ${RATES[$SLURM_ARRAY_TASK_ID]:-1}"),
        batch("-n *FIXME*", "{partition_directive}\n#SBATCH --time={limit}\nsrun ./wave"),
        batch("-n 2", "srun ./wave > >(tee log) 2>&1 < /dev/null"),
        batch("-N 1; -n 4; --gpus-per-node=1", "srun python sum_mpi.py"),
        batch("-q { queue }", "srun ./wave"),
        batch(NODES, f"srun --jobid $1 torchrun --nnodes 8 {MEET} a.py"),
        batch("-N 2", "source settings.sh\nsrun -n $WORKERS ./wave"),
        batch("-N 2", '[ -n "$WORKERS" ] || exit 1\nsrun -n $WORKERS ./wave'),
        batch("-N 2", "for WORKERS in $(cat sizes); do srun -n $WORKERS ./wave; done"),
        batch("-N 2", "srun $PROFILER ./wave $EXTRA"),
        batch("-N 2", "export MASTER_PORT=$(expr 10000 + $(echo -n $SLURM_JOBID | tail -c 4))\nsrun python a.py"),
        batch(TASKS, "srun bash -c 'MASTER_PORT=$((20000 + SLURM_JOB_ID % 999)) python a.py'"),
        batch("-n 2", "srun bash -c 'exec ./wave \"$@\"' wave in.dat"),
        batch("-N 1; -n 2; --gpus-per-task=1; --gpu-bind=none", "srun python by_local_id.py"),
    ],
)
def test_near_misses_are_clean(lint, text):
    assert lint(text) == []


def test_a_script_is_found_from_the_top_of_the_repository_and_not_above_it(directory):
    parser = "import argparse\nargparse.ArgumentParser().parse_args()\n"
    for name in ("repo/.git/HEAD", "repo/src/inside.py", "src/outside.py"):
        directory.write(name, parser)
    text = batch("-n 2", "srun python src/inside.py --fast\nsrun python src/outside.py --slow")

    report = directory.lint(directory.write("repo/jobs/job.sh", text))

    assert [each for each in found(report) if each[0] == "rejected-argument"] == [
        ("rejected-argument", "warning", "--fast")
    ]

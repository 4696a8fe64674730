"""The rules on scripts: where each fires, the near misses, and what its edit makes of the file."""

# ruff: noqa: E501 (one script a line)

import pytest

from tests.support.linting import found

C10D = "--rdzv_backend=c10d --rdzv_endpoint=$(hostname):29500"
STATIC = "--nnodes=2 --master_addr=gpu01"


def batch(options, body):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {each}\n" for each in options.split("; ") if each) + f"{body}\n"


TWO = "--nodes=2; --ntasks-per-node=1"
EIGHT = "--nodes=2; --ntasks-per-node=8"

# The script, its only finding, and the text that its edit takes out and puts in.
FAULTS = [
    (batch("--nodes=2", "set -e\n#SBATCH --gpus=1\nsrun ./a"), "ignored-directive", "warning", None),
    (batch("--nodes=2", "  #SBATCH --gpus=1\nsrun ./a"), "ignored-directive", "warning", ("  ", "")),
    (batch("--nodes=2", "#SBTACH --gpus=1\nsrun ./a"), "ignored-directive", "warning", ("SBTACH", "SBATCH")),
    (batch("--nodes=$N", "srun ./a"), "invalid-directive", "error", None),
    (batch("--output=${SLURM_JOB_ID}.out", "srun ./a"), "invalid-directive", "warning", ("${SLURM_JOB_ID}", "%j")),
    (batch("--chdir=~/run", "srun ./a"), "invalid-directive", "warning", None),
    (batch("\u2013nodes=2", "srun ./a"), "invalid-directive", "error", ("\u2013nodes", "--nodes")),
    (batch("nodes=2", "srun ./a"), "invalid-directive", "error", ("nodes", "--nodes")),
    (batch("--gpus_per_node=8", "srun ./a"), "invalid-directive", "error", ("--gpus_per_node", "--gpus-per-node")),
    (batch("--frobnicate", "srun ./a"), "invalid-directive", "note", None),
    (batch("--walltime=5", "srun ./a"), "invalid-directive", "warning", None),
    (batch("--nodes = 2", "srun ./a"), "invalid-directive", "error", (" = ", "=")),
    (batch("--time=1:1:1:1", "srun ./a"), "invalid-directive", "error", None),
    (batch("--time=1-:30", "srun ./a"), "invalid-directive", "error", None),
    (batch("-N 1", "#BSUB -R span\nsrun ./a"), "invalid-directive", "warning", None),
    (batch("-N 1; --gpus=v100l", "torchrun --nproc_per_node=2 a.py"), "too-few-gpus", "warning", ("2", "1")),
    (batch("-N 4", f"#PBS -l nodes=2\nsrun torchrun --nnodes=4 {C10D} a.py"), "conflicting-counts", "error", ("4", "2")),
    (batch("", "#PBS -l nodes=2\nsrun -N 4 ./a"), "conflicting-counts", "error", ("4", "2")),
    (batch("", f"sbatch -N2 --wrap 'srun torchrun --nnodes=4 {C10D} a.py'"), "conflicting-counts", "error", ("4", "2")),
    (batch("", f"sbatch -N2 --wrap='torchrun --nnodes=2 {C10D} a.py'"), "conflicting-counts", "error", None),
    (batch("", f"sbatch -N2 --wrap 'srun torchrun {STATIC} --node_rank=$SLURM_NODEID a.py'"), "duplicate-rank", "error", None),
    (batch("", "sbatch -N2 --gpus-per-node=8 --wrap 'python a.py'"), "unused-gpus", "warning", None),
    (batch("", "salloc -N2 srun -N4 ./a"), "conflicting-counts", "error", ("4", "2")),
    (batch("--time=2h", "srun ./a"), "invalid-directive", "error", None),
    (batch("--job-name=my job", "srun ./a"), "invalid-directive", "error", None),
    (batch("-o logs/%j.out", "mkdir -p logs\nsrun ./a"), "late-output-folder", "note", None),
    (batch("--export=NONE", "srun python a.py"), "unexported-environment", "error", ("", "export SLURM_EXPORT_ENV=ALL\n")),
    (batch("--export=NIL", "export A=1\nsrun --container-image=i.sqsh python a.py"), "unexported-environment", "warning", None),
    (batch(TWO, "export MASTER_PORT=$RANDOM\nsrun python a.py"), "invalid-port", "warning", ("$RANDOM", "$((20000 + RANDOM % 10000))")),
    (batch("", "P=$((RANDOM + 62000))\ntorchrun --master_port $P a.py"), "invalid-port", "warning", None),
    (batch("", "torchrun --rdzv_endpoint=h:123456 a.py"), "invalid-port", "error", None),
    (batch("", ': "${P:=123456}"\ntorchrun --master_port=$P a.py'), "invalid-port", "warning", None),
    (batch(TWO, f"srun bash -c 'torchrun {STATIC} --node_rank=$SLURM_NODEID --master_port=$((RANDOM+9000)) a.py'"), "mismatched-port", "error", None),
    (batch(TWO, "srun bash -c 'torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint h --rdzv_id $RANDOM a.py'"), "mismatched-rendezvous-id", "error", ("$RANDOM", "${SLURM_JOB_ID}")),
    (batch(TWO, f"srun bash -c 'torchrun --nnodes=2 {C10D} a.py'"), "wrong-master-address", "error", None),
    (batch(TWO, "srun torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=localhost a.py"), "loopback-master-address", "error", None),
    (batch(TWO, "srun bash -c 'torchrun --nnodes=2 --node_rank=$SLURM_NODEID a.py'"), "loopback-master-address", "error", None),
    (batch(TWO, f"srun torchrun {STATIC} --node_rank=$SLURM_NODEID a.py"), "duplicate-rank", "error", None),
    (batch(TWO, f'RUN="torchrun {STATIC} --node_rank $SLURM_PROCID"\nsrun bash -c "$RUN a.py"'), "duplicate-rank", "error", ("$SLURM_PROCID", "\\$SLURM_PROCID")),
    (batch("", "#SBATCH -t 5\nR=$SLURM_NODEID\nsrun torchrun --nnodes=$SLURM_NNODES --master_addr=h --node_rank=$R a.py"), "duplicate-rank", "error", None),
    (batch(TWO, f"srun torchrun {STATIC} a.py"), "duplicate-rank", "error", None),
    (batch(TWO, "srun accelerate launch --num_machines 2 --machine_rank $SLURM_NODEID a.py"), "duplicate-rank", "error", None),
    (batch(EIGHT, "export RANK=$SLURM_PROCID\nsrun python a.py"), "duplicate-rank", "warning", None),
    (batch(EIGHT, f"srun torchrun --nnodes=2 --nproc_per_node=8 {C10D} a.py"), "conflicting-counts", "error", ("8", "1")),
    (batch(TWO, f"srun torchrun --nnodes=4 {C10D} a.py"), "conflicting-counts", "error", ("4", "2")),
    (batch(TWO, f"torchrun --nnodes=$SLURM_NNODES {C10D} a.py"), "conflicting-counts", "error", None),
    (batch(TWO, "srun torchrun --nproc_per_node=8 a.py"), "conflicting-counts", "warning", None),
    (batch(TWO, f"if [ -d /x ]; then srun torchrun --nnodes=4 {C10D} a.py; fi"), "conflicting-counts", "warning", None),
    (batch(TWO, "srun -N 4 -n 4 ./a"), "conflicting-counts", "error", ("4", "2")),
    (batch(f"{EIGHT}; --ntasks=32", "srun ./a"), "conflicting-counts", "error", ("32", "16")),
    (batch(EIGHT, "export WORLD_SIZE=8\nsrun python a.py"), "conflicting-counts", "warning", None),
    (batch("--gres=gpu:a100:4", "torchrun --nproc-per-node=8 a.py"), "too-few-gpus", "warning", ("8", "4")),
    (batch(f"{EIGHT}; --gpus-per-node=4", "srun nccl-tests/all_reduce_perf"), "too-few-gpus", "error", ("8", "4")),
    (batch("", "export NCCL_DEBUG=INFO\nCUDA_VISIBLE_DEVICES=0,1 deepspeed --num_gpus 4 a.py"), "too-few-gpus", "error", None),
    (batch(EIGHT, "mpirun -np 32 -x A ./a"), "too-few-slots", "error", ("32", "16")),
    (batch(EIGHT, "mpirun -np 32 ./a"), "too-few-slots", "warning", ("32", "16")),
    (batch("", "ARGS=(--nproc_per_node=2 --epochs 3)\ntorchrun ${ARGS[@]} a.py"), "misplaced-option", "error", None),
    (batch("", "torchrun --epochs 3 --standalone a.py"), "misplaced-option", "error", ("--epochs 3 ", "")),
    (batch("", "torchrun a.py --nproc_per_node=8"), "misplaced-option", "warning", None),
    (batch("", "horovodrun np 2 min-np 1 python a.py"), "mistyped-option", "error", ("np", "-np")),
    (batch("", "torchrun \u2014nproc_per_node=8 a.py"), "mistyped-option", "error", ("\u2014nproc_per_node", "--nproc_per_node")),
    (batch("", "srun --ntasks_per_node=1 ./a"), "mistyped-option", "error", ("--ntasks_per_node", "--ntasks-per-node")),
    (batch("", "torchrun a.py \u2013epochs 3"), "mistyped-option", "warning", ("\u2013epochs", "--epochs")),
    (batch("", "torchrun a.py \\ \n  --epochs 3"), "broken-continuation", "error", ("\\ ", "\\")),
    (batch("", "torchrun a.py \\ # why\n  --epochs 3"), "broken-continuation", "error", ("\\ # why", "\\")),
    (batch("", "torchrun a.py \\\n  # --lr 1 \\\n  --epochs 3"), "broken-continuation", "error", ("  # --lr 1 \\\n", "")),
    (batch("", 'torchrun a.py --name "x"\n  --epochs 3'), "broken-continuation", "error", ("", " \\")),
    (batch("", 'A=(--lr 1 \\ # why\n --epochs 3)\ntorchrun a.py "${A[@]}"'), "broken-continuation", "warning", ("\\ # why", "# why")),
    (batch("", 'A="--lr 1 \\ \n --epochs 3"\nsrun bash -c "python a.py $A"'), "broken-continuation", "error", ("\\ ", "\\")),
    (batch("", "torchrun \\ \n  --standalone a.py"), "broken-continuation", "error", ("\\ ", "\\")),
    (batch("", "NCCL_DEBUG=INFO\necho $NCCL_DEBUG\nsrun python a.py"), "unexported-variable", "warning", ("", "export ")),
    (batch("", "D=${D:-=/data}\nsrun ./a $D"), "shell-slip", "warning", ("-=", "-")),
    (batch("", "srun ./a ${PORT:29500}"), "shell-slip", "warning", ("", "-")),
    (batch("", "${PORT:=29500}\nsrun ./a"), "shell-slip", "warning", None),
    (batch("", "export OMP_NUM_THREADS = 4\nsrun ./a"), "shell-slip", "warning", (" = ", "=")),
    (batch("", "N=2\nsrun ./a $(N)"), "shell-slip", "warning", ("(N)", "{N}")),
    (batch("", "if [ -d x ]; then\n  srun ./a"), "invalid-syntax", "error", None),
    (batch("", 'srun ./a "b\nsrun ./c'), "invalid-syntax", "error", None),
    (batch("", "srun ./a\ndone"), "invalid-syntax", "error", None),
    (batch("", "cd $SLURM_SUBMIT_DIR\nsrun python trian.py"), "missing-script", "warning", ("trian.py", "train.py")),
    (batch("", "srun python model_fit.py"), "missing-script", "warning", ("model_fit.py", "fit_model.py")),
    (batch("", "srun --container-image=i bash $PWD/step_two.sh"), "missing-script", "warning", ("step_two.sh", "step.sh")),
    (batch("-N 1", 'srun python "$(dirname "$0")/train.py"'), "missing-script", "warning", None),
    (batch("", 'D=$(cd "$(dirname "$0")" && pwd)\ntorchrun $D/trains.py'), "missing-script", "warning", ("trains.py", "train.py")),
    (batch("", "srun python ${WORK/a.py --lr ${LR}"), "invalid-syntax", "error", None),
    (batch("-e logs/%j", "install -d logs\nsrun ./a"), "late-output-folder", "note", None),
    (batch(EIGHT, "export NCCL_SOCKET_IFNAME=^lo,eth,en,ib\nsrun ./a"), "unmatched-interface", "warning", None),
    (batch(EIGHT, "NCCL_SOCKET_IFNAME=lo srun ./a"), "unmatched-interface", "warning", None),
    (batch(EIGHT, "mpirun -x NCCL_SOCKET_IFNAME='eth*,10.0.0.0/8,mlx5_0' ./a"), "unmatched-interface", "warning", None),
    (batch(EIGHT, "export GLOO_SOCKET_IFNAME=^lo\nsrun ./a"), "unmatched-interface", "warning", None),
    (batch(TWO, "srun torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=$SLURM_NODELIST:1234 a.py"), "wrong-master-address", "error", None),
    (batch(EIGHT, 'export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST")\nsrun python a.py'), "wrong-master-address", "warning", None),
    (batch(EIGHT, "export MASTER_PORT=$(expr $RANDOM + 50000)\nsrun python a.py"), "invalid-port", "warning", None),
    (batch(EIGHT, "export MASTER_PORT=$((10000 + SLURM_JOB_ID))\nsrun python a.py"), "invalid-port", "warning", None),
    (batch(EIGHT, "export MASTER_PORT=80\nsrun python a.py"), "invalid-port", "warning", ("80", "$((20000 + SLURM_JOB_ID % 10000))")),
    (batch("", "accelerate launch --lr 1 a.py"), "misplaced-option", "warning", ("--lr 1 ", "")),
    (batch("", "deepspeed --deepspeed_config=c.json a.py"), "misplaced-option", "warning", None),
    (batch("", "mpirun python a.py -x NCCL_DEBUG=INFO"), "misplaced-option", "warning", None),
    (batch("", "srun python a.py --mpi=pmix"), "misplaced-option", "warning", None),
    (batch("", "srun NCCL_DEBUG=INFO python a.py"), "mistyped-option", "error", ("", "env ")),
    (batch("", "mpirun -x A=1 B=2 python a.py"), "mistyped-option", "error", ("", "-x ")),
    (batch("", "horovodrun -np 4 H a:2,b:2 python a.py"), "mistyped-option", "error", ("H", "-H")),
    (batch("", "srun python a.py --lr\xa01"), "mistyped-option", "warning", ("\xa0", " ")),
    (batch("", "mpirun -x $PATH ./a"), "shell-slip", "warning", ("$PATH", "PATH")),
    (batch("", "export MODE=\u201cfast\u201d\nsrun ./a"), "shell-slip", "warning", ("\u201cfast\u201d", '"fast"')),
    (batch("", "mpirun -np 8 -H a:2,b:2 -x PATH ./a"), "too-few-slots", "error", ("8", "4")),
    (batch("", "mpirun -np 8 -H a,b -x PATH ./a"), "too-few-slots", "warning", None),
    (batch("", "horovodrun -np 8 -H a:2,b:2 python a.py"), "too-few-slots", "error", None),
    (batch(f"{TWO}; --gpus=8", f"srun torchrun --nnodes=2 --nproc_per_node=8 {C10D} a.py"), "too-few-gpus", "warning", ("8", "4")),
    (batch(TWO, "srun torchrun --standalone --nnodes=2 a.py"), "conflicting-counts", "error", None),
    (batch(EIGHT, "srun mpirun ./a"), "nested-launcher", "error", None),
    (batch(f"{EIGHT}; --gres=gpu:8", "python train.py"), "unused-gpus", "warning", None),
    (batch(TWO, "torchrun --nproc_per_node=8 train.py"), "unused-gpus", "warning", None),
    (batch("", "export NCCL_ALGO=Ring\nmpirun -H a,b -x PATH ./a"), "dropped-setting", "warning", ("", "-x NCCL_ALGO ")),
    (batch("", "export NCCL_ALGO=Ring\nssh a torchrun a.py"), "dropped-setting", "warning", None),
    (batch("", "srun --export=MODE=1 python a.py"), "unexported-environment", "error", ("M", "ALL,M")),
    (batch("", "export FI_PROVIDER=efa\nsrun --export=NIL /opt/a"), "unexported-environment", "warning", ("NIL", "ALL")),
    (batch("", "export PYTHONPATH='/src:$PYTHONPATH'\nsrun ./a"), "literal-variable", "warning", None),
    (batch("", 'export LD_LIBRARY_PATH="~/lib"\nsrun ./a'), "literal-variable", "warning", None),
    (batch("--gres=gpu:8", "N=$SLURM_GPUS_PER_NODE\ntorchrun --nproc_per_node=$N a.py"), "unset-variable", "warning", None),
    (batch("-N 1", "torchrun --rdzv_endpoint=$head_ip:29500 a.py"), "unset-variable", "warning", None),
    (batch("", "GPUS_PER_NODE=8\ntorchrun --nproc_per_node $GPU_PER_NODE a.py"), "unset-variable", "warning", ("$GPU_PER_NODE", "$GPUS_PER_NODE")),
    (batch("-N 1", "for n in 1 2; do\n  srun ./a $n > log$n 2>&1 &\ndone\necho started"), "unawaited-launch", "error", ("", "wait\n")),
    (batch("", "docker run --gpus all i torchrun a.py"), "scarce-shared-memory", "warning", ("", "--shm-size=8g ")),
    (batch("--mem=8G; --mem-per-cpu=2G", "srun ./a"), "invalid-directive", "error", None),
    (batch("", "torchrun --nproc_per_node=2 python a.py"), "missing-script", "error", ("python ", "")),
    (batch("", "deepspeed --num_gpus 2 python3 a.py"), "missing-script", "error", ("python3 ", "")),
    (batch("--gpus-per-node=a100:4", "torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE a.py"), "invalid-option", "error", None),
    (batch("", "G=${G:-0,1}\ntorchrun --nproc_per_node=$G a.py"), "invalid-option", "warning", None),
    (batch("", "torchrun --rdzv_backend=nccl a.py"), "invalid-option", "error", ("nccl", "c10d")),
    (batch("", f"torchrun {STATIC} --node_rank=2 a.py"), "invalid-option", "warning", None),
    (batch("", "if [ -d x ]; then\n  # cd x\nfi\nsrun ./a"), "invalid-syntax", "error", None),
    (batch("", "for n in 1 2; do\n  # srun ./b\ndone\nsrun ./a"), "invalid-syntax", "error", None),
    (batch("", "export CUDA_VISIBLE_DEVICES=0, 1\nsrun ./a"), "shell-slip", "warning", ("0, 1", "0,1")),
    (batch("", "torchrun --standalone \\\n  # --nproc_per_node=2 \\\n  a.py"), "broken-continuation", "error", ("  # --nproc_per_node=2 \\\n", "")),
    (batch("", "torchrun a.py --lr 1\\\n--epochs 3"), "broken-continuation", "error", ("", " ")),
    (batch(TWO, f"srun torchrun --nnodes=$SLURM_NUM_NODES {C10D} a.py"), "unset-variable", "warning", None),
    (batch(f"{TWO}; --gres=gpu:4", "srun accelerate launch --config_file c --num_machines 2 --num_processes 4 a.py"), "unused-gpus", "warning", ("4", "8")),
    (batch("", "torchrun a.py\n# for evaluation\n  --tasks mme"), "broken-continuation", "warning", None),
    ("#SBATCH --nodes=2\nsrun ./a\n", "rejected-script", "error", ("", "#!/bin/bash\n")),
]  # fmt: skip

SOUND = [
    batch("-N 1", "torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=gpu01:29400 a.py"),
    batch("--gpus=v100l; --time=1-; --mem=+5M; --nodes=-2", "srun python a.py"),
    batch("--gres=gpu:<count>", "torchrun --nproc_per_node=8 a.py"),
    batch("-N 1", "#PBS -l nodes=2\nsrun -N 2 ./a"),
    batch("-N 2; --ignore-pbs", "#PBS -l nodes=1 -P project\nsrun -N 2 ./a"),
    batch("-N 1; -n 1; --gres=gpu:1", f"sbatch -N4 --gres=gpu:8 --wrap 'srun -N4 torchrun --nnodes=4 --nproc_per_node=8 {C10D} a.py'"),
    batch("", "sbatch -N $1 --wrap 'srun -N4 ./a'"),
    batch("--nodes=2 # two; --mem=0; --time=1-12:00; -o %x.out; --container-image=i; -p <PARTITION>", "srun ./a"),
    batch("--nodes=2", "set -e\n###SBATCH --gpus=1\n# SBATCH --gpus=1\nsrun ./a"),
    batch("", "cat > job.sh <<EOF\n#!/bin/bash\n#SBATCH --nodes=$N\nsrun ./a\nEOF\nsbatch job.sh"),
    batch("--gpus-per-node=h100_nvl; --time=1-; --nodes=+1", "srun ./a"),
    batch("-o kept/%j.out", "mkdir -p kept\nsrun ./a"),
    batch("--export=NONE", "export SLURM_EXPORT_ENV=ALL\nsrun python a.py"),
    batch("--export=NONE", "unset SLURM_EXPORT_ENV\nsrun python a.py"),
    batch("--export=NONE", "srun --export=ALL python a.py"),
    batch(TWO, f"export MASTER_PORT=$((RANDOM % 1000 + 20000))\nsrun torchrun --nnodes=2 --rdzv_id=$RANDOM {C10D} a.py"),
    batch(TWO, f"srun torchrun --nnodes=2 --node_rank=$SLURM_NODEID {C10D} a.py"),
    batch(TWO, f'srun bash -c "torchrun {STATIC} --node_rank=\\$SLURM_NODEID a.py"'),
    batch(TWO, f"srun bash <<'EOF'\ntorchrun {STATIC} --node_rank=$SLURM_NODEID a.py\nEOF"),
    batch(TWO, f"for n in 0 1; do srun -N1 -n1 torchrun {STATIC} --node_rank=$n a.py &\ndone\nwait"),
    batch(TWO, f"ssh gpu02 torchrun {STATIC} --node_rank=1 a.py &\ntorchrun {STATIC} --node_rank=0 a.py"),
    batch(TWO, "srun torchrun --standalone --nproc_per_node=8 a.py"),
    batch(TWO, f"srun torchrun --nnodes=1:4 {C10D} a.py"),
    batch(EIGHT, f"srun -n 2 torchrun --nnodes=2 --nproc_per_node=8 {C10D} a.py"),
    batch(EIGHT, f"srun torchrun --nnodes=$SLURM_NTASKS {C10D} a.py"),
    batch(EIGHT, "mpirun -np 32 --oversubscribe ./a\nmpirun -np $SLURM_NTASKS ./a\nmpirun -N 1 hostname"),
    batch("--gpus-per-node=4; --exclusive", "torchrun --nproc_per_node=8 a.py"),
    batch("--nodes=1; --gpus=4", "torchrun --nproc_per_node=$SLURM_GPUS_ON_NODE a.py --master_port 1234"),
    batch("", "torchrun --nnodes=${NNODES:-2} --node_rank=${RANK:-0} --master_addr=${MASTER_ADDR:-localhost} a.py"),
    batch("", "NCCL_DEBUG=INFO\nNCCL_VERSION=2\nUCX_TLS=rc\nexport UCX_TLS\nmpirun -x NCCL_DEBUG=$NCCL_DEBUG ./a"),
    batch("", "set -a\nNCCL_DEBUG=INFO\nset +a\nOMP_NUM_THREADS=1 srun ./a"),
    batch("", "srun time python train.py \\\n  --a 1 \\\n  `# a remark` \\\n  --b ${X:1:2} $((10#$N))\ncut -d \\  -f1 x"),
    batch("", "cd elsewhere\nsrun python trian.py"),
    batch("", "cp train.py train2.py\nsrun python train2.py"),
    batch("", 'torchrun $1 --epochs 3 "$@"'),
    batch("", 'torchrun "$(dirname "$0")/../trains.py"\ntorchrun "$(dirname "$0")/train.py"\ntorchrun evaluate.py'),
    batch(EIGHT, "export NCCL_SOCKET_IFNAME=^docker,lo,veth,eth GLOO_SOCKET_IFNAME=ib0\nsrun ./a"),
    batch("--nodes=1", "NCCL_SOCKET_IFNAME=lo torchrun --nproc_per_node=2 a.py"),
    batch(EIGHT, "ALL=$(scontrol show hostnames)\nL=($ALL)\nexport MASTER_ADDR=${L[0]}\nsrun python a.py"),
    batch("--nodes=1", "export MASTER_ADDR=$SLURM_NODELIST MASTER_PORT=$((20000 + SLURM_JOB_ID % 9999))\nsrun python a.py"),
    batch("", "accelerate launch --fsdp_newest_option 1 a.py\nsrun env A=1 ./a\nmpirun python a.py -x 3"),
    batch(EIGHT, "export NCCL_ALGO=Ring\nmpirun -np 16 -H a,b -x PATH ./a"),
    batch("", "export NCCL_ALGO=Ring\nmpirun -np 4 --host $1 -x NCCL_ALGO ./a\nmpirun -np 2 -x PATH ./a\nssh a uptime"),
    batch(TWO, "srun -n 1 mpirun -np 2 ./a"),
    batch("", 'export NCCL_ALGO=Ring\nssh a "NCCL_ALGO=$NCCL_ALGO torchrun a.py"\nmpirun -x A -H a,b $(names) ./a'),
    batch("-N 1", 'torchrun --log_dir $scratch ${ROOT:-$(dirname "$0")}/a.py'),
    batch("", "tar -xf code.tar\nsrun python train_gpt.py"),
    batch("", "mpiexec -genv A=1 -genv B=2 ./a\nmpiexec --env A=1 ./a\nmpiexec -env A=1 ./a\nsrun --site-option A=1 ./a"),
    batch(EIGHT, "export MASTER_ADDR=$(scontrol show hostname $SLURMD_NODENAME)\nsrun python a.py"),
    batch(f"{TWO}; --gres=gpu:8", "srun ray start &\npython train.py"),
    batch(f"{TWO}; --gres=gpu:8", "python launch.py --nodes $SLURM_JOB_NODELIST"),
    batch("", "export PATH=/bin:~/bin LD_LIBRARY_PATH='$ORIGIN/lib'\nsrun --export=ALL,MODE=1 python a.py"),
    batch("--gpus-per-node=8", "source site.sh\ntorchrun --nproc_per_node=$SLURM_GPUS_PER_NODE --master_addr=$head a.py"),
    batch("-N 1", "for head in a; do torchrun --master_addr=$head --nproc_per_node=$1 a.py; done"),
    batch("-N 1", "cat > step.sh <<EOF\npython a.py\nEOF\nsrun bash step.sh"),
    batch("", "export NCCL_ALGO=Ring\nmpirun -H a,b -x PATH bash -c 'touch /tmp/done'"),
    batch("--mem=8G; hetjob; --mem-per-cpu=2G", "srun ./a"),
    batch("--mem=8G; --mem=4G", "torchrun --no_python python a.py\ndeepspeed --no_python python a.py\nhorovodrun -np 2 python a.py"),
    batch("", f"torchrun --standalone --rdzv_backend=nccl --nproc_per_node=GPUS a.py\ntorchrun {STATIC} --node_rank=1 a.py"),
    batch("", 'echo then fi\nif [ -d x ]; then ((n++)); else (cd x); fi\nsrun ./a'),
    batch("", "torchrun a.py --lr 1\\\n  --mounts a,\\\nb\n./b.py"),
    batch(f"{TWO}; --gres=gpu:2", "srun accelerate launch --config_file c --num_machines 2 --num_processes 2 a.py"),
    "#!/bin/zsh\nif [ -d x ]; then\nfi\nsrun ./a\n",
    batch("-N 1", "srun ./a &\nwait $!"),
    batch("-N 1", "srun ./a &\nsleep 100"),
    batch("", "docker run --gpus all --ipc=host i torchrun a.py\ndocker run --gpus all $FLAGS i torchrun a.py"),
]  # fmt: skip


@pytest.fixture
def beside(directory):
    directory.write("train.py", "")
    for name in ("kept/old.out", "fit_model.py", "step.sh"):
        directory.write(name, "")
    return directory


@pytest.mark.parametrize(("text", "rule", "severity", "edit"), FAULTS, ids=[each[1] for each in FAULTS])
def test_a_fault_is_one_finding(beside, text, rule, severity, edit):
    report = beside.lint(beside.write("job.sh", text.encode()))

    assert [each[:2] for each in found(report)] == [(rule, severity)], text
    if edit:
        fix = report["findings"][0]["fixes"][0]
        assert (fix["edits"][0]["old"], fix["edits"][0]["new"]) == edit
        assert fix["proof"] == ("proven" if fix["edits"][0]["safe"] else "untested")


def test_near_misses_raise_nothing(beside):
    names = [beside.write(f"job{number}.sh", text.encode()) for number, text in enumerate(SOUND)]

    report = beside.lint(*names)

    assert [(SOUND[names.index(each["location"]["path"])], each["title"]) for each in report["findings"]] == []
    assert [each for each in report["unchecked"] if each["required"]] == []
    assert len(report["files"]) == len(SOUND)


def test_a_file_from_windows_has_the_findings_of_a_clean_one_and_is_mended(directory):
    clean = batch(EIGHT, f"# größe\nsrun torchrun --nnodes=2 \\\n  {C10D} a.py")
    directory.write("clean.sh", clean.encode())
    directory.write("saved.sh", clean.replace("\n", "\r\n").encode("utf-8-sig"))

    (expected,) = directory.lint("clean.sh")["findings"]
    *refusals, same = directory.lint("saved.sh")["findings"]

    assert [(each["rule"], each["severity"]) for each in refusals] == [("rejected-script", "error")] * 2
    assert (same["title"], same["location"]["line"]) == (expected["title"], expected["location"]["line"])
    directory.run("--fix", "saved.sh")
    assert directory.read("saved.sh") == clean


def test_python_s_own_option_is_not_handed_to_the_script(directory):
    (finding,) = directory.lint(directory.write("job.sh", batch("", "torchrun -u a.py")))["findings"]

    assert [(each["old"], each["new"]) for each in finding["fixes"][0]["edits"]] == [("-u ", "")]


def test_a_script_may_lie_above_the_job_file(directory):
    directory.write("slurm/train_utils.py", "")
    name = directory.write("slurm/job.sh", batch("", "srun python train.py"))
    assert found(directory.lint(name)) == [("missing-script", "warning", "train.py")]

    directory.write("train.py", "")
    assert found(directory.lint(name)) == []


def test_a_blank_that_is_left_to_fill_in_is_named(directory):
    report = directory.lint(directory.write("job.sh", batch("", "DATA=<your data>\nsrun ./a $DATA")), status=3)

    assert "`<your data>`" in report["unchecked"][0]["why"]


def test_pyxis_lets_the_image_s_setting_win(directory):
    directory.write("Dockerfile", "FROM ubuntu:24.04\nENV NCCL_ALGO=Tree\n")
    text = batch("-N 1", "export NCCL_ALGO=Ring\nsrun --container-image=i.sqsh {} ./a")

    assert found(directory.lint(directory.write("a.sh", text.format("")))) == [
        ("dropped-setting", "warning", "NCCL_ALGO")
    ]
    assert found(directory.lint(directory.write("b.sh", text.format("--container-env=NCCL_ALGO")))) == []


def test_variables_in_a_template_are_placeholders(directory):
    assert found(directory.lint(directory.write("job.sbatch.template", batch("--nodes=${NODES}", "srun ./a")))) == []


JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      containers:
      - name: train
        image: train
"""


@pytest.mark.parametrize(
    ("command", "rule", "mended"),
    [
        ("[horovodrun, np, '2', python, a.py]", "mistyped-option", "[horovodrun, -np, '2'"),
        ("[torchrun, --epochs=3, a.py]", "misplaced-option", None),
        ("[torchrun, --nnodes=2, --master_addr=train-0, --node_rank=0, a.py]", "duplicate-rank", None),
        (f"[bash, -c, 'torchrun --nnodes=2 {C10D} a.py']", "wrong-master-address", None),
        ("\n        - bash\n        - -c\n        - >\n          python a.py \\\n          --epochs 3", "broken-continuation", "a.py\n"),
    ],
)  # fmt: skip
def test_launch_lines_in_a_manifest(directory, command, rule, mended):
    name = directory.write("job.yaml", f"{JOB}        command: {command}\n".encode())

    assert [each[:2] for each in found(directory.lint(name))] == [(rule, "error")]
    if mended:
        assert directory.run("--fix", name).exit_code == 0
        assert mended in directory.read(name)

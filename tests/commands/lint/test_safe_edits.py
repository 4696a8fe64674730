"""`--fix` changes only what cannot have been working."""

import os
import random
import subprocess

import pytest

from tests.support import require
from tests.support.linting import found

HEAD = "#!/bin/bash\n"
LAUNCH = "mpirun -np 2 python train.py\n"
LAUNCHERS = ("mpirun", "srun", "torchrun", "python", "pip")

# Each looks like a slip, and does what its author wants.
WORKING = [
    'SLURM_HEAD() { echo gpu01; }\nexport MASTER_ADDR=$(SLURM_HEAD)\necho "$MASTER_ADDR"\n',
    "PORT=1\nfunction PORT { echo {n}; }\necho $(PORT)\n",
    'pip install "torch${SPEC:-==2.{n}}" "numpy${OTHER:===1.26}" "cuda${THIRD:-=12.4}"\n',
    'PIN=${PIN:-=={n}}\npip install "torch$PIN"\n',
    "cat <<END\nGET /{n} HTTP/1.0\r\n\r\nEND\n",
    "printf '%s' 'one\r\ntwo'\n",
    "export http_proxy= no_proxy{n}\necho \"[$http_proxy]\"\n",
    'EXTRA=B={n}\nexport NCCL_DEBUG= "$EXTRA"\necho "[$NCCL_DEBUG] $B"\n',
    "mpirun -np 1 python a.py \\\n  --epochs {n} \\ \necho saved\n",
    "ARGS=(--a {n} \\ \n  --b 2)\nsrun python a.py \"${ARGS[@]}\"\n",
    'SET() { echo "$@"; }\nSET = {n}\n',
    "PYTHONPATH=OMP_NUM_THREADS\nmpirun -np {n} -x $PYTHONPATH python a.py\n",
    "mpirun -np 2 timeout {n} python a.py\n",
    "RANDOM={n}\nexport MASTER_PORT=$((RANDOM + 1))\ntorchrun --master_port $MASTER_PORT a.py\n",
    'TEXT=abcdef\necho "${TEXT:100}"\n',
    "python a.py \\\n  --epochs {n}\n# --resume\n",
    "cat <<'END'\nsrun python a.py \\ \n  --epochs {n}\nexport A = 1\nEND\n",
]  # fmt: skip
# These are corrected, and are comments to the shell. They show that `--fix` was at work on the same files.
REJECTED_BY_SBATCH = ["#SBATCH --ntasks_per_node=1\n", "#SBATCH \u2013nodes=2\n", "#SBATCH --nodes = 2\n"]
WRAPPERS = ["%s", "if true; then\n%sfi\n", "for _ in 1 2; do\n%sdone\n", "step() {\n%s}\nstep\n"]


@pytest.mark.parametrize(
    "body",
    [
        *WORKING,
        "export NCCL_P2P_DISABLE= $EXTRA_ENV\n",
        "#SBATCH --output=logs/${USER}.out\n",
        "#SBATCH --job-name=my exclusive\n",
        "#SBATCH --comment =first\n",
        "python a.py\n  --resume\n",
    ],
    ids=lambda body: body[:24],
)
def test_what_may_be_meant_is_left_alone(directory, body):
    text = HEAD + body.replace("{n}", "3") + LAUNCH

    report = directory.lint(directory.write("job.sh", text.encode()), "--fix")

    assert report["files"] == ["job.sh"]
    assert directory.read("job.sh") == text


@pytest.mark.parametrize("body", [WORKING[0], WORKING[1], WORKING[2], WORKING[4], WORKING[5]])
def test_what_is_plainly_meant_is_no_finding(directory, body):
    assert found(directory.lint(directory.write("job.sh", (HEAD + body.replace("{n}", "3") + LAUNCH).encode()))) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("export MASTER_PORT = 29500\n", "export MASTER_PORT=29500\n"),
        ("export CUDA_VISIBLE_DEVICES=0, 1\n", "export CUDA_VISIBLE_DEVICES=0,1\n"),
        ("mpirun -np 2 python a.py \\ \n  --epochs 3\n", "mpirun -np 2 python a.py \\\n  --epochs 3\n"),
        ("mpirun \u2013np 2 python a.py\n", "mpirun -np 2 python a.py\n"),
        ("#SBATCH --nodes = 2\n", "#SBATCH --nodes=2\n"),
    ],
)
def test_what_is_rejected_is_corrected(directory, before, after):
    directory.lint(directory.write("job.sh", (HEAD + before + LAUNCH).encode()), "--fix", status=0)

    assert directory.read("job.sh") == HEAD + after + LAUNCH


def test_a_manifest_that_works_is_left_alone(directory):
    text = """\
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
  - name: a
    image: a
    image: a
    command: [python, a.py, $DATA]
    env:
    - {name: DATA, value: /data}
    - {name: DATA, value: /data}
  - name: b
    image: a
    command: [sh, -c, "make 'PREFIX=$(HOME)' && python a.py"]
"""
    report = directory.lint(directory.write("pod.yaml", text), "--fix")

    assert sum(bool(each["fixes"][0]["edits"]) for each in report["findings"]) == 4
    assert directory.read("pod.yaml") == text


def test_a_script_that_works_does_the_same_after_the_fix(directory):
    require.programs("bash")
    for name in LAUNCHERS:
        os.chmod(directory.write(f"bin/{name}", f"#!/bin/sh\nprintf '[%s]' {name} \"$@\"\necho\n"), 0o755)
    chance = random.Random(int(os.environ.get("RANKDOCTOR_TEST_SEED", "1")))

    def script():
        steps = [chance.choice(WRAPPERS) % each for each in chance.sample(WORKING, chance.randint(1, 5))]
        body = "".join(steps).replace("{n}", str(chance.randint(1, 9)))
        return HEAD + chance.choice(["", *REJECTED_BY_SBATCH]) + chance.choice(["", "set -e\n"]) + body + LAUNCH

    def outcome(name):
        done = subprocess.run(["bash", name], env={"PATH": "bin:/usr/bin:/bin"}, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    texts = {f"job{number}.sh": script() for number in range(int(os.environ.get("RANKDOCTOR_TEST_CASES", "40")))}
    before = {directory.write(name, text.encode()): outcome(name) for name, text in texts.items()}
    assert {(status, errors) for status, _, errors in before.values()} == {(0, b"")}

    directory.lint(*texts, "--fix")

    assert any(directory.read(name) != text for name, text in texts.items())
    for name, text in texts.items():
        assert outcome(name) == before[name], text

"""One launch gets one placement and one verdict on shared GPUs, in a batch script and in a manifest."""

import json

import pytest

from rankdoctor.rules.gpu import too_few_gpus
from tests.support.linting import Directory, found

POD = """\
apiVersion: v1
kind: Pod
metadata: {{name: train}}
spec:
  containers:
  - name: train
    image: train
    command: {command}
    env: {env}
    resources: {{limits: {{nvidia.com/gpu: 4, cpu: 16}}}}
    volumeMounts: [{{name: shm, mountPath: /dev/shm}}]
  volumes: [{{name: shm, emptyDir: {{medium: Memory}}}}]
"""


def as_script(command, env):
    exports = "".join(f"export {name}={value}\n" for name, value in env.items())
    return "job.sh", f"#!/bin/bash\n#SBATCH -N1 -n1 -c16 --gres=gpu:4\n{exports}{command}\n"


def as_manifest(command, env):
    entries = [{"name": name, "value": value} for name, value in env.items()]
    return "job.yaml", POD.format(command=json.dumps(command.split()), env=json.dumps(entries))


def lint(path, form, arguments="", env=None):
    name, text = form(f"torchrun --nproc_per_node=8 train.py {arguments}", env or {})
    directory = Directory(path)
    return directory.lint(path / directory.write(name, text))


@pytest.mark.parametrize("form", [as_script, as_manifest])
@pytest.mark.parametrize(
    ("arguments", "env", "severities"),
    [
        ("", {}, ["warning"]),
        ("--backend=NCCL", {}, ["error"]),
        ("--backend=gloo", {"NCCL_DEBUG": "INFO"}, []),
        ("", {"NCCL_DEBUG": "INFO"}, ["error"]),
        ("", {"NCCL_DEBUG": "INFO", "GLOO_SOCKET_IFNAME": "eth0"}, ["warning"]),
        ("", {"NCCL_DEBUG": "INFO", "CUDA_MPS_PIPE_DIRECTORY": "/tmp/mps"}, []),
        ("--backend=nccl", {"CUDA_MPS_PIPE_DIRECTORY": "/tmp/mps"}, ["error"]),
        ("--backend=nccl", {"NCCL_MULTI_RANK_GPU_ENABLE": "1"}, []),
    ],
)
def test_shared_gpus_get_one_verdict(tmp_path, form, arguments, env, severities):
    report = lint(tmp_path, form, arguments, env)

    assert [severity for rule, severity, _ in found(report) if rule == "too-few-gpus"] == severities


@pytest.mark.parametrize("form", [as_script, as_manifest])
def test_a_placement_has_the_ranks_cpus_and_gpus_of_a_host(tmp_path, monkeypatch, form):
    placements = []
    monkeypatch.setattr(too_few_gpus, "_judge_placement", lambda context, placement: placements.append(placement))

    lint(tmp_path, form)

    assert {(each.ranks, each.cpus, each.gpus) for each in placements} == {(8, 16, 4)}

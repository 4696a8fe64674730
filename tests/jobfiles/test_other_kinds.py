"""Pod templates inside kinds that are not modelled, and SkyPilot tasks."""

import json
import textwrap

import pytest

CONTAINER = "{name: main, image: a, command: [torchrun, --nproc_per_node=COUNT, a.py], resources: RESOURCES, MOUNT}"
POD = f"{{containers: [{CONTAINER}], volumes: [{{name: shm, emptyDir: {{medium: Memory}}}}]}}"
HEAD = "apiVersion: example.org/v1\nmetadata: {name: a}\n"
KINDS = {
    "AppWrapper": f"{{components: [{{template: {{apiVersion: v1, kind: Pod, spec: {POD}}}}}]}}",
    "RayService": "{rayClusterConfig: {headGroupSpec: {template: {spec: POD}}}}".replace("POD", POD),
    "Workflow": f"{{templates: [{{name: fit, container: {CONTAINER}}}]}}",
    "Experiment": f"{{trials: [{{podTemplate: {{spec: {POD}}}}}]}}",
}
TASK = """\
num_nodes: 2
resources:
  accelerators: {accelerators}
envs:
  HF_TOKEN:
run: |
  MASTER_ADDR=$(echo "$SKYPILOT_NODE_IPS" | head -n1)
  torchrun --nnodes={nodes} --nproc_per_node={each} --node_rank={rank} --master_addr=$MASTER_ADDR a.py
"""
SOUND = {
    "accelerators": "H100:4",
    "nodes": "$SKYPILOT_NUM_NODES",
    "each": "$SKYPILOT_NUM_GPUS_PER_NODE",
    "rank": "${SKYPILOT_NODE_RANK}",
}


def rules(here, text):
    here.write("job.yaml", textwrap.dedent(text))
    report = json.loads(here.rankdoctor("lint", "--format", "json", "job.yaml").stdout)
    assert report["verdict"] != "incomplete"
    return [each["rule"] for each in report["findings"] if each["severity"] != "note"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_pod_is_found_in_any_kind(here, kind):
    text = f"{HEAD}kind: {kind}\nspec: {KINDS[kind]}\n".replace("RESOURCES", "{limits: {nvidia.com/gpu: 2}}")
    text = text.replace("MOUNT", "volumeMounts: [{name: shm, mountPath: /dev/shm}]")

    assert rules(here, text.replace("COUNT", "8")) == ["too-few-gpus"]
    assert rules(here, text.replace("COUNT", "2")) == []


def test_argo_s_parameters_and_container_sets_are_no_faults(here):
    script = "{image: a, command: [sh, -c], args: ['torchrun --nnodes {{inputs.parameters.n}} a.py']}"
    containers = "{volumeMounts: [{name: a, mountPath: /a}], containers: [{name: a, image: a}]}"
    templates = f"[{{name: a, container: {script}}}, {{name: b, containerSet: {containers}}}]"

    assert rules(here, f"{HEAD}kind: Workflow\nspec: {{templates: {templates}}}\n") == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"accelerators": "{A100: 8, H100: 4}", "each": "8"}, []),
        ({"accelerators": "[A100:4, H100:4]", "each": "8"}, ["too-few-gpus"]),
        ({"rank": "0"}, ["duplicate-rank"]),
        ({"nodes": "4"}, ["conflicting-counts"]),
    ],
)
def test_a_skypilot_task(here, change, expected):
    assert rules(here, TASK.format(**SOUND | change)) == expected


def test_trainer_takes_only_a_number_of_processes(here):
    job = HEAD + "kind: TrainJob\nspec: {runtimeRef: {name: a}, trainer: {image: a, numProcPerNode: %s}}\n"

    assert (rules(here, job % "auto"), rules(here, job % "2")) == (["invalid-field"], [])

"""Corners of the kubelet and the operators, with the values that their source gives."""

import pytest

from rankdoctor.model.launcher_env import UNKNOWN
from tests.jobfiles.test_kubernetes import POD, an, container, read, runtime, texts
from tests.support.linting import found

TORCHRUN = "command: [torchrun, --nnodes=2, --master_addr=a, --node_rank=$(%s), a.py]"
GPUS = "resources: {limits: {nvidia.com/gpu: 4}}"


def with_fields(text, fields):
    return text.replace("image: a", f"image: a, {fields}")


def indexed(name, replicas):
    return f"{{name: {name}, replicas: {replicas}, template: {{spec: {{parallelism: 2, template: POD}}}}}}"


def volcano(plugins, *tasks):
    listed = ", ".join(f"{{name: {name}, replicas: 1, template: POD}}" for name in tasks)
    return an("Job", f"{{plugins: {plugins}, tasks: [{listed}]}}")


def train_job(trainer):
    return an("TrainJob", f"{{runtimeRef: {{name: j}}, trainer: {trainer}}}") + "---\n"


SOUND = {
    "phases of a JobSet": with_fields(
        an("JobSet", f"{{replicatedJobs: [{indexed('fit', 1)}, {indexed('test', 2)}]}}"),
        TORCHRUN % "JOB_COMPLETION_INDEX",
    ),
    "fewer completions than parallelism": with_fields(
        an("Job", "{parallelism: 4, completions: 2, completionMode: Indexed, template: POD}"),
        TORCHRUN % "JOB_COMPLETION_INDEX",
    ),
    "a Volcano task with no rank": volcano("{pytorch: []}", "master", "worker", "board").replace(
        "image: a", f"image: a, {TORCHRUN % 'RANK'}", 2
    ),
    "a runtime's claim": train_job("{numNodes: 1}")
    + with_fields(runtime("{torch: {}}", "node"), "volumeMounts: [{name: data, mountPath: /data}]").replace(
        "{replicatedJobs:", "{volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}], replicatedJobs:"
    ),
    "GPUs by name, with no limit": POD
    + "    env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}, {name: NCCL_DEBUG, value: INFO}]\n"
    + "    command: [torchrun, --standalone, --nproc_per_node=8, a.py]\n",
    "the device plugin's variable": POD
    + "    args: [--gpus=$(NVIDIA_VISIBLE_DEVICES)]\n    resources: {limits: {nvidia.com/mig-1g.5gb: 1}}\n",
    "Ray's own volume": with_fields(
        an("RayCluster", "{headGroupSpec: {template: POD}}"), "volumeMounts: [{name: gcs-storage, mountPath: /a}]"
    ),
}


def test_sound_jobs_raise_nothing(directory):
    names = [directory.write(f"{name}.yaml", text) for name, text in SOUND.items()]

    report = directory.lint(*names)

    assert [(each["location"]["path"], each["title"]) for each in report["findings"]] == []
    assert len(report["files"]) == len(SOUND)


@pytest.mark.parametrize(("value", "gpus"), [("all", None), ("0,1", None), ("void", 0), ("''", 0)])
def test_a_container_may_name_its_gpus(value, gpus):
    assert container(f"env:\n- name: NVIDIA_VISIBLE_DEVICES\n  value: {value}").gpus == gpus


def test_a_part_of_a_volume_is_a_file_or_a_directory_and_may_be_named_by_variables(directory):
    mounts = "[{name: v, mountPath: /a, subPath: in}, {name: v, mountPath: /b, subPathExpr: $(PART)/c}]"
    items = "[{key: c, path: in/c}, {key: d, path: in/d}, {key: c, path: inner}]"
    pod = f"{POD}    volumeMounts: {mounts}\n    env: [{{name: PART, value: in}}]\n"
    pod += f"  volumes: [{{name: v, configMap: {{name: m, items: {items}}}}}]\n"
    files = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: m}\ndata: {c: text}\nbinaryData: {d: AA==}"

    assert texts(read(pod, files)[0].roles[0]) == {"/a/c": "text", "/a/d": UNKNOWN, "/b": "text"}
    report = directory.lint(directory.write("pod.yaml", pod.replace("name: PART", "name: OTHER")))
    assert found(report) == [("unexpanded-reference", "warning", "PART")]


def test_an_entrypoint_of_one_empty_word_is_none(directory):
    directory.write("Dockerfile", 'FROM ubuntu\nENTRYPOINT [""]\n')
    name = directory.write("pod.yaml", POD + "    args: [torchrun, --master_port=123456, a.py]\n")

    assert [rule for rule, *_ in found(directory.lint(name))] == ["invalid-port"]


def test_a_job_s_own_index_stays():
    job = an("Job", "{completionMode: Indexed, template: POD}")
    fields = "env: [{name: JOB_COMPLETION_INDEX, value: '7'}], args: [$(JOB_COMPLETION_INDEX)]"

    assert read(with_fields(job, fields))[0].roles[0].args == ["7"]


def test_an_mpijob_v1_replaces_a_worker_s_args_and_enters_the_main_container():
    specs = "mpiReplicaSpecs: {Worker: {template: {spec: {containers: [{name: a, args: [b]}, {name: c}]}}}}"
    first, main = read(an("MPIJob", f"{{{specs}}}"), an("MPIJob", f"{{mainContainer: c, {specs}}}"))

    assert (first.workers.command, first.workers.args) == (["sleep", "365d"], None)
    assert (main.workers.node["name"].value, main.workers.command) == ("c", None)


def test_a_trainjob_s_resources_are_merged_into_the_trainer_s():
    torch = with_fields(runtime("{torch: {}}", "node"), GPUS)
    assert read(train_job("{resourcesPerNode: {limits: {cpu: 4}}}") + torch)[0].roles[0].gpus == 4

    job = train_job("{numNodes: 2, resourcesPerNode: {limits: {nvidia.com/gpu: 4}}}")
    launcher, node = read(job + runtime("{mpi: {}}", "launcher", "node"))[0].roles
    assert (launcher.gpus, node.gpus, node.replicas) == (4, 0, 2)
    assert texts(launcher) == {"/etc/mpi/hostfile": "j-node-0-0.j slots=4\nj-node-0-1.j slots=4\n"}


def test_a_leaderworkerset_keeps_the_first_of_two_entries(directory):
    entries = "env: [{name: A, value: one}, {name: A, value: two}], args: [$(A)]"
    text = with_fields(an("LeaderWorkerSet", "{leaderWorkerTemplate: {workerTemplate: POD}}"), entries)

    (finding,) = directory.lint(directory.write("job.yaml", text))["findings"]

    assert read(text)[0].roles[0].args == ["one"]
    assert "only the first" in finding["title"] and "two" in finding["fixes"][0]["edits"][0]["old"]


def test_volcano_s_flags_and_defaults():
    (job,) = read(volcano("{pytorch: [--port, '1', -port=2, --master, head]}", "head", "worker", "board"))
    told = [tuple(map(role.injected.get, ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"))) for role in job.roles]
    assert told == [("j-head-0.j", "2", "2", rank) for rank in ("0", "1", None)]

    assert "MASTER_ADDR" not in read(volcano("{pytorch: []}", "worker"))[0].roles[0].injected
    (unnamed,) = read(an("Job", "{tasks: [{template: POD}, {template: POD}]}"))
    assert [(role.name, role.replicas) for role in unnamed.roles] == [("`default0`", 0), ("`default1`", 0)]


def test_kuberay_leaves_a_command_that_starts_ray():
    cluster = an("RayCluster", "{headGroupSpec: {rayStartParams: {plasma-directory: /a}, template: POD}}")
    (head,) = read(with_fields(cluster, "command: [bash, -lc, --], args: [export A=1; ray start]"))[0].roles
    assert (head.command, head.args, head.mounts) == (["bash", "-lc", "--"], ["export A=1; ray start"], [])


@pytest.mark.parametrize(("more", "expected"), [("", ["missing-program"]), ("runtimeEnvYAML: 'pip: [a]',", [])])
def test_a_rayjob_s_runtime_environment_may_bring_its_program(directory, image, more, expected):
    job = an("RayJob", f"{{entrypoint: /opt/fit, {more} rayClusterSpec: {{headGroupSpec: {{template: POD}}}}}}")

    report = directory.lint(directory.write("job.yaml", job), "--image", image.layout, "--platform", "linux/amd64")

    assert [rule for rule, *_ in found(report)] == expected

"""The rules about manifests, through `rankdoctor lint`: where each fires, what its edit makes, and a near miss."""

import json
import random
import subprocess

import pytest
import yaml

from tests.jobfiles.test_kubernetes import an, runtime
from tests.support import require
from tests.support.linting import found

POD = """\
          containers:
          - name: pytorch
            image: team/train
            resources:
              limits: {nvidia.com/gpu: 4}
            volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            env:
            - name: EPOCHS
              value: "3"
            #ENV
            #COMMAND
          volumes:
          - name: shm
            emptyDir: {medium: Memory}
"""
TORCH = """\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: train}
spec:
  nprocPerNode: "4"
  elasticPolicy: {rdzvBackend: c10d}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
""" + POD.replace("#COMMAND", "command: [torchrun, train.py]")
MPI = """\
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: train}
spec:
  slotsPerWorker: 4
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
          - name: launcher
            image: team/train
            #OWN
            command:
            - mpirun
            - --allow-run-as-root
            - -np
            - "8"
            - all_reduce_perf
    Worker:
      replicas: 2
      template:
        spec:
""" + POD.replace('            - name: EPOCHS\n              value: "3"\n', "")
RUN, NP = "[torchrun, train.py]", '- "8"'
SHM = "            volumeMounts:\n            - {name: shm, mountPath: /dev/shm}\n"
COMMAND = MPI[MPI.index("command:") : MPI.index("    Worker:")]
VOLUMES = POD[POD.index("          volumes:") :]


def env(*entries):
    return {"#ENV": "\n            ".join(f"- {{name: {name}, value: {value}}}" for name, value in entries)}


def flags(*words):
    return {NP: "\n            - ".join([NP, *words])}


def launcher(words):
    return {COMMAND: f"command: [{words}, --hostfile, /etc/mpi/hostfile, a.py]\n"}


def changed(text, changes):
    for old, new in changes.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def edited(text, fix):
    lines = text.splitlines(keepends=True)
    for edit in sorted(fix["edits"], key=lambda each: (each["line"], each["column"]), reverse=True):
        at = len("".join(lines[: edit["line"] - 1])) + edit["column"] - 1
        text = text[:at] + edit["new"] + text[at + len(edit["old"]) :]
    return text


ON_HOST = {"          volumes:": "          hostNetwork: true\n          volumes:"}
DEBUG = {"#OWN": "env: [{name: NCCL_DEBUG, value: INFO}]"}
# The rule, its severity, the job and its changes, the text of the line at fault, and what the first edit leaves.
FAULTS = [
    ("unquoted-value", "error", TORCH, {'"3"': "1e-4"}, "1e-4", 'value: "1e-4"'),
    ("unquoted-value", "error", TORCH, {RUN: "[torchrun, train.py, --amp, off]"}, "off", '--amp, "off"]'),
    ("unquoted-value", "error", TORCH, {'"4"': "4"}, "nprocPerNode", '"4"'),
    ("unquoted-value", "error", MPI, {"_perf": "_perf\n            - a: b"}, "a: b", '- "a: b"'),
    ("unexpanded-reference", "warning", TORCH, {RUN: "[torchrun, train.py, $EPOCHS]"}, "$EPOCHS", "$(EPOCHS)]"),
    ("unexpanded-reference", "error", TORCH, {RUN: "[torchrun, --nnodes=$PET_NNODES, a.py]"}, "--nn", "$(PET_NNODES)"),
    ("unexpanded-reference", "warning", TORCH, env(("A", "/$(B)"), ("B", "b")), "$(B)", "b}\n            - {name: A"),
    ("unexpanded-reference", "warning", TORCH, env(("A", "/$EPOCHS")), "/$", "/$(EPOCHS)"),
    ("unexpanded-reference", "warning", TORCH, env(("A", "$(PET_NNODES)")), "PET_", None),
    ("unexpanded-reference", "warning", TORCH, {RUN: '[sh, -c, "torchrun a.py $(HOSTNAME)"]'}, "HOST", "${HOSTNAME}"),
    ("halved-dollars", "warning", TORCH, {RUN: '[sh, -c, "torchrun a.py /tmp/$$.log"]'}, "$$", "/$$$$.log"),
    ("unsplit-command", "error", TORCH, {RUN: "[torchrun train.py]"}, "torchrun", '["torchrun", "train.py"]'),
    ("unsplit-command", "error", TORCH, {RUN: "[cd /a && torchrun a.py]"}, "torchrun", '"-c", "cd /a && '),
    ("unsplit-command", "error", TORCH, {RUN: "[bash, cd /a; torchrun a.py]"}, "torchrun", '[bash, "-c", "cd'),
    ("unsplit-command", "error", TORCH, {RUN: "[torchrun, --nnodes 2, a.py]"}, "torchrun", '"--nnodes", "2"'),
    ("unsplit-command", "error", TORCH, {RUN: "[torchrun, a.py --fast]"}, "torchrun", '"a.py", "--fast"'),
    ("unsplit-command", "warning", TORCH, {RUN: "[torchrun, a.py, --lr 1]"}, "torchrun", '"--lr", "1"'),
    ("unsplit-command", "error", MPI, flags("--bind-to none"), "--bind", '- "--bind-to"\n            - "none"'),
    ("unsplit-command", "error", MPI, {"- --allow": " - --allow"}, "mpirun", None),
    ("split-shell-text", "error", TORCH, {RUN: "[bash, -c, torchrun, a.py]"}, "bash", '-c, "torchrun a.py"]'),
    ("split-shell-text", "warning", TORCH, {RUN: "[sh, -c, cd /a, torchrun a.py]"}, "-c", "cd /a && torchrun"),
    ("duplicate-key", "warning", TORCH, {"#ENV": "  name: B\n              value: b"}, "name: B", "- name: B"),
    ("duplicate-key", "note", TORCH, {"#ENV": "image: team/train  # again"}, "again", '"3"\n            command'),
    ("overridden-variable", "warning", TORCH, env(("EPOCHS", "x")), "- name: EPOCHS", "env:\n            - {name"),
    ("overridden-variable", "note", TORCH, env(("PET_NNODES", "'9'")), "PET_", '"3"\n            command'),
    ("missing-script", "error", TORCH, {RUN: "[torchrun, python, train.py]"}, "python", RUN),
    ("missing-volume", "error", TORCH, {"- name: shm": "- name: dshm"}, "mountPath", '{name: "dshm"'),
    ("misnamed-container", "error", TORCH, {"name: pytorch": "name: main"}, "main", "name: pytorch"),
    ("conflicting-counts", "error", TORCH, {RUN: "[torchrun, --nnodes=4, a.py]"}, "--nnodes", "--nnodes=2"),
    ("conflicting-counts", "warning", TORCH, {RUN: "[torchrun, --nnodes=1, a.py]"}, "--nnodes", "--nnodes=2"),
    ("too-few-gpus", "warning", TORCH, {'"4"': '"8"'}, "nprocPerNode", 'nprocPerNode: "4"'),
    ("too-few-gpus", "warning", TORCH, {RUN: '[sh, -c, "torchrun --nproc-per-node 8 a.py"]'}, "sh,", "node 4 a"),
    ("too-few-gpus", "error", MPI, {"Worker: 4": "Worker: 8"}, "slotsPerWorker", "slotsPerWorker: 4"),
    ("too-few-slots", "error", MPI, {NP: '- "16"'}, '"16"', NP),
    ("too-few-slots", "error", MPI, {"Worker: 4": "Worker: 1"}, NP, "slotsPerWorker: 4"),
    ("unused-gpus", "warning", MPI, {NP: '- "4"'}, '"4"', NP),
    ("unused-gpus", "note", TORCH, {'"4"': '"1"'}, "nprocPerNode", 'nprocPerNode: "4"'),
    ("scarce-shared-memory", "warning", TORCH, {SHM: "", VOLUMES: ""}, "gpu", "  emptyDir:\n              medium: M"),
    ("scarce-shared-memory", "warning", TORCH, {"/dev/shm": "/data"}, "gpu", "- name: dev-shm"),
    ("scarce-shared-memory", "warning", TORCH, {"{medium: Memory}": "{}"}, "emptyDir", '"Memory"'),
    ("scarce-shared-memory", "warning", TORCH, {"Memory}": "Memory, sizeLimit: 64Mi}"}, "64Mi", None),
    ("unmatched-interface", "error", TORCH, env(("NCCL_SOCKET_IFNAME", "'^lo,eth'")), "IFNAME", "'eth0'"),
    ("unmatched-interface", "warning", MPI, flags("-x", "NCCL_SOCKET_IFNAME=ens5"), "IFNAME", "IFNAME=eth0"),
    ("unmatched-interface", "warning", TORCH, {**env(("NCCL_SOCKET_IFNAME", "lo")), **ON_HOST}, "IFNAME", None),
    ("conflicting-counts", "error", TORCH, {RUN: "[torchrun, --standalone, a.py]"}, "--standalone", None),
    ("too-few-gpus", "warning", MPI, {"Worker: 4": "Worker: 8", **launcher("deepspeed")}, "slotsPer", "Worker: 4"),
    ("too-few-gpus", "warning", MPI, {"Worker: 4": "Worker: 8", **launcher("horovodrun, -np, '16'")}, "slotsPer", None),
    ("missing-sshd", "error", MPI, {"#COMMAND": "command: [sleep, infinity]"}, "sleep", None),
    ("missing-sshd", "warning", MPI, {"#COMMAND": "command: [python, a.py]"}, "a.py", None),
    ("invalid-field", "error", TORCH, {RUN: "torchrun train.py"}, "torchrun", None),
    ("invalid-field", "error", TORCH, {"replicas: 2": 'replicas: "2"'}, "replicas", "replicas: 2"),
    ("invalid-field", "error", TORCH, {"Memory": "memory"}, "medium", "medium: Memory"),
    ("scarce-shared-memory", "warning", TORCH, {"Memory": "''"}, "medium", None),
    ("invalid-field", "error", TORCH, {"limits": "requests"}, "requests", None),
    ("invalid-field", "warning", TORCH, {"  env:": "  envs:"}, "envs", "  env:"),
    ("invalid-field", "warning", TORCH, {"#ENV": "hostNetwork: true"}, "hostNetwork", None),
    ("dropped-setting", "warning", MPI, DEBUG, "NCCL_DEBUG", '"-x"\n            - "NCCL_DEBUG"\n'),
    ("dropped-setting", "warning", MPI, env(("FI_PROVIDER", "efa")), "FI_", '- "FI_PROVIDER=efa"'),
]
HEALTHY = [
    (TORCH, {}),
    (MPI, {}),
    (MPI, {**DEBUG, "all_reduce_perf": "hostname"}),
    (MPI, {COMMAND: "command: [bash, -lc, 'mpirun --allow-run-as-root -np 8 -x PATH ./a']\n"}),
    (TORCH, {RUN: "[torchrun, --nnodes=$NODES, train.py, $DATA]"}),
    (TORCH, {RUN: "[torchrun, train.py, $EPOCHS]", "replicas: 2": "replicas: $N"}),
    (TORCH, {RUN: '[torchrun, "--nnodes=1:4", train.py, $(EPOCHS), --prompt, "-a b"]'}),
    (TORCH, {RUN: '[sh, -c, "torchrun a.py $EPOCHS $(nproc) $$(date) $${A} $$$$"]'}),
    (TORCH, {RUN: """[sh, -c, 'exec "$@"', --, torchrun, a.py]"""}),
    (TORCH, {RUN: '[python, -c, "import os; print($EPOCHS)"]'}),
    (TORCH, {RUN: "[/opt/my app/run]"}),
    (TORCH, env(("EPOCHS", "$(EPOCHS)0"), ("TOKEN", "$TOKEN"), ("AT", "12:30"))),
    (TORCH, {SHM: "", VOLUMES: "          hostIPC: true\n"}),
    (TORCH, {VOLUMES: "", "            image: team/train\n": ""}),
    (TORCH, env(("NCCL_SOCKET_IFNAME", "'^lo,veth'"))),
    (TORCH, {**env(("NCCL_SOCKET_IFNAME", "ens5")), **ON_HOST}),
    (TORCH, {"limits: {nvidia.com/gpu: 4}": "{limits: {nvidia.com/gpu: $N}, requests: {nvidia.com/gpu: 4}}"}),
    (TORCH, {'"4"': '"8"', **env(("NVIDIA_VISIBLE_DEVICES", "all"))}),
    (TORCH, {RUN: "$COMMAND", "#ENV": "resizePolicy: []"}),
    (MPI, {"#COMMAND": "command: [sleep, infinity]", "v2beta1": "v1"}),
    (MPI, {"#COMMAND": "command: [sh, -c, 'service ssh start; sleep infinity']"}),
    (MPI, {"- -np": "- -H\n            - $HOSTS\n            - -np"}),
    (TORCH, {'"4"': '"8"', "#ENV": "securityContext: {privileged: true}"}),
    (MPI, {**DEBUG, **flags("-x", "NCCL_DEBUG", "--mca", "plm_rsh_args", "-p 2222")}),
    (MPI, {**DEBUG, "slotsPerWorker: 4": "slotsPerWorker: 4\n  mpiImplementation: MPICH", "- --allow-run-as-root": ""}),
    (MPI, {**env(("NCCL_DEBUG", "INFO")), "v2beta1": "v1"}),
    (MPI, {**env(("NCCL_DEBUG", "INFO")), "#COMMAND": 'command: [sh, -c, "env >> /etc/environment; sshd -De"]'}),
    (MPI, {"Worker: 4": "Worker: 8", **flags("-N", '"4"')}),
    (MPI, {"Worker: 4": "Worker: 1", **flags("--oversubscribe")}),
    (MPI, {NP: '- "64"', "replicas: 2": "replicas: ${N}"}),
]


@pytest.mark.parametrize(
    ("rule", "severity", "job", "changes", "at", "after"), FAULTS, ids=[each[0] for each in FAULTS]
)
def test_a_fault_is_found_at_its_line_and_its_edit_cures_it(directory, rule, severity, job, changes, at, after):
    text = changed(job, changes)

    report = directory.lint(directory.write("job.yaml", text), status=int(severity == "error"))

    assert [each[:2] for each in found(report)] == [(rule, severity)]
    finding = report["findings"][0]
    assert at in text.splitlines()[finding["location"]["line"] - 1]
    fix = finding["fixes"][0]
    assert fix["proof"] == ("proven" if after and all(each["safe"] for each in fix["edits"]) else "untested")
    if after:
        assert after in (cured := edited(text, fix))
        assert yaml.safe_load(cured) and found(directory.lint(directory.write("job.yaml", cured))) == []


@pytest.mark.parametrize(("job", "changes"), HEALTHY, ids=range(len(HEALTHY)))
def test_a_near_miss_is_quiet(directory, job, changes):
    assert found(directory.lint(directory.write("job.yaml", changed(job, changes)), status=0)) == []


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff# für\r\n" + text.replace("\n", "\r\n"),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    ],
    ids=["windows", "json"],
)
def test_safe_edits_keep_the_rest_of_the_file(directory, saved):
    broken = changed(TORCH, {'"3"': "3", "name: pytorch": "name: main", RUN: "[torchrun, --nnodes=$PET_NNODES, a.py]"})
    directory.lint("--fix", directory.write("job", saved(broken).encode()), status=0)
    assert directory.read("job") == saved(changed(TORCH, {RUN: "[torchrun, --nnodes=$(PET_NNODES), a.py]"}))


def test_a_runtime_is_mended_in_its_own_file_and_a_trainjob_may_not_set_its_variables(directory):
    trainer = "{numNodes: 2, env: [{name: PET_NNODES, value: '2'}]}"
    directory.write("job.yaml", an("TrainJob", f"{{runtimeRef: {{name: j}}, trainer: {trainer}}}"))
    directory.write("runtime.yaml", runtime("{torch: {}}", "node").replace("image: a", "image: a, args: [1]"))
    assert (
        found(directory.lint("--fix", "runtime.yaml", "job.yaml")).count(("overridden-variable", "error", "PET_NNODES"))
        == 1
    )
    assert 'args: ["1"]' in directory.read("runtime.yaml")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--nnodes=4, --node_rank=$(JOB_COMPLETION_INDEX), --master_addr=j-0.j", ["conflicting-counts"]),
        ("--nnodes=2, --node_rank=$(JOB_COMPLETION_INDEX), --master_addr=j-0.j", []),
        ("--nnodes=4, --rdzv_backend=c10d, --rdzv_endpoint=j-0.j", ["conflicting-counts"]),
        ("--nnodes=4, --rdzv_backend=c10d, --rdzv_endpoint=store", []),
        ("--nnodes=1", []),
    ],
)
def test_the_pods_of_an_indexed_job_are_nodes_or_a_sweep(directory, options, expected):
    job = an("Job", "{parallelism: 2, completionMode: Indexed, template: POD}")
    directory.write("job.yaml", job.replace("image: a", f"image: a, command: [torchrun, {options}, a.py]"))
    assert [rule for rule, *_ in found(directory.lint("job.yaml"))] == expected


@pytest.mark.parametrize(
    ("mode", "rank", "expected"),
    [("NonIndexed", "$JOB_COMPLETION_INDEX", ["unset-variable"]), ("Indexed", "$((JOB_COMPLETION_INDEX + 1))", [])],
)
def test_a_job_that_is_a_part_of_a_launch(directory, mode, rank, expected):
    job = an("Job", f"{{parallelism: 2, completionMode: {mode}, template: POD}}")
    command = f"command: [bash, -c, 'torchrun --nnodes=3 --node_rank={rank} --master_addr=first a.py']"
    directory.write("job.yaml", job.replace("image: a", f"image: a, {command}"))
    assert [rule for rule, *_ in found(directory.lint("job.yaml"))] == expected


def test_a_script_that_the_dockerfile_or_the_configmap_does_not_bring(directory):
    directory.write("Dockerfile", "FROM ubuntu\nWORKDIR /app\nCOPY src .\n")
    directory.write("src/train.py", "")
    mounted = {
        "Path: /dev/shm}": "Path: /dev/shm}\n            - {name: code, mountPath: /code}",
        "          volumes:": "          volumes:\n          - {name: code, configMap: {name: code}}",
    }
    code = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: code}, data: {fit.py: pass}}\n"

    def missing(script):
        text = changed(TORCH, {"train.py": script, **mounted}) + code
        return [subject for rule, _, subject in found(directory.lint(directory.write("job.yaml", text)))]

    assert [missing(each) for each in ("train.py", "/code/fit.py", "/usr/share/trian.py")] == [[], [], []]
    assert [missing(each) for each in ("trian.py", "/code/main.py")] == [["trian.py"], ["main.py"]]


def test_other_kinds_and_the_volumes_that_their_operators_add(directory):
    directory.write("tf.yaml", changed(TORCH, {"PyTorchJob": "TFJob", "pytorchRep": "tfRep", '"3"': "3"}))
    ray = an("RayCluster", "{headGroupSpec: {template: POD}}")
    directory.write("ray.yaml", ray.replace("image: a", "image: a, volumeMounts: [{name: ray-token, mountPath: /t}]"))
    report = directory.lint(".")
    assert (len(report["files"]), found(report)) == (2, [("unquoted-value", "error", "EPOCHS")])


@pytest.mark.parametrize(("command", "severity"), [("/opt/hold-reservation", "note"), ("vllm", "warning")])
def test_a_plain_pod_needs_shared_memory_by_what_it_runs(directory, command, severity):
    container = f"image: a, command: [{command}], resources: {{limits: {{nvidia.com/gpu: 4}}}}"
    directory.write("job.yaml", an("Job", "{template: POD}").replace("image: a", container))
    assert found(directory.lint("job.yaml")) == [("scarce-shared-memory", severity, "/dev/shm")]


def test_the_image_s_settings_stop_at_sshd_unless_it_saves_them(directory):
    recipe = "FROM ubuntu\nENV NCCL_PROTO=simple NCCL_VERSION=2 NCCL_TESTS_COMMITISH=v2\n"
    directory.write("Dockerfile", recipe)
    assert found(directory.lint(directory.write("job.yaml", MPI))) == [("dropped-setting", "note", "NCCL_PROTO")]
    directory.write("Dockerfile", recipe + "RUN echo NCCL_PROTO=simple >> /etc/nccl.conf\n")
    assert found(directory.lint("job.yaml")) == []


@pytest.mark.parametrize("options", ["-np 3", "-N 3", "-np 2 -N 1", "-np 2 -N 3", "-np 3 --map-by slot:OVERSUBSCRIBE"])
def test_slots_are_counted_as_open_mpi_counts_them(directory, options):
    require.programs("mpirun.openmpi")
    words = ["--allow-run-as-root", "--bind-to", "none", *options.split(), "true"]
    real = subprocess.run(
        ["mpirun.openmpi", "--hostfile", directory.write("hosts", "localhost slots=2\n"), *words], capture_output=True
    )
    command = MPI[MPI.index("- --allow") : MPI.index("    Worker:")]
    own = "\n            ".join(f'- "{word}"' for word in words) + "\n"
    text = changed(MPI, {command: own, "Worker: 4": "Worker: 2", "replicas: 2": "replicas: 1"})
    report = directory.lint(directory.write("job.yaml", text))
    assert [rule for rule, *_ in found(report)] == ["too-few-slots"] * (real.returncode != 0)


def test_a_value_of_any_shape_in_any_place_is_survived(directory):
    chance = random.Random(4)

    def places(tree):
        for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
            yield tree, key
            yield from places(tree[key])

    for number in range(60):
        tree = yaml.safe_load(changed(*chance.choice(FAULTS)[2:4]))
        holder, key = chance.choice(list(places(tree["spec"])))
        holder[key] = chance.choice([None, "", " ", 0, -1, 10**12, "$A", [], {}, [None], [[1]], {"name": {"a": 1}}])
        directory.write(f"{number}.yaml", yaml.dump(tree))
    assert len(directory.lint(".", status=1)["files"]) > 40

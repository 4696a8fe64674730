"""The reader of manifests: YAML with places, `$(VAR)`, and what each operator adds."""

import json
import random
from textwrap import dedent

import pytest
import yaml

from rankdoctor.jobfiles import kubernetes
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.source import Source, Unreadable
from rankdoctor.text.traced import location, verbatim

POD = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - image: a\n"
TEMPLATE = "{spec: {containers: [{name: node, image: a}]}}"


def read(*texts, **named):
    files = {**{f"{at}.yaml": text for at, text in enumerate(texts)}, **named}
    sources = [Source(path.replace("__", "/"), dedent(text)) for path, text in files.items()]
    assert all(map(kubernetes.claims, sources))
    return kubernetes.manifests([document for source in sources for document in kubernetes.documents(source)])


def container(text):
    return read(POD + "".join(f"    {line}\n" for line in dedent(text).splitlines()))[0].roles[0]


def an(kind, spec, version="v1"):
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: j}}\nspec: {spec.replace('POD', TEMPLATE)}\n"


def root(text):
    return kubernetes.documents(Source("a.yaml", text))[0].root


def texts(role):
    return {path: text for mount in role.mounts for path, text in mount.texts.items()}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("style", [None, "'", '"', "|", ">"])
def test_every_word_of_a_scalar_is_traced_to_its_characters(style, newline):
    chance = random.Random(4)
    gaps = [" ", "  ", "\n", "\n\n", "\n  ", " ' ", ' " ', " \\ ", "\t", " é😀 ", " # ", ": "]
    for _ in range(40):
        words = [f"w{at}x" for at in range(12)]
        value = "".join(word + chance.choice(gaps) for word in words)
        saved = yaml.dump({"é": 1, "k": [value]}, default_style=style, width=30, allow_unicode=True, sort_keys=False)
        (item,) = root(saved.replace("\n", newline))["k"]
        assert item.text == value
        for word in words:
            assert verbatim(item.text[value.index(word) :][: len(word)]).text == word


def test_types_merges_and_repeated_keys_are_as_kubectl_has_them():
    # What `kubectl label --local -o json` 1.32 prints for each.
    expected = {
        "boolean": "y n Yes OFF true",
        "number": "1e3 1_0 0x1F 0o7 010 09 +1 -1 .5 5. 0b1 -0x1 1e100 1.0e-4",
        "string": "oFF 12:30 2020-01-01 1.2.3 1e 1e999 16G _1 0x1p3 + . '5'",
        "null": "~ null",
    }
    for kind, values in expected.items():
        assert {value: root(f"k: {value}")["k"].type for value in values.split()} == dict.fromkeys(values.split(), kind)
    assert root("k: !!str 5")["k"].type == "string"
    merged = root("b: &b {x: 1, w: 1}\nm: {x: 2, <<: *b, w: 3, k: 1, k: 2}")["m"]
    assert {name: each.value for name, each in merged.fields.items()} == {"x": "1", "w": "3", "k": "2"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("$(A)-$(E)-$(LATER)", "1--2"),
        ("$$(A) $$ a$", "$(A) $ a$"),
        ("$(NONE) $(uname -m) $(A", "$(NONE) $(uname -m) $(A"),
        ("$(A$(A))", "$(A$(A))"),
        ("$(B)", "1$(LATER)"),
        ("$(SECRET) $(DB_SERVICE_HOST)", f"{UNKNOWN} {UNKNOWN}"),
        ("$X/${Y:-1}/{{ z }}/$HOME", f"{UNKNOWN}/{UNKNOWN}/{UNKNOWN}/$HOME"),
    ],
)
def test_expansion(written, expected):
    role = container(f"""
        args: ["{written}"]
        env:
        - {{name: A, value: "1"}}
        - {{name: E}}
        - {{name: B, value: $(A)$(LATER)}}
        - {{name: LATER, value: "2"}}
        - {{name: SECRET, valueFrom: {{secretKeyRef: {{name: a, key: b}}}}}}
        command: [echo]
    """)
    assert role.args == [expected]


def test_placeholders_are_unknown_but_not_in_shell_text_or_a_path_that_extends_itself():
    role = container("""
        command: [env, A=${A}, bash, -o, pipefail, -ec, "echo $A $(TOKEN) $$B"]
        env:
        - {name: TOKEN, value: "${TOKEN}"}
        - {name: CPATH, value: "/a:$CPATH"}
        - {name: PATH, value: $PATH}
    """)
    assert [each.value for each in role.settings] == [UNKNOWN, "/a:$CPATH", "$PATH"]
    assert (role.command[1], role.command[-1]) == (f"A={UNKNOWN}", f"echo $A {UNKNOWN} $B")


ENV = """\
    env:  # für alle
    - name: A  # first
      value: |
        1

    # about B
    -
      value: "2"
      name: B
    - {name: C, value: "3"}"""


@pytest.mark.parametrize(
    "saved",
    [
        POD + ENV,
        "\ufeff" + (POD + ENV + "\n    args: [a]\n").replace("\n", "\r\n"),
        json.dumps({**yaml.safe_load(POD + ENV), "note": "😀"}, indent="\t"),
        yaml.dump(yaml.safe_load(POD + ENV), default_flow_style=True),
    ],
)
def test_an_entry_can_be_taken_out(saved):
    source = Source("a", saved)
    assert kubernetes.claims(source)
    settings = kubernetes.manifests(kubernetes.documents(source))[0].roles[0].settings
    assert [each[:2] for each in settings] == [("A", "1\n"), ("B", "2"), ("C", "3")]
    for gone in settings:
        text = source.text[: gone.entry.start] + source.text[gone.entry.end :]
        left = (json.loads if '"note"' in text else yaml.safe_load)(text)["spec"]["containers"][0]["env"]
        assert [(each["name"], each["value"]) for each in left] == [e[:2] for e in settings if e is not gone]
        assert text.count("# about B") == saved.count("# about B")


def test_what_an_alias_shares_is_read_in_both_places_and_not_removed():
    (pod,) = read(POD + "    env: &e\n    - {name: A, value: b}\n  - {<<: {image: c}, env: *e}\n")
    assert [(role.image, role.settings) for role in pod.roles] == [(image, [("A", "b", None)]) for image in "ac"]


MPI = """{slotsPerWorker: 4, %s mpiReplicaSpecs: {Launcher: {template: POD}, Worker: {replicas: %s, template: POD}}}"""


@pytest.mark.parametrize(
    ("version", "more", "hostfile", "variable", "command"),
    [
        ("v2beta1", "", "j-worker-0.j slots=4\nj-worker-1.j slots=4\n", "OMPI_MCA_orte_default_hostfile", "sshd"),
        ("v2beta1", "mpiImplementation: Intel,", "j-worker-0.j:4\nj-worker-1.j:4\n", "I_MPI_HYDRA_HOST_FILE", "sshd"),
        (
            "v2beta1",
            "mpiImplementation: MPICH, runLauncherAsWorker: true,",
            "j-launcher.j:4\nj-worker-0.j:4\nj-worker-1.j:4\n",
            "HYDRA_HOST_FILE",
            "sshd",
        ),
        ("v1", "", "j-worker-0 slots=4\nj-worker-1 slots=4\n", "OMPI_MCA_orte_default_hostfile", "sleep"),
    ],
)
def test_an_mpijob(version, more, hostfile, variable, command):
    (job,) = read(an("MPIJob", MPI % (more, 2), f"kubeflow.org/{version}"))
    launcher, worker = job.roles
    assert texts(launcher) == {launcher.injected[variable]: hostfile}
    assert job.workers is worker and worker.command[0].endswith(command)
    assert job.reached_by == ("sshd" if command == "sshd" else "exec")
    assert not texts(read(an("MPIJob", MPI % (more, "$N"), f"kubeflow.org/{version}"))[0].roles[0])


def test_a_pytorchjob():
    workers = "Worker: {replicas: 3, template: POD}"
    fixed, elastic = read(
        an("PyTorchJob", f"{{nprocPerNode: '8', pytorchReplicaSpecs: {{Master: {{template: POD}}, {workers}}}}}"),
        an("PyTorchJob", f"{{elasticPolicy: {{minReplicas: 2, maxReplicas: 4}}, pytorchReplicaSpecs: {{{workers}}}}}"),
    )
    wanted = {"WORLD_SIZE": "32", "RANK": "1", "PET_NNODES": "4", "MASTER_ADDR": "j-master-0", "MASTER_PORT": "23456"}
    assert wanted.items() <= fixed.roles[1].injected.items()
    wanted = {"PET_NNODES": "2:4", "PET_RDZV_ENDPOINT": "j-worker-0:23456", "PET_NPROC_PER_NODE": "auto"}
    assert wanted.items() <= elastic.roles[0].injected.items()
    assert "RANK" not in elastic.roles[0].injected and elastic.roles[0].convention is None


def runtime(policy, *names):
    label = "{labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}"
    jobs = [f"{{name: {name}, template: {{metadata: {label if name == names[0] else '{}'}, " for name in names]
    jobs = ", ".join(each + "spec: {template: POD}}}" for each in jobs)
    return an("ClusterTrainingRuntime", f"{{mlPolicy: {policy}, template: {{spec: {{replicatedJobs: [{jobs}]}}}}}}")


def test_a_trainjob_takes_the_nearest_runtime_or_says_that_it_has_none():
    trainer = "{numNodes: 3, image: b, command: [run, $(PET_NNODES)], resourcesPerNode: {limits: {nvidia.com/gpu: 4}}}"
    job = an("TrainJob", f"{{runtimeRef: {{name: j}}, trainer: {trainer}}}")
    torch, mpi = runtime("{torch: {}}", "node"), runtime("{mpi: {runLauncherAsNode: true}}", "launcher", "node")

    by_torch, _, by_mpi, _ = read(a__job=job, a__runtime=torch, b__job=job, b__runtime=mpi)

    (node,) = by_torch.roles
    assert (node.image, node.command, node.replicas, node.gpus) == ("b", ["run", "3"], 3, 4)
    assert location(node.image).path == "a/job"
    hosts = "j-launcher-0-0.j slots=4\nj-node-0-0.j slots=4\nj-node-0-1.j slots=4\n"
    assert texts(by_mpi.roles[0]) == {"/etc/mpi/hostfile": hosts} and by_mpi.workers.replicas == 2
    (alone,) = read(job)
    assert alone.roles[0].command == ["run", UNKNOWN] and "runtime `j`" in alone.unchecked[0].why


@pytest.mark.parametrize(
    ("kind", "spec", "replicas", "variable"),
    [
        ("Job", "{parallelism: 2, completionMode: Indexed, template: POD}", [2], "JOB_COMPLETION_INDEX"),
        ("CronJob", "{jobTemplate: {spec: {template: POD}}}", [1], "HOSTNAME"),
        ("StatefulSet", "{replicas: $N, template: POD}", [None], "HOSTNAME"),
        (
            "JobSet",
            "{replicatedJobs: [{name: a, replicas: 2, template: {spec: {parallelism: 3, template: POD}}}]}",
            [6],
            "JOB_COMPLETION_INDEX",
        ),
        (
            "LeaderWorkerSet",
            "{leaderWorkerTemplate: {size: 4, leaderTemplate: POD, workerTemplate: POD}}",
            [1, 3],
            "LWS_LEADER_ADDRESS",
        ),
        ("Job", "{plugins: {svc: []}, tasks: [{name: a-b, replicas: 2, template: POD}]}", [2], "VC_A_B_HOSTS"),
        ("Job", "{plugins: {pytorch: []}, tasks: [{name: master, replicas: 1, template: POD}]}", [1], "MASTER_ADDR"),
        (
            "RayJob",
            "{rayClusterSpec: {headGroupSpec: {template: POD}, workerGroupSpecs: [{replicas: 2, template: POD}]}}",
            [1, 2],
            "HOSTNAME",
        ),
    ],
)
def test_the_other_kinds_by_themselves_and_in_a_list(kind, spec, replicas, variable):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(an(kind, spec))]})
    found = read("---\n# empty\n---\n" + an("Service", "{}") + "---\n" + an(kind, spec), listed)
    assert [[role.replicas for role in each.roles] for each in found] == [replicas] * 2
    assert all(variable in role.injected for each in found for role in each.roles)


def test_a_configmap_gives_variables_and_files():
    pod = POD + dedent("""\
        ....envFrom: [{configMapRef: {name: c}, prefix: P_}]
        ....args: [$(P_A)]
        ....volumeMounts: [{name: v, mountPath: /conf/}, {name: v, mountPath: /a, subPath: A}, {name: m, mountPath: /m}]
        ..volumes: [{name: v, configMap: {name: c}}, {name: m, emptyDir: {medium: Memory}}]
        ..nodeSelector: {kubernetes.io/arch: arm64}
    """).replace("..", "  ")
    (role,) = read(pod, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {A: b}")[0].roles
    assert (role.args, role.open, role.architecture) == (["b"], False, "arm64")
    assert texts(role) == {"/conf/A": "b", "/a": "b"} and role.mounts[-1].in_memory
    assert read(pod)[0].roles[0].open


@pytest.mark.parametrize(
    "text",
    [
        "on: push\njobs: [\n",
        "kind: Deployment\nreplicas: 2\n",
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec:\n  names:\n    kind: MPIJob\n",
        '{"apiVersion": "v1", "definitions": {"kind": "Pod"}}',
        f"kubectl apply -f - <<END\n{POD}END\n",
        f"title: a\n\n```yaml\n{POD}```\n",
    ],
)
def test_other_files_are_left(text):
    assert not kubernetes.claims(Source("a.yaml", text))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


@pytest.mark.parametrize(
    ("rest", "why", "line"),
    [
        ("    args: [a\n    env: b: c\n", "not valid YAML", 7),
        ("    env:\n\t- a\n", "with a tab", 7),
        ("    name:\xa0a\n    b: c\n", "no-break space", 7),
        ("    name: \x01\n", "control characters", 6),
        ("    name: {{ .Values.name }}\n", "helm template", 6),
        ("{{- if .Values.a }}\n", "helm template", 6),
        ("$MORE\nb: c\n", "envsubst", 6),
        ("a: " + "[" * 100_000, "limit of 100 levels", 6),
        ("a: &a [*a]", "limit of 100 levels", 6),
        (BOMB, "limit of 20,000 values", 16),
        ("#" * 4_000_000, "limit of 4,000,000", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read(rest, why, line):
    with pytest.raises(Unreadable, match=why) as caught:
        read(POD + rest)
    assert caught.value.location.line == line
    assert isinstance(caught.value, kubernetes.Unrendered) == (why in ("helm template", "envsubst"))


def test_a_value_that_doubles_with_each_entry_becomes_unknown():
    role = container("env:\n- {name: A, value: x}\n" + "- {name: A, value: $(A)$(A)}\n" * 60)
    assert UNKNOWN in role.settings[-1].value and len(role.settings[-1].value) < 300_000

"""What each hop makes of its options, with nothing run. Pyxis, enroot, kubectl, Docker and nsys have only this."""

import re
import shlex
import subprocess
from types import MappingProxyType

import pytest

from rankdoctor.launch.discovery import lacks_verb
from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.job import read_job
from rankdoctor.launch.launcher import probe_launch
from rankdoctor.model.launcher_env import UNKNOWN, Executable, LauncherEnv
from rankdoctor.text.words import Expanded
from tests.support.envs import env_path

IN_JOB = {"SLURM_JOB_ID": "7"}
IMPORTED_RC = """\
cd "/app" && unset OLDPWD || exit 1
if [ $# -gt 0 ]; then
    exec 'python' '-u' "$@"
else
    exec 'python' '-u' 'main.py'
fi
"""


class OfflineCollector:
    """A host that has every program, and these variables and files. `inspect` is what an engine says of an image."""

    submit = False
    grants = MappingProxyType({})

    def __init__(self, env=None, files=None, inspect=None):
        self.env, self.files, self.inspect = env or {}, files or {}, inspect

    def admission(self, path, submission):
        return None

    def launcher_env(self, path, word, files, queries):
        outputs = {" ".join(query): self.inspect for query in queries if self.inspect and "image" in query}
        texts = {name: self.files[name] for name in files if name in self.files}
        return LauncherEnv("host", "/job", self.env, Executable(word, f"/bin/{word}", "native"), (), texts, outputs)


def read(command, **host):
    (group,) = read_job(shlex.split(command) if isinstance(command, str) else command, OfflineCollector(**host)).groups
    return group


def probe(group):
    return " ".join(probe_launch(group.path, ["PROBE"]))


@pytest.mark.parametrize(
    ("command", "env", "gone", "kept"),
    [
        (
            "docker --config c container run -dit --name mine -p 8:8 -P --cidfile f --restart always"
            " -v /gone:/data:z --net=host --gpus all i",
            {},
            "-d -i -t mine 8:8 -P f always /gone:/data:z",
            "--config --net=host --gpus --rm --pull=never --no-healthcheck /data",
        ),
        ("podman run -v /a:/b:ro,U --replace --rmi --pod new:p i", {}, "--replace --rmi new:p", "/a:/b:ro"),
        (
            "srun --container-image=./i.sqsh --container-name=n --container-save=s --container-entrypoint"
            " --no-container-mount-home",
            IN_JOB | {"PYXIS_CONTAINER_SAVE": "s", "PYXIS_CONTAINER_MOUNTS": "/a:/b"},
            "--container-name=n --container-save=s --container-entrypoint",
            "--container-image=./i.sqsh --container-mounts=/a:/b --no-container-entrypoint"
            " --no-container-mount-home PYXIS_CONTAINER_SAVE",
        ),
        ("srun --container-name=n --container-writable", IN_JOB, "--container-writable", "--container-name=n"),
        (
            "apptainer -d run -w -o a.img,b:ro --nv i.sif",
            {"APPTAINER_WRITABLE": "1"},
            "-d run -w",
            "--overlay=a.img:ro --overlay=b:ro --nv APPTAINER_WRITABLE",
        ),
        ("enroot start -rw --rc mine.sh -m /a:/b -e A i", {}, "-w mine.sh", "-r /a:/b A"),
        ("kubectl -n ns exec -it pod -c main --profile=cpu --", {}, "-i -t --profile=cpu", "ns pod main --"),
        ("nsys profile -o out -t cuda --stats=true --of-next-year=1 -e A=1,B=2", {}, "nsys out", "A=1 B=2"),
        ("conda run -n e --no-capture-output -v", {}, "-v", "conda e"),
    ],
)
def test_the_probe_s_launch_drops_what_would_do_harm(command, env, gone, kept):
    group = read(f"{command} python train.py -p 1", env=env)

    words = probe(group).split()
    assert (group.program.words, group.modelled) == (["python", "train.py", "-p", "1"], None)
    assert ({*gone.split()} & {*words}, {*kept.split()} - {*words}) == (set(), set())


@pytest.mark.parametrize(
    ("command", "env", "why"),
    [
        ("srun --container-image=registry#job:1", IN_JOB, "pulls no image"),
        ("srun --container-image=/i.sqsh", {}, "needs --submit"),
        ("docker run --of-next-year=1 i", {}, "not known"),
        (f"docker run -v {UNKNOWN}:/data i", {}, "substitution"),
        ("enroot start --conf mine.sh i", {}, "not known"),
        ("nsys profile --command-file=more", {}, "not known"),
        ("numactl --touch", {}, "not known"),
    ],
)
def test_nothing_is_launched_where_that_is_not_safe(command, env, why):
    assert why in read(f"{command} python train.py", env=env).launchers[0].unprobeable_reason


@pytest.mark.parametrize(
    ("command", "passed", "bound", "gpus"),
    [
        ("docker run -w /x i", "--env A --env B i", "--volume /job:/job --workdir /job i", "--gpus all i"),
        ("podman run i", "--env A --env B i", "--volume /job:/job --workdir /job i", "--device nvidia.com/gpu=all i"),
        ("apptainer exec -e i", "--env A=1 --env B=2 i", "--bind /job --pwd /job i", "--nv i"),
        ("enroot start i", "--env A --env B i", "--mount /job:/job i env -C /job", None),
        (
            "srun --container-image=/i --container-env=C --container-mounts=/a:/b",
            "--container-env=C,A,B",
            "--container-mounts=/a:/b,/job:/job --container-workdir=/job",
            None,
        ),
    ],
)
def test_each_hop_spells_its_own_fixes(command, passed, bound, gpus):
    launcher = read(f"{command} python x.py", env=IN_JOB | {"A": "1", "B": "2"}).launchers[0]

    assert launcher.drop_reason("A")
    for words, flags in (
        (launcher.with_forwarded(["A", "B"]), passed),
        (launcher.with_mount("/job", "/job"), bound),
        (launcher.with_resource("gpus"), gpus),
    ):
        assert " ".join(words).endswith(f" {flags} python x.py") if flags else words is None
    assert read(launcher.with_forwarded(["A", "B"]), env=IN_JOB).launchers[0].drop_reason("A") is None


def test_the_container_is_described_with_the_user_s_own_words():
    image, rank = Expanded("job:1", "$IMAGE", "$IMAGE"), Expanded("RANK=0", "RANK=$SLURM_PROCID", "RANK=$SLURM_PROCID")
    flags = "--env-file vars -e=A -v /a:/b:ro --mount type=bind,src=/c,dst=/d -w /b"

    group = read(["docker", "run", *flags.split(), "-e", rank, image, "python"], files={"vars": "# no\nB=1\nC\n"})

    found = group.launchers[0].container
    assert found == (image, (("/a", "/b"), ("/c", "/d")), {"B": "1", "RANK": "0"}, ("A", "C"), "none", (), "/b", False)
    assert found.image is image
    assert any(word is rank for word in probe_launch(group.path, ["PROBE"]))


@pytest.mark.parametrize(
    ("command", "host", "program", "prefixed"),
    [
        (
            "docker run i",
            {"inspect": '{"Entrypoint": ["python"], "Cmd": ["main.py"]}'},
            "python main.py",
            "docker run --entrypoint nice i python main.py",
        ),
        (
            "docker run i python x.py",
            {"inspect": '{"Entrypoint": ["tini", "-g", "--"]}'},
            "python x.py",
            "docker run i nice python x.py",
        ),
        (
            "docker run --entrypoint= i python x.py",
            {"inspect": '{"Entrypoint": ["serve"]}'},
            "python x.py",
            "docker run --entrypoint= i nice python x.py",
        ),
        (
            "apptainer run i x.py",
            {"files": {"/.singularity.d/runscript": 'OCI_ENTRYPOINT=\'"python" "-u"\'\nOCI_CMD=\'"main.py"\'\n'}},
            "python -u x.py",
            "apptainer exec i nice python -u x.py",
        ),
        ("enroot start i", {"files": {"/etc/rc": IMPORTED_RC}}, "python -u main.py", None),
        ("uv run --no-sync -m job.train", {}, "python -m job.train", "uv run --no-sync nice python -m job.train"),
    ],
)
def test_the_program_behind_an_entrypoint(command, host, program, prefixed):
    group = read(command, **host)

    assert " ".join(group.program.words) == program
    assert " ".join(group.launchers[0].with_prefix(["nice"], {0}) or ()) == (prefixed or "")


@pytest.mark.parametrize(
    "command", ["docker pull job", "docker compose run job", "uv sync", "kubectl get pods", "nsys stats x"]
)
def test_another_use_of_the_program_is_no_hop(command):
    name, *arguments = command.split()

    assert read(command).launchers == []
    assert lacks_verb(name, arguments) == ("run" not in arguments)


@pytest.mark.parametrize(
    ("table", "command"),
    [
        ("docker-run", "podman run"),
        ("docker-exec", "podman exec"),
        ("apptainer-exec", "apptainer run"),
        ("uv-run", "uv run"),
    ],
)
def test_the_real_program_s_help_is_covered_with_its_arities(table, command, podman):
    program, verb = command.split()
    text = subprocess.run(
        [env_path("containers") / "bin" / program, verb, "--help"], capture_output=True, text=True
    ).stdout
    listed = re.findall(r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)(?:\.\.\.)?( \S)?", text)
    ours = {name: each.values for each in grammar(table).options for name in each.names.split()}

    assert len(listed) > 8
    # uv is not pinned, and an option that it gains makes a check incomplete, never wrong.
    assert [
        name for name, value in listed if ours.get(name, bool(value) if program == "uv" else None) != bool(value)
    ] == []

"""Real engines, and images that are only a skeleton: each launch binds the machine's /usr into them."""

import os
import subprocess

import pytest

from rankdoctor.commands.check import Options, check
from tests.support import require
from tests.support.envs import env_path

ENGINE = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "none"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{directory}/tmp"
conmon_path = ["{env}/bin/conmon"]
helper_binaries_dir = ["{env}/lib/podman", "{env}/libexec/podman", "{env}/bin"]
[engine.runtimes]
runc = ["{env}/bin/runc"]
"""


def skeleton(directory):
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "var/tmp", "root", "home"):
        (directory / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (directory / name).symlink_to(f"usr/{name}")
    (directory / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (directory / "etc/group").write_text("root:x:0:\n")
    return directory


class Desk:
    """A directory to launch from, with the engines on the PATH."""

    def __init__(self, directory):
        self.directory = directory

    def write(self, name, text, mode=0o644):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def check(self, command, seconds=120):
        words = command.split() if isinstance(command, str) else command
        return check(tuple(map(str, words)), Options(seconds=seconds))

    def run(self, *argv):
        return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)


def problems(report):
    return [(each.rule, each.subject) for each in report.findings if each.severity != "note"]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("APPTAINER_CONFIGDIR", str(tmp_path / "apptainer"))
    monkeypatch.setenv("PATH", f"/usr/bin:/bin:{env_path('containers')}/bin")
    for name in [name for name in os.environ if name.startswith(("NCCL_", "UV_", "VIRTUAL_ENV", "LD_", "CONTAINER_"))]:
        monkeypatch.delenv(name)
    return Desk(tmp_path / "job")


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """Podman's variables for a store of the tests' own, with `job` and `entered`, which has an entrypoint."""
    require.root()
    directory, env = tmp_path_factory.mktemp("podman"), env_path("containers")
    (directory / "engine.conf").write_text(ENGINE.format(directory=directory, env=env))
    (directory / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{directory}/g"\nrunroot = "{directory}/r"\n'
    )
    (directory / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    variables = {"CONTAINERS_CONF": f"{directory}/engine.conf", "CONTAINERS_STORAGE_CONF": f"{directory}/storage.conf"}
    root = skeleton(directory / "root")
    (root / "enter.sh").write_text('#!/bin/sh\nexport ENTERED=1\ntouch /work/entered\nexec "$@"\n')
    (root / "enter.sh").chmod(0o755)
    subprocess.run(["tar", "-cf", directory / "root.tar", "-C", root, "."], check=True)
    for name, changes in (("job", []), ("entered", ["--change", 'ENTRYPOINT ["/enter.sh"]'])):
        command = [env / "bin/podman", "import", f"--signature-policy={directory}/policy.json", *changes]
        subprocess.run([*command, directory / "root.tar", f"localhost/{name}"], env=os.environ | variables, check=True)
    return variables


@pytest.fixture
def podman(engine, desk, monkeypatch):
    for name, value in engine.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{env_path('containers')}/bin:/usr/bin:/bin")
    return desk

"""The examples of the page on containers, on real engines. Podman stands for Docker, and nothing for Kubernetes."""

import json
import subprocess
import sys

import pytest

from tests.acceptance import scenarios
from tests.docs.pages import commands
from tests.launch.containers.conftest import desk, engine, podman, skeleton  # noqa: F401
from tests.support.envs import env_path

EXAMPLES = commands("docs/containers.md")


def example(word):
    (line,) = [each for each in EXAMPLES if f" {word} " in f" {each}"]
    return line.replace("rankdoctor check", "rankdoctor check --format json")


def test_only_the_example_for_kubernetes_is_not_run():
    assert len(EXAMPLES) == len({example("apptainer"), example("docker"), example("kubectl")})


@pytest.mark.thorough
def test_apptainer_behind_srun(slurm_cluster, tmp_path):
    """The image is a skeleton, which is given the host's /usr. It is unpacked, since the hosts have no FUSE."""
    tools, image = env_path("containers") / "bin", tmp_path / "job.sif"
    env = {"PATH": f"/usr/local/bin:/usr/bin:/bin:{tools}", "APPTAINER_BIND": "/usr", "APPTAINER_UNSQUASH": "1"}
    build = [tools / "apptainer", "build", image, skeleton(tmp_path / "root")]
    subprocess.run(build, env={"PATH": env["PATH"], "HOME": str(tmp_path)}, check=True)
    slurm_cluster.write("job.sif", image.read_bytes())
    slurm_cluster.write("train.py", scenarios.STARTED)
    slurm_cluster.as_root("ln -s /usr/bin/python3 /usr/local/bin/python")
    line = example("apptainer").replace("/data", "/shared")
    assert "started()" in slurm_cluster.must(line.partition(" -- ")[2], env=env, inside="salloc")

    report = json.loads(slurm_cluster.must(line, env=env, inside="salloc"))

    assert (report["verdict"], report["findings"], report["ranks"]) == ("pass", [], 4)


@pytest.mark.thorough
def test_torchrun_in_a_container(podman):  # noqa: F811
    """The image is a skeleton. In the place of GPUs, it is given the machine's /usr and an environment with torch."""
    torch = env_path("torch-cpu")
    podman.write("train.py", "import torch.distributed\ntorch.distributed.init_process_group('gloo')\n")
    given = f"-v /usr:/usr:ro -v {torch}:{torch}:ro -e PATH={torch}/bin:/usr/bin"
    line = example("docker").replace("docker", "podman").replace("--gpus all", given).replace("job:1", "localhost/job")

    result = podman.run("bash", "-c", line.replace("rankdoctor", f"{sys.executable} -m rankdoctor", 1))

    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"], report["ranks"]) == (0, "pass", 8), result.stdout
    assert [(each["rule"], each["severity"]) for each in report["findings"]] == [("scarce-shared-memory", "note")]

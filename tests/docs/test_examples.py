"""Every command that a page shows is run, in order, on a cluster that has sound files of the names that it uses."""

import re
import subprocess
import tarfile

import pytest

from tests.acceptance import scenarios
from tests.cluster.hosts import wait_until
from tests.docs.pages import CHECKOUT, PAGES, commands
from tests.rules.images import efa_image
from tests.support import images, require

# test_containers.py starts real engines on images of its own, and tests/cluster starts clusters by hand.
ELSEWHERE = {"docs/containers.md", "docs/contributing.md"}
REGISTRY = "127.0.0.1:5000"
# What stands for the hosts, the registry and the Kubernetes tools that the examples name.
HERE = {
    r"\ba(:\d+)?,b(:\d+)?": r"gpu01\1,gpu02\2",
    r"gpu\[01-64\]": "gpu[01-02]",
    r"registry\.example": REGISTRY,
    r"^(helm|envsubst) [^|]*": "cat mpijob.yaml ",
    r"^kubectl logs [^|]*": "cat slurm-1234.out ",
}
JOB = "#!/bin/bash\n#SBATCH --nodes=2\n"
POD = f"""\
apiVersion: v1
kind: Pod
metadata: {{name: fused}}
spec:
  containers:
  - {{name: fused, image: "{REGISTRY}/team/train:1.0", command: [fused]}}
"""
TRAIN_JOB = """\
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: train}
spec: {runtimeRef: {name: torch}, trainer: {numNodes: 2, command: [fused]}}
"""
RUNTIME = """\
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
      - name: node
        template:
          metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
          spec: {template: {spec: {containers: [{name: node, image: "127.0.0.1:5000/team/train:1.0"}]}}}
"""


@pytest.fixture(scope="session")
def image_files(tmp_path_factory):
    """One image as an archive, a squashfs and a registry's storage."""
    require.programs("mksquashfs")
    directory = tmp_path_factory.mktemp("manual")
    image = efa_image.build(directory)
    with tarfile.open(directory / "image.tar", "w") as archive:
        archive.add(image.layout, ".")
    subprocess.run(["mksquashfs", image.roots["linux/amd64"], directory / "train.sqsh", "-quiet"], check=True)
    with images.registry(directory / "registry") as registry:
        registry.push(image.layout, "team/train:1.0")
    paths = [directory / "image.tar", directory / "train.sqsh", *(directory / "registry/data").rglob("*")]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths if path.is_file()}


def furnish(cluster):
    require.programs("mpirun.openmpi")
    cluster.as_root("ln -s /usr/bin/python3 /usr/local/bin/python")
    cluster.write("train.py", scenarios.STARTED)
    cluster.write("job.sh", JOB + 'srun python train.py "$@"\n')
    cluster.write("bind.sh", '#!/bin/bash\nexec "$@"\n', mode=0o755)
    cluster.write(
        "/home/alice/.config/clustershell/groups.conf", "[Main]\ndefault: site\n[site]\nmap: echo gpu[01-02]\n"
    )
    log = (CHECKOUT / "tests/logs/recorded/srun-torchrun_exception_1.log").read_text()
    for name in ("slurm-4711.out", "slurm-1234.out", "logs/job.log"):
        cluster.write(name, log)
    cluster.write("slurm-1234.err", "srun: error: gpu01: task 0: Exited with exit code 1\n")
    cluster.write("dmesg-gpu02.txt", "[    0.000000] Linux version 6.1.0\n")
    for name in ("job.yaml", "mpijob.yaml", "jobs/job.yaml"):
        cluster.write(name, POD)
    cluster.write("train.sbatch", JOB + f"srun --container-image={REGISTRY}#team/train:1.0 /opt/tools/bin/fused\n")
    cluster.write("trainjob.yaml", TRAIN_JOB)
    cluster.write("runtimes/torch.yaml", RUNTIME)
    cluster.write("Dockerfile", "FROM debian:12\nCOPY fused /opt/tools/bin/\n")


def serve_images(cluster, files):
    for name, data in files.items():
        cluster.write(f"/tmp/{name}" if name.startswith("registry") else name, data)
    storage = "{filesystem: {rootdirectory: /tmp/registry/data}}"
    cluster.write("/tmp/registry.yml", f"{{version: '0.1', storage: {storage}, http: {{addr: '{REGISTRY}'}}}}")
    cluster.must("docker-registry serve /tmp/registry.yml &")
    wait_until(lambda: cluster.run(": </dev/tcp/127.0.0.1/5000").status == 0, "the registry listens")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in ELSEWHERE])
@pytest.mark.thorough_variants
def test_the_commands_work(page, make_cluster, request):
    lines = commands(page)
    for theirs, ours in HERE.items():
        lines = [re.sub(theirs, ours, line) for line in lines]
    cluster = make_cluster(with_slurm=any(re.search(r"srun |job\.sh", line) for line in lines))
    furnish(cluster)
    if any(re.search("--image|--pull", line) for line in lines):
        serve_images(cluster, request.getfixturevalue("image_files"))

    for line in lines:
        result = cluster.run(line)

        assert result.status == (1 if " explain " in line else 0), result
        assert result.stdout or "--output" in line, result

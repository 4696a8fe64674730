"""What only the image can show: programs, libraries and the variables that a job replaces."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.rules.images.test_stale_image import JOB
from tests.support import images
from tests.support.linting import found


def pod(command, mounts=(), **env):
    container = {"name": "main", "image": "bench", "command": command}
    container["env"] = [{"name": name, "value": value} for name, value in env.items()]
    container["volumeMounts"] = [{"name": "data", "mountPath": each} for each in mounts]
    spec = {"containers": [container], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}, indent=1)


NCCL = {"LD_LIBRARY_PATH": "/opt/nccl/lib"}
CASES = {
    "healthy": (pod(["fused"]), []),
    "a library out of reach": (pod(["/opt/bench/all_reduce"]), [("unreachable-library", "error", "libnccl.so.2")]),
    "within reach": (pod(["/opt/bench/all_reduce"], **NCCL), []),
    "a moved program": (
        pod(["/opt/tests/all_reduce"], **NCCL),
        [("missing-program", "error", "/opt/tests/all_reduce")],
    ),
    "a program in a mount": (pod(["/data/all_reduce"], ["/data"]), []),
    "a program that a line makes": (pod(["bash", "-c", "make -C /opt/src && /opt/src/bench"]), []),
    "a library that a mount may hold": (pod(["/opt/bench/all_reduce"], ["/data"], LD_LIBRARY_PATH="/data/lib"), []),
    "a missing launcher": (
        pod(["/opt/mpi/bin/mpirun", "fused"]),
        [("missing-program", "error", "/opt/mpi/bin/mpirun")],
    ),
    "a lost library": (pod(["fused"], **NCCL), [("replaced-search-path", "error", "LD_LIBRARY_PATH")]),
    "a lost program": (pod(["fused"], PATH="/usr/bin:/bin"), [("replaced-search-path", "error", "PATH")]),
    "lost to a literal": (pod(["fused"], PATH="/opt/bench:$(PATH)"), [("literal-variable", "error", "PATH")]),
    "extended in a shell": (pod(["bash", "-c", "export LD_LIBRARY_PATH=/opt/nccl/lib:$LD_LIBRARY_PATH; fused"]), []),
    "the runtime's directory": (pod(["fused"], LD_LIBRARY_PATH="/usr/local/nvidia/lib:/opt/kernels/lib"), []),
    "a plugin by a name that it lacks": (
        pod(["/opt/bench/all_reduce"], NCCL_NET_PLUGIN="efa", **NCCL),
        [("unusable-nccl-plugin", "warning", "NCCL_NET_PLUGIN")],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pod(directory, image, case):
    text, expected = CASES[case]

    report = directory.lint(directory.write("pod.json", text), "--image", image.layout)

    assert found(report) == expected, report


@pytest.mark.parametrize("case", ["a lost library", "a lost program", "lost to a literal"])
def test_what_is_lost_is_written_back(directory, image, case):
    directory.write("pod.json", CASES[case][0])

    assert directory.lint("pod.json", "--image", image.layout, "--fix", status=0)["findings"] == []

    (setting,) = json.loads(directory.read("pod.json"))["spec"]["containers"][0]["env"]
    assert ("/opt/tools/bin" if setting["name"] == "PATH" else "/opt/kernels/lib") in setting["value"].split(":")


def test_a_moved_program_is_shown_where_the_image_has_it_and_the_edit_needs_review(directory, image):
    text = CASES["a moved program"][0]

    (finding,) = directory.lint(directory.write("pod.json", text), "--image", image.layout, "--fix", status=1)[
        "findings"
    ]

    (edit,) = finding["fixes"][0]["edits"]
    assert (edit["new"], edit["safe"], finding["fixes"][0]["proof"]) == ("/opt/bench/all_reduce", False, "untested")
    assert directory.read("pod.json") == text


def test_a_search_path_that_sshd_drops_is_forwarded(directory, image):
    directory.write("job.yaml", JOB)
    directory.lint("job.yaml", "--image", image.layout, "--fix")
    directory.write(
        "job.yaml", directory.read("job.yaml").replace("            - -x\n            - LD_LIBRARY_PATH\n", "")
    )

    report = directory.lint("job.yaml", "--image", image.layout, status=1)

    assert found(report)[0] == ("unreachable-library", "error", "libnccl.so.2")
    fix = report["findings"][0]["fixes"][0]
    assert fix["edits"][0]["new"].split() == ['"-x"', "-", '"LD_LIBRARY_PATH"', "-"]


def test_a_worker_s_image_with_no_sshd(directory):
    directory.write("root/var/lib/dpkg/status", "")
    directory.write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\n")

    report = directory.lint(directory.write("job.yaml", JOB), "--image", "root")

    assert ("missing-program", "error", "/usr/sbin/sshd") in found(report)


@pytest.mark.parametrize(
    ("command", "mounts", "expected"),
    [
        (["bash", "/app/run.sh"], [], []),
        (["bash", "/app/start.sh"], [], [("missing-script", "error", "/app/start.sh")]),
        (["bash", "/app/start.sh"], ["/app"], []),
        (["python", "/app/a.py"], [], [("missing-program", "error", "python")]),
        (["python", "/app/a.py"], ["/venv"], []),
    ],
)
def test_a_root_directory_with_no_configuration(directory, command, mounts, expected):
    directory.write("root/app/run.sh", "")
    directory.write("root/app/a.py", "")
    directory.write("root/etc/os-release", "ID=small\n")

    assert found(directory.lint(directory.write("pod.json", pod(command, mounts)), "--image", "root")) == expected


def test_a_script_is_judged_in_the_container_that_it_starts(directory, image):
    script = """\
        #!/bin/bash
        #SBATCH --nodes=2
        OLD=/opt/aws-ofi-nccl/install
        srun --container-image bench.sqsh --container-mounts /fsx:/fsx \\
          env LD_LIBRARY_PATH=/opt/nccl/lib:$OLD/lib:/fsx/lib /opt/bench/all_reduce
    """

    report = directory.lint(directory.write("job.sbatch", script), "--image", image.roots["linux/amd64"])

    assert found(report) == [("stale-path", "warning", "/opt/aws-ofi-nccl/install/lib")]


PYXIS = "srun --container-image=bench.sqsh"
OLD = "/opt/aws-ofi-nccl/install/lib"


@pytest.mark.parametrize(
    ("directories", "launch", "is_configured", "expected"),
    [
        ("/opt/kernels/lib", "srun fused", True, []),
        ("/opt/slurm/lib", f"{PYXIS} fused", True, []),
        (OLD, f"{PYXIS} fused", True, ["dropped-setting"]),
        (OLD, f"{PYXIS} fused", False, ["stale-path"]),
        ("/opt/nccl/lib", f"{PYXIS} /opt/bench/all_reduce", True, ["unreachable-library", "dropped-setting"]),
        ("/opt/nccl/lib", f"{PYXIS} --container-env=LD_LIBRARY_PATH /opt/bench/all_reduce", True, []),
    ],
)
def test_a_script_s_search_path_against_the_image_s_own(directory, image, directories, launch, is_configured, expected):
    directory.write("job.sbatch", f"#!/bin/bash\n#SBATCH -N 2\nexport LD_LIBRARY_PATH={directories}\n{launch}\n")

    report = directory.lint("job.sbatch", "--image", image.layout if is_configured else image.roots["linux/amd64"])

    assert [rule for rule, *_ in found(report)] == expected


def test_an_image_that_cannot_be_read_is_bad_input_and_the_file_is_still_checked(directory):
    directory.write("job.yaml", JOB)

    report = directory.lint("job.yaml", "--image", "./nothing.tar", status=2)

    assert "literal-variable" in found(report)[0]
    assert "nothing.tar" in report["unchecked"][0]["what"]


def test_standard_input(directory):
    done = subprocess.run(
        [sys.executable, "-m", "rankdoctor", "lint", "-"], input=JOB, capture_output=True, text=True, check=True
    )

    assert "--> <stdin>:17:22" in done.stdout


@pytest.mark.parametrize(("gpus", "severity"), [(0, "error"), (1, "warning")])
def test_nvidia_s_toolkit_may_refresh_a_stale_loader_cache(directory, image, gpus, severity):
    root = shutil.copytree(image.roots["linux/amd64"], directory.path / "root", symlinks=True)
    (root / "etc/ld.so.conf.d/nccl.conf").write_text("/opt/nccl/lib\n")
    job = json.loads(pod(["/opt/bench/all_reduce"], ["/dev/shm"]))
    job["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    layout = images.build(directory.path / "oci", {"linux/amd64": root})

    report = directory.lint(directory.write("pod.json", json.dumps(job)), "--image", layout)

    assert found(report) == [("unreachable-library", severity, "libnccl.so.2")]


def test_a_program_whose_loader_the_image_lacks(directory):
    (directory.path / "root/bin").mkdir(parents=True)
    shutil.copy("/bin/true", "root/bin/bench")

    (finding,) = directory.lint(directory.write("pod.json", pod(["/bin/bench"])), "--image", "root", status=1)[
        "findings"
    ]

    assert (finding["rule"], "/ld-linux" in finding["subject"]) == ("missing-program", True)
    assert [each["text"] for each in finding["evidence"]] == ["names it as its interpreter"]

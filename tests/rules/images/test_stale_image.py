"""An MPIJob that has outlived its image's layout, against the image itself and against its Dockerfile."""

import os
import shutil
import subprocess

import pytest

from tests.support import images, require
from tests.support.linting import found, placed

OLD = "/opt/aws-ofi-nccl/install/lib"
ONE = "/opt/fabric/ofi-nccl/lib/x86_64-linux-gnu"
JOB = f"""\
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: bandwidth   # für die Abnahme
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: IMAGE
            env:
            - name: PATH
              value: $PATH:/usr/bin
            - name: LD_LIBRARY_PATH
              value: "/opt/nccl/lib:/opt/fabric/efa/lib:{OLD}:{ONE}:$LD_LIBRARY_PATH"  # keep NCCL first
            command:
            - /opt/fabric/mpi/bin/mpirun
            - --allow-run-as-root
            - -np
            - "16"
            - -x
            - PATH
            - -x
            - LD_LIBRARY_PATH
            - -x
            - NCCL_TUNER_PLUGIN={OLD}/libnccl-ofi-tuner.so
            - /opt/bench/all_reduce
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: worker
            image: IMAGE
            resources:
              limits:
                nvidia.com/gpu: 8
            volumeMounts:
            - {{name: shm, mountPath: /dev/shm}}
          volumes:
          - name: shm
            emptyDir: {{medium: Memory}}
"""
DOCKERFILE = """\
ARG CUDA=12.8.1
FROM nvidia/cuda:${CUDA}-devel-ubuntu22.04
ARG FABRIC=/opt/fabric
RUN ./install-fabric --prefix $FABRIC && make -C nccl install PREFIX=/opt/nccl
COPY all_reduce /opt/bench/
RUN <<END
printf '%s\\n' $FABRIC/efa/lib $FABRIC/ofi-nccl/lib/x86_64-linux-gnu $FABRIC/ofi-nccl/lib/aarch64-linux-gnu \\
  > /etc/ld.so.conf.d/fabric.conf
ldconfig
END
ENV PATH=$FABRIC/mpi/bin:$PATH
"""


def faults(directory):
    paths, tuner = directory.line("job.yaml", "keep NCCL first"), directory.line("job.yaml", "TUNER")
    return {
        ("literal-variable", "PATH", directory.line("job.yaml", "$PATH")),
        ("literal-variable", "LD_LIBRARY_PATH", paths),
        ("stale-path", OLD, paths),
        ("stale-path", f"{OLD}/libnccl-ofi-tuner.so", tuner),
        ("single-architecture-path", ONE, paths),
        ("needless-entry", "/opt/fabric/efa/lib", paths),
    }


@pytest.mark.parametrize(("mark", "newline"), [pytest.param("", "\n", marks=pytest.mark.thorough), ("\ufeff", "\r\n")])
def test_each_fault_is_at_its_line_and_is_fixed_for_both_platforms(directory, image, mark, newline):
    directory.write("job.yaml", (mark + JOB.replace("\n", newline)).encode())
    os.chmod("job.yaml", 0o640)

    report = directory.lint("job.yaml", "--image", image.layout, status=0)

    assert placed(report) == faults(directory)
    unproven = [each["rule"] for each in report["findings"] if each["fixes"][0]["proof"] != "proven"]
    assert unproven == ["needless-entry"]
    stale = next(each for each in report["findings"] if each["subject"] == OLD)
    assert JOB.splitlines()[stale["location"]["line"] - 1][stale["location"]["column"] - 1 :].startswith(OLD)
    assert ONE in str(stale["evidence"])
    assert directory.run("job.yaml", "--image", image.layout, "--strict").exit_code == 1

    left = [("needless-entry", "note", "/opt/fabric/efa/lib")]
    assert found(directory.lint("job.yaml", "--image", image.layout, "--fix", status=0)) == left

    mended = (
        JOB.replace("            - name: PATH\n              value: $PATH:/usr/bin\n", "")
        .replace(f"{OLD}:{ONE}:$LD_LIBRARY_PATH", "/opt/kernels/lib:/usr/local/nvidia/lib64")
        .replace(f"{OLD}/libnccl-ofi-tuner.so", "ofi")
    )
    assert directory.read("job.yaml") == mark + mended.replace("\n", newline)
    assert os.stat("job.yaml").st_mode & 0o777 == 0o640
    for platform in image.roots:
        report = directory.lint("job.yaml", "--image", image.layout, "--platform", platform, "--strict", status=0)
        assert found(report) == left
    before = os.stat("job.yaml")
    directory.lint("job.yaml", "--image", image.layout, "--fix", status=0)
    assert os.stat("job.yaml") == before or os.stat("job.yaml").st_ino == before.st_ino
    assert sorted(os.listdir()) == [".git", "job.yaml"]


def pod(paths, mounts=""):
    container = (
        f"name: a, image: a, command: [/opt/bench/all_reduce], env: [{{name: LD_LIBRARY_PATH, value: '{paths}'}}]"
    )
    return f"apiVersion: v1\nkind: Pod\nspec: {{containers: [{{{container}{mounts}}}], volumes: [{{name: site}}]}}\n"


def test_fix_leaves_a_file_whose_entry_is_only_needless(directory, image):
    text = pod("/opt/nccl/lib:/opt/fabric/efa/lib:/opt/kernels/lib")

    report = directory.lint(directory.write("pod.yaml", text), "--image", image.layout, "--fix", status=0)

    (finding,) = report["findings"]
    assert (finding["rule"], finding["fixes"][0]["proof"]) == ("needless-entry", "untested")
    assert finding["fixes"][0]["edits"]
    assert directory.read("pod.yaml") == text


def test_fix_keeps_an_entry_of_one_architecture_that_may_override_a_mount(directory, image):
    text = pod(f"/opt/nccl/lib:/opt/kernels/lib:{ONE}:/site/lib", ", volumeMounts: [{name: site, mountPath: /site}]")

    directory.lint(directory.write("pod.yaml", text), "--image", image.layout, "--fix", status=0)

    assert directory.read("pod.yaml") == text.replace(ONE, f"{ONE}:{ONE.replace('x86_64', 'aarch64')}")


def test_the_real_arm_loader_finds_the_tuner_with_no_entry_for_it(image):
    require.programs("qemu-aarch64")
    root = image.roots["linux/arm64"]
    settings = ["-E", "LD_LIBRARY_PATH=/opt/nccl/lib", "-E", "LD_PRELOAD=libnccl-tuner-ofi.so"]

    done = subprocess.run(["qemu-aarch64", "-L", root, *settings, root / "opt/bench/all_reduce"], capture_output=True)

    assert (done.returncode, done.stderr) == (0, b"")


def test_the_diff_is_what_fix_writes_and_changes_nothing(directory, image):
    directory.write("job.yaml", JOB)
    directory.write("fixed/job.yaml", JOB)

    shown = directory.run("job.yaml", "--image", image.layout, "--diff")

    assert directory.read("job.yaml") == JOB
    subprocess.run(["patch", "-p1"], input=shown.stdout, text=True, check=True, capture_output=True)
    directory.run("fixed", "--image", image.layout, "--fix")
    assert directory.read("job.yaml") == directory.read("fixed/job.yaml") != JOB


def test_pull_fetches_the_image_that_the_file_names_and_nothing_is_fetched_without_it(
    directory, image, tmp_path_factory
):
    with images.registry(tmp_path_factory.mktemp("registry")) as served:
        directory.write("job.yaml", JOB.replace("IMAGE", served.push(image.layout, "team/bench:3")))
        quiet = directory.lint("job.yaml")
        assert '"GET /v2/team' not in served.log.read_text()

        assert placed(directory.lint("job.yaml", "--pull")) == faults(directory)
        assert '"GET /v2/team' in served.log.read_text()

    assert {rule for rule, *_ in found(quiet)} == {"literal-variable", "single-architecture-path"}
    assert "team/bench:3" in quiet["unchecked"][0]["what"]
    assert directory.lint("job.yaml", "--pull", status=3)["verdict"] == "incomplete"


@pytest.mark.parametrize("arguments", [["k8s/job.yaml"], ["."], ["k8s/job.yaml", "bench.Dockerfile"]])
def test_the_dockerfile_alone_shows_them_and_its_edits_are_not_applied(directory, arguments):
    directory.write("job.yaml", JOB)
    expected = faults(directory)
    os.unlink("job.yaml")
    directory.write("k8s/job.yaml", JOB)
    directory.write("bench.Dockerfile", DOCKERFILE)

    report = directory.lint(*arguments, "--fix", status=0)

    assert placed(report) == expected | {("needless-entry", ONE, directory.line("k8s/job.yaml", "keep NCCL first"))}
    assert directory.read("k8s/job.yaml") == JOB


def test_a_dockerfile_says_nothing_of_a_published_image_or_of_what_its_base_may_hold(directory):
    directory.write("Dockerfile", DOCKERFILE)
    directory.write("public.yaml", JOB.replace("IMAGE", "nvcr.io/nvidia/pytorch:25.01-py3"))
    directory.write("rich/Dockerfile", "FROM nvcr.io/nvidia/pytorch:25.01-py3\nRUN pip install einops\n")
    directory.write("rich/job.yaml", JOB)

    assert "stale-path" not in {rule for rule, *_ in found(directory.lint("."))}


def test_a_stale_path_s_evidence_has_the_new_directory_for_each_architecture(directory):
    directory.write("Dockerfile", DOCKERFILE)

    findings = directory.lint(directory.write("job.yaml", JOB))["findings"]

    (stale,) = (each for each in findings if (each["rule"], each["subject"]) == ("stale-path", OLD))
    assert stale["evidence"][1]["text"] == f"has `{ONE}` and `{ONE.replace('x86_64', 'aarch64')}`"


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("FROM vendor/rich\nRUN ls /opt/fabric/efa/lib64\n", []),
        ("FROM ubuntu\nRUN install agent /opt/monitor/agent\n", []),
        ("FROM ubuntu\nRUN apt-get update\n", ["/opt/fabric/mpi/lib"]),
    ],
    ids=["another package of the vendor", "another job's", "bare"],
)
def test_a_dockerfile_that_shows_nothing_about_the_path(directory, recipe, expected):
    directory.write("Dockerfile", recipe)
    container = "{name: a, image: team/a, env: [{name: LD_LIBRARY_PATH, value: /opt/fabric/mpi/lib}], command: [a]}"
    directory.write("pod.yaml", f"apiVersion: v1\nkind: Pod\nspec: {{containers: [{container}]}}\n")

    assert [subject for rule, _, subject in found(directory.lint("pod.yaml")) if rule == "stale-path"] == expected


def test_one_architecture_is_in_order_for_pods_that_are_held_to_it(directory, image):
    held = JOB.replace(
        "          containers:", "          nodeSelector: {kubernetes.io/arch: amd64}\n          containers:"
    )
    directory.write("job.yaml", held)

    rules = {rule for rule, *_ in found(directory.lint("job.yaml", "--image", image.layout))}

    assert rules == {"literal-variable", "stale-path", "needless-entry"}


def test_a_question_about_a_value_from_the_file_is_answered(directory, image):
    """The rule on plugins asks where else the name is found, and that name is traced to the job file."""
    text = JOB.replace(f"{OLD}/libnccl-ofi-tuner.so", "libnccl-other.so").replace(":$LD_LIBRARY_PATH", "")

    report = directory.lint(directory.write("job.yaml", text), "--image", image.roots["linux/amd64"], status=0)

    assert ("unusable-nccl-plugin", "warning", "NCCL_TUNER_PLUGIN") in found(report)


def test_a_root_directory_serves_as_the_image(directory, image):
    directory.write("job.yaml", JOB.replace("$PATH:/usr/bin", "/usr/bin"))
    arguments = "job.yaml", "--image", image.roots["linux/amd64"]

    before = directory.run(*arguments).stdout

    assert "literal-variable" in before and "--image" not in before and "not known before the job runs" not in before
    assert {rule for rule, *_ in found(directory.lint(*arguments, "--fix", status=0))} == {"needless-entry"}


def test_a_plugin_is_named_as_ldconfig_lists_it(directory, image):
    """The tuner's names are links to the net plugin here, and `ldconfig` passes over such links."""
    root = shutil.copytree(image.roots["linux/amd64"], directory.path / "root")
    for name in ("libnccl-tuner-ofi.so", "libnccl-ofi-tuner.so"):
        os.unlink(f"{root}{ONE}/{name}")
        os.symlink("libnccl-net.so", f"{root}{ONE}/{name}")
    subprocess.run(["/sbin/ldconfig", "-r", root], check=True)
    directory.write("job.yaml", JOB.replace("$PATH:/usr/bin", "/usr/bin").replace(f":{ONE}", ""))

    report = directory.lint("job.yaml", "--image", root, "--fix", status=0)

    assert [rule for rule, *_ in found(report)] == ["needless-entry"]
    assert "NCCL_TUNER_PLUGIN=libnccl-net.so\n" in directory.read("job.yaml")


def test_a_directory_that_the_image_has_nowhere_may_be_made_as_the_pod_starts(directory, image):
    directory.write("job.yaml", JOB.replace(f":{OLD}:", ":/scratch/build/lib64:"))

    report = directory.lint("job.yaml", "--image", image.layout, "--platform", "linux/amd64", "--fix", status=0)

    assert ("stale-path", "warning", "/scratch/build/lib64") in found(report)
    assert ":/scratch/build/lib64" in directory.read("job.yaml")


def test_a_question_that_cannot_be_answered_costs_the_rule_that_asks(directory, image, monkeypatch):
    monkeypatch.setattr("rankdoctor.probe.gpu.nccl.spares", lambda *_, **__: 1 / 0)
    directory.write("job.yaml", JOB.replace(f"{OLD}/libnccl-ofi-tuner.so", "libnccl-other.so"))

    report = directory.lint("job.yaml", "--image", image.roots["linux/amd64"], status=70)

    assert ("stale-path", "warning", OLD) in found(report)
    assert "the rule `unusable-nccl-plugin` in job.yaml" in [each["what"] for each in report["unchecked"]]

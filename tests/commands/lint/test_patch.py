"""The patch of `lint --diff` holds no credential, and applies unless a changed line has one."""

import subprocess

import pytest

SLIP = "export NCCL_DEBUG = INFO\n"
LAUNCH = "mpirun -np 2 python train.py\n"
POD = """\
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
  - name: a
    image: a
    command: [torchrun, train.py]
    env:
    - name: DB_PASSWORD
      value: %s
    - name: NCCL_IB_DISABLE
      value: 1
"""


def assert_applies(directory, name, patch):
    directory.write(f"fixed/{name}", directory.read(name).encode())
    directory.run(f"fixed/{name}", "--fix")
    assert directory.read(name) != directory.read(f"fixed/{name}")
    subprocess.run(["patch", "-p1", "--fuzz=0"], input=patch, text=True, check=True, capture_output=True)
    assert directory.read(name) == directory.read(f"fixed/{name}")


@pytest.mark.parametrize("distance", range(4))
@pytest.mark.parametrize(
    "line",
    [
        "export HF_TOKEN=planted",
        "lftp -u al,planted7Qx9 localhost",
        "echo planted | docker login -u al --password-stdin",
    ],
)
def test_the_context_stops_before_a_credential(directory, line, distance):
    gap = "date\n" * distance
    directory.write("job.sh", f"#!/bin/bash\n{line}\n{gap}{SLIP}{gap}{line}\n{LAUNCH}")

    patch = directory.run("job.sh", "--diff").stdout

    assert "planted" not in patch
    assert patch.count(" date\n") == 2 * distance
    assert_applies(directory, "job.sh", patch)


def test_a_value_is_known_by_the_name_on_the_line_above(directory):
    patch = directory.run(directory.write("pod.yaml", POD % "planted"), "--diff").stdout

    assert "planted" not in patch
    assert_applies(directory, "pod.yaml", patch)


def test_a_last_line_with_no_line_end(directory):
    directory.write("job.sh", f"#!/bin/bash\n{LAUNCH}{SLIP.strip()}")

    assert_applies(directory, "job.sh", directory.run("job.sh", "--diff").stdout)


def test_a_credential_in_a_changed_line_is_masked_and_still_fixed(directory):
    script = f"#!/bin/bash\nexport HF_TOKEN=planted\nmysql -pplanted7Qx9\n{LAUNCH}"
    directory.write("job.sh", script.replace("\n", "\r\n").encode())

    patch = directory.run("job.sh", "--diff").stdout

    assert "planted" not in patch
    assert "only --fix can apply" in patch
    assert "+export HF_TOKEN=__masked__\n" in patch
    directory.run("job.sh", "--fix")
    assert directory.read("job.sh") == script


@pytest.mark.parametrize("form", ["text", "json", "sarif"])
def test_a_numeric_password_is_put_in_quotes_without_being_shown(directory, form):
    directory.write("pod.yaml", POD % "73914628")

    done = directory.run("pod.yaml", "--diff", "--format", form)

    assert "DB_PASSWORD is a number" in done.stdout
    assert "73914628" not in done.stdout + done.stderr
    directory.run("pod.yaml", "--fix")
    assert 'value: "73914628"\n' in directory.read("pod.yaml")

"""Snapshots and shared reports of real checks."""

import json
import re

import pytest

from tests.acceptance import scenarios
from tests.snapshot.support import rankdoctor
from tests.support.envs import env_path
from tests.support.local import Directory

SHARED = ("markdown", "html", "sarif")


def test_a_library_swapped_on_one_host_is_named_first(cluster, tmp_path):
    scenarios.install_kernels(cluster, "/opt/kernels/lib")
    cluster.write("train.py", 'import ctypes\nctypes.CDLL("libkernels.so.1")\n')
    command = [
        "mpirun.openmpi",
        "-x",
        "LD_LIBRARY_PATH",
        "-x",
        "NCCL_DEBUG",
        "-H",
        "gpu01,gpu02",
        "python3",
        "train.py",
    ]
    env = {"LD_LIBRARY_PATH": "/opt/kernels/lib", "NCCL_DEBUG": "WARN"}
    assert cluster.check(*command, options=["--save", "monday"], env=env)[1] == 0
    scenarios.install_kernels(cluster, "/opt/kernels/lib", function="another_step", hosts=["gpu02"])

    options = ["--against", "monday", "--save", "shared", "--anonymize"]
    report, _ = cluster.check(*command, options=options, env=env | {"NCCL_DEBUG": "INFO"})

    assert [(each["what"], each["hosts"]) for each in report["changes"]] == [
        ("libkernels.so.1", ["host2"]),
        ("NCCL_DEBUG", ["host1", "host2"]),
    ]
    named = r"gpu0\d|alice|" + re.escape(cluster.must("getent hosts gpu02").split()[0])
    assert len(set(re.findall(named, cluster.path("monday").read_text()))) == 4
    assert re.findall(named, cluster.path("shared").read_text() + json.dumps(report)) == []
    again = json.loads(rankdoctor("report", cluster.path("shared"), "--format", "json").stdout)
    assert [again[name] for name in ("verdict", "findings", "passed")] == [
        report[name] for name in ("verdict", "findings", "passed")
    ]


def test_planted_tokens_reach_no_snapshot_shared_report_or_probe(tmp_path):
    here = Directory(tmp_path)
    env = {"HF_TOKEN": "Planted1InEnv", "UNLISTED": "Planted2 as a note"}
    # It notes the probe's arguments, as `ps` would show them.
    here.write("bin/bash", '#!/bin/sh\necho "$@" >>arguments\nexec /bin/bash "$@"\n', 0o755)
    here.write(
        "env.sh",
        "export WANDB_API_KEY=Planted3InScript\nCUSTOMER=Planted0\nmytool --password Planted4InScript\n"
        "DBPASS=Planted3ForDb; T=$(cat .hf_token)\n",
    )
    here.write(".hf_token", "Planted4InFile")
    here.write(
        "train.py", 'import os\nos.environ["UNLISTED"]\nos.environ["WORLD_SIZE"], "https://me:Planted5@example.org"\n'
    )
    text = "source env.sh; env API_KEY=Planted6 COPY=Planted1InEnv python train.py $T $DBPASS"
    text += " --token Planted7 https://me:Planted8@example.org"
    here.write(
        "job.log",
        "Traceback (most recent call last):\n"
        '  File "train.py", line 3, in <module>\n'
        "RuntimeError: 401 for Planted1InEnv at https://example.org/m?token=Planted9InLog\n",
    )

    report = here.check("bash", "-c", text, options=["--save", "snapshot"], **env)

    assert report["findings"][0]["rule"] == "missing-rank-variable"
    assert "--token Planted7" in " ".join(report["findings"][0]["fixes"][0]["command"])
    written = {name: (tmp_path / name).read_text() for name in ("snapshot", "arguments")}
    for form in SHARED:
        written[f"report {form}"] = rankdoctor("report", tmp_path / "snapshot", "--format", form).stdout
        written[f"explain {form}"] = rankdoctor("explain", tmp_path / "job.log", "--format", form, env=env).stdout
        assert "WORLD_SIZE" in written[f"report {form}"] and "401 for" in written[f"explain {form}"]
    written["check"] = here.rankdoctor("check", "--format", "markdown", "--", "bash", "-c", text, **env).stdout
    assert all("train.py" in written[name] for name in ("snapshot", "arguments", "check"))
    # A value that is no credential is set by the replay as by the script.
    written["arguments"] = written["arguments"].replace("CUSTOMER=Planted0", "")
    assert {name: found for name, text in written.items() if (found := re.findall(r"Planted\d", text))} == {}


@pytest.mark.thorough
def test_markdown_has_the_versions_when_import_torch_crashes(tmp_path):
    here = Directory(tmp_path)
    here.library("bad/libcublas.so.13", "int nothing;")
    environment = env_path("torch-cuda")
    env = {"PATH": f"{environment}/bin:/usr/bin:/bin", "LD_PRELOAD": f"{tmp_path}/bad/libcublas.so.13"}

    result = here.rankdoctor("check", "--import", "torch", "--format", "markdown", **env)

    assert result.returncode == 1 and "a trial fails (import torch)" in result.stdout
    rows = dict(re.findall(r"(?m)^(\w+(?: \w+)*)  +(\d[\d.]*)", result.stdout))
    pins = dict(
        re.findall(r"(\w+)-([\d.]+)\.dist-info", " ".join(each.name for each in environment.glob("lib/*/*/*-info")))
    )
    assert rows["torch"] == pins["torch"] and rows["NCCL"] == pins["nvidia_nccl_cu13"]
    assert pins["nvidia_cuda_runtime"].startswith(rows["CUDA runtime"])
    assert f"LD_PRELOAD={tmp_path}/bad" in result.stdout

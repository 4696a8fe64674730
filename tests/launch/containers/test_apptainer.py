"""Apptainer, for real, on a sandbox."""

import pytest

from tests.launch.containers.conftest import problems, skeleton
from tests.support import require

OPTIONS = "--userns --bind /usr"


@pytest.fixture
def image(desk):
    return skeleton(desk.directory.parent / "image")


@pytest.mark.thorough
def test_the_image_s_own_setting_beats_the_shell_s(desk, image, monkeypatch):
    desk.write(image / ".singularity.d/env/90-environment.sh", "export NCCL_DEBUG=WARN\n")
    # Every built image has this file. Apptainer applies `--env` when it comes to it.
    desk.write(image / ".singularity.d/env/99-base.sh", "")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")

    report = desk.check(f"apptainer exec {OPTIONS} {image} printenv NCCL_DEBUG")

    assert problems(report) == [("dropped-setting", "NCCL_DEBUG")]
    assert "the image's `WARN`" in str(report.findings[0])
    assert desk.run(*report.command).stdout == "INFO\n"


def test_cleanenv_keeps_a_launcher_s_rank_variables_out(desk, image):
    require.programs("mpiexec.mpich")
    desk.write("train.py", 'import os\nos.write(1, os.environ["PMI_RANK"].encode())\n')

    report = desk.check(f"mpiexec.mpich -n 2 singularity exec -e {OPTIONS} {image} python3 train.py")

    assert problems(report) == [("missing-rank-variable", "PMI_RANK")]
    assert "`singularity exec` does not pass into the container" in report.findings[0].title
    assert sorted(desk.run(*report.command).stdout) == ["0", "1"]


@pytest.mark.thorough
def test_run_reads_the_runscript_and_writes_to_no_overlay(desk, image):
    script = f'#!/bin/sh\ntouch {desk.directory}/ran\nexec python3 "$@"\n'
    desk.write(image / ".singularity.d/runscript", script, 0o755)
    (desk.directory / "overlay").mkdir()
    desk.write("train.py", "import absent\n")

    report = desk.check(f"apptainer run {OPTIONS} --overlay overlay {image} train.py")

    assert problems(report) == [("missing-package", "absent")], report
    assert sorted(each.name for each in desk.directory.rglob("*")) == ["overlay", "train.py"]


def test_a_bind_whose_source_is_gone_is_an_error_and_a_registry_is_not_asked(desk, image):
    stale = desk.check(f"apptainer exec {OPTIONS},/nowhere {image} python3 -c pass")
    remote = desk.check("apptainer exec docker://localhost:1/job python3 -c pass")

    assert [(each.title, each.category) for each in stale.findings] == [
        ("`apptainer exec` fails to launch", "job-file")
    ]
    assert (remote.verdict, remote.findings, len(remote.unchecked)) == ("incomplete", [], 1)

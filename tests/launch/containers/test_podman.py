"""`podman run` and `exec`, for real. Docker takes the same way through rankdoctor."""

import pytest

from tests.cluster.hosts import wait_until
from tests.launch.containers.conftest import problems
from tests.rules.gpu.conftest import Bench

RUN = "podman run -v /usr:/usr:ro"


def containers(desk):
    return desk.run("podman", "ps", "--all", "--quiet").stdout.split()


@pytest.mark.thorough
def test_a_missing_bind_and_a_dropped_variable_are_mended_with_flags_and_nothing_is_left(podman, monkeypatch):
    podman.write("train.py", 'import os\nprint(os.environ["NCCL_DEBUG"])\n')
    monkeypatch.setenv("NCCL_DEBUG", "INFO")

    report = podman.check(f"{RUN} -dit --name mine --cidfile cid -p 1:1 localhost/job python3 train.py")

    assert problems(report) == [("missing-script", "train.py"), ("dropped-setting", "NCCL_DEBUG")]
    assert "exists outside the container" in str(report.findings[0])
    assert (containers(podman), [each.name for each in podman.directory.iterdir()]) == ([], ["train.py"])
    assert "--env NCCL_DEBUG localhost/job" in " ".join(report.command)
    in_front = [word for word in report.command if word not in ("-dit", "-p", "1:1")]
    assert podman.run(*in_front[:2], "--rm", *in_front[2:]).stdout == "INFO\n"


@pytest.mark.thorough
def test_an_entrypoint_is_read_and_not_run(podman):
    podman.write("train.py", 'import os\nos.environ["ENTERED"]\n')

    report = podman.check(f"{RUN} -v {podman.directory}:/work -v made:/data localhost/entered python3 /work/train.py")

    assert (report.verdict, problems(report)) == ("pass", []), report
    assert not (podman.directory / "entered").exists()
    assert podman.run("podman", "volume", "ls", "--quiet").stdout == ""


def test_an_absent_image_is_not_pulled_and_is_no_error(podman):
    report = podman.check("podman run localhost:1/absent python3 train.py")

    assert (report.verdict, report.findings) == ("incomplete", [])
    assert "pulls no image" in report.unchecked[0].why


@pytest.mark.thorough
def test_a_container_that_hangs_is_removed(podman):
    podman.write("start", "touch /work/started; trap '' TERM; sleep 600\n")

    hangs = f"{RUN} -v {podman.directory}:/work -e BASH_ENV=/work/start localhost/job bash -c".split()
    report = podman.check([*hangs, "python3 -c pass"], seconds=5)

    assert (report.verdict, (podman.directory / "started").exists()) == ("incomplete", True)
    wait_until(lambda: not containers(podman), "the container is removed", patience=30)


@pytest.mark.thorough
def test_exec_looks_into_a_running_container(podman):
    podman.run(*f"{RUN} -d --name up -e MASTER_PORT=99999 localhost/job sleep 120".split())
    try:
        report = podman.check("podman exec -it up python3 -c pass")
    finally:
        podman.run("podman", "rm", "--force", "--time=0", "up")

    assert problems(report) == [("invalid-port", "MASTER_PORT")]


@pytest.mark.thorough
def test_a_cuda_job_in_a_container_that_was_not_given_the_host_s_gpus(podman, monkeypatch):
    device = str(podman.write("nvidiactl", ""))
    for module in ("launch.container", "analysis.containers"):
        monkeypatch.setattr(f"rankdoctor.{module}.GPU_DEVICE", device)
    bench = Bench(podman.directory, monkeypatch)
    runtime = bench.library("libcudart.so.12", "libcudart.so.12", "int cudaMalloc(void) { return 0; }")
    bench.compile(
        "solver", "int cudaMalloc(void); int main(void) { return cudaMalloc(); }", runtime, "-Wl,-rpath,/work"
    )

    report = podman.check(f"{RUN} -v {podman.directory}:/work localhost/job /work/solver")

    assert problems(report) == [("no-visible-gpu", "libcuda.so.1")]
    assert "GPU devices outside the container" in str(report.findings[0])

"""It works at the prompt and fails in the job: the directory is exported where the job's shell never looks."""

from dataclasses import replace

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_cites, assert_diagnosed, assert_healthy, assert_mentions
from tests.acceptance.job import Job, started
from tests.acceptance.launchers import BOTH, mpich, openmpi, srun
from tests.acceptance.scenarios import MPIR, MPIR_DIRECTORY, MPIR_NOT_FOUND, STARTED, USES_LIBMPI
from tests.cluster.seed import HOME
from tests.support import require

EXPORT = f"export LD_LIBRARY_PATH={MPIR_DIRECTORY}"
PROMPT = {"LD_LIBRARY_PATH": MPIR_DIRECTORY}
UNREACHABLE = {"fails_with": MPIR_NOT_FOUND, "rule": "unreachable-library", "subject": MPIR}


@pytest.fixture
def cluster(cluster):
    scenarios.install_split_openmpi(cluster)
    cluster.write("train.py", USES_LIBMPI + STARTED)
    return cluster


@pytest.fixture
def python(cluster):
    """A Python whose torch needs the library."""
    cluster.write("train.py", "import torch\n" + STARTED)
    return scenarios.link_torch_to_split_openmpi(cluster)


def test_torch_under_ssh(cluster, python):
    line = scenarios.append_to_startup_file(cluster, ".bashrc", EXPORT)
    job = Job(cluster, f"ssh gpu02 {python} /shared/train.py", env=PROMPT)

    finding = assert_diagnosed(job, hosts=["gpu02"], **UNREACHABLE)

    bashrc = cluster.path(f"{HOME}/.bashrc").read_text().splitlines()
    guard = next(number for number, text in enumerate(bashrc, 1) if "return" in text)
    assert_cites(finding, f"{HOME}/.bashrc", line)
    assert_mentions(finding, "libmpi.so.40", MPIR_DIRECTORY, f"line {guard}")


@pytest.mark.parametrize("sudo", ["sudo", "sudo -E"])
@pytest.mark.thorough_variants
def test_under_sudo(cluster, sudo):
    job = Job(cluster, f"{sudo} python3 train.py", env=PROMPT)

    assert_mentions(assert_diagnosed(job, hosts=["gpu01"], **UNREACHABLE), MPIR_DIRECTORY)


@pytest.mark.thorough
def test_torch_under_openmpi_fails_on_the_remote_host_alone(cluster, python):
    require.programs("mpirun.openmpi")
    scenarios.append_to_startup_file(cluster, ".bashrc", EXPORT)
    job = Job(cluster, f"mpirun.openmpi -H gpu01,gpu02 {python} train.py", started(2), env=PROMPT)

    finding = assert_diagnosed(job, hosts=["gpu02"], **UNREACHABLE)

    assert finding["ranks"] == [1]
    assert "-x" in finding["fixes"][0]["command"]


@pytest.mark.parametrize(("options", "severity"), [((), "warning"), (("--import", "torch"), "error")])
@pytest.mark.thorough
def test_torch_reached_only_by_a_dynamic_import(cluster, python, options, severity):
    runner = f"#!{python}\nimport importlib\nimport sys\n\nimportlib.import_module(open(sys.argv[1]).read())\n{STARTED}"
    cluster.write("/opt/bench/bin/bench", runner, mode=0o755)
    scenarios.append_to_startup_file(cluster, ".bashrc", EXPORT)
    cluster.write("/opt/bench/backend", "torch")
    job = Job(cluster, "ssh gpu02 /opt/bench/bin/bench /opt/bench/backend", env=PROMPT, options=options)

    assert_diagnosed(job, hosts=["gpu02"], severity=severity, **UNREACHABLE)


@pytest.mark.parametrize(
    ("shell", "name", "text"),
    [
        ("bash", ".bashrc", EXPORT),
        ("zsh", ".zshrc", EXPORT),
        ("tcsh", ".cshrc", f"if (! $?prompt) exit\nsetenv LD_LIBRARY_PATH {MPIR_DIRECTORY}"),
        ("tcsh", ".login", f"setenv LD_LIBRARY_PATH {MPIR_DIRECTORY}"),
    ],
    ids=["bashrc", "zshrc", "cshrc", "login"],
)
@pytest.mark.thorough
def test_the_start_up_line_that_is_never_reached_is_cited(cluster, shell, name, text):
    scenarios.set_login_shell(cluster, shell)
    line = scenarios.append_to_startup_file(cluster, name, text)
    job = Job(cluster, f"{openmpi()} python3 train.py", started(4), env=PROMPT | {"SHELL": f"/bin/{shell}"})

    assert_cites(assert_diagnosed(job, hosts=["gpu02"], **UNREACHABLE), f"{HOME}/{name}", line)


@pytest.mark.thorough
def test_sourcing_bashrc_does_not_help_and_the_launching_shell_need_not_have_the_directory(cluster):
    scenarios.append_to_startup_file(cluster, ".bashrc", EXPORT)
    job = Job(cluster, "ssh gpu02 'source ~/.bashrc; cd /shared && python3 train.py'")

    assert_diagnosed(job, hosts=["gpu02"], **UNREACHABLE)


@pytest.mark.thorough
def test_a_start_up_file_that_is_read_is_no_fault(cluster):
    scenarios.set_login_shell(cluster, "zsh")
    scenarios.append_to_startup_file(cluster, ".zshenv", EXPORT)

    assert_healthy(Job(cluster, f"{openmpi()} python3 train.py", started(4), env=PROMPT))


def test_a_launcher_that_forwards_everything_is_no_fault(cluster):
    assert_healthy(Job(cluster, f"{mpich()} python3 train.py", started(4), env=PROMPT))


@pytest.mark.thorough
def test_srun_is_proven_only_with_submit(slurm_cluster):
    scenarios.install_split_openmpi(slurm_cluster)
    slurm_cluster.write("train.py", USES_LIBMPI + STARTED)
    job = Job(slurm_cluster, f"{srun()} --export=PATH python3 train.py", started(4), env=PROMPT)

    assert_diagnosed(job, hosts=["gpu01"], severity="warning", proof="untested", **UNREACHABLE)
    assert_diagnosed(replace(job, options=("--submit",)), hosts=BOTH, **UNREACHABLE)

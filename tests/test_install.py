"""rankdoctor as strangers get it: installed outside the checkout, with no network, on the oldest and a new Python."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cluster.hosts import wait_until
from tests.support import require
from tests.support.envs import ROOT, env_path

CHECKOUT = Path(__file__).resolve().parents[1]
STOPS = """\
import os, signal, time
if os.environ["SLURM_PROCID"] == "1":
    open("stopping", "w").close()
    os.kill(os.getpid(), signal.SIGSTOP)
time.sleep(300)
"""
ROUTES = [
    pytest.param(*route, marks=pytest.mark.thorough)
    for python in ("python310", "python313")
    for tool in ("pip", "uv")
    for route in ((python, tool, "wheel"), (python, tool, "git"))
]


def call(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(directory):
    """Of the files as they are now, so that what is not yet committed is tested too."""
    require.programs("git")
    shutil.copytree(CHECKOUT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(CHECKOUT / "scripts", directory / "scripts")
    (directory / "docs").mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "docs/rankdoctor.1"):
        shutil.copy(CHECKOUT / name, directory / name)
    call("git", "init", "-q", directory)
    call("git", "-C", directory, "add", ".")
    call("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test")
    return directory


def install(tmp_path, python, tool, form):
    """Install the checkout under `tmp_path`, and return the command and the environment that was used."""
    interpreter, wheels = env_path(python) / "bin/python", env_path(python) / "wheels"
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    offline = ["--no-index", "--find-links", wheels]
    source = repository(tmp_path / "clone")
    wanted = [f"git+file://{source}"]
    if form == "wheel":
        call(
            interpreter, "-m", "pip", "wheel", *offline, "--no-deps", "--wheel-dir", tmp_path / "dist", source, env=env
        )
        wanted = ["--find-links", tmp_path / "dist", "rankdoctor"]
    if tool == "pip":
        call(interpreter, "-m", "venv", "--without-pip", tmp_path / "venv")
        target = ["--python", tmp_path / "venv/bin/python"]
        call(interpreter, "-m", "pip", *target, "install", "--no-compile", *offline, *wanted, env=env)
    else:
        uv = env_path("python313") / "bin/uv"
        call(uv, "tool", "install", "--no-config", "--python", interpreter, *offline, *wanted, env=env)
    shutil.rmtree(source)
    assert any(tmp_path.rglob("share/man/man1/rankdoctor.1"))
    return tmp_path / ("venv/bin" if tool == "pip" else ".local/bin") / "rankdoctor", env


@pytest.mark.thorough
@pytest.mark.parametrize("python", ["python310", "python313"])
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_copy_checks_inspects_and_explains_on_the_cluster(slurm_cluster, python, form):
    # The hosts can read the directory of the environments.
    with tempfile.TemporaryDirectory(dir=ROOT) as directory:
        os.chmod(directory, 0o755)
        program, _ = install(Path(directory), python, "pip", form)

        def first(*arguments):
            result = slurm_cluster.run([program, arguments[0], "--format", "json", *arguments[1:]])
            assert result.status == 1, result
            return json.loads(result.stdout)["findings"][0]

        slurm_cluster.write("job.sh", "#!/bin/bash\n#SBATCH --nodes=2 --output=log\nsrun --label python3 $1\n")
        slurm_cluster.write("broken.py", "import absent\n")
        slurm_cluster.write("stops.py", STOPS)

        assert first("check", "--submit", "--", "sbatch", "job.sh", "broken.py")["subject"] == "absent"
        assert slurm_cluster.run("sbatch --wait job.sh broken.py").status != 0
        assert "absent" in first("explain", "log")["title"]
        job = slurm_cluster.must("sbatch --parsable job.sh stops.py").strip()
        wait_until(lambda: slurm_cluster.path("stopping").exists(), "rank 1 stops")
        assert first("inspect", job)["ranks"] == [1]


@pytest.mark.parametrize(("python", "tool", "form"), ROUTES)
def test_it_installs_from_a_directory_of_wheels_and_does_its_job(tmp_path, python, tool, form):
    program, env = install(tmp_path, python, tool, form)
    interpreter = env_path(python) / "bin/python"
    (tmp_path / "train.py").write_text("import os\nos.environ['RANK']\n")
    (tmp_path / "job.log").write_text(
        "python: error while loading shared libraries: libx.so.1: cannot open shared object file\n"
    )

    def first(*arguments):
        argv = [program, arguments[0], "--format", "json", *arguments[1:]]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=150)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)["findings"][0]["subject"]

    assert first("check", "--", interpreter, "train.py") == "RANK"
    assert first("explain", "job.log") == "libx.so.1"
    assert first("lint", CHECKOUT / "examples/job-files") == "PATH"
    assert "rankdoctor" in call(program, "--version", env={**env, "PYTHONHOME": "/nowhere"})


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"PYTHONHOME": "/nowhere"},
        {"PYTHONHOME": ""},
        {"SHLVL": "7", "PWD": "/elsewhere", "OLDPWD": "/gone", "_": "/bin/caller", "PS1": "$ ", "IFS": ":"},
        {"BASH_FUNC_module%%": "() { echo module; }", "a.b-c": "two\nlines", "BASH_ENV": "setup.sh"},
        {"SHELLOPTS": "xtrace:noexec", "PYTHONHOME": "/no where:/other"},
    ],
)
def test_the_command_starts_whatever_the_environment_and_hands_it_to_the_job_exactly(tmp_path, env):
    (tmp_path / "setup.sh").write_text("export SOURCED=1\n")
    (tmp_path / "linked").symlink_to(Path(sys.prefix, "bin/rankdoctor"))

    printed = call("./linked", "run", "--", "/usr/bin/env", "-0", env=env, cwd=tmp_path)

    assert dict(entry.split("=", 1) for entry in printed.split("\0")[:-1]) == env


def test_the_command_starts_from_a_directory_whose_name_looks_like_a_variable(tmp_path):
    directory = tmp_path / "python=3.11"
    directory.mkdir()
    shutil.copy(CHECKOUT / "scripts/rankdoctor", directory)
    shutil.copy(Path(sys.prefix, "bin/.rankdoctor-main"), directory)

    assert call(directory / "rankdoctor", "run", "--", "/usr/bin/env", env={"A": "1"}).split() == ["A=1"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("rankdoctor ex", {"exec", "explain"}),
        ("rankdoctor lint --p", {"--platform", "--pull"}),
        ("rankdoctor check --format s", {"sarif"}),
        ("rankdoctor lint --ignore stale-p", {"stale-path"}),
        ("rankdoctor rules unreachable-l", {"unreachable-library"}),
    ],
)
def test_bash_completes(line, expected):
    script = f"""
        eval "$(_RANKDOCTOR_COMPLETE=bash_source rankdoctor)"
        COMP_WORDS=({line}) COMP_CWORD={line.count(" ")}
        $(complete -p rankdoctor | grep -o '_rankdoctor\\w*') rankdoctor; printf '%s\\n' "${{COMPREPLY[@]}}"
    """

    assert set(call("bash", "-c", script, env={"PATH": f"{sys.prefix}/bin:{os.defpath}"}).split()) == expected

"""rankdoctor as strangers get it: installed outside the checkout, with no network, on the oldest and a new Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import require
from tests.support.envs import env_path

CHECKOUT = Path(__file__).resolve().parents[1]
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


@pytest.mark.parametrize(("python", "tool", "form"), ROUTES)
def test_it_installs_from_a_directory_of_wheels_and_does_its_job(tmp_path, python, tool, form):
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
    program = tmp_path / ("venv/bin" if tool == "pip" else ".local/bin") / "rankdoctor"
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

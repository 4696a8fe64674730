"""A project directory and an empty virtual environment, in which jobs are both read and really run."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import msgspec
import pytest

from rankdoctor.data.frameworks import table
from rankdoctor.model.loads import Load, Trial
from rankdoctor.model.python import PythonFacts
from rankdoctor.probe.python.job import PythonJob
from rankdoctor.probe.python.loads import LoadPlan
from rankdoctor.probe.python.trial import Trials
from tests.support import require


def as_model(value, shape):
    return msgspec.convert(json.loads(json.dumps(value)), shape)


class Job:
    def __init__(self, python, args, env, cwd, imports):
        self.raw = PythonJob(str(python), list(args), env, str(cwd), list(imports), table(), 30)
        self.env = env
        # As between two launches, the plan goes through JSON.
        plan = self.raw.plan() | {"imports": self.raw.imports(("installed", "stdlib"))}
        self.plan = LoadPlan(json.loads(json.dumps(plan)), self.raw.finder.fs)
        self.facts = as_model(self.raw.facts(), PythonFacts)

    def loads(self, **env):
        return {load.key: load for load in as_model(self.plan.loads(self.env | env), list[Load])}

    def faults(self, **env):
        return [(load.when, fault.kind, fault.name) for load in self.loads(**env).values() for fault in load.faults]

    def trial(self, key, seconds=120, **env):
        return as_model(Trials(self.plan, self.env | env, seconds).load(key), Trial)

    def missing(self):
        return {entry.module: entry.certain for entry in self.facts.missing}


class Bench:
    def __init__(self, root):
        self.root = root
        self.project = root / "project"
        self.python = root / "venv/bin/python"
        self.site = root / "venv/lib/python{}.{}/site-packages".format(*sys.version_info)
        for directory in (self.project, self.site, self.python.parent, root / "home"):
            directory.mkdir(parents=True)
        base = Path(sys.executable).resolve()
        self.python.symlink_to(base)
        (root / "venv/pyvenv.cfg").write_text(f"home = {base.parent}\ninclude-system-site-packages = false\n")
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root / "home")}

    def write(self, path, text=""):
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def install(self, path, text=""):
        return self.write(self.site / path, text)

    def library(self, path, *needed, code="int nothing;", flags=()):
        """Compile a shared library that needs these others, given by path."""
        require.programs("cc")
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, f"-Wl,-soname,{path.name}"]
        subprocess.run([*command, "-Wl,--no-as-needed", *needed, *flags], input=code.encode(), check=True)
        return path

    def extension(self, path, *needed, code="", flags=()):
        """Compile an extension module, which needs no headers for so little."""
        name = Path(path).name.partition(".")[0]
        code += f"""
            void *PyModuleDef_Init(void *);
            static struct {{ long base[5]; const char *name; long rest[7]; }} def = {{{{1}}, "{name}"}};
            void *PyInit_{name}(void) {{ return PyModuleDef_Init(&def); }}
        """
        return self.library(path, *needed, code=code, flags=flags)

    def job(self, *args, python=None, imports=(), **env):
        return Job(python or self.python, map(str, args), self.env | env, self.project, imports)

    def script(self, text, *args, **options):
        self.write("train.py", text)
        return self.job("train.py", *args, **options)

    def run(self, *args, python=None, **env):
        command = [python or self.python, "-B", *args]
        return subprocess.run(command, env=self.env | env, cwd=self.project, capture_output=True, text=True)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)

"""Which modules a job lacks. Wherever one is certain, the job really fails on it."""

import zipfile

import pytest

CERTAIN = [
    "import absent",
    "from absent.inner import name",
    "def main():\n import absent\nif __name__ == '__main__':\n main()",
    "try:\n import absent\nexcept ImportError:\n raise SystemExit(1)",
    "import sys\ntry:\n import absent\nexcept ImportError:\n sys.exit('install it')",
    "try:\n import absent\nexcept ValueError:\n pass",
    "import importlib\nimportlib.import_module('absent')",
    "__import__('absent')",
    "import sys\nif sys.platform.startswith('linux') and sys.version_info >= (3,):\n import absent",
    "import sys, os\nsys.path.insert(0, os.path.dirname(__file__))\nimport absent",
    "try:\n import helper\nexcept ImportError:\n pass\nimport helper",
    "import package",
    "import sys, absent\nsys.path.append('vendor')",
    "import warnings\nwith warnings.catch_warnings():\n import absent",
    "import settings\nif settings.log:\n import absent",
]
UNCERTAIN = [
    "try:\n import absent\nexcept ImportError:\n absent = None",
    "try:\n import helper\nexcept (OSError, Exception):\n pass",
    "import contextlib\nwith contextlib.suppress(ModuleNotFoundError):\n import absent",
    "have = False\ntry:\n import absent\n have = True\nexcept ImportError:\n pass\nif have:\n import absent",
    "from polite import have\nif have:\n import absent",
    "class Maybe:\n def __enter__(self): pass\n def __exit__(self, *_): return True\nwith Maybe():\n import absent",
    "import settings\nsetattr(settings, 'LOG'.lower(), False)\nif settings.log:\n import absent",
    "import settings\nsettings.__dict__.update(log=False)\nif settings.log:\n import absent",
    "class Settings:\n log = True\nsetattr(Settings, 'log', False)\nif Settings.log:\n import absent",
    "import builtins\nbuiltins.__import__ = lambda *_: None\nimport absent",
    "def never():\n import absent",
    "import random\nif random.random() > 2:\n import absent",
    "import os\nif os.getenv('USE_IT'):\n import absent",
    "import sys\nsys.path.append(open('where').read())\nimport absent",
    "import extender\nextender.extend(open('where').read())\nimport absent",
]
QUIET = [
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n import absent",
    "import sys\nif sys.version_info[0] == 2 or sys.platform == 'win32':\n import absent",
    "import os.path, xml.dom.minidom, __future__, __main__",
    "import sys, types\nsys.modules['absent'] = types.ModuleType('absent')\nimport absent",
    "import sys\nsys.path.append('vendor')\nimport absent",
    "import sys, pathlib\nhere = pathlib.Path(__file__).resolve().parent\n"
    "sys.path.insert(0, str(here / 'vendor'))\nimport absent",
    "import polite",
    "import aliasing.path",
    "import quoting",
]


@pytest.fixture
def filled(bench):
    bench.write("helper.py", "import absent")
    bench.write("vendor/absent.py")
    bench.write("settings.py", "log = True")
    bench.write("where", "vendor")
    bench.install("package/__init__.py", '"""Text.\n\nimport prose\n"""\nfrom .inner import (\n    name,\n)\n')
    bench.install("package/inner.py", "import absent\nname = 1")
    bench.install("polite.py", "have = 0\ntry:\n    import absent\n    have = 1\nexcept ImportError:\n    pass")
    bench.install("aliasing/__init__.py", "import os, sys\nsys.modules['aliasing.path'] = os.path")
    bench.install("quoting.py", 'mark = \'"""\'\ntext = """\nimport absent\n"""\n')
    bench.install("extender.py", "import sys\ndef extend(directory):\n    sys.path.append(directory)")
    return bench


@pytest.mark.parametrize("text", CERTAIN)
def test_certain(filled, text):
    job = filled.script(text)
    assert job.missing() == {"absent": True}
    assert filled.run("train.py").returncode != 0
    trial = job.trial("find:absent")
    assert (trial.outcome, trial.message) == ("failed", "ModuleNotFoundError: No module named 'absent'")


@pytest.mark.parametrize("text", UNCERTAIN + QUIET)
def test_no_blocker(filled, text):
    assert filled.script(text).missing() == ({"absent": False} if text in UNCERTAIN else {})
    assert filled.run("train.py").returncode == 0


def test_relative_imports_under_dash_m(bench):
    bench.write("app/__init__.py")
    bench.write("app/sub/__main__.py", "from .. import util\nfrom ..gone import x")
    bench.write("app/util.py", "import absent")
    job = bench.job("-m", "app.sub")
    assert job.missing() == {"absent": True, "app.gone": True}
    assert job.facts.missing[0].place.path == str(bench.project / "app/util.py")
    assert job.trial("find:app.gone").outcome == "failed"


def test_a_directory_without_init(bench):
    bench.write("tools/setup.py", "import os\ndef run():\n    os.environ['A']")
    job = bench.script("import tools.setup\ntools.setup.run()\nimport tools.gone")
    assert [(read.name, read.certain) for read in job.facts.reads] == [("A", True)]
    assert (job.missing(), job.trial("find:tools.gone").outcome) == ({"tools.gone": True}, "failed")


def test_modules_named_on_the_command_line(bench):
    job = bench.job("-m", "gone", imports=["absent"])
    assert [(m.module, m.place, m.certain) for m in job.facts.missing] == [
        ("absent", None, True),
        ("gone", None, True),
    ]


def test_every_kind_of_path_entry(bench):
    with zipfile.ZipFile(bench.root / "lib.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "from . import inner")
        archive.writestr("zipped/inner.py", "import by_pth")
    bench.write("../extra/by_pth.py")
    bench.write("../extra/space/one.py")
    bench.install("space/two.py")
    bench.install("extra.pth", f"# comment\n{bench.root}/extra\n")
    bench.write("../src/real/__init__.py", "import os\nos.environ.get('SEEN')")
    bench.install("__editable__.a-1.pth", "import __editable___a_finder; __editable___a_finder.install()")
    finder = f"""
        import importlib.util, sys
        MAPPING = {{'mapped': '{bench.root}/src/real'}}
        class Finder:
            def find_spec(name, path=None, target=None):
                if name in MAPPING:
                    return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
        def install():
            sys.meta_path.append(Finder)
    """
    bench.install("__editable___a_finder.py", finder)
    job = bench.script("import zipped, space.one, space.two, mapped", PYTHONPATH="../lib.zip")
    assert bench.run("train.py", PYTHONPATH="../lib.zip").returncode == 0
    assert job.missing() == {}
    assert [read.name for read in job.facts.reads] == ["SEEN"]


@pytest.mark.parametrize("option", ["-u", "-E", "-I", "-S", "-sW ignore"])
def test_options_that_change_the_path(bench, option):
    modules = ["beside", "on_path", "in_site"]
    bench.write("beside.py"), bench.write("lib/on_path.py"), bench.install("in_site.py")
    text = "".join(f"try:\n import {name}\nexcept ImportError:\n print('{name}')\n" for name in modules)
    bench.write("train.py", text)
    really = bench.run(*option.split(), "train.py", PYTHONPATH="lib").stdout.split()
    assert list(bench.job(*option.split(), "train.py", PYTHONPATH="lib").missing()) == really


def test_a_trial_sees_what_a_pth_hook_supplies(bench):
    bench.install("hook.pth", "import sys, os; sys.modules['hooked'] = os")
    job = bench.script("import hooked")
    assert job.missing() == {"hooked": True}
    assert job.trial("find:hooked").outcome == "passed"


def test_a_sitecustomize_that_changes_the_path_leaves_doubt(bench):
    bench.install("sitecustomize.py", "import sys\nsys.path.append('/somewhere')")
    assert bench.script("import absent", PYTHONPATH=str(bench.site)).missing() == {"absent": False}


def test_script_states(bench):
    bench.write("directory/__main__.py", "import beside, absent")
    bench.write("directory/beside.py")
    assert bench.job("directory").missing() == {"absent": True}
    assert bench.job("gone.py").facts.script_state == "absent"
    assert bench.job(".").facts.script_state == "absent"


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfimport os\r\nif os:\r\n\tpass\r\nimport absent\r\n",
        b"# -*- coding: latin-1 -*-\nname = '\xe9'\n\x0c\nimport absent",
    ],
)
def test_files_as_people_save_them(bench, data):
    (missing,) = bench.script(data).facts.missing
    assert (missing.place.line, missing.place.text, missing.certain) == (4, "import absent", True)


def test_code_that_would_take_for_ever(bench):
    chain = "".join(f"def f{n}():\n f{n + 1}(); f{n + 1}(); f{n + 1}()\n" for n in range(60))
    loops = "".join(" " * n + "for x in (1, 2, 3, 4, 5, 6, 7, 8):\n" for n in range(12)) + " " * 12 + "pass\n"
    assert bench.script(chain + loops + "f0()\nimport absent").missing() == {"absent": True}

"""Imports among the job's own files, and modules that it makes itself. The real run is the judge of each."""

import zipfile

import pytest

from tests.support.local import Directory, rules_of

MAKES = [
    "open('made.py', 'w').close()",
    "import os\nwith open(os.path.join(os.getcwd(), os.getenv('N', 'made') + '.py'), mode='wb'): pass",
    "import pathlib, random\npathlib.Path(random.choice(['made'])).with_suffix('.py').write_text('')",
    "import shutil\nshutil.copy('app/util.py', 'made.py')",
    "import zipfile\nwith zipfile.ZipFile('code.zip') as z: z.extractall()",
    "import os, urllib.request\nurllib.request.urlretrieve('file://' + os.getcwd() + '/app/util.py', 'made.py')",
    "import os, sys\nos.chdir('vendor')\nsys.path.append(os.getcwd())",
    "import os, sys\nos.chdir('app')\nsys.path.append(os.path.abspath('../vendor'))",
    "import os, sys\nsys.path.append('.')\nos.chdir('vendor')",
]
MAKES_NONE = [
    "open('log.txt', 'w').close()",
    "open('train.py').read()",
    "import os\nos.chdir('vendor')",
    "def later():\n open('made.py', 'w')\nhook = later",
]
SOUND = [
    "try:\n from . import util\nexcept ImportError:\n import util",
    "if __package__:\n from . import util\nelse:\n import util",
    "import sys\nif __package__ is None:\n sys.path.append('.')\nimport app",
    "import sys\nsys.path.append('.')\nimport app\n__package__ = 'app'\nfrom . import util",
    "import sys\nsys.path.append('.')\nimport app\nsys.modules[__name__].__package__ = 'app'\nfrom . import util",
    "def unused():\n from . import util",
    "from util import bound, __name__",
    "from lazy import anything",
    "from io import BytesIO",
    "import util\nvars(util)['la' + 'te'] = 1\nfrom util import late",
    "import ops\nops.__path__.append('vendor')\nfrom ops import made\nimport ops.util",
    "import sys, util\ndel sys.modules['util']\nsys.path.insert(0, 'vendor')\nfrom util import vendored",
    "import util\nutil.late = 1\nfrom util import late",
    "import util\nsetattr(util, 'la' + 'te', 1)\nfrom util import late",
    "import sys, space\nsys.path.append('vendor')\nfrom space import other",
]
# Both the script's directory and `vendor` have a `util`.
REORDERS = {
    "if 'vendor' not in sys.path:\n sys.path.insert(0, 'vendor')": "vendored",
    "sys.path.insert(1, 'vendor')": "bound",
    "sys.path.insert(-1, 'vendor')": "bound",
    "sys.path.pop(0)\nsys.path.append('vendor')": "vendored",
    "del sys.path[0]\nsys.path.append('vendor')": "vendored",
    "sys.path.insert(0, 'vendor')\nimport made\nsys.path.remove('vendor')": "bound",
    "if sys.getrefcount(sys) < 0:\n import util\nsys.path.insert(0, 'vendor')": "vendored",
    "from unittest import mock\nmock.patch.object(sys, 'path', ['vendor']).start()": "vendored",
}
SOUND += [f"import sys\n{text}\nfrom util import {name}" for text, name in REORDERS.items()]
BROKEN = {
    "import sys\nsys.path.insert(0, 'vendor')\nfrom util import bound": ("util", "bound"),
    "import sys\nsys.path.insert(1, 'vendor')\nfrom util import vendored": ("util", "vendored"),
    "import sys\nsys.path.insert(-1, 'vendor')\nfrom ops import kernels": ("ops", "kernels"),
    "from . import util": ("", ""),
    "def main():\n from ..app import util\nmain()": ("", ""),
    "import relative": ("", ""),
    "import ops.beyond": ("ops", ""),
    "from util import unbound": ("util", "unbound"),
    "from ops import kernels": ("ops", "kernels"),
    "from space import other": ("space", "other"),
}


@pytest.fixture
def filled(bench):
    bench.write("app/util.py", "with open(__file__) as bound: pass")
    bench.write("app/lazy.py", "def __getattr__(name): return 1")
    bench.write("app/relative.py", "from .util import bound")
    bench.write("app/io.py", "import cv2"), bench.write("vendor/util.py", "vendored = 1")
    bench.write("app/ops/__init__.py")
    bench.write("app/ops/beyond.py", "from .. import util")
    bench.write("app/ops/kernels.cpython-35m-x86_64-linux-gnu.so")
    bench.write("app/space/one.py"), bench.write("vendor/space/other.py"), bench.write("vendor/made.py")
    with zipfile.ZipFile(bench.project / "code.zip", "w") as archive:
        archive.writestr("made.py", "")
    return bench


@pytest.mark.parametrize("text", MAKES + MAKES_NONE)
def test_a_module_that_the_job_supplies_is_not_missing(filled, text):
    (made,) = filled.script(f"{text}\nimport made").facts.missing
    assert (made.certain, made.may_come) == (text in MAKES_NONE, text in MAKES)
    assert bool(filled.run("train.py").returncode) == made.certain


@pytest.mark.parametrize("text", [*SOUND, *BROKEN])
def test_imports_among_own_files(filled, text):
    filled.write("app/train.py", text)
    facts = filled.job("app/train.py").facts
    assert (facts.broken and (facts.broken.package, facts.broken.name)) == BROKEN.get(text)
    assert not any(each.certain for each in facts.missing)
    assert bool(filled.run("app/train.py").returncode) == (text in BROKEN)


@pytest.mark.parametrize(
    ("data", "as_script", "as_module"),
    [
        ("import os\r\n".encode("utf-16"), "UTF-16", "UTF-16"),
        ("import os\n".encode("utf-16-le"), "UTF-16", "UTF-16"),
        ("import os\n# 训练\n".encode("gbk"), "not UTF-8", None),
        ("#!/usr/bin/python\n# coding: gbk\n# 训练\n".encode("gbk"), None, None),
    ],
)
def test_encodings(bench, data, as_script, as_module):
    bench.write("saved.py", data)
    for args, said in ((["saved.py"], as_script), (["-c", "import saved"], as_module)):
        error = bench.job(*args).facts.syntax_error
        assert said in error[1] if said else error is None
        assert bool(bench.run(*args).returncode) == bool(said)


def test_a_standard_module_that_a_pth_file_imports_is_not_hidden(bench):
    bench.write("types.py")
    assert bench.script("from types import ModuleType").facts.broken.name == "ModuleType"
    assert bench.run("train.py").returncode

    bench.install("old-nspkg.pth", "import sys, types")
    assert bench.job("train.py").facts.broken is None
    assert not bench.run("train.py").returncode


@pytest.mark.parametrize(
    ("patch", "prepared"),
    [
        ("pass", [False]),
        ("collections.Mapping = dict", []),
        ("setattr(collections, 'mapping'.title(), dict)", []),
        ("collections.Other = dict", [True]),
        ("os.system('pip install --upgrade something')", [True]),
    ],
)
def test_a_trial_knows_what_the_job_has_done_before_an_import(bench, patch, prepared):
    bench.write("compat.py", f"import collections, os\ndef apply():\n {patch}")
    job = bench.script("import compat\ncompat.apply()\nfrom collections import Mapping")
    tried = job.raw.imports(("stdlib",))
    assert [each["prepared"] for each in tried if each["name"] == "Mapping"] == prepared


def test_a_script_with_a_relative_import_is_run_as_a_module(filled):
    here = Directory(filled.project)
    here.write("app/train.py", "from . import util\n")

    report = here.check("python", "app/train.py", "--epochs", "2")

    assert rules_of(report) == [("broken-import", "error")]
    assert report["command"] == ["python", "-m", "app.train", "--epochs", "2"]
    assert here.run(*report["command"]).returncode == 0


@pytest.mark.parametrize(
    ("files", "title"),
    [
        ({"train.py": "import tempfile", "random.py": "import os"}, "random.py` hides the standard module `random`"),
        pytest.param({"train.py": "import tempfile", "profile.py": "import os"}, None, marks=pytest.mark.thorough),
        pytest.param({"train.py": "import tempfile", "random.py": "Random = int"}, None, marks=pytest.mark.thorough),
        ({"train.py": "from collections import Mapping"}, "this release of `collections` has no `Mapping`"),
    ],
)
def test_a_sign_of_trouble_leads_to_a_trial(tmp_path, files, title):
    here = Directory(tmp_path)
    for name, text in files.items():
        here.write(name, text)

    findings = here.check("python", "train.py")["findings"]

    assert [(each["severity"], each["title"].endswith(title)) for each in findings] == [("error", True)] * bool(title)
    assert bool(here.run("python", "train.py").returncode) == bool(title)

"""Code that is cut off at a limit leaves a check incomplete, and does not hide the script's own faults."""

import pytest

from rankdoctor.probe.python import imports
from tests.support import require
from tests.support.local import Directory, rules_of


def test_a_missing_import_is_found_after_three_thousand_modules(bench):
    here = Directory(bench.project)
    for number in range(3000):
        here.write(f"big/m{number}.py", f"VALUE = {number}\n")
    here.write("big/__init__.py", "".join(f"from . import m{number}\n" for number in range(3000)))
    here.write("broken.py", "import big\nimport absent\n")
    here.write("sound.py", "import big\n")

    assert rules_of(here.check("python", "broken.py")) == [("missing-package", "error")]
    sound = here.check("python", "sound.py")
    assert (sound["verdict"], rules_of(sound)) == ("incomplete", [])


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("", "import sys, os\nsys.path.append(os.getcwd() + '/vendor')"),
        ("import sys\ndef add():\n    sys.path.append('vendor')", "import first\nfirst.add()"),
    ],
)
def test_a_module_past_the_limit_may_extend_the_path(bench, monkeypatch, first, last):
    monkeypatch.setattr(imports, "_MAX_OWN", 2)
    for name, text in (("first", first), ("middle", "import last"), ("last", last), ("vendor/extra", "")):
        bench.write(f"{name}.py", text)

    job = bench.script("import first, middle\nimport extra")

    assert bench.run("train.py").returncode == 0
    assert job.missing() == {"extra": False}
    assert job.facts.cut_off


def test_the_limit_on_installed_files_cuts_off_none_of_the_jobs_code(bench, monkeypatch):
    monkeypatch.setattr(imports, "_MAX_INSTALLED", 1)
    bench.install("one.py", "import two")
    bench.install("two.py")

    job = bench.script("import one\nimport absent")

    assert (job.missing(), len(job.facts.gaps), job.facts.cut_off) == ({"absent": True}, 1, ())


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("mpiexec.mpich -n 1 python - <<END\nimport absent\nEND", "incomplete"),
        ("mpiexec.mpich -n 1 python -u <train.py", "incomplete"),
        ("ls *.py | while read script; do mpiexec.mpich -n 1 python $script; done", "incomplete"),
        ("python - <<END\nprint(1)\nEND\nmpiexec.mpich -n 1 python train.py", "pass"),
    ],
)
def test_ranks_whose_code_comes_on_standard_input_are_not_passed(bench, text, verdict):
    require.programs("mpiexec.mpich")
    here = Directory(bench.project)
    here.write("train.py", "")
    here.write("job.sh", f"#!/bin/bash\n{text}\n")

    assert here.check("bash", "job.sh")["verdict"] == verdict

"""Packages that do not fit each other: a plain check tries the import, and names the misfit only if it fails."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from rankdoctor.probe.python.requirements import allows, conflicts
from tests.support.local import Directory, rules_of

USER_SITE = ".local/lib/python{}.{}/site-packages".format(*sys.version_info)
NEEDS_NEW = "from arrays import new\n"


def install(directory, name, version, code="", requires=(), tag="py3-none-any"):
    record = directory / f"{name}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("".join(f"Requires-Dist: {each}\n" for each in requires) + "\nRequires-Dist: text")
    (record / "WHEEL").write_text(f"Tag: {tag}\n")
    (directory / name).mkdir()
    (directory / name / "__init__.py").write_text(code)


@pytest.fixture
def check(bench):
    here = Directory(bench.project)
    here.write("train.py", "import trainer\n")
    return lambda **env: here.check(str(bench.python), "train.py", **env)


def make_a_whole_python(bench):
    """As in a conda environment, and unlike in a virtual one, the user's own site directory then comes first."""
    (bench.root / "venv/pyvenv.cfg").unlink()
    bench.python.unlink()
    shutil.copy(sys.executable, bench.python)
    (bench.site.parent / "dist-packages").symlink_to(bench.site)
    for entry in Path(os.__file__).parent.iterdir():
        if not entry.name.endswith("-packages"):
            (bench.site.parent / entry.name).symlink_to(entry)


def test_a_version_is_refused_only_where_packaging_refuses_it():
    versions = ["0.9", "1", "1.0.0", "1.2", "1.2.3", "1.10", "2.0+cpu", "2.0rc1", "1.2.post1", "1.2.dev0", "1!0.1"]
    bounds = ["1.0", "1.2", "1.2.0", "2.0", "2.0rc2", "1!1.0"]
    clauses = [how + bound for how in ("<", "<=", "==", "!=", ">=", ">", "~=") for bound in bounds]
    for clause, version in itertools.product([*clauses, "==1.*", "!=1.2.*", ">=1.2, <2", ""], versions):
        truth = SpecifierSet(clause).contains(version, prereleases=True)
        is_plain = not any(mark in clause + version for mark in ("rc", "post", "dev", "1!"))
        assert allows(clause, version) == truth if is_plain else allows(clause, version) >= truth, (clause, version)


def test_only_requirements_that_apply_count(bench):
    requires = ["a", 'b; extra == "x"', 'c; python_version < "3.0"', "D.d[x] (>=2); sys_platform == 'linux'"]
    install(bench.site, "trainer", "1.0", requires=[*requires, 'e; python_version >= "3.0" and os_name == "nt"'])
    install(bench.site, "d_d", "1.0", requires=["trainer", 'f>=1; python_version > "2.7"'])
    bench.install("f-0.1-py3.8.egg-info/requires.txt", "h<2\n\n[extra]\ni\n")
    install(bench.site, "unused", "1.0", requires=["g"])

    job = bench.script("import trainer\ntry:\n    import unused\nexcept ImportError:\n    pass\n").raw

    assert [(each["kind"], each["wanted"], each["by"]) for each in conflicts(job.finder, job.distributions())] == [
        ("absent", "a", "trainer 1.0"),
        ("version", "D.d>=2", "trainer 1.0"),
        ("version", "f>=1", "d_d 1.0"),
        ("absent", "h<2", "f 0.1"),
    ]


@pytest.mark.parametrize(("code", "rules"), [("old = 1", [("failed-load", "error")]), ("new = 1", [])])
def test_another_version_is_reported_only_if_the_import_fails(bench, check, code, rules):
    install(bench.site, "trainer", "1.0", NEEDS_NEW, ["plots", "arrays>=2"])
    install(bench.site, "arrays", "1.9", code)

    report = check()

    assert rules_of(report) == rules
    assert (bench.run("train.py").returncode != 0) == bool(rules)
    for finding in report["findings"]:
        assert finding["subject"] == "arrays"
        assert "arrays>=2" in finding["fixes"][0]["title"]


@pytest.mark.parametrize(
    ("own", "proof"), [("new = 1", "proven"), pytest.param("old = 1", "untested", marks=pytest.mark.thorough)]
)
def test_a_copy_in_the_users_site_directory_is_left_out_if_that_helps(bench, check, own, proof):
    make_a_whole_python(bench)
    install(bench.site, "trainer", "1.0", NEEDS_NEW, ["arrays"])
    install(bench.site, "arrays", "2.0", own)
    install(bench.project / USER_SITE, "arrays", "1.9")

    report = check()

    assert (rules_of(report), report["findings"][0]["fixes"][0]["proof"]) == ([("failed-load", "error")], proof)
    assert report["command"] == (["env", "PYTHONNOUSERSITE=1", *report["checked"]] if proof == "proven" else None)


def test_another_pythons_packages_are_taken_out_of_pythonpath(bench, check):
    install(bench.site, "trainer", "1.0", "import arrays\n", ["arrays"])
    install(bench.site, "arrays", "2.0")
    install(bench.root / "old", "arrays", "2.0", "import arrays._core\n", tag="cp36-cp36m-linux_x86_64")

    report = check(PYTHONPATH=f"/kept:{bench.root}/old")

    assert rules_of(report) == [("missing-package", "error")]
    assert "Python 3.6" in str(report["findings"][0]["evidence"])
    assert report["command"][:2] == ["env", "PYTHONPATH=/kept"]


@pytest.mark.thorough
def test_so_is_one_that_has_no_metadata(bench, check):
    install(bench.site, "trainer", "1.0")
    bench.write("../old/site-packages/trainer/__init__.py", "from . import _core\n")
    bench.write("../old/site-packages/trainer/_core.cpython-38-x86_64-linux-gnu.so")

    report = check(PYTHONPATH=f"{bench.root}/old/site-packages")

    assert report["findings"][0]["title"] == "`import trainer` fails, and `trainer` is built for Python 3.8"
    assert report["command"][:2] == ["env", "PYTHONPATH="]


def test_an_error_that_ends_in_advice_is_quoted_by_its_own_line(bench, check):
    install(bench.site, "trainer", "1.0", 'raise ImportError("no core\\nplease read\\nthe manual")', ["plots"])

    assert "fails: ImportError: no core" in str(check()["findings"][0]["evidence"])


def test_rankdoctor_itself_does_not_take_the_jobs_pythonhome(bench, check):
    """This home is enough to start on, but lacks much that rankdoctor imports."""
    library = bench.root / "other" / bench.site.parent.relative_to(bench.root / "venv")
    library.mkdir(parents=True)
    for entry in Path(os.__file__).parent.iterdir():
        if entry.name not in ("lib-dynload", "json"):
            (library / entry.name).symlink_to(entry)

    assert rules_of(check(PYTHONHOME=str(bench.root / "other"))) == [("missing-package", "error")]

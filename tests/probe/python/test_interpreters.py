"""Telling interpreters and Python programs, and reading code that was written for another Python."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rankdoctor.probe
from rankdoctor.data.frameworks import table
from rankdoctor.probe.python.command import interpreter_of, is_python
from tests.support.envs import env_path

PYTHON_2 = """
    import os, sys
    from package import sibling
    def main():
        try:
            print >>sys.stderr, "rank", 0777
        except IOError, error:
            pass
        rank = int(os.environ["PMI_RANK"])
        if os.environ.has_key("PMI_SIZE"):
            print "local %s" % os.environ["SLURM_LOCALID"]
    if __name__ == "__main__":
        main()
"""


def python(name):
    return env_path(name) / "bin/python"


def test_is_python(bench):
    assert all(is_python(str(path)) for path in (sys.executable, bench.python, python("python27")))
    wrapper = bench.write("bin/python", f'#!/bin/sh\nexec {sys.executable} "$@"')
    native = shutil.copy(shutil.which("true"), bench.project / "python3")
    others = (wrapper, native, bench.write("python2", b"\x7fELF\x02"), bench.project, "/no/python")
    assert not any(is_python(str(path)) for path in others)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("#!/gone/bin/python3.8 -u\n", ["/gone/bin/python3.8", "-u"]),
        ("#! /usr/bin/env python3\n", ["python3"]),
        ("#!/usr/bin/env python3\r\n", ["python3\r"]),
        ("#!/usr/bin/env -S A=1 python -u -O\n", ["python", "-u", "-O"]),
        ("#!/bin/sh\n'''exec' \"/a b/python\" \"$0\" \"$@\"\n' '''\n", ["/a b/python"]),
        (
            '#!/bin/sh\n\'\'\'exec\' "$(dirname -- "$(realpath -- "$0")")"/\'python\' "$0" "$@"\n',
            ["@/python"],
        ),
        ("#!/bin/sh\nexec python x\n", None),
        ("import os\n", None),
    ],
)
def test_interpreter_of(bench, start, expected):
    bench.write("tool", start.encode())
    expected = expected and [word.replace("@", str(bench.project)) for word in expected]
    assert interpreter_of("tool", bench.env, str(bench.project)) == expected


def test_shims_are_resolved_by_their_manager(bench):
    manager = bench.write("../pyenv/pyenv", f'#!/bin/sh\n[ "$1" = which ] && echo {bench.python.parent}/$2')
    manager.chmod(0o755)
    shim = f'#!/usr/bin/env bash\nprogram="${{0##*/}}"\nexec "{manager}" exec "$program" "$@"\n'
    python, tool = bench.write("../shims/python", shim), bench.write("../shims/tool", shim)
    bench.write(bench.python.parent / "tool", f"#!{bench.python}\nimport absent")
    assert is_python(str(python)) and not is_python(str(tool))
    assert interpreter_of(str(tool), bench.env, "/") == [str(bench.python)]
    job = bench.job(tool, python=python)
    assert (job.facts.prefix, job.missing()) == (str(bench.root / "venv"), {"absent": True})


@pytest.mark.parametrize("name", ["python27", "python36", "mpich"])
def test_the_path_is_the_interpreters_own(bench, name):
    show = "import sys; print('\\n'.join(sys.path[1:]))"
    version = bench.job(python=python(name)).facts.version
    bench.write("../home/.local/lib/python{}.{}/site-packages/more.pth".format(*version), str(bench.root))
    real = bench.run("-c", show, python=python(name), PYTHONPATH="/usr").stdout.split()
    modelled = bench.job("-c", "", python=python(name), PYTHONPATH="/usr").raw.finder.path[1:]
    assert list(dict.fromkeys(modelled)) == real


def test_an_interpreter_that_cannot_start(bench):
    job = bench.script("import absent", PYTHONHOME="/nowhere")
    assert "encodings" in job.facts.start_error
    assert (list(job.loads()), job.trial("program").outcome) == (["program"], "failed")


def test_an_interpreter_without_its_library(bench):
    library = bench.library("../lib/libpython3.so.1.0", code="int Py_BytesMain(void) { return 0; }")
    code = b"int Py_BytesMain(void); int main(void) { return Py_BytesMain(); }"
    subprocess.run(["cc", "-xc", "-", "-xnone", library, "-o", bench.root / "python"], input=code, check=True)
    job = bench.job("train.py", python=bench.root / "python")
    assert is_python(str(bench.root / "python"))
    assert "libpython3.so.1.0" in job.facts.start_error
    assert job.faults() == [("always", "missing", "libpython3.so.1.0")]


def reads_of(job):
    return [(read.name, read.place.line, read.required, read.certain, read.given) for read in job.facts.reads]


def test_python_2(bench):
    bench.write("package/__init__.py")
    bench.write("package/sibling.py", "import neighbour, ssl\nimport absent\nprint 'x'")
    bench.write("package/neighbour.py")
    job = bench.script(PYTHON_2, python=python("python27"))
    assert (job.facts.version[:2], job.facts.syntax_error, job.missing()) == ((2, 7), None, {"absent": True})
    given = (("PMI_SIZE", "set", ""),)
    assert reads_of(job) == [("PMI_RANK", 8, True, True, ()), ("SLURM_LOCALID", 10, True, True, given)]
    assert job.trial("find:absent").message == "ImportError: No module named absent"
    assert (job.faults(), job.trial("import:_ssl").outcome) == ([], "passed")


def test_python_2_syntax_under_python_3(bench):
    job = bench.script('import os\nprint "rank", os.environ["PMI_RANK"]')
    place, message = job.facts.syntax_error
    assert (place.line, message) == (2, bench.run("train.py").stderr.splitlines()[-1])
    assert reads_of(job) == [("PMI_RANK", 2, True, True, ())]


def test_new_syntax_under_an_old_python(bench):
    bench.write("optional.py", "(x := 1)")
    text = "try:\n import optional\nexcept Exception:\n pass\n"
    assert bench.script(text, python=python("python36")).facts.syntax_error is None
    place, message = bench.script(text + "(y := 2)", python=python("python36")).facts.syntax_error
    assert (place.path, place.line, message) == (
        str(bench.project / "train.py"),
        5,
        "SyntaxError: invalid syntax",
    )


def test_the_probe_gives_the_same_answer_under_python_36(bench):
    bench.write("old.py", 'import os, ssl\nif int(os.getenv("SIZE", 1)) > 1:\n os.environ[f"{\'A\'}B"]\n')
    bench.write("train.py", 'import old, os, absent\nif (n := os.getenv("C")) is None:\n os.environ["D"]')
    program = f"""if 1:
        import json, sys
        sys.path.insert(0, {str(Path(rankdoctor.probe.__file__).parent.parent)!r})
        from probe.python.job import PythonJob
        from probe.python.loads import LoadPlan
        from probe.python.trial import Trials
        args = json.load(sys.stdin)
        job = PythonJob(*args)
        plan = LoadPlan(job.plan(), job.finder.fs)
        print(json.dumps([job.facts(), plan.loads(args[2]), Trials(plan, args[2], 20).load("import:_ssl")]))
    """
    request = json.dumps([str(bench.python), ["train.py"], bench.env, str(bench.project), [], table(), 20])
    old, new = (
        json.loads(subprocess.check_output([probe, "-IB", "-c", program], input=request.encode()))
        for probe in (python("python36"), sys.executable)
    )
    assert old == new
    assert [read["name"] for read in old[0]["reads"]] == ["SIZE", "AB", "C", "D"]

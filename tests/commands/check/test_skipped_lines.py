"""What a line that a check does not run can excuse, and how a report names it."""

import json
import shlex
from functools import partial

import pytest

from rankdoctor.commands.check import Options, check
from rankdoctor.engine.excuses import could_be
from rankdoctor.shell.outputs import effect_of
from tests.support import require

slow = partial(pytest.param, marks=pytest.mark.thorough)


@pytest.fixture
def project(here, monkeypatch):
    """A directory with a job in it, and a `store` from which a script can stage more."""
    here.write("fit.py", "")
    here.write("notes.txt", "")
    here.write("needs.py", "import helper")
    here.write("store/helper.py", "")
    here.write("store/staged.py", "")
    here.write("store/setup.sh", "export PYTHONPATH=$HOME/store\n")
    here.write("store/tool", "#!/usr/bin/env python\n", 0o755)
    here.write("locked", "#!/usr/bin/env python\n")
    here.write("out/.keep", "")
    here.run("tar", "cf", "store.tar", "store")
    here.env["SCRATCH"] = str(here.path / "out")
    monkeypatch.chdir(here.path)
    monkeypatch.setattr("os.environ", here.env)
    return here


def check_script(project, text):
    project.write("job.sh", f"#!/bin/bash\n{text}\n")
    return check(("bash", "job.sh"), Options())


@pytest.mark.parametrize(
    "command",
    [
        "cp notes.txt out",
        "cp notes.txt renamed",
        "cp -t out notes.txt fit.py",
        "cp -r store out/",
        "cp -a store new",
        "cp --parents store/tool out",
        "mv notes.txt out/old.txt",
        "mv store new",
        "ln -s store/tool",
        "ln -sfn store link",
        "install -m 755 -D store/tool out/bin/tool",
        "install -d a/b",
        "mkdir -m 700 -p a/b c",
        "touch -r fit.py a b",
        "tee -a log",
        "tar xfC store.tar out",
        "tar -xf store.tar --directory=out",
        "tar czf all.tgz store",
        "gzip -k notes.txt",
        "sed -i s/a/b/ notes.txt",
        "cc -shared -xc /dev/null -o out/liba.so",
        "env A=1 nice -n 5 cp notes.txt out/",
    ],
)
def test_the_outputs_cover_what_the_real_command_creates_and_no_more(project, command):
    words = shlex.split(command)
    require.programs(words[0])
    before = set(project.path.rglob("*"))
    assert project.run(*words).returncode == 0

    makes, outputs = effect_of(words)

    assert makes == "named"
    for path in set(project.path.rglob("*")) - before:
        assert any(could_be(each, str(path), "directory" if path.is_dir() else "file") for each in outputs), path
    assert not any(could_be(each, "/usr/bin/pyhton3") for each in outputs)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("cp notes.txt /tmp/notes.txt\npyhton3 fit.py", "missing-program"),
        ('set -e\nsource /nowhere/setup.sh\nmkdir -p "$RESULTS"\npython fit.py', "missing-script"),
        ("set -e\nsource out/setup.sh\ncp store/setup.sh out\npython fit.py", "missing-script"),
        ("set -e\ncd run\nmkdir run\npython ../fit.py", "missing-directory"),
        ("set -e\nup() { . out/setup.sh; cp store/setup.sh out; }\nup\npython fit.py", "missing-script"),
        ("cp store/helper.py $SCRATCH\npython needs.py", "missing-package"),
        ('tar xf store.tar -C "$SLURM_TMPDIR" 2>/dev/null\npython needs.py --data $SLURM_TMPDIR/x', "missing-package"),
        ('OUT=$SCRATCH/run_$(date +%s)\nmkdir -p $OUT\ncp -r store "$0" $OUT\npython fti.py', "missing-script"),
        ('cp notes.txt "$SCRATCH/al\'s $$ notes"\npython absent.py', "missing-script"),
        slow("cp store/tool out/\ntool", "missing-program"),
        slow("absent-registry login -u al\npython needs.py", "missing-package"),
        slow('cd out\ncp -r ../store "$HOME"\npython fti.py', "missing-script"),
        slow("cp store/staged.py out/\npython staged.py", "missing-script"),
        slow('mkdir -p "$RESULTS"\npython absent.py', "missing-script"),
        slow("env > $SCRATCH/env.$$.txt\npython absent.py", "missing-script"),
        slow("date >> $LOG\npython needs.py", "missing-package"),
        slow("chmod +x absent\n./absent", "missing-program"),
        slow("ln -s $HOME/store out/data\npython needs.py", "missing-package"),
        slow("sed -n 1p notes.txt | awk '{print $1}'\nwandb login x\npython absent.py", "missing-script"),
        slow("set -e\nmodule load absent\nmake\npython fit.py", "failed-setup"),
        slow("set -e\nrsync -a store out/ || true\nmodule load absent\npython fit.py", "failed-setup"),
        slow("set -e\nup() { . out/setup.sh; }\nup\ncp store/setup.sh out\npython fit.py", "missing-script"),
    ],
)
def test_a_line_that_could_not_create_it_excuses_nothing(project, text, rule):
    report = check_script(project, text)

    assert (report.verdict, report.findings[0].rule) == ("fail", rule)
    assert project.run("bash", "job.sh").returncode != 0


@pytest.mark.parametrize(
    "text",
    [
        "cp store/tool bin/\ntool",
        "cp store/helper.py .\npython needs.py",
        "set -e\ntar xf store.tar -C $SCRATCH\nsource $SCRATCH/store/setup.sh\npython needs.py",
        "cp store/setup.sh out\ncd out\n. ./setup.sh\npython ../needs.py",
        "W=$SCRATCH/$$\nmkdir -p $W\ncp -r store/* $W\ncd $W\npython staged.py",
        "set -e\nstage() { cp store/setup.sh out; }\nup() { . out/setup.sh; }\nstage\nup\npython needs.py",
        slow("cd out\ntar xf ../store.tar\ncd ..\nexport PYTHONPATH=out/store\npython needs.py"),
        slow("set -e\n(cd out && cp ../store/setup.sh .)\nsource out/setup.sh\npython needs.py"),
        slow("set -e\nup() { echo 'export PYTHONPATH=store' > env.sh; . ./env.sh; }\nup\npython needs.py"),
        slow("echo 'export PYTHONPATH=store' > notes.txt\n. ./notes.txt\npython needs.py"),
        slow("cat > made.py <<END\npass\nEND\npython made.py"),
        slow("python fit.py\ntouch ready\nif [ -f ready ]; then python fit.py 2; fi"),
        slow("python -m venv --without-pip $SCRATCH/env\nsource $SCRATCH/env/bin/activate\npython fit.py"),
        "N=new\nmkdir -p $SCRATCH/$N/src\ncp store/staged.py $SCRATCH/$N/src\npython out/new/src/staged.py",
        slow("N=new\nexport W=$SCRATCH/$N/src\nmkdir -p $W\necho > $W/made.py\npython $W/made.py"),
        slow("python fit.py\n[[ -s $SCRATCH/model.pt ]] && python fit.py eval\ntrue"),
        slow("chmod +x locked\n./locked"),
        slow("cp fit.py needs.py\npython needs.py"),
        slow("ln -s store lib\nPYTHONPATH=$PWD/lib python needs.py"),
        slow("mkdir -p out/{a,b}\nset -e\ncd out/b\npython ../../fit.py"),
        slow('for f in store/*.py; do cp "$f" .; done\npython needs.py'),
        slow("set -e\nfor d in . new; do cd $d; mkdir -p new; done\npython ../fit.py"),
        slow("for n in 1 2; do\nif [ $n = 2 ]; then python staged.py; fi\ncp store/staged.py .\ndone"),
        slow("ln -s out link\ncp store/staged.py $HOME/out\ncd out\npython staged.py"),
    ],
)
def test_a_healthy_job_that_needs_a_skipped_line_is_incomplete(project, text):
    report = check_script(project, text)

    assert (report.verdict, report.findings) == ("incomplete", [])
    assert project.run("bash", "job.sh").returncode == 0


def test_a_path_of_several_variables_is_one_word(project):
    report = check_script(project, "D=store\nS=$HOME/$D/staged.py\npython $HOME/$D/absent.py\npython $S")

    assert [(each.rule, each.subject) for each in report.findings] == [
        ("missing-script", f"{project.path}/store/absent.py")
    ]


def test_a_test_that_no_skipped_line_can_change_leaves_no_gap(project):
    report = check_script(project, "cp notes.txt out\nif [ -f out/model.pt ]; then python absent.py; fi\npython fit.py")

    assert (report.verdict, report.findings) == ("pass", [])


@pytest.mark.parametrize(("text", "verdict"), [("cd run && mkdir ../run", "fail"), ("mkdir run; cd run", "pass")])
def test_the_order_counts_in_text_from_the_command_line(project, text, verdict):
    assert check(("sh", "-c", f"{text} && python ../fit.py"), Options()).verdict == verdict


@pytest.mark.parametrize("form", ["json", slow("text"), slow("markdown"), slow("sarif"), slow("html")])
def test_a_report_names_a_skipped_line_and_none_of_its_arguments(project, form):
    project.write("login.sh", "aws configure set key planted1\n")
    project.write(
        "job.sh",
        """#!/bin/bash
. ./login.sh
echo planted2 | docker login -u al --password-stdin
A=planted3 mysql -pplanted4
cat > .netrc <<END
planted5
END
if [ -d nowhere ]; then python fit.py planted6; fi
srun echo planted7
python absent.py
""",
    )

    result = project.rankdoctor("check", "--format", form, "--", "bash", "job.sh")

    assert result.returncode == 3
    assert "planted" not in result.stdout + result.stderr
    if form == "json":
        said = [f"{each['what']}: {each['why']}" for each in json.loads(result.stdout)["unchecked"]]
        assert any(f"`mysql` at {project.path}/job.sh:4 was not run" in each for each in said)
        assert any(f"`aws` (line 1) in {project.path}/login.sh" in each for each in said)
        assert any("`mysql` (line 4)" in each and "`cat` (line 5)" in each for each in said)


@pytest.mark.parametrize(
    "text",
    [
        "cp store/tool $HOME/scratch/app\n$HOME/out/app",
        "cp store/staged.py $HOME/out\npython $HOME/scratch/staged.py",
        "set -e\nmkdir scratch/run\ncd out/run\npython $HOME/fit.py",
        slow("cp store/helper.py scratch\nPYTHONPATH=$HOME/out python needs.py"),
        slow("set -e\ncp store/setup.sh out\nsource scratch/setup.sh\npython needs.py"),
    ],
)
def test_a_line_that_writes_through_a_symbolic_link_supplies_the_file_under_either_name(project, text):
    (project.path / "scratch").symlink_to("out")

    report = check_script(project, text)

    assert (report.verdict, report.findings) == ("incomplete", [])
    assert project.run("bash", "job.sh").returncode == 0


def test_a_link_to_somewhere_else_excuses_nothing(project):
    (project.path / "scratch").symlink_to("store")

    report = check_script(project, "cp fit.py scratch/new.py\npython out/new.py")

    assert [each.rule for each in report.findings] == ["missing-script"]


def test_a_snapshot_keeps_the_links_that_were_followed(project):
    (project.path / "scratch").symlink_to("out")
    project.write("job.sh", "cp store/staged.py scratch\npython out/staged.py\n")
    project.rankdoctor("check", "--save", "saved.json", "--", "bash", "job.sh")
    (project.path / "scratch").unlink()

    report = json.loads(project.rankdoctor("report", "saved.json", "--format", "json").stdout)

    assert (report["verdict"], report["findings"]) == ("incomplete", [])


@pytest.mark.parametrize(
    "line", ["numactl -H", "timeout 5 numactl --show", slow("taskset -cp $$"), slow("sudo -v"), slow("srun --mpi=list")]
)
def test_a_wrapper_that_is_given_no_program_is_no_launch_and_creates_nothing(project, line):
    assert check_script(project, f"{line}\npython fit.py").verdict == "pass"
    assert [each.rule for each in check_script(project, f"{line}\npython absent.py").findings] == ["missing-script"]


@pytest.mark.parametrize("line", ["trap 'srun ./save' TERM", "numactl -H"])
def test_a_script_of_one_such_line_launches_nothing(project, line):
    report = check_script(project, line)

    assert (report.verdict, report.findings) == ("incomplete", [])
    assert any("no line that is known to be a launch" in each.why for each in report.unchecked)


@pytest.mark.parametrize(
    "lines",
    [
        'MODE=real\nif [ "$MODE" = debug ]; then cp store/staged.py .; fi',
        '[ "${STAGE:-0}" = 1 ] && cp store/staged.py .',
        'case "$1" in stage) cp store/staged.py . ;; clean) rm -r out ;; esac',
        slow("N=1\nif [ $N -gt 1 ]; then cp store/staged.py .; elif [ $N = 1 ]; then echo one; else make; fi"),
        slow('[ -z "$1" ] || cp store/staged.py .'),
        slow("if false; then make; fi"),
    ],
)
def test_a_line_in_a_branch_that_is_not_taken_excuses_nothing(project, lines):
    report = check_script(project, f"set -e\n{lines}\npython staged.py")

    assert [each.rule for each in report.findings] == ["missing-script"]
    assert project.run("bash", "job.sh").returncode != 0


@pytest.mark.parametrize(
    "lines",
    [
        'MODE=debug\nif [ "$MODE" = debug ]; then cp store/staged.py .; else make; fi',
        "mkdir new\nif [ -d new ]; then cp store/staged.py .; fi",
        'mkdir new\nGO=0\n[ -d new ] && GO=1\n[ "$GO" = 1 ] && cp store/staged.py .',
        slow('[ -z "$1" ] && cp store/staged.py .'),
        slow('[ -n "$1" ] || cp store/staged.py .'),
        slow("case a in a) echo a ;& b) cp store/staged.py . ;; esac"),
        slow("for n in 1 2; do if [ $n = 2 ]; then cp store/staged.py .; fi; done"),
        slow('touch new.in\nF=$(ls *.in)\nif [ -n "$F" ]; then cp store/staged.py .; fi'),
    ],
)
def test_a_line_in_a_branch_that_the_job_may_take_still_excuses(project, lines):
    report = check_script(project, f"{lines}\npython staged.py")

    assert (report.verdict, report.findings) == ("incomplete", [])
    assert project.run("bash", "job.sh").returncode == 0

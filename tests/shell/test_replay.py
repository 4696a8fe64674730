"""The shell replayer against real shells: it sets up as the text does, and does nothing else."""

import shlex

import pytest

from rankdoctor.collect.live.session import Session
from rankdoctor.launch.job import read_job
from rankdoctor.model.launcher_env import UNKNOWN
from tests.support import require
from tests.support.local import rules_of

SHOW = 'import os; print(os.getcwd(), os.environ.get("A"))'


@pytest.fixture
def replay(here, monkeypatch):
    """A function from shell text to its Job, and the station that its last launch line would start at."""
    monkeypatch.chdir(here.path)
    monkeypatch.setattr("os.environ", here.env)
    here.write("show.py", SHOW)
    here.write("sub/show.py", SHOW)
    here.write("victim", "untouched")

    def replay(text, shell="bash"):
        require.programs(shell)
        session = Session(60, False, 1, lambda _: None)
        job = read_job([shell, "-c", text], session)
        return job, session.launcher_env(job.groups[-1].path, "python", (), ())

    return replay


PORTABLE = [
    "A=1 python show.py",
    "export A=1; cd sub && python show.py > /dev/stdout",
    "cd sub; export A=$(basename $PWD); python show.py 2>&1 | cat",
    "B=x; export A=${B}y`echo z`; exec python show.py",
    "if [ -d sub ]; then export A=yes; else export A=no; fi; python show.py",
    "if [ -d nowhere ]; then export A=1; elif command -v sh >/dev/null; then export A=2; fi\npython show.py",
    "case $HOME in /nowhere) export A=1;; *) export A=2;; esac; python show.py",
    "for n in 1 2 3; do A=$A$n; done; export A; python show.py",
    "(cd sub; export A=inner); python show.py",
    "cd sub && export A=back & wait; python show.py",
    "f() { export A=$1; }; f given; python show.py",
    "set -ex; set -a; A=1; python show.py",
    "export A=1; unset A; python show.py",
    ": ${A:=default}; export A; python show.py",
    "cd sub && echo x >/dev/null | cat; python show.py",
    "echo a | cat | cat >/dev/null\nexport A=after\npython show.py 2>/dev/null",
    "export A='a b \"c\" $d é'; python show.py # rm victim",
    "export A=$((2 + 3)); P=python; $P show.py",
    "echo x && export A=1 && python show.py",
    ". ./set.sh; python show.py",
    ". ./outer.sh; python show.py",
    ". ./guarded.sh; python show.py",
    "{ cd sub; python show.py; }",
    "B=sub; C=$HOME/$B/; A=$C/$B-x$B.y/$B/z; export A; cd $HOME/$B/. && python show.py",
]
BASH = [
    "source ./self.sh; python show.py",
    'ARGS=(show.py); [[ -n $HOME ]] && export A=1; python "${ARGS[@]}"',
    "source ./declares.sh; python show.py",
]


@pytest.mark.parametrize(
    ("shell", "text"), [(shell, text) for shell in ("bash", "dash") for text in PORTABLE] + [("bash", t) for t in BASH]
)
def test_the_replay_reaches_the_state_that_the_real_text_does(here, replay, shell, text):
    here.write("set.sh", "# a comment\nexport A=sourced\ncd sub\n")
    here.write("outer.sh", "for f in ./se?.sh; do . $f; done\nA=$A-outer\n")
    here.write("guarded.sh", "export A=before\ncase $- in *i*) ;; *) return;; esac\nexport A=after\n")
    here.write("self.sh", 'export A=$(cd "$(dirname "${BASH_SOURCE[0]}")/sub" && pwd)\n')
    here.write("declares.sh", "declare -x A=declared\n")

    _, launcher_env = replay(text, shell)

    assert f"{launcher_env.cwd} {launcher_env.env.get('A')}" == here.run(shell, "-c", text).stdout.splitlines()[-1]


HARMFUL = [
    "rm victim",
    "echo x > victim",
    "> victim",
    ": > victim",
    "export A=1 > victim",
    "A=$(rm victim)",
    "A=`rm victim`",
    "A=$(echo x > victim)",
    "A=$(echo $(rm victim))",
    "A=$(cat victim; rm victim)",
    "A=$(sort -o victim /dev/null)",
    "A=$(sed -i s/un// victim)",
    "A=$(echo | sed 's/^/x/w victim')",
    "A=$(echo | awk '{system(\"rm victim\")}')",
    "A=$(uniq /dev/null victim)",
    "A=${B:-$(rm victim)}",
    "A=x; B=${A#$(rm victim)}",
    "A=x; B=${A/x/`rm victim`}",
    "A=\"${B:-'$(rm victim)'}\"",
    "A=$((1 + $(rm victim; echo 1)))",
    "A=(1 $(rm victim))",
    "A[$(rm victim; echo 1)]=1",
    "cd $(rm victim; pwd)",
    '[ -n "$(rm victim)" ]',
    "[[ $(rm victim) == x ]]",
    "true <(rm victim); wait $!",
    "eval 'rm victim'",
    "command rm victim",
    "true && rm victim",
    "false || rm victim",
    "! rm victim",
    "if rm victim; then :; fi",
    "if true; then rm victim; fi",
    "for f in $(rm victim); do :; done",
    "for ((i = 0; i < 1; i++)); do rm victim; done",
    "while rm victim 2>/dev/null; do :; done",
    "case $(rm victim) in *) ;; esac",
    "f() { rm victim; }; f",
    "f() { :; } > victim; f",
    "if false; then rm() { :; }; fi; rm victim",
    "cd() { rm victim; }; cd sub",
    "trap 'rm victim' DEBUG",
    "cat <<E > victim\nx\nE\ntrue",
    "cat <<E\n$(rm victim)\nE\ntrue",
    "{ true; } > victim",
    "exec > victim",
    "true | tee victim",
    ". ./harm.sh",
    "source <(echo rm victim)",
    "R=rm; $R victim",
    "bash ./harm.sh",
    "python -c 'import os; os.remove(\"victim\")'",
]


@pytest.mark.parametrize("line", HARMFUL)
def test_no_other_line_runs(here, replay, line):
    here.write("harm.sh", "export B=1\nrm victim\n")
    text = f"{line}; python show.py"
    before = here.files()

    job, launcher_env = replay(text)

    assert here.files() == before
    assert launcher_env is not None
    assert job.groups[-1].program.words == ["python", "show.py"]
    here.run("bash", "-c", text)
    assert here.files() != before, "the real text does no harm"


@pytest.mark.parametrize(
    "text",
    ["export A=$(curl example)/lib", "if grep -q x victim; then export A=1; fi", "grep -q x victim && export A=1"],
)
def test_what_a_skipped_command_decides_is_unknown(replay, text):
    _, launcher_env = replay(f"{text}; python show.py")

    assert UNKNOWN in launcher_env.env["A"]


def test_each_launch_line_is_a_launch_and_housekeeping_is_none(replay):
    job, _ = replay("python -m pip install x; nvidia-smi; python show.py a; echo done; python show.py b")

    assert [(group.launch, group.program.words[2]) for group in job.groups] == [(0, "a"), (1, "b")]


def test_a_fix_keeps_the_users_own_text(replay):
    text = 'cd sub && python show.py "$HOME" ../* > log # é'
    job, _ = replay(text)
    program = job.groups[0].program

    fixed = list(job.amended({program: ["env", "A=a b", *program.words]}).command)

    assert fixed == ["bash", "-c", text.replace("python", f"env {shlex.quote('A=a b')} python")]


def test_an_activation_script_runs_as_it_is(here, replay):
    here.write("venv/pyvenv.cfg", "")
    here.write("venv/bin/activate", "export A=$(printf active | rev)\n")

    _, launcher_env = replay("source venv/bin/activate && python show.py")

    assert launcher_env.env["A"] == "evitca"


def test_a_credential_in_a_sourced_file_stays_out_of_the_launchers_arguments(here, replay):
    here.write("secrets.sh", "export HF_TOKEN=hf_planted\nexport A=1\n")

    job, launcher_env = replay(". ./secrets.sh; python show.py")

    assert launcher_env.env["A"] == "1"
    assert "hf_planted" not in " ".join(job.root.probe(0, ["true"]))


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("python made.py", "fail"),
        ("rm -rf out; mkdir out; python made.py", "fail"),
        ("cd out && python show.py", "fail"),
        ("echo pass > made.py; python made.py", "incomplete"),
        ("mkdir out; cd out && python ../show.py", "pass"),
        ("git clone somewhere .; python made.py", "incomplete"),
        ("pip install absent; python -c 'import absent'", "incomplete"),
        ('eval "$(setup)"; python -c \'import os; os.environ["RANK"]\'', "incomplete"),
        ("for s in show absent; do python $s.py; done", "incomplete"),
        ("for seed in 1 2; do python show.py $seed; done", "pass"),
        ("echo only; if then", "incomplete"),
    ],
)
@pytest.mark.thorough_variants
def test_what_a_skipped_line_could_make_is_never_missing(here, text, verdict):
    here.write("show.py", SHOW)

    assert here.check("bash", "-c", text)["verdict"] == verdict


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("export $(cat dotenv | xargs); python needs.py", []),
        ("set -a; . ./dotenv; python needs.py", []),
        ("python -c 'import absent' 2>/dev/null || echo none; python show.py", []),
        ("python show.py && absent-notifier done || true", []),
        ("module load absent 2>/dev/null || true; python show.py", []),
        ("TOKEN_DIR=$PWD; cd $TOKEN_DIR && python show.py", []),
        ("absent-tool 2>/dev/null && export B=1 || export A=1; python needs.py", []),
        ("cd . && ls absent 2>/dev/null && cd /; python show.py", []),
        ("if absent-tool; then python absent.py; else python show.py; fi", [("missing-script", "warning")]),
        ("python absent.py || python show.py", [("missing-script", "warning")]),
        ("module load absent; python show.py", [("failed-setup", "warning")]),
        ("module load absent && python show.py", [("failed-setup", "error")]),
        (". ./modules.sh; python show.py", [("failed-setup", "warning")]),
        (". ./crlf.sh; python show.py", [("failed-setup", "warning")]),
        (". ./bom.sh; python needs.py", [("missing-variable", "error"), ("failed-setup", "warning")]),
    ],
)
@pytest.mark.thorough_variants
def test_a_line_is_an_error_only_if_the_real_text_fails(here, text, expected):
    here.write("show.py", SHOW)
    here.write("needs.py", 'import os; os.environ["A"]')
    here.write("dotenv", "A=1\nB=2\n")
    here.write("modules.sh", "module load absent\n")
    here.write("crlf.sh", "export A=1\r\n\r\nexport B=2\r\n")
    here.write("bom.sh", "\ufeffexport A=1\n")

    report = here.check("bash", "-c", text)

    assert rules_of(report) == expected
    assert report["verdict"] == ("fail" if here.run("bash", "-c", text).returncode else "pass")


def test_a_carriage_return_stays_in_the_value(here, replay):
    here.write("crlf.sh", "export A=1\r\n")

    assert replay(". ./crlf.sh; python show.py")[1].env["A"] == "1\r"


def test_a_function_that_only_a_login_shell_has_is_reached_through_one(here):
    here.write(".profile", "PATH=$HOME/bin:$PATH; module() { export A=$2; }\n")
    here.write("needs.py", 'import os; os.environ["A"]')

    report = here.check("bash", "-c", "module load cuda && python needs.py")

    assert "module: command not found" in str(report["findings"][0]["evidence"])
    assert here.run(*report["command"]).returncode == 0


def test_csh_assignments_keep_only_the_likely_passwords_that_the_launch_needs(replay, here):
    require.programs("tcsh")
    lines = "set db = Qx7vT2mZ91\nsetenv CONN Hk3pW8nB52\nset tag = Lm4cR6yD73\nsetenv A $tag"
    here.write("job.csh", f"#!/bin/tcsh\n{lines}\npython show.py\n", 0o755)

    job, launcher_env = replay("./job.csh")

    shell, branch = job.groups[0].path[-1]
    text = shell.replay(branch, ["true"])
    assert "Qx7vT2mZ91" not in text and "Hk3pW8nB52" not in text
    assert launcher_env.env["A"] == "Lm4cR6yD73"

"""Shell scripts on one host: the replay against the real script, and fixes that are edits."""

from functools import partial

import pytest

from rankdoctor.collect.live.session import Session
from rankdoctor.commands.check import Options, check
from rankdoctor.launch.job import read_job
from rankdoctor.launch.revision import edited
from rankdoctor.launch.slurm.directives import read_directives
from tests.support import require
from tests.support.envs import env_path

SHOW = 'import os, sys; print(os.getcwd(), os.environ.get("A"), *sys.argv[1:])'

LIBRARY = """\
note() { echo "$*" >&2; }
need() { command -v "$1" >/dev/null || note "no $1"; }
prepare() { export A=ready; }
run() { note "$@"; "$@"; }
start() { A=$A$1; run python show.py "$1"; }
"""
slow = partial(pytest.param, marks=pytest.mark.thorough)


@pytest.fixture(autouse=True)
def _from_the_directory(here, monkeypatch):
    monkeypatch.chdir(here.path)
    monkeypatch.setattr("os.environ", here.env)
    here.write("show.py", SHOW)


def script(here, text, name="job.sh"):
    return here.write(name, f"#!/bin/bash\n{text}\n", 0o755)


def read(*command):
    session = Session(60, False, 1, lambda _: None)
    return read_job(list(command), session), session


def apply(fix, file):
    file.write_text(edited(str(file), file.read_text(), fix.edits))


@pytest.mark.parametrize(
    "text",
    [
        'set -Eeuxo pipefail; IFS=$\'\\n\\t\'; : "${A:=x}"; export A; L=(python # it `is`\n show.py); "${L[@]}" "$@"',
        slow('cd "$(dirname "${BASH_SOURCE[0]}")"; export A=$0; P="python show.py"; $P 1; E=echo; $E -n; $P 2'),
        'go() { local n=$1; python show.py $n; }\nmain() { export A=$2; go 1; go 2; }\nmain "$@" | cat',
        slow("while [ $# -gt 0 ]; do case $1 in -a) export A=$2; shift;; esac; shift; done; python show.py $#"),
        slow("while getopts a: o; do export A=$OPTARG; done; n=3; C='A=$A$n python show.py $n'; eval \"$C\""),
        slow('if [ "$1" = worker ]; then export A=w; exec python show.py; fi; bash "$0" worker'),
        slow("true; [ -d nowhere ] && cd /; if [ $? = 1 ]; then export A=kept; fi; python show.py \\"),
        slow('N=2; export A="$((N * (N + 1)))"; if [ $((N % 2)) = 0 ]; then python show.py $((++N)); fi'),
        slow('shift; export A=$1; set -- python show.py "$@"; exec "$@"'),
        'set -u; IFS=, read -ra P <<< "x,$2"; mapfile -t M < <(seq 3); printf -v A %s-%s "${P[1]}" ${#M[@]}\n'
        "let n=1+2; export A; read -r -d '' C <<'END' || true\n  python show.py $A\nEND\nbash -c \"$C $n\"",
        'C=$(cat <<-END\n\texport A="\\$0$1"\n\tpython show.py \\"$(echo "q")\\" \\\n\t  $2\n\tEND\n)\nbash -c "$C"',
        "N=4; env bash -e <<END | cat\nexport A=$N\npython show.py \\$A\nEND",
        'set -e; up() { export A=$1; }; go() { up $1; python show.py $2; }; export -f up go; bash -c "go 1 $2"',
        'source lib.sh; need python; prepare; run python show.py 1; start "$2"; note done',
    ],
)
def test_each_launch_line_gets_what_the_real_script_gives_it(here, text):
    script(here, text)
    here.write("lib.sh", LIBRARY)
    job, session = read("./job.sh", "-a", "b")

    launcher_envs = [session.launcher_env(group.path, "python", (), ()) for group in job.groups]
    seen = [[s.cwd, str(s.env.get("A")), *g.program.words[2:]] for s, g in zip(launcher_envs, job.groups, strict=True)]

    assert seen == [line.split() for line in here.run("./job.sh", "-a", "b").stdout.splitlines()]


@pytest.mark.parametrize("arguments", [(), slow(("never shifted",))])
def test_nothing_but_set_up_runs_and_no_credential_is_in_the_arguments(here, arguments):
    here.write("victim", "")
    here.env["MY_TOKEN"] = "planted7planted7"
    script(
        here,
        """trap 'rm victim' EXIT; exec 3> log
tidy() { rm victim; }
: "${HF_TOKEN:=planted1}"; ARGS=(--api-key planted2)
export DB="postgres://me:planted5@db/$USER" HUB=hf_plantedABCDEFGHIJKLMNOP
read -r x <<< "$(rm victim)"; mapfile -c 1 -C tidy y < <(echo); z=$(cat <<END\n`rm victim`\nEND\n)
w=$(cat <<END\n$(rm victim) \\"; rm victim; \\"\nEND\n); mapfile v < <(ls; rm victim)
main() { tidy; eval "rm victim"; R=rm; $R victim; python show.py --secret planted4 "${ARGS[@]}" > out; }
while [ $# -gt 0 ]; do tidy; done
main""",
    )
    before = here.files()

    report = check(("bash", "job.sh", *arguments), Options())
    job, _ = read("bash", "job.sh", "--password", "planted3", "https://me:planted6@example.org", "planted7planted7")

    assert (here.files(), report.findings) == (before, [])
    assert [group.program.words[:2] for group in job.groups] == [["python", "show.py"]]
    assert "planted" not in " ".join(job.root.probe(0, ["true"]))


@pytest.mark.parametrize(
    ("text", "verdict", "rules"),
    [
        ("set -u\npython show.py $ABSENT", "fail", ["failed-setup"]),
        slow("set -u\nfor ((n = 0; n < 1; n++)); do python show.py $n; done", "pass", []),
        ("export T=<yours>\npython show.py", "fail", ["unrunnable-script"]),
        slow("set -e\nmodule load absent\npython show.py\npython show.py 2", "fail", ["failed-setup"]),
        slow("set -e\n[ -f data ]\npython show.py", "incomplete", []),
        ("echo 'python show.py' > stale.sh\nbash stale.sh", "incomplete", []),
        ("python show.py\nexit\n)(", "pass", []),
        slow("set -u\nN=$(echo 1 | rev); M=$((N + 1))\npython show.py $((M * 2))", "pass", []),
        slow('set -u\nwhile read -r l; do export "$l"; done < <(rev <<< 1=B)\npython show.py $B', "pass", []),
        ("G=$(rev <<< a); N=$(echo $G | wc -c)\n[ $N = 2 ] || PATH=/absent\npython show.py", "pass", []),
        slow("shopt -s expand_aliases\nalias py=python\npy show.py", "incomplete", []),
        ("python -V; pip list; python -c 'import os; print(1)'\npython no.py", "fail", ["missing-script"]),
        slow("bash absent.sh", "fail", ["missing-script"]),
        slow("[ -f data ] || exit 1\npython show.py", "incomplete", []),
        slow('[ -n "$X" ] && python absent.py\npython show.py', "pass", []),
        slow("python show.py\nbash -c 'ls; date'", "pass", []),
    ],
)
def test_a_script_is_an_error_only_if_it_fails(here, text, verdict, rules):
    script(here, text)
    script(here, "python absent.py", "stale.sh")

    report = check(("bash", "job.sh"), Options())

    assert (report.verdict, [each.rule for each in report.findings]) == (verdict, rules)
    assert verdict == "incomplete" or (here.run("bash", "job.sh").returncode != 0) == (verdict == "fail")


def test_carriage_returns_for_line_ends_are_named(here):
    here.write("job.sh", "#!/bin/bash\rpython show.py\r")

    assert "carriage returns" in read("bash", "job.sh")[0].groups[0].program.opaque


def test_a_here_document_is_not_edited_as_if_it_were_a_word(here):
    script(here, "env bash <<END\npython show.py\nEND")
    job, _ = read("./job.sh")
    program = job.groups[0].program

    assert program.words == ["python", "show.py"]
    assert job.amended({program: ["nice", *program.words]}).edits is None


def test_a_fix_is_an_edit_that_is_proven_on_a_copy(here):
    here.library("good/liba.so.1", "int a(void) { return 0; }")
    here.compile("app", "int a(void); int main(void) { return a(); }", "good/liba.so.1")
    file = script(here, "export LD_LIBRARY_PATH=$PWD/good\nif true; then\n  LD_LIBRARY_PATH=/usr/lib\n  ./app\nfi")
    before = here.files()

    report = check(("./job.sh",), Options())

    (finding,) = report.findings
    assert (finding.location.path, finding.location.line) == (str(file), 4)
    assert f"takes `{here.path}/good` out of LD_LIBRARY_PATH" in [each.text for each in finding.evidence]
    assert (finding.fixes[0].proof, finding.fixes[0].command, report.command) == ("proven", None, None)
    assert here.files() == before
    apply(finding.fixes[0], file)
    assert here.run("./job.sh").returncode == 0


def test_an_edit_keeps_the_scripts_variables_and_line_breaks(here):
    text = 'A=(show.py -x); env $NONE B=1 \\\n  python "${A[@]}" \\\n  $HOME # note'
    file = script(here, text)
    job, _ = read("./job.sh")
    program = job.groups[0].program

    edits = job.amended({program: ["nice", *program.words]}).edits

    assert edited(str(file), file.read_text(), edits) == file.read_text().replace("python", "nice python")
    assert job.amended({program: ["python", "show.py", "-y", program.words[-1]]}).edits is None


@pytest.mark.thorough
def test_a_hostfile_that_the_script_writes_is_not_taken_from_the_last_job(here):
    require.programs("mpirun.openmpi")
    here.write("hosts", "not a hostfile\n")
    script(here, 'F=hosts\nsinfo -ho %n > "$F"\nmpirun.openmpi --hostfile $F -np 1 python show.py')

    job, _ = read("./job.sh")

    assert job.groups[0].modelled.modelled == "`hosts` is written by a line that was not run"


@pytest.mark.thorough
def test_lmod_names_the_module(here):
    here.library("new/liba.so.1", "int a(void) { return 0; }")
    here.library("old/liba.so.1", "int b(void) { return 0; }")
    here.compile("app", "int a(void); int main(void) { return a(); }", "new/liba.so.1", "-Wl,-z,now")
    for name in ("new", "old"):
        here.write(f"modules/{name}/1.0.lua", f'prepend_path("LD_LIBRARY_PATH", "{here.path}/{name}")\n')
    script(here, f". {env_path('managers')}/lmod/lmod/init/bash\nmodule use modules\nml new old\n./app")
    assert "undefined symbol: a" in here.run("./job.sh").stderr

    (finding,) = check(("./job.sh",), Options()).findings

    assert (finding.rule, finding.location.line, finding.fixes[0].proof) == ("shadowed-library", 4, "proven")
    assert any(
        each.text.endswith("/old` in LD_LIBRARY_PATH, by loading the module `old/1.0`") for each in finding.evidence
    )


@pytest.mark.thorough
def test_conda_activate_needs_its_hook_and_is_then_named(here):
    here.env["PATH"] += f":{env_path('managers')}/condabin"
    file = script(here, f"set -e\nconda activate {env_path('python36')}\npython -c 'import click'")
    assert "conda init" in here.run("./job.sh").stderr

    (finding,) = check(("./job.sh",), Options(ignored=["missing-package"])).findings
    assert (finding.rule, finding.location.line, finding.fixes[0].proof) == ("failed-setup", 3, "proven")

    apply(finding.fixes[0], file)
    (finding,) = check(("./job.sh",), Options()).findings
    assert finding.rule == "missing-package"
    assert [each.line for each in finding.evidence if "in PATH, by `conda activate" in each.text] == [4]


@pytest.mark.thorough
def test_source_under_a_shell_that_lacks_it(here):
    require.programs("dash")
    here.write("venv/pyvenv.cfg", "")
    here.write("venv/bin/activate", "export A=1\n")
    file = here.write("job.sh", "#!/bin/dash\nset -e\nsource venv/bin/activate\npython show.py\n", 0o755)

    (finding,) = check(("./job.sh",), Options()).findings

    assert (finding.rule, finding.severity, finding.fixes[0].proof) == ("failed-setup", "error", "proven")
    apply(finding.fixes[0], file)
    assert here.run("./job.sh").stdout.split()[-1] == "1"


def test_directives_are_read_with_their_places():
    header = read_directives(
        '#!/bin/sh\n#SBATCH -N2 --job-name="a b" # -p x\n###SBATCH -p y\n #SBATCH -p z\n#SBATCH hetjob\n'
        "#SBATCH --gres gpu:1 --mem = 8\nls\n#SBATCH -n1\n"
    )

    assert [(d.name, d.value, d.line, d.column, d.component) for d in header.directives] == [
        ("--nodes", "2", 2, 9, 0),
        ("--job-name", "a b", 2, 13, 0),
        ("--gres", "gpu:1", 6, 9, 1),
        ("--mem", "=", 6, 22, 1),
    ]
    assert [(each.kind, each.word.text) for each in header.problems] == [("stray", "8")]
    assert (header.end, [each.line for each in header.ignored]) == (7, [4, 8])


def test_an_escaped_blank_is_a_word(here):
    script(here, 'python show.py \\ \npython show.py "a"\\ b')

    job, _ = read("bash", "job.sh")

    assert [group.program.words[2:] for group in job.groups] == [[" "], ["a b"]]


def test_a_launcher_that_a_script_misuses_is_no_misuse_of_rankdoctor(here):
    script(here, "ssh -p 22")

    report = check(("bash", "job.sh"), Options())

    assert report.verdict == "incomplete"
    assert "`ssh` is given no host" in [each.why for each in report.unchecked if each.required]


@pytest.mark.parametrize(
    ("before", "refusal"),
    [(":", "`--nnodes` needs a number from 1 up, or MIN:MAX, and is empty"), ('eval "$(./settings)"', None)],
)
def test_an_empty_count_is_refused_unless_a_skipped_line_may_set_it(here, before, refusal):
    script(here, f"{before}\npython -m torch.distributed.run --nnodes=$NODES show.py")
    (group,) = read("bash", "job.sh")[0].groups
    assert group.numbering.refusal == refusal

"""A secret that is planted anywhere in a job reaches no report, no snapshot and no process's arguments.

Every secret here is made up. Each has a number of its own, so that a failure says which position leaks. None has a
known token's shape, and many have no telling name either.
"""

import json
import re
import sys

import pytest

from tests.snapshot.support import rankdoctor
from tests.support import require
from tests.support.local import Directory

FORMATS = ("text", "json", "markdown", "html", "sarif")
NEEDS_RANK = 'import os\nos.environ["WORLD_SIZE"]\n'

ENV_FILE = """\
# the old password was Zq01xPlanted
DB_PW=Zq02xPlanted
export GITHUB_PAT="Zq03xPlanted"
DATABASE_URL=postgresql://al:Zq04xPlanted/b@db/x
STORAGE="AccountName=a;AccountKey=Zq05xPlanted=="
CUSTOMER=Zq06xPlanted
handle='Zq07xPlanted'
SMTP_PASS=zqplanted
"""
SCRIPT = """\
#!/bin/bash
#SBATCH --nodes=1  # log in with Zq10xPlanted
# Zq11xPlanted is the key
set -a; source job.env; set +a
export $(grep -v '^#' more.env | xargs)
aws configure set some_name Zq12xPlanted
echo Zq13xPlanted | docker login -u al --password-stdin
echo zqplanted | vault login -
mysql -pZq14xPlanted -e 'select 1' \\
  --other Zq15xPlanted > /dev/null Zq16xPlanted
kinit <<< Zq17xPlanted
cat > ~/.netrc <<END
machine example.org login al password Zq18xPlanted
zqplanted
END
ANSWER=$(curl -s -H 'X-Thing: Zq19xPlanted' https://example.org)
LOCAL=Zq20xPlanted; mytool "$LOCAL" "$CUSTOMER"
GIVEN=Zq21xPlanted
log_in() { mytool Zq22xPlanted "$1"; }
log_in Zq35xPlanted "$4"
ACCOUNT_PASSWORD=$2; COPIED="$3"
if [ "$ADMIN_PASSWORD" = zqplanted ] || [[ zqplanted == "${ADMIN_PASSWORD}" ]]; then echo default; fi
test "$SITE_TOKEN" != 'zqplanted too' && echo changed
case "$ADMIN_PASSWORD" in
  "") echo empty ;;
  zqplanted | "Zq37xPlanted") echo weak ;;
esac
OPTIONS=(--more Zq36xPlanted)
if [ -n "$NEVER_SET" ]; then python other.py Zq23xPlanted; fi
env OWN=Zq24xPlanted HF_TOKEN=$MORE_TOKEN python train.py Zq25xPlanted --note Zq26xPlanted --tag=Zq27xPlanted \\
  wandb.key=Zq28xPlanted db.pwd=Zq29xPlanted --pw Zq30xPlanted --opts wandb.api_key Zq31xPlanted \\
  postgresql://u:Zq32xPlanted/b@db --word zqword --from "$GIVEN" --also $DB_PW $MORE $FROM_SHELL --first "$1" $COPIED \\
  "${OPTIONS[@]}" --epochs 3 --data /data/set  # Zq33xPlanted
exit
Notes (the password is Zq34xPlanted
"""
MORE = "MORE_TOKEN=Zq40xPlanted\nMORE=Zq41xPlanted\n"
ARGUMENTS = "Zq50xPlanted --note Zq51xPlanted -kZq52xPlanted a.b=Zq53xPlanted --pw zqplanted --epochs 3"
COMMANDS = {
    "program": ["env", "OWN=Zq54xPlanted", "python", "train.py", *ARGUMENTS.split()],
    "code": ["python", "-c", f"{NEEDS_RANK}login(key='Zq55xPlanted', other='Zq56xPlanted')"],
    "shell text": ["bash", "-c", f"mysql -pZq57xPlanted; python train.py {ARGUMENTS} $FROM_SHELL # Zq58xPlanted"],
    "script": ["bash", "job.sh", "Zq59xPlanted", "Zq66xPlanted", "Zq65xPlanted", "Zq67xPlanted"],
    "nested text": ["bash", "nested.sh"],
}
NESTED = """\
nice bash -c 'echo zqplanted | mytool Zq60xPlanted
  python train.py Zq61xPlanted'
nice bash -c "mytool zqplanted Zq62xPlanted; python train.py $FROM_SHELL --word zqword"
nice bash <<END
mytool Zq63xPlanted zqplanted
python train.py --note Zq64xPlanted
END
"""


def planted_in(text):
    """The start of a secret counts too, since a report may cut a quotation short."""
    return sorted(set(re.findall(r"Zq\d\dx|zqplanted|zqword", text)))


def without_runnable_commands(report):
    fixes = [fix for finding in report["findings"] for fix in finding["fixes"]]
    for each in (report, *fixes):
        each["command"] = None
    return report


def judgement(report):
    findings = [(each["rule"], each["severity"], each["subject"], each["location"]) for each in report["findings"]]
    return report["verdict"], findings


def assert_judged_alike(again, report):
    assert judgement(again) == judgement(report)
    assert "not judged again" not in str(again)
    assert [each for each in again["unchecked"] if "snapshot" in each["why"] or "differently" in each["why"]] == []


@pytest.fixture
def here(tmp_path):
    directory = Directory(tmp_path)
    directory.env["FROM_SHELL"] = "Zq70xPlanted"
    files = {"job.sh": SCRIPT, "nested.sh": NESTED, "job.env": ENV_FILE, "more.env": MORE, "train.py": NEEDS_RANK}
    for name, text in files.items():
        directory.write(name, text)
    return directory


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_check_shows_and_stores_no_secret_and_its_snapshot_is_judged_alike(here, command):
    report = here.check(*command, options=["--save", "snapshot"])

    assert report["findings"][0]["rule"] == "missing-rank-variable"
    assert planted_in(json.dumps(without_runnable_commands(report))) == []
    assert planted_in((here.path / "snapshot").read_text()) == []
    again = json.loads(rankdoctor("report", here.path / "snapshot", "--format", "json").stdout)
    assert_judged_alike(again, report)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("shell text", "markdown"),
        ("script", "text"),
        *(pytest.param(kind, form, marks=pytest.mark.thorough) for kind in COMMANDS for form in FORMATS[2:]),
    ],
)
def test_a_report_shows_no_secret(here, kind, form):
    shown = here.rankdoctor("check", "--format", form, "--", *COMMANDS[kind]).stdout

    assert "WORLD_SIZE" in shown
    assert planted_in(shown) == []


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_no_process_has_a_secret_among_its_arguments(here, command):
    require.programs("strace")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=execve", "-s", "200000", "-o", "trace"]

    result = here.run(*trace, sys.executable, "-m", "rankdoctor", "check", "--", *command)

    assert result.returncode == 1, result.stderr
    _own, started = (here.path / "trace").read_text().split("\n", 1)
    assert "binascii" in started, "the probe was started"
    # The probe needs plain words to follow `if args.word == ...`.
    assert set(planted_in(started)) <= {"zqword"}


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("cd $1\npython train.py", ["run7Fq29bX"]),
        ('shift\nD="$1"\npython "$D/train.py"', ["first", "run7Fq29bX"]),
        ("nice bash <<END\npython $1/train.py\nEND", ["run7Fq29bX"]),
        (
            "while [ $# != 0 ]; do key=$1; case $key in to) cd $2;; esac; shift 2; done\npython train.py",
            ["to", "run7Fq29bX"],
        ),
    ],
)
def test_a_replay_still_gets_the_arguments_that_it_needs(here, text, arguments):
    here.write("run7Fq29bX/train.py", "import absent_package\n")
    here.write("needs.sh", text)

    report = here.check("bash", "needs.sh", *arguments)

    assert [each["subject"] for each in report["findings"]] == ["absent_package"]


MANIFEST = """\
apiVersion: v1
kind: Pod
metadata: {name: job}
spec:
  containers:
    - name: main
      image: example.org/train:1
      env:
        - {name: DB_PW, value: Zq80xPlanted}
      command: COMMAND
"""


@pytest.mark.parametrize(
    "command",
    [
        f'["torchrun --nproc-per-node 2 train.py --token Zq81xPlanted {ARGUMENTS}"]',
        f'["mpirun -np 2 ./solver {ARGUMENTS}"]',
        f'["bash", "-c", "torchrun", "--nproc-per-node", "2", "train.py", {json.dumps(ARGUMENTS.split())[1:]}',
    ],
)
def test_a_suggested_edit_to_a_manifest_shows_no_secret(tmp_path, command):
    (tmp_path / "pod.yaml").write_text(MANIFEST.replace("COMMAND", command))

    shown = {form: rankdoctor("lint", tmp_path / "pod.yaml", "--format", form).stdout for form in FORMATS}

    assert any(fix["edits"] for finding in json.loads(shown["json"])["findings"] for fix in finding["fixes"])
    assert {form: planted_in(text) for form, text in shown.items() if planted_in(text)} == {}


def test_an_edit_beside_a_secret_can_still_be_applied(here):
    line = "python train.py --token Zq82xPlanted\n"
    here.write("job.sh", line)

    (edit,) = here.check("bash", "job.sh")["findings"][0]["fixes"][0]["edits"]

    start = edit["column"] - 1
    assert line[start:].startswith(edit["old"]) and planted_in(str(edit)) == []
    here.write("job.sh", line[:start] + edit["new"] + line[start + len(edit["old"]) :])
    assert "--token Zq82xPlanted" in (here.path / "job.sh").read_text()
    assert here.check("bash", "job.sh")["verdict"] == "pass"


@pytest.mark.parametrize(
    "line",
    [
        f"subprocess.CalledProcessError: Command '{['python', 'train.py', *ARGUMENTS.split()]}' died",
        f"RuntimeError: cannot run python -m pkg.train {ARGUMENTS}",
        "ValueError: bad overrides ['wandb.key=Zq90xPlanted', 'db.pwd=Zq91xPlanted', '--pw', 'Zq92xPlanted']",
        "ValueError: bad --opts wandb.api_key Zq93xPlanted",
        "OSError: cannot reach postgresql://u:Zq94xPlanted/b@db",
    ],
)
def test_explain_shows_no_secret_from_a_log(tmp_path, line):
    (tmp_path / "job.log").write_text(f'Traceback (most recent call last):\n  File "run.py", line 3, in main\n{line}\n')

    for form in FORMATS:
        shown = rankdoctor("explain", tmp_path / "job.log", "--format", form).stdout
        assert "__masked__" in shown
        assert planted_in(shown) == [], form


def test_explain_shows_no_secret_from_the_job_file(tmp_path):
    (tmp_path / "job.log").write_text("srun: error: gpu01: task 0: Segmentation fault\n")
    (tmp_path / "job.sh").write_text(f"#!/bin/bash\nsrun ./solver {ARGUMENTS}\n")

    shown = rankdoctor("explain", tmp_path / "job.log", "--job", tmp_path / "job.sh").stdout

    assert "srun ./solver" in shown
    assert planted_in(shown) == []


@pytest.mark.parametrize(
    "command",
    [
        ["sbatch", "job.sh", "Zq59xPlanted"],
        ["ssh", "gpu02", "cd", "/shared;", "mytool", "zqplanted;", "python3", "train.py", *ARGUMENTS.split()],
        *(
            pytest.param(command, marks=pytest.mark.thorough)
            for command in (
                ["sbatch", "--wrap", f"mytool zqplanted; srun python3 train.py {ARGUMENTS}"],
                ["mpirun", "-H", "gpu01,gpu02", "-x", "OWN=Zq54xPlanted", "bash", "job.sh"],
            )
        ),
    ],
)
def test_a_snapshot_from_a_cluster_holds_no_secret_and_is_judged_alike(slurm_cluster, command):
    files = {"job.sh": SCRIPT, "job.env": ENV_FILE, "more.env": MORE, "train.py": 'import os\nos.environ["RANK"]\n'}
    for name, text in files.items():
        slurm_cluster.write(name, text.replace("python ", "python3 "))

    report, _ = slurm_cluster.check(*command, options=["--save", "snapshot"])

    assert report["verdict"] == "fail"
    assert planted_in(slurm_cluster.path("snapshot").read_text()) == []
    again = json.loads(rankdoctor("report", slurm_cluster.path("snapshot"), "--format", "json").stdout)
    assert_judged_alike(again, report)


def test_harmless_arguments_and_those_that_a_finding_is_about_stay(here):
    harmless = ["--epochs", "3", "--lr=1e-4", "max_tokens=512", "--tokenizer", "/data/gpt2", "--backend", "nccl"]

    here.check("python", "absent.py", *harmless, "--model", "resnet50", options=["--save", "snapshot"])

    stored = json.loads((here.path / "snapshot").read_text())["snapshot"]
    assert stored["command"] == ["python", "absent.py", *harmless, "--model", "__masked__"]


def test_a_value_that_the_probe_is_not_given_decides_no_branch(here):
    code = "import argparse, sys\np = argparse.ArgumentParser()\np.add_argument('--mode')\n"
    here.write("train.py", f"{code}if p.parse_args().mode != 'Zq95xPlanted':\n    import absent\n")
    here.write("direct.py", "import sys\nif sys.argv[1] != 'Zq95xPlanted':\n    import absent\n")

    assert here.check("python", "train.py", "--mode", "other")["verdict"] == "fail"
    assert here.check("python", "train.py", "--mode", "Zq95xPlanted")["verdict"] != "fail"
    assert here.check("python", "direct.py", "Zq95xPlanted")["verdict"] != "fail"


@pytest.mark.parametrize(("script", "verdict"), [("new.py", "incomplete"), ("../empty.py", "pass")])
def test_what_a_skipped_line_could_make_is_still_known_without_its_arguments(here, script, verdict):
    here.write("empty.py", "")
    here.write("job.sh", f"mkdir made\ntouch made/new.py\ncd made || exit\npython {script}\n")

    report = here.check("bash", "job.sh", options=["--save", "snapshot"])

    again = json.loads(rankdoctor("report", here.path / "snapshot", "--format", "json").stdout)
    assert "mkdir made" not in json.dumps(json.loads((here.path / "snapshot").read_text())["snapshot"]["stations"])
    assert judgement(again) == judgement(report) == (verdict, [])

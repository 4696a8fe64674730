"""One job, one answer: `check`, `run`, `report` and `explain --job` say what `lint` says of the same script."""

import json
import sys

import pytest

from rankdoctor.commands import lint
from rankdoctor.commands.check import Options, check
from rankdoctor.redact.reports import masked
from tests.robustness import sessions
from tests.rules.test_scripts import C10D, FAULTS, SOUND, TWO, batch
from tests.snapshot.support import rankdoctor

TOO_MANY_NODES = batch(TWO, f"srun torchrun --nnodes=4 {C10D} a.py")
CONFLICT = ("conflicting-counts", "error", 4)


def summary(findings):
    return [(each.rule, each.severity, each.location and each.location.line) for each in findings]


def summary_of_json(report):
    return [(each["rule"], each["severity"], (each["location"] or {}).get("line")) for each in report["findings"]]


@pytest.fixture
def imagined(tmp_path, monkeypatch):
    """Return a function that checks a command in this process, on a host that has `job.sh` and every launcher."""
    for name in ("train.py", "fit_model.py", "step.sh", "kept/old.out"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "job.sh"

    def run(text, *command, env=None, **options):
        path.write_bytes(text.encode())
        sessions.use(monkeypatch, sessions.Imagined, env=env or {}, files={str(path): text}, answers=True)
        words = [str(path) if word == "job.sh" else word for word in command or ("sbatch", "job.sh")]
        return check(tuple(words), Options(**options))

    return run


def from_lint(report):
    """The findings that point into the script. The imagined ranks have faults of their own, with no line."""
    return [each for each in summary(report.findings) if each[2]]


@pytest.mark.parametrize("part", [0, *(pytest.param(each, marks=pytest.mark.thorough) for each in range(1, 6))])
def test_check_reports_once_what_lint_finds(imagined, part):
    for text, *_ in FAULTS[part::6]:
        checked = summary(imagined(text).findings)
        (linted,) = summary(lint.lint(["job.sh"], lint.Options()).report.findings)

        assert [each for each in checked if each[0] == linted[0] or each[2]] == [linted], text


@pytest.mark.thorough
def test_a_sound_script_gains_no_finding(imagined):
    without_arguments = [text for text in SOUND if "$1" not in text]

    assert [(text, found) for text in without_arguments if (found := from_lint(imagined(text)))] == []


def test_an_option_lacks_its_value_if_the_script_is_not_given_the_argument(imagined):
    text = batch("-N 1", "mpirun -np 4 --host $1 -x PATH ./a")

    assert [rule for rule, *_ in from_lint(imagined(text))] == ["invalid-option"]
    assert from_lint(imagined(text, "sbatch", "job.sh", "gpu01:4")) == []


@pytest.mark.parametrize(
    ("text", "command", "env", "expected"),
    [
        (TOO_MANY_NODES, "sbatch job.sh", {}, [CONFLICT]),
        (TOO_MANY_NODES, "sbatch --nodes=4 job.sh", {}, []),
        (TOO_MANY_NODES, "sbatch -N 2 : -N 2 job.sh", {}, []),
        (TOO_MANY_NODES.replace("nodes=2", "nodes=4"), "sbatch -N2 job.sh", {}, [CONFLICT]),
        (batch("--gres=gpu:4", "torchrun --nproc_per_node=8 a.py"), "sbatch job.sh", {"SBATCH_GRES": "gpu:8"}, []),
        (batch("--mem=8G; --mem-per-cpu=2G", "srun ./a"), "sbatch --mem=4G job.sh", {}, []),
        (batch("--nodes=$N", "srun ./a"), "bash job.sh", {}, [("unsubmitted-script", "warning", 2)]),
        (batch("", "srun -N4 ./a"), "sbatch -N2 job.sh", {}, [("conflicting-counts", "error", 2)]),
        ("#!/usr/bin/python3\nif True:\n    print('srun a')\n", "sbatch job.sh", {}, []),
        ("#!/usr/bin/python3\nif True:\n    print('srun a')\n", "sbatch -N2 job.sh", {}, []),
        (TOO_MANY_NODES.replace("=4", "=${1:-4}"), "sbatch job.sh 2", {}, []),
        (TOO_MANY_NODES.replace("=4", "=${1:-2}"), "sbatch job.sh 4", {}, [CONFLICT]),
        (TOO_MANY_NODES.replace("=4", "=${N:-4}"), "sbatch job.sh", {"N": "2"}, []),
        (TOO_MANY_NODES.replace("=4", "=$N"), "sbatch job.sh", {"N": "4"}, [CONFLICT]),
        (TOO_MANY_NODES.replace("=4", "=$N"), "sbatch --export=ALL,N=2 job.sh", {"N": "4"}, []),
        (TOO_MANY_NODES.replace("=4", "=$N").replace("srun", ". site.sh; srun"), "sbatch job.sh", {"N": "4"}, []),
        (batch("-n 1", "mpirun -np 4 -x A ./a"), "sbatch job.sh", {}, [("too-few-slots", "error", 3)]),
        (batch("-n 1", "mpirun -np 4 -x A ./a"), "sbatch job.sh", {"OMPI_MCA_rmaps_base_oversubscribe": "1"}, []),
        (batch("-n 1", "mpiexec -np 4 ./a"), "sbatch job.sh", {}, []),
    ],
)
def test_the_command_and_its_environment_override_the_script(imagined, text, command, env, expected):
    assert from_lint(imagined(text, *command.split(), env=env)) == expected


@pytest.mark.parametrize(
    "settings",
    ['ignore = ["conflicting-counts"]', 'exclude = ["job.sh"]', 'per-file-ignores."*.sh" = ["conflicting-counts"]'],
)
def test_the_repository_s_settings_apply(imagined, tmp_path, settings):
    (tmp_path / "rankdoctor.toml").write_text(settings)

    assert from_lint(imagined(TOO_MANY_NODES)) == []


def test_a_finding_is_silenced_by_a_comment_or_by_ignore(imagined):
    assert from_lint(imagined(TOO_MANY_NODES.replace("a.py", "a.py  # rankdoctor: ignore"))) == []
    assert from_lint(imagined(TOO_MANY_NODES, ignored=["conflicting-counts"])) == []
    assert from_lint(imagined(batch("nodes=2", "srun ./a"), ignored=["unrunnable-script"])) == []


def test_invalid_settings_leave_the_check_incomplete(imagined, tmp_path):
    (tmp_path / "rankdoctor.toml").write_text("ignore = 3")

    report = imagined(TOO_MANY_NODES)

    assert from_lint(report) == []
    assert any(each.required and "rankdoctor.toml" in each.why for each in report.unchecked)


def test_an_edit_is_not_proven_by_the_text_alone(imagined):
    (fix,) = next(each for each in imagined(TOO_MANY_NODES).findings if each.rule == CONFLICT[0]).fixes

    assert (fix.proof, [(each.old, each.new) for each in fix.edits]) == ("untested", [("4", "2")])


def test_a_quoted_line_leaks_no_secret(imagined):
    report = imagined(batch("-N 1", "mysql -pZq14xPlanted\n#SBATCH --gpus=1\nsrun ./a --note Zq26xPlanted \\ \n -x"))

    assert len(from_lint(report)) == 2
    assert "Planted" not in repr(masked(report, shared=True))


@pytest.fixture
def login_node(here):
    """A host whose `sbatch` leaves the file `submitted`, and whose `torchrun` can be read."""
    here.write("bin/sbatch", "#!/bin/sh\ntouch submitted\n", 0o755)
    for name in ("srun", "scontrol"):
        (here.path / "bin" / name).symlink_to("/bin/false")
    here.write("bin/torchrun", f"#!{here.python}\n", 0o755)
    here.write("torch/__init__.py", "")
    here.write("a.py", "")
    return here


def test_run_submits_only_what_can_start(login_node):
    login_node.write("job.sh", TOO_MANY_NODES)

    refused = login_node.rankdoctor("run", "--", "sbatch", "job.sh")

    assert refused.returncode and "conflicting-counts" in refused.stderr
    assert not (login_node.path / "submitted").exists()
    assert login_node.rankdoctor("run", "--", "sbatch", "-N4", "job.sh").returncode == 0
    assert (login_node.path / "submitted").exists()


def test_a_fault_that_both_find_is_one_finding_and_the_snapshot_repeats_it(login_node):
    text = batch(TWO, f"mysql -pZq14xPlanted\n#SBATCH -t 5\ntorchrun --nnodes=2 {C10D} a.py --note Zq26xPlanted")
    login_node.write("job.sh", text)

    report = login_node.check("sbatch", "job.sh", options=["--save", "snapshot"], PYTHONPATH=str(login_node.path))

    assert summary_of_json(report) == [("conflicting-counts", "error", 6), ("ignored-directive", "warning", 5)]
    assert "Planted" not in (login_node.path / "snapshot").read_text()
    again = json.loads(rankdoctor("report", login_node.path / "snapshot", "--format", "json").stdout)
    assert summary_of_json(again) == summary_of_json(report)


def test_one_fault_under_two_rules_is_one_finding(login_node):
    login_node.write("job.sh", batch("-N 1", "export PYTHONPATH='/tmp:$PYTHONPATH'\npython a.py"))
    login_node.write("dos.sh", batch("-N 1", "python a.py").replace("\n", "\r\n"))

    assert summary_of_json(login_node.check("sbatch", "job.sh")) == [("literal-variable", "warning", 3)]
    assert summary_of_json(login_node.check("sbatch", "dos.sh")) == [("rejected-script", "error", 1)]


def test_the_ranks_disprove_a_guess_and_a_whole_check_proves_an_edit(here):
    here.write("train.py", "")
    here.write("work/trian.py", "")
    here.write("job.sh", "#!/bin/bash\nMASTER_PORT=1\nexport MASTER_PORT\npython trian.py --lr 1 \\ \n  --epochs 3\n")
    assert "missing-script" in here.rankdoctor("lint", "job.sh").stdout

    report = here.check("env", "-C", "work", "bash", "../job.sh")

    (finding,) = report["findings"]
    assert (finding["rule"], finding["fixes"][0]["proof"]) == ("broken-continuation", "proven")


def test_a_command_with_no_script_does_not_load_lint(here):
    done = here.run(sys.executable, "-X", "importtime", "-m", "rankdoctor", "check", "--", "true")

    assert "rankdoctor.commands.check" in done.stderr and "rankdoctor.commands.lint" not in done.stderr


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n", "error"),
        ("step 1\n", "error"),
        ("# Out of bounds values : 0 OK\n", "warning"),
    ],
)
def test_explain_adds_the_findings_of_the_job_file(tmp_path, log, expected):
    (tmp_path / "job.sh").write_text(TOO_MANY_NODES)
    (tmp_path / "job.out").write_text(log)

    done = rankdoctor("explain", "--format", "json", "--job", tmp_path / "job.sh", tmp_path / "job.out")

    assert summary_of_json(json.loads(done.stdout))[-1] == ("conflicting-counts", expected, 4)


def test_the_text_of_wrap_is_linted_with_its_request(imagined):
    launch = f"srun torchrun --nnodes={{}} {C10D} a.py"

    findings = imagined("", "sbatch", "-N2", "--wrap", launch.format(4)).findings

    (finding,) = (each for each in findings if each.rule in ("conflicting-counts", "absent-nodes"))
    assert (finding.rule, finding.severity, finding.location.path) == ("conflicting-counts", "error", "--wrap")
    assert ("sbatch", "-N2", f"--wrap={launch.format(2)}") in [fix.command for fix in finding.fixes]
    assert not any(fix.edits for fix in finding.fixes)
    assert from_lint(imagined("", "sbatch", "-N2", "--wrap", launch.format(2))) == []

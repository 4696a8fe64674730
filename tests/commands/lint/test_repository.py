"""`lint` over a repository: which files it reads, settings, comments, and input that it cannot take."""

import json
import os
from pathlib import Path

import pytest
import yaml

from rankdoctor.launch.discovery import numbering_names
from tests.support.linting import found

POD = """\
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
  - name: main
    image: bench
    command: [python, train.py]
    env:
    - name: PATH
      value: /opt/bin:$PATH
"""
FAULT = ("literal-variable", "warning", "PATH")


def test_unrelated_files_pass_quietly(directory):
    directory.write("jobs/pod.yaml-template", POD)
    directory.write("README.md", POD)
    directory.write("node_modules/pod.yaml", POD)
    directory.write("ci.yml", "on: [push\n")
    directory.write("weights.bin", b"\0\xff" * 5000)
    directory.write("settings.json", '{"editor": "notepad"}'.encode("utf-16"))
    directory.write("tidy.sh", "#!/bin/sh\nrm -rf build\n")
    os.mkfifo("pipe.yaml")
    os.symlink(".", "loop")

    report = directory.lint(".", status=0)

    assert (report["files"], found(report)) == (["jobs/pod.yaml-template"], [FAULT])
    assert "no manifest or script" in directory.lint("ci.yml", "weights.bin", status=0)["unchecked"][0]["why"]


@pytest.mark.parametrize(
    ("content", "what", "why"),
    [
        (POD.replace("[python,", "[python,,"), "bad.yaml:8", "not valid YAML"),
        (POD.encode("utf-16"), "bad.yaml", "UTF-16"),
        ("#!/bin/bash\n#SBATCH -N 2\n".encode("utf-16-be"), "bad.yaml", "UTF-16"),
        ("FROM ubuntu\n".encode("utf-32"), "bad.yaml", "UTF-32"),
        (POD + "# padding\n" * 500_000, "bad.yaml", "limit"),
        (None, "bad.yaml", "No such file"),
        (POD.replace("spec:", "spec:  # café").encode("latin-1"), "bad.yaml:4", "not UTF-8"),
        (POD.replace("\n", "\r"), "bad.yaml", "carriage return"),
        ("#!/bin/bash\n#SBATCH -N 2\nsrun ./a\0\n", "bad.yaml", "NUL"),
        (f"```yaml\n{POD}```\n", "bad.yaml", "Markdown fence"),
        (POD.replace("kind: Pod", "kind: Pod."), "bad.yaml", "does not accept as `Pod`"),
    ],
    ids=[
        "broken",
        "UTF-16",
        "with no mark",
        "UTF-32",
        "oversized",
        "absent",
        "Latin-1",
        "old Mac",
        "NUL",
        "fenced",
        "misspelt",
    ],
)
def test_bad_input_is_named_and_the_other_files_are_still_checked(directory, content, what, why):
    if content:
        directory.write("bad.yaml", content)

    report = directory.lint("bad.yaml", directory.write("pod.yaml", POD), status=2)

    assert found(report) == [FAULT]
    assert report["unchecked"][0]["what"] == what
    assert why in report["unchecked"][0]["why"]


def test_a_utf_16_job_file_is_named_in_a_directory_whatever_it_is_called(directory):
    directory.write("submit", f"#!/bin/bash\n# {'上' * 9000}\n#SBATCH -N 2\n".encode("utf-16"))

    assert "UTF-16" in directory.lint(".", status=2)["unchecked"][0]["why"]


@pytest.mark.parametrize(
    "text",
    [POD.replace("    env:", "    %{~ if wanted ~}\n    env:"), "{#\nA licence, in full.\n#}\n" + POD],
    ids=["Terraform", "Jinja"],
)
def test_another_tool_s_template_does_not_fail_a_walk(directory, text):
    directory.write("pod.yaml.tpl", text)

    (gap,) = directory.lint(".", status=0)["unchecked"]
    assert gap["why"] == "is a template that has not been rendered; lint the rendered output"


def test_a_container_with_no_image_is_not_listed_as_an_unread_one(directory):
    assert directory.lint(directory.write("patch.yaml", POD.replace("    image: bench\n", "")))["unchecked"] == []


def test_a_template_is_unchecked_and_leaves_the_check_incomplete_only_when_it_is_named(directory):
    directory.write(
        "chart/pod.yaml", POD.replace("    env:", "    {{- if .Values.env }}\n    env:") + "    {{- end }}\n"
    )

    assert "helm template" in directory.lint("chart", status=0)["unchecked"][0]["why"]
    directory.lint("chart/pod.yaml", status=3)


@pytest.mark.parametrize(
    ("old", "new", "is_silent"),
    [
        (":$PATH", ":$PATH  # rankdoctor: ignore[stale-path, literal-variable]", True),
        (":$PATH", ":$PATH  # rankdoctor: ignore[stale-path]", False),
        ("      value", "      # rankdoctor: ignore[literal-variable]\n      value", True),
        ("kind: Pod", "kind: Pod  # rankdoctor: ignore[literal-variable]", False),
        ("kind: Pod", "kind: Pod  # rankdoctor: ignore-file[literal-variable]", True),
    ],
)
def test_comments(directory, old, new, is_silent):
    assert found(directory.lint(directory.write("pod.yaml", POD.replace(old, new)))) == [FAULT] * (not is_silent)


def test_a_comment_above_a_continued_line_covers_all_of_it(directory):
    script = "#!/bin/bash\n{}mpirun -n 2 \\\n  -x NCCL_P2P_DISABLE=yes \\\n  ./bench\n"

    assert len(directory.lint(directory.write("a.sh", script.format("")))["findings"]) == 1
    assert (
        directory.lint(directory.write("b.sh", script.format("# rankdoctor: ignore[misread-nccl-value]\n")))["findings"]
        == []
    )


@pytest.mark.parametrize(("name", "head"), [("rankdoctor.toml", "\ufeff"), ("pyproject.toml", "[tool.rankdoctor]\r\n")])
def test_settings(directory, name, head):
    for path in ("a/pod.yaml", "b/pod.yaml", "old/deep/pod.yaml"):
        directory.write(path, POD)
    directory.write("a/pyproject.toml", "[project]\nname = 'a'\n")
    directory.write(
        name, f"{head}strict = true\nexclude = ['old']\nper-file-ignores = {{'b/*' = ['literal-variable']}}\n"
    )

    report = directory.lint(".", "old/deep/pod.yaml", status=1)

    assert [each["location"]["path"] for each in report["findings"]] == ["a/pod.yaml"]
    directory.write(name, f"{head}ignore = ['literal-variable']\n")
    assert directory.lint(".", status=0)["findings"] == []


@pytest.mark.parametrize(
    ("text", "said"), [("ignore = ['stale']", "no rule 'stale'"), ("stirct = 1", "stirct"), ("[", "")]
)
def test_bad_settings_are_refused(directory, text, said):
    directory.write("rankdoctor.toml", text)

    done = directory.run(directory.write("pod.yaml", POD))

    assert done.exit_code == 2
    assert "rankdoctor.toml" in done.stderr and said in done.stderr


def test_a_pasted_session_does_not_fail_a_walk(directory):
    directory.write("notes", POD + "me@host$ cat Dockerfile\nFROM ubuntu\n")

    assert "not valid YAML" in directory.lint(".", status=0)["unchecked"][0]["why"]
    directory.lint("notes", status=2)


def test_sarif_has_each_finding_at_its_place_with_an_edit_that_cures_it(directory):
    directory.write("jobs/my pod.yaml", POD.replace("[python,", "[é, 1e3,"))
    directory.write("jobs/bad.yaml", POD + "  - [")

    done = directory.run(".", "--format", "sarif", "--output", "out.sarif")

    (run,) = json.loads(directory.read("out.sarif"))["runs"]
    places = [each["locations"][0]["physicalLocation"] for each in run["results"]]
    assert (done.exit_code, done.stdout) == (2, "")
    assert [(e["ruleId"], e["level"]) for e in run["results"]] == [("unquoted-value", "error"), FAULT[:2]]
    assert {each["artifactLocation"]["uri"] for each in places} == {"jobs/my%20pod.yaml"}
    assert [(each["region"]["startLine"], each["region"]["startColumn"]) for each in places] == [(8, 18), (11, 23)]
    assert "bad.yaml:12" in str(run["invocations"])
    (change,) = run["results"][0]["fixes"][0]["artifactChanges"][0]["replacements"]
    start, end = (change["deletedRegion"][each] - 1 for each in ("startColumn", "endColumn"))
    line = directory.read("jobs/my pod.yaml").splitlines()[7]
    assert line[:start] + change["insertedContent"]["text"] + line[end:] == '    command: [é, "1e3", train.py]'


def test_fix_writes_through_a_link_and_keeps_the_mode_and_stray_bytes(directory):
    script = b"#!/bin/bash\n#SBATCH --ntasks_per_node=2  # gr\xf6\xdfe\nsrun ./a"
    os.chmod(directory.write("real/job.sh", script), 0o750)
    os.symlink("real/job.sh", "job.sh")

    assert directory.lint("job.sh", "--fix", status=0)["findings"] == []

    assert Path("real/job.sh").read_bytes() == script.replace(b"ntasks_per_node", b"ntasks-per-node")
    assert (os.readlink("job.sh"), os.stat("job.sh").st_mode & 0o777) == ("real/job.sh", 0o750)
    assert os.listdir("real") == ["job.sh"]
    assert directory.run("-", "--fix").exit_code == 2


def test_fix_mends_more_faults_than_it_has_trials(directory):
    entries = "".join(f"    - {{name: A{number}, value: {number}}}\n" for number in range(250))
    directory.write("pod.yaml", POD[: POD.index("    - name: PATH")] + entries)

    assert directory.lint("pod.yaml", "--fix", status=0)["findings"] == []
    assert directory.read("pod.yaml").count('"') == 500


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("# padding\n" * 30_000, "262,144 characters"),
        ("f() { f; f; }; f\n", "50,000 steps"),
        ("if true; then\n" * 2000 + "true\n" + "fi\n" * 2000, "nested too deeply"),
        ("".join(f"srun ./a {number}\n" for number in range(260)), "256 launches"),
    ],
    ids=["long", "endless", "deep", "launches"],
)
def test_a_script_beyond_a_limit_is_incomplete(directory, body, why):
    report = directory.lint(directory.write("job.sh", f"#!/bin/bash\n{body}srun ./a\n".encode()), status=3)

    assert why in report["unchecked"][0]["why"]


def test_the_hook_s_command_fails_a_commit_on_a_fault(directory):
    (hook,) = yaml.safe_load((Path(__file__).parents[3] / ".pre-commit-hooks.yaml").read_text())
    program, command, *options = hook["entry"].split()
    directory.write("train.py", "import os\nos.environ['RANK']\n")
    directory.write("job.sbatch", "#!/bin/bash\n#SBATCH -N 2\nsrun python train.py\n")

    assert (program, command, hook["language"]) == ("rankdoctor", "lint", "python")
    assert directory.run(*options, "train.py", "job.sbatch").exit_code == 1
    assert directory.run(*options, "train.py").exit_code == 0


def test_a_script_is_read_for_any_launcher_that_numbers_ranks(directory):
    names = [directory.write(f"{name}.sh", f'RUN="{name}"\n$RUN a.py\n') for name in sorted(numbering_names())]
    directory.write("sets.sh", "for ds in a b; do echo $ds --deepspeed a.ds ; done\n")

    assert directory.lint(".")["files"] == names

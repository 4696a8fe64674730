"""What a snapshot keeps of shell text: no arguments of skipped lines, and every statement in its place."""

import subprocess

import pytest

from rankdoctor.launch.shell.lines import launch_lines
from rankdoctor.redact.masking import Masker
from rankdoctor.redact.scripts import Reducer
from rankdoctor.shell.replay.replay import Replay
from rankdoctor.shell.replay.writer import ReplayOptions
from rankdoctor.shell.syntax import parse_script

LAUNCH = "module load cuda/12.4; srun -N 2 python train.py\n"


def reduced(text):
    return Reducer(inline=(), sourced=()).text(text)


def places(text):
    """Where the launch lines are, and the statements by whose numbers a stored trace speaks of the text."""
    script = parse_script(text, "job.sh")
    return [
        (script.statement(line.command)[1:], [each[1:] for each in replay.statements], replay.launch_is_uncertain)
        for line in launch_lines(script)
        for replay in [Replay(script, line.route, [], ReplayOptions(posix=True, traced=True))]
    ]


@pytest.mark.parametrize(
    "lines",
    [
        "tool gone; A=1",
        "tool gone \\\n  gone \\\n  gone | other gone && A=1",
        "tool 'gone\ngone' > log gone\nA=1",
        "tool <<END\ngone $(other gone)\nEND",
        "tool <<-'END' | other gone\n\tgone\n\tEND",
        "tool <<< gone",
        "A=$(curl gone)\nif [ $A = 1 ]; then B=1; fi",
        "A=$(grep -r gone .)\nif [ $A = 1 ]; then B=1; fi",
        "A=$(if tool gone; then\n  other gone\nfi)",
        "A=`tool gone`",
        'eval "$(tool gone)"',
        'eval "$(conda shell.bash hook)" # gone',
        "read -r A <<END\ngone\nEND",
        "A=$(cat <<END\ngone\nEND\n)",
        "tidy() { tool gone; }\ntrap 'tool gone' EXIT\ntidy",
        "if tool gone; then other gone; else A=1; fi",
        "while tool gone; do other gone; done < <(third gone)",
        "python -m pip install gone\nsudo apt-get install gone\ndocker login gone",
        "#SBATCH --nodes=2 # gone\n##SBATCH --comment=gone\n# gone",
    ],
)
def test_skipped_arguments_go_and_the_statements_stay_in_their_places(lines):
    text = f"#!/bin/bash\n{lines}\n{LAUNCH}"

    stored = reduced(text)

    assert "gone" not in stored
    assert stored.startswith("#!/bin/bash\n") and stored.endswith(LAUNCH)
    assert places(stored) == places(text) != []
    subprocess.run(["bash", "-n"], input=stored, text=True, check=True)


def test_a_script_that_cannot_be_parsed_keeps_its_directives_and_still_cannot_be():
    stored = reduced("#!/bin/bash\n#SBATCH -N 2\ntool gone\nif then gone\n")

    assert "gone" not in stored and stored.startswith("#!/bin/bash\n#SBATCH -N 2\n")
    assert parse_script(stored, "job.sh").root.has_error


def test_windows_line_ends_are_still_there_to_be_found():
    assert reduced(f"# gone\r\ntool gone\r\n{LAUNCH}") == f"#\r\ntool \r\n{LAUNCH}"


@pytest.mark.parametrize("operator", [":=", ":-", "=", "-"])
def test_the_default_of_a_secret_variable_is_masked(operator):
    text = f': "${{API_KEY{operator}gone}}" "${{MODEL{operator}kept}}" "${{HF_TOKEN:?kept}}"\n{LAUNCH}'

    stored = Masker({}).text(reduced(text))

    assert "gone" not in stored
    assert stored.count("kept") == reduced(text).count("kept") > 0

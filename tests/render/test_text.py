"""The text report is short unless `--verbose` asks for more, and never hides what makes a check incomplete."""

import click

from rankdoctor.model.report import Evidence, Finding, Passed, Report, Unchecked
from rankdoctor.render.text import to_text


def finding(severity, title, *evidence, confidence="confirmed"):
    return Finding(
        rule="some-rule",
        category="unknown",
        severity=severity,
        confidence=confidence,
        subject=None,
        title=title,
        evidence=tuple(map(Evidence, evidence)),
    )


def lines(report, verbose=False):
    return click.unstyle(to_text(report, verbose)).splitlines()


def test_a_healthy_check_prints_at_most_three_lines(here):
    here.write("train.py", "import json\n")
    here.write("job.sh", "mkdir -p out\nexport LD_LIBRARY_PATH=/nowhere\npython train.py\n")

    short = here.rankdoctor("check", "--", "bash", "job.sh")
    verbose = here.rankdoctor("check", "--verbose", "--", "bash", "job.sh")

    assert (short.returncode, len(short.stdout.splitlines())) == (0, 2)
    assert "  passed: " in verbose.stdout
    assert "  not checked: `mkdir`" in verbose.stdout


def test_a_pass_shows_its_main_limit_and_counts_the_rest():
    report = Report(
        verdict="pass",
        findings=[finding("note", "a remark")],
        passed=[Passed("the program"), Passed("its libraries")],
        unchecked=[
            Unchecked("imports", "why"),
            *(Unchecked(what, "why", prominent=True) for what in ("nodes", "more")),
        ],
    )

    assert lines(report) == [
        "pass: 1 note",
        "  not checked: nodes: why",
        "  --verbose shows 1 note, 2 checks that passed, 2 things not checked",
    ]
    assert "note[some-rule]: a remark" in lines(report, verbose=True)


def test_everything_that_makes_a_check_incomplete_is_shown():
    report = Report(
        verdict="incomplete", unchecked=[Unchecked(f"gpu{n}", "no answer", required=True) for n in range(5)]
    )

    assert lines(report)[1:] == [f"  could not check: gpu{n}: no answer" for n in range(5)]


def test_a_long_quotation_keeps_its_ends_and_an_inference_says_so():
    quoted = f"the log says `start {'x' * 5000} the reason`"
    report = Report(verdict="fail", findings=[finding("error", "it fails", quoted, confidence="likely")])

    headline, certainty, note, *_ = lines(report)

    assert (headline, certainty) == ("error[some-rule]: it fails", "  cause not confirmed (likely)")
    assert note.startswith("  note: the log says `start x") and note.endswith("x the reason`") and len(note) < 150
    assert f"  note: {quoted}" in lines(report, verbose=True)

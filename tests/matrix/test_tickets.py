"""The catalogue of `python -m benchmarks.matrix.tickets`, and how it scores reports."""

import re

from benchmarks.matrix.tickets.cases import CASES
from benchmarks.matrix.tickets.totals import line, totals
from benchmarks.matrix.tickets.trial import Outcome

BY_NAME = {case.name: case for case in CASES}


def test_each_ticket_has_its_own_source_and_labels():
    tickets = [case for case in CASES if case.cause]
    assert len({case.source for case in tickets}) == len(tickets) >= 40
    assert len(BY_NAME) == len(CASES) >= len(tickets) + 20
    for case in tickets:
        assert not re.search(case.named_by, "the job failed"), case.name
        assert not re.search(case.symptom, ""), case.name


def report(severity, title):
    return {"verdict": "fail", "findings": [{"rule": "r", "category": "c", "severity": severity, "title": title}]}


def test_only_an_error_or_a_warning_that_states_the_cause_counts():
    reports = {
        "check": report("note", "no module `mpi4py`"),
        "check --submit": report("error", "no module `mpi4py`"),
        "explain": report("error", "the job failed"),
    }
    outcome = Outcome(BY_NAME["mpi4py-module-not-loaded"], reports=reports)

    assert line(outcome).startswith("MISS")
    expected = {"  check: 0 of 1 (0.0%)", "  check --submit: 1 of 1 (100.0%)", "  explain: 0"}
    assert expected <= set(totals([outcome]))

"""When a fix may be called proven. Each table gives the findings that a check of each command would have."""

from rankdoctor.engine.prover import Checked, Prover
from rankdoctor.model.report import Finding, Fix, Unchecked


def finding(subject, *commands, severity="error"):
    fixes = tuple(Fix("mend it", command=(command,)) for command in commands)
    fields = {"category": "unknown", "confidence": "confirmed", "title": subject, "hosts": ("a",)}
    return Finding(rule="rule", subject=subject, severity=severity, fixes=fixes, **fields)


def checked(*findings, hosts="ab", unchecked=(), real=True):
    return Checked(list(findings), list(unchecked), set(hosts), real)


def settle(original, **results):
    findings, command = Prover(original, lambda revision: results.get(revision.command[0])).settle()
    return [[(fix.proof, *fix.command) for fix in each.fixes] for each in findings], command


def test_the_first_candidate_that_checks_clean_is_proven():
    original = checked(finding("x", "same", "worse", "good"))

    outcome = settle(original, same=original, worse=checked(finding("new")), good=checked())

    assert outcome == ([[("proven", "good")]], ("good",))


def test_a_candidate_that_was_refuted_is_not_offered():
    assert settle(checked(finding("x", "worse")), worse=checked(finding("new"))) == ([[]], None)


def test_a_finding_that_is_gone_because_less_was_seen_is_not_mended():
    original = checked(finding("x", "fix"))
    silent = Unchecked("a host", "no answer", required=True)

    for result in (None, checked(hosts="a"), checked(unchecked=[silent]), checked(real=False)):
        assert settle(original, fix=result) == ([[("untested", "fix")]], None)


def test_nothing_is_proven_on_a_model():
    assert settle(checked(finding("x", "fix"), real=False), fix=checked()) == ([[("untested", "fix")]], None)


def test_two_fixes_are_proven_apart_and_then_together():
    original = checked(finding("x", "for_x"), finding("y", "for_y"))
    results = {"for_x": checked(finding("y", "both")), "for_y": checked(finding("x", "both")), "both": checked()}

    assert settle(original, **results) == ([[("proven", "for_x")], [("proven", "for_y")]], ("both",))


def test_there_is_no_combined_command_while_an_error_remains():
    original = checked(finding("x", "for_x"), finding("y"))

    assert settle(original, for_x=checked(finding("y"))) == ([[("proven", "for_x")], []], None)


def test_a_fault_that_a_fix_uncovers_is_mended_with_it():
    outcome = settle(checked(finding("x", "first")), first=checked(finding("hidden", "second")), second=checked())

    assert outcome == ([[("proven", "second")]], ("second",))


def test_fixes_that_undo_each_other_end():
    original = checked(finding("x", "one"))

    assert settle(original, one=checked(finding("y", "two")), two=original) == ([[]], None)


def test_a_warning_is_not_mended_by_another_warning():
    original = checked(finding("x", "fix", severity="warning"))

    assert settle(original, fix=checked(finding("y", severity="warning")))[1] is None

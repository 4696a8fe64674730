"""What holds of every healthy job, every fault and every proven fix."""

import json
import re

CATEGORIES = {
    "absent-library": "library-missing",
    "mismatched-runtime": "library-missing",
    "missing-library-link": "library-missing",
    "unreachable-library": "library-missing",
    "incompatible-library": "library-mismatch",
    "shadowed-library": "library-mismatch",
    "dropped-setting": "rank-env",
    "local-rank-argument": "rank-env",
    "missing-rank-variable": "rank-env",
    "wrong-rank-variable": "rank-env",
    "foreign-launcher": "mpi",
    "unreachable-host": "ssh",
}


def assert_works(job):
    result = job.run()
    assert job.worked(result), f"the real job does not work:\n{result}"


def assert_fails(job, words):
    """The real job goes wrong, even if it exits with 0, and its output matches the pattern `words`."""
    result = job.run()
    assert not job.worked(result), f"the real job works:\n{result}"
    assert re.search(words, result.output), f"the real job fails in another way:\n{result}"


def assert_checks_clean(job):
    report = job.check()
    assert (report["verdict"], report.problems) == ("pass", []), str(report)
    assert report["passed"], str(report)
    return report


def assert_healthy(job):
    assert_works(job)
    return assert_checks_clean(job)


def assert_cured_by(job, argv):
    """The command really works from the same shell and directory, and a check of it passes."""
    assert_healthy(job.as_fixed(argv))


def assert_finding(report, rule, *, hosts, subject=None, severity="error"):
    """The report's first finding is this one, and it decides the verdict."""
    assert report.problems, str(report)
    finding = report["findings"][0]
    wanted = {"rule": rule, "hosts": hosts, "severity": severity}
    wanted |= {"category": CATEGORIES[rule]} if rule in CATEGORIES else {}
    wanted |= {"subject": subject} if subject else {}
    assert {key: finding[key] for key in wanted} == wanted, str(report)
    assert finding["evidence"], str(report)
    assert report["verdict"] == ("fail" if severity == "error" else "pass"), str(report)
    return finding


def assert_diagnosed(job, *, fails_with, rule, proof="proven", **expected):
    """The job really fails, the check names the one cause, and whatever it calls proven really works.

    `proof` is "proven" if the first fix must be a proven command, "untested" if no fix can be, and
    None if either will do. Returns the finding.
    """
    assert_fails(job, fails_with)
    report = job.check()
    finding = assert_finding(report, rule, **expected)
    errors = [other for other in report["findings"][1:] if other["severity"] == "error"]
    assert not errors, f"one cause gave several errors:\n{report}"

    assert finding["fixes"], str(report)
    proven = [fix["command"] for fix in finding["fixes"] if fix["proof"] == "proven" and fix["command"]]
    if proof == "proven":
        assert proven[:1] == [finding["fixes"][0]["command"]], str(report)
        assert report["command"] or finding["severity"] != "error", str(report)
    if proof == "untested":
        assert {fix["proof"] for fix in finding["fixes"]} == {"untested"}, str(report)
        assert report["command"] is None, str(report)
    if proven:
        best = report["command"] or proven[0]
        assert_cured_by(job, best)
        for other in proven:
            if other != best:
                assert_works(job.as_fixed(other))
    return finding


def assert_mentions(finding, *words):
    text = json.dumps(finding, indent=1)
    assert [word for word in words if word not in text] == [], text


def assert_cites(finding, path, line):
    assert (path, line) in [(item.get("path"), item.get("line")) for item in finding["evidence"]], finding

"""Settings for the whole suite: the cluster fixtures, which tests are thorough, and what becomes of a skip."""

import os
import signal
from collections import Counter

import pytest

from tests.support.require import in_ci

# This shows the values in the shared helpers' failed assertions, as pytest does for a test's own.
pytest.register_assert_rewrite("tests.acceptance.expect", "tests.acceptance.job")
pytest_plugins = ["tests.cluster.fixtures", "tests.support.local", "tests.support.lint_fixtures"]


def pytest_configure():
    from tests.support.local import OFFLINE  # A plugin must not be imported before pytest has loaded it.

    os.environ.update(OFFLINE)
    # `nohup` and a shell's `&` ignore these signals. Children would inherit that, and many tests send them.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("thorough_variants") and not item.get_closest_marker("thorough"):
            if item.function in seen:
                item.add_marker("thorough")
            seen.add(item.function)


def fail_if_skipped_in_ci(report):
    if in_ci() and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason} (CI must run every test)"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


def pytest_terminal_summary(terminalreporter):
    reasons = [report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", [])]
    if reasons:
        terminalreporter.section("skipped tests, by reason")
    for line in count_skips(reasons):
        terminalreporter.line(line)


def count_skips(reasons):
    """Return one line for each kind of reason. In `not installed: zsh, tcsh`, the kind is what precedes the colon."""
    counts, missing = Counter(), {}
    for reason in reasons:
        kind, _, names = reason.partition(": ")
        counts[kind] += 1
        missing.setdefault(kind, set()).update(filter(None, names.split(", ")))
    lines = []
    for kind, count in counts.most_common():
        names = ", ".join(sorted(missing[kind]))
        lines.append(f"{count:5}  {kind}: {names}" if names else f"{count:5}  {kind}")
    return lines

"""Runs rankdoctor's commands in this process, and makes large snapshots out of a small one."""

from pathlib import Path

from click.testing import CliRunner
from msgspec.structs import replace

from rankdoctor.cli.group import rankdoctor as command_line
from rankdoctor.model.installed import Installed
from rankdoctor.snapshot import file

VERSION_1 = Path(__file__).parent / "data/version-1.json"
"""Written by rankdoctor 0.1.0 on the test cluster. It is never written again."""


def rankdoctor(*argv, env=None):
    return CliRunner().invoke(command_line, list(map(str, argv)), env=env, catch_exceptions=False)


def stored():
    return file.load(str(VERSION_1))[0]


def with_views(snapshot, views):
    (seen,) = snapshot.groups
    hosts = tuple(view.host for view in views)
    return replace(
        snapshot,
        groups=(replace(seen, probe_result=replace(seen.probe_result, views=views)),),
        report=replace(snapshot.report, hosts=hosts),
    )


def views_of(snapshot):
    return snapshot.groups[0].probe_result.views


def altered(view, host=None, env=None, facts=None, **installed):
    """A copy of a HostView. Each of `installed` is a function from that field's value to its new one.

    `facts` are added to its host's.
    """
    if facts:
        installed["host"] = lambda known: known | facts
    answers = {
        question: replace(answer, **{name: change(getattr(answer, name)) for name, change in installed.items()})
        if installed and isinstance(answer, Installed)
        else answer
        for question, answer in view.answers.items()
    }
    return replace(view, host=host or view.host, env=view.env | (env or {}), answers=answers)

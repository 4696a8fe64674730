"""What a check reads so that hosts can be compared, and how a difference is judged."""

import msgspec
import pytest

from rankdoctor.model.questions import Basics
from rankdoctor.probe.host import drift
from tests.rules.support import judged_with


def install(here, distribution, version, module, requires=""):
    (site,) = here.python.parents[1].glob("lib/*/site-packages")
    here.write(f"{site}/{module}/__init__.py", "")
    here.write(f"{site}/{distribution}-{version}.dist-info/METADATA", f"Name: {distribution}\n{requires}")
    here.write(f"{site}/{distribution}-{version}.dist-info/RECORD", f"{module}/__init__.py,,\n")


def with_traits(view, host, traits):
    facts = msgspec.structs.replace(view.facts, traits=traits)
    return msgspec.structs.replace(view, host=host, answers=view.answers | {Basics(): facts})


def test_the_packages_that_the_job_imports_and_their_requirements_are_compared(here):
    install(here, "PyWidget", "1.0", "widget", "Requires-Dist: gears>=1\nRequires-Dist: docs; extra == 'docs'\n")
    for name in ("gears", "docs", "unused"):
        install(here, name, "3.1", name)
    here.write("train.py", "import widget\n")
    here.check("python", "train.py", options=("--save", "check.json"))

    def with_newer_packages(view):
        newer = {name: "9" if name.startswith("version") else value for name, value in view.facts.traits.items()}
        return [with_traits(view, "a", view.facts.traits), with_traits(view, "b", newer)]

    (finding,) = judged_with(here.path / "check.json", with_newer_packages)["findings"]

    assert (finding["rule"], finding["hosts"]) == ("odd-host", ["b"])
    assert [each["text"].partition(",")[0] for each in finding["evidence"]] == [
        "version of pywidget is 9",
        "version of gears is 9",
    ]


@pytest.mark.parametrize(
    ("name", "values", "odd"),
    [
        ("`/apps`", ["empty", "populated"], ["0"]),
        ("`/apps`", ["populated", "absent", "populated"], ["1"]),
        ("`/apps`", ["populated", "empty", "empty"], []),
        ("`/apps`", ["absent", "empty"], []),
        ("limit of stack size", ["8388608", "unlimited"], ["0"]),
    ],
)
def test_the_host_that_has_less_is_the_odd_one(here, name, values, odd):
    here.check("true", options=("--save", "check.json"))

    report = judged_with(
        here.path / "check.json", lambda view: [with_traits(view, str(at), {name: v}) for at, v in enumerate(values)]
    )

    assert [host for each in report["findings"] for host in each["hosts"]] == odd


def test_scratch_space_and_the_systems_own_directories_are_not_compared():
    assert drift.directories(["/usr", "/proc", "/no-such-mount", "/no-such-mount/data"]) == {
        "`/no-such-mount`": "absent"
    }

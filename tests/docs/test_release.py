"""What has to agree with the command line and the version number."""

import re

import click
import pytest

from rankdoctor import __version__
from rankdoctor.cli.group import rankdoctor
from tests.docs.pages import CHECKOUT
from tests.support import man_page


def test_the_man_page_is_current():
    assert (CHECKOUT / "docs/rankdoctor.1").read_text() == man_page.page(), "run `make schema`"


@pytest.mark.parametrize("name", rankdoctor.list_commands(click.Context(rankdoctor)))
def test_each_command_s_help_has_examples_that_parse(name, tmp_path, monkeypatch):
    command = rankdoctor.get_command(click.Context(rankdoctor), name)
    examples = re.findall(rf"(?m)^ +(?:\S.* )?rankdoctor {name}\b(.*?)(?:  .*)?$", command.help)
    monkeypatch.chdir(tmp_path)

    assert examples
    for example in examples:
        command.make_parser(click.Context(command)).parse_args(example.split())


def test_the_changelog_and_the_pre_commit_example_name_this_release():
    assert re.search(r"(?m)^## (.*)", (CHECKOUT / "CHANGELOG.md").read_text())[1] == __version__
    assert f"rev: v{__version__}\n" in "".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md"))

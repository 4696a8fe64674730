"""What the manual names exists, and what exists is in the manual."""

import re

import click
import pytest

from rankdoctor.cli.group import rankdoctor as command_line
from tests.docs.pages import CHECKOUT, PAGES, prose
from tests.support import reference


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_files_exist(page):
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        path = ((CHECKOUT / page).parent / name).resolve() if name else CHECKOUT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(str(path.relative_to(CHECKOUT))), target
    for name in re.findall(r"`((?:src|tests|benchmarks|examples)/[\w./-]+)`", prose(page)):
        assert (CHECKOUT / name).exists(), name


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []


def test_every_option_is_described():
    context, manual = click.Context(command_line), "".join(PAGES.values())
    for name in command_line.list_commands(context):
        for parameter in command_line.get_command(context, name).params:
            assert not isinstance(parameter, click.Option) or f"`{parameter.opts[0]}" in manual, (name, parameter)


def test_the_rule_reference_is_current():
    assert PAGES["docs/rules.md"] == reference.page(), "run `make schema`"

"""`rankdoctor rules`."""

import click

from rankdoctor.cli.reporting import complete_rule_id, require_standard_output


@click.command(short_help="List the rules and log signatures, or show one's manual page.")
@click.argument("rule_id", metavar="[ID]", required=False, shell_complete=complete_rule_id)
def rules(rule_id: str | None) -> None:
    """List the rules and the log signatures of `explain`, or show one's manual page.

    \b
      rankdoctor rules
      rankdoctor rules unreachable-library
    """
    from difflib import get_close_matches

    from rankdoctor.data.signatures import BadSignatures
    from rankdoctor.engine import discovery
    from rankdoctor.logs.catalog import catalog
    from rankdoctor.logs.manual import manual

    require_standard_output()
    try:
        signatures = {name: manual(each) for name, each in sorted(catalog().by_id().items())}
    except BadSignatures as error:
        raise click.UsageError(str(error)) from None
    known = {rule.id: rule.manual for rule in discovery.rules().values()}
    known |= {name: page for name, page in signatures.items() if name not in known}
    if rule_id is None:
        width = max(map(len, known))
        for name, page in known.items():
            click.echo(f"{click.style(name.ljust(width), bold=True)}  {page.splitlines()[0]}")
    elif rule_id in known:
        click.echo(f"{click.style(rule_id, bold=True)}\n\n{_wrapped(known[rule_id])}")
    else:
        completions = [name for name in known if name.startswith(rule_id)]
        hint = "".join(f"; the nearest is {each!r}" for each in completions[:1] or get_close_matches(rule_id, known, 1))
        raise click.UsageError(f"there is no rule {rule_id!r}{hint}")


def _wrapped(manual: str) -> str:
    """Wrap paragraphs and list items to the terminal's width. Indented examples stay as they are."""
    import re
    import shutil
    import textwrap

    width = min(shutil.get_terminal_size().columns, 100)

    def fill(text: str) -> str:
        indent = "  " if text.startswith("- ") else ""
        return textwrap.fill(" ".join(text.split()), width, subsequent_indent=indent, break_on_hyphens=False)

    return "\n\n".join(
        block if block.startswith("    ") else "\n".join(map(fill, re.split(r"\n(?=- )", block)))
        for block in manual.rstrip().split("\n\n")
    )

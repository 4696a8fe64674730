"""Writes the man page from the command line's own help: `make schema`."""

import inspect
import re

import click

from rankdoctor import __version__
from rankdoctor.cli.group import rankdoctor

CLOSING = """\
.SH FILES
.TP
.I /etc/rankdoctor.toml
The site's settings. RANKDOCTOR_SITE names another file.
.TP
.I rankdoctor.toml
A repository's settings for lint.
.TP
.I ~/.cache/rankdoctor
Compiled signatures and what was read of images. It can be deleted at any time.
.SH SEE ALSO
.B rankdoctor rules
.I ID
shows the page of a rule. The manual is the docs directory of the source.
"""


def escaped(text):
    return re.sub(r"(?m)^(?=['.])", r"\\&", text.replace("\\", r"\e").replace("-", r"\-"))


def paragraphs(text):
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        if paragraph.startswith("\b"):
            yield f".PP\n.nf\n{escaped(paragraph[2:])}\n.fi"
        else:
            yield f".PP\n{escaped(paragraph)}"


def section(name, top):
    command = rankdoctor.get_command(top, name)
    context = click.Context(command, top, name)
    yield f".SS rankdoctor {name} {escaped(' '.join(command.collect_usage_pieces(context)))}"
    yield from paragraphs(command.help)
    for names, meaning in filter(None, (each.get_help_record(context) for each in command.params)):
        yield f".TP\n.B {escaped(names)}\n{escaped(meaning)}"


def page():
    top = click.Context(rankdoctor, info_name="rankdoctor")
    lines = [
        f'.TH RANKDOCTOR 1 "" "rankdoctor {__version__}"',
        ".SH NAME\nrankdoctor \\- see what every rank sees",
        ".SH SYNOPSIS\n.B rankdoctor\nCOMMAND [OPTIONS] [ARGUMENTS]",
        ".SH DESCRIPTION",
        *paragraphs(rankdoctor.help),
        ".SH COMMANDS",
        *(line for name in rankdoctor.list_commands(top) for line in section(name, top)),
    ]
    return "\n".join(lines) + "\n" + CLOSING


if __name__ == "__main__":
    print(page(), end="")

"""A directory of job files, and `rankdoctor lint` on it, in this process."""

import json
from textwrap import dedent

from click.testing import CliRunner

from rankdoctor.cli.lint import lint


class Directory:
    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return name

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def run(self, *arguments, input=None):
        return CliRunner().invoke(lint, list(map(str, arguments)), input=input, catch_exceptions=False)

    def lint(self, *arguments, status=None):
        done = self.run("--format", "json", *arguments)
        assert done.exit_code != 70 if status is None else done.exit_code == status, done.output
        return json.loads(done.stdout)

    def line(self, name, text):
        """The number of the only line that holds this text."""
        (number,) = (number for number, line in enumerate(self.read(name).splitlines(), 1) if text in line)
        return number


def found(report):
    return [(each["rule"], each["severity"], each["subject"]) for each in report["findings"]]


def placed(report):
    return {(each["rule"], each["subject"], each["location"]["line"]) for each in report["findings"]}

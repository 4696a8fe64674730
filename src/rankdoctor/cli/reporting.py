"""The options that every reporting command has, and the writing of its report."""

import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import wraps
from typing import IO, TYPE_CHECKING, Any, NamedTuple, NoReturn

import click

from rankdoctor.cli.destination import Destination

if TYPE_CHECKING:
    from rankdoctor.model.report import Report

BAD_INPUT = 2
OWN_FAILURE = 70
_FORMATS = ("text", "json", "markdown", "sarif", "html")


class BadInput(click.ClickException):
    """A file that cannot be read or written."""

    exit_code = BAD_INPUT

    def format_message(self) -> str:
        from rankdoctor.render.safe import printable

        return printable(self.message)

    def show(self, file: IO[Any] | None = None) -> None:
        """Keep the exit status where standard error lies on the same full disk."""
        try:
            super().show(file)
        except OSError:
            sys.stderr = None


class Reporting(NamedTuple):
    form: str
    output: Destination | None
    ignored: tuple[str, ...]
    strict: bool
    anonymize: bool = False
    verbose: bool = False

    def require_known(self, rules: Collection[str]) -> None:
        if unknown := [name for name in self.ignored if name not in rules]:
            raise click.BadParameter(f"there is no rule {unknown[0]!r}; see `rankdoctor rules`", param_hint="--ignore")

    def require_apart(self, inputs: Iterable[str | None]) -> None:
        """Refuse to go on if the report would take the place of one of these files."""
        if self.output:
            self.output.require_apart(inputs)

    @property
    def is_shared(self) -> bool:
        """The report is for other people, so that not even a fix's command keeps a credential."""
        return self.anonymize or self.form not in ("text", "json")

    @property
    def describes(self) -> bool:
        """The format shows `Report.setups`."""
        return self.form in ("markdown", "html")

    def render(self, report: "Report", manuals: Mapping[str, str] | None = None) -> str:
        """`manuals`: the help text of each rule id that `rules()` does not have, with a summary as its first line."""
        from rankdoctor.redact.reports import anonymized, masked
        from rankdoctor.render.formats import rendered

        def all_manuals() -> dict[str, str]:
            from rankdoctor.engine.discovery import rules

            return {**{rule.id: rule.manual for rule in rules().values()}, **(manuals or {})}

        report = masked(report, self.is_shared)
        if self.anonymize and not report.anonymized:
            report, _ = anonymized(report, None)
        return rendered(report, self.form, all_manuals, self.verbose)

    def write(self, report: "Report", manuals: Mapping[str, str] | None = None) -> None:
        self.emit(self.render(report, manuals))

    def emit(self, text: str) -> None:
        if self.output is None:
            require_standard_output()
            with click.open_file("-", "w", errors="backslashreplace") as file:
                click.echo(text, file, color=False if os.environ.get("NO_COLOR") else None)
            return
        try:
            self.output.write(f"{click.unstyle(text)}\n".encode(errors="backslashreplace"))
        except OSError as error:
            raise BadInput(f"cannot write `{self.output.path}`: {error.strerror}") from None

    def finish(self, report: "Report", unreadable: bool = False, manuals: Mapping[str, str] | None = None) -> NoReturn:
        """Write the report and exit. `unreadable`: one of the inputs could not be read."""
        from rankdoctor.model.own_faults import own_faults
        from rankdoctor.model.report import EXIT_STATUS

        self.write(report, manuals)
        if own_faults(report.unchecked):
            sys.exit(OWN_FAILURE)
        sys.exit(BAD_INPUT if unreadable else EXIT_STATUS[report.verdict])


def require_standard_output() -> None:
    if sys.stdout is None:
        raise BadInput("cannot write to standard output: it is closed")


def rule_ids(_ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
    from rankdoctor.engine.discovery import rules

    return sorted(name for name in rules() if name.startswith(start))


def creatable(_ctx: click.Context, _param: click.Parameter, path: str | None) -> str | None:
    if path and not os.access(os.path.dirname(path) or ".", os.W_OK) and not os.path.exists(path):
        raise click.BadParameter(f"{path!r} cannot be created")
    return path


def reporting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options to a command, which gets them as its `reporting` argument."""

    @click.option("--format", "form", type=click.Choice(_FORMATS), default="text", help="The report's format [text].")
    @click.option(
        "--output",
        type=click.Path(dir_okay=False, writable=True),
        callback=creatable,
        metavar="FILE",
        help="Write the report to FILE.",
    )
    @click.option("--anonymize", is_flag=True, help="Rename users, homes, hosts and addresses.")
    @click.option(
        "--ignore", "ignored", metavar="RULE", multiple=True, shell_complete=rule_ids, help="Leave a rule out."
    )
    @click.option("--strict", is_flag=True, help="Count warnings as errors.")
    @click.option("--verbose", "-v", is_flag=True, help="Also show notes, and all that was and was not checked.")
    @wraps(command)
    def gathered(**arguments: Any) -> None:
        with _unwinding(), ExitStack() as stack:
            path, arguments["output"] = arguments["output"], None
            if path and path != "-":
                arguments["output"] = stack.enter_context(closing(Destination(path, "--output")))
            command(reporting=Reporting(*map(arguments.pop, Reporting._fields)), **arguments)

    return gathered


@contextmanager
def _unwinding() -> Iterator[None]:
    """A signal to end unwinds the command, which is what ends its children and removes a half-written file.

    One that is ignored, as under `nohup`, stays so.
    """
    ending = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    before = [signal.signal(each, lambda number, _: sys.exit(128 + number)) for each in ending]
    try:
        yield
    finally:
        for number, handler in zip(ending, before, strict=True):
            signal.signal(number, handler)

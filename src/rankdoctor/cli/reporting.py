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
        """Show the message. If standard error is on a full disk too, still exit with the right status."""
        try:
            super().show(file)
        except OSError:
            sys.stderr = None


class Reporting(NamedTuple):
    """The options that control a report."""

    form: str
    output: Destination | None
    ignored: tuple[str, ...]
    strict: bool
    anonymize: bool = False
    verbose: bool = False

    @property
    def own_ignored(self) -> list[str]:
        """Return the ignored rules that are not the site's. Those may belong to any command, or to another release."""
        from rankdoctor.data.site import site

        return [name for name in self.ignored if name not in site().ignore]

    def require_known(self, rules: Collection[str]) -> None:
        """Raise BadParameter if `--ignore` names a rule that is not among these."""
        if unknown := [name for name in self.own_ignored if name not in rules]:
            raise click.BadParameter(f"there is no rule {unknown[0]!r}; see `rankdoctor rules`", param_hint="--ignore")

    def require_apart(self, inputs: Iterable[str | None]) -> None:
        """Raise BadParameter if the report would overwrite one of these files."""
        if self.output:
            self.output.require_apart(inputs)

    @property
    def is_shared(self) -> bool:
        """Return whether the report is for other people, so that even the commands of fixes must be masked."""
        return self.anonymize or self.form not in ("text", "json")

    @property
    def describes(self) -> bool:
        """Return whether the format shows `Report.setups`."""
        return self.form in ("markdown", "html")

    def render(self, report: "Report", manuals: Mapping[str, str] | None = None) -> str:
        """Mask the report and render it in the chosen format.

        `manuals` has the manual page of each rule id that is not in `rules()`. A page's first line is its summary.
        """
        from msgspec.structs import replace

        from rankdoctor.data.site import site
        from rankdoctor.redact.reports import anonymized, masked
        from rankdoctor.render.formats import rendered

        def all_manuals() -> dict[str, str]:
            from rankdoctor.engine.discovery import rules

            return {**{rule.id: rule.manual for rule in rules().values()}, **(manuals or {})}

        report = masked(report, self.is_shared)
        if self.anonymize and not report.anonymized:
            report, _ = anonymized(report, None)
        if site().helpdesk and not report.anonymized:
            report = replace(report, helpdesk=site().helpdesk)
        return rendered(report, self.form, all_manuals, self.verbose)

    def write(self, report: "Report", manuals: Mapping[str, str] | None = None) -> None:
        self.emit(self.render(report, manuals))

    def emit(self, text: str) -> None:
        """Write text to `--output`, or else to standard output."""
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
        """Write the report and exit. `unreadable` means that one of the inputs could not be read."""
        from rankdoctor.model.own_faults import own_faults
        from rankdoctor.model.report import EXIT_STATUS

        self.write(report, manuals)
        if own_faults(report.unchecked):
            sys.exit(OWN_FAILURE)
        sys.exit(BAD_INPUT if unreadable else EXIT_STATUS[report.verdict])


def require_standard_output() -> None:
    if sys.stdout is None:
        raise BadInput("cannot write to standard output: it is closed")


def complete_rule_id(_ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
    """Return the rule ids that begin with `start`, for shell completion."""
    from rankdoctor.engine.discovery import rule_ids

    return sorted(name for name in rule_ids() if name.startswith(start))


def creatable(_ctx: click.Context, _param: click.Parameter, path: str | None) -> str | None:
    """Return the path, or raise BadParameter if no file can be created there."""
    if path and not os.access(os.path.dirname(path) or ".", os.W_OK) and not os.path.exists(path):
        raise click.BadParameter(f"{path!r} cannot be created")
    return path


def reporting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the report options to a command, which receives them as its `reporting` argument."""

    @click.option("--format", "form", type=click.Choice(_FORMATS), default="text", help="The report's format [text].")
    @click.option(
        "--output",
        type=click.Path(dir_okay=False, writable=True),
        callback=creatable,
        metavar="FILE",
        help="Write the report to FILE.",
    )
    @click.option("--anonymize", is_flag=True, help="Replace user names, home directories, hosts and addresses.")
    @click.option(
        "--ignore", "ignored", metavar="RULE", multiple=True, shell_complete=complete_rule_id, help="Skip this rule."
    )
    @click.option("--strict", is_flag=True, help="Count warnings as errors.")
    @click.option("--verbose", "-v", is_flag=True, help="Also show notes, what passed and what was not checked.")
    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        arguments["ignored"] += _ignored_by_site()
        with _exit_on_signals(), ExitStack() as stack:
            path, arguments["output"] = arguments["output"], None
            if path and path != "-":
                arguments["output"] = stack.enter_context(closing(Destination(path, "--output")))
            command(reporting=Reporting(*map(arguments.pop, Reporting._fields)), **arguments)

    return wrapper


def _ignored_by_site() -> tuple[str, ...]:
    """Return the rules that the site ignores. Raise BadInput if its settings are broken, unless a job is to be run."""
    from rankdoctor.data.site import site, site_problem

    if problem := site_problem():
        if click.get_current_context().command.name != "run":
            raise BadInput(problem)
        BadInput(f"{problem}; going on without them").show()
    return site().ignore


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Turn SIGINT, SIGTERM and SIGHUP into SystemExit, so that children are ended and partial files removed.

    A signal that is already ignored, as under `nohup`, stays ignored.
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

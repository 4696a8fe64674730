"""What a cell is, and the decorators that declare cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.matrix.site import Site


@dataclass(frozen=True)
class Cause:
    """The right answer to a fault, written down from its report before rankdoctor is asked.

    `categories` has several where the report's list of them leaves room. `subject` is text that the finding
    must hold, and `host` the one host at fault. `symptom` is a pattern in the real job's output, which shows that
    the job failed for this reason; it is None where that output says nothing of the fault.
    """

    report: str
    categories: tuple[str, ...]
    symptom: str | None
    subject: str | None = None
    host: str | None = None


@dataclass(frozen=True)
class Cell:
    """One set-up under one launcher. A healthy one has no cause."""

    arrange: Callable[[Site], None]
    launcher: str
    cause: Cause | None

    @property
    def name(self):
        return f"{self.arrange.__name__.replace('_', '-')}.{self.launcher}"


def fault(report, launchers, categories, symptom, silent_under=None, **where):
    """Declare a fault. `report` is its address on GitHub; `launchers` and `categories` are lists of words.

    `silent_under` is a launcher that shows no symptom.
    """
    cause = Cause(f"https://github.com/{report}", tuple(categories.split()), symptom, **where)
    return declare(
        {name: replace(cause, symptom=None) if name == silent_under else cause for name in launchers.split()}
    )


def healthy(launchers):
    return declare(dict.fromkeys(launchers.split()))


def declare(causes):
    def decorate(arrange):
        arrange.cells = [Cell(arrange, launcher, cause) for launcher, cause in causes.items()]
        return arrange

    return decorate


def declared_in(*modules):
    return [cell for module in modules for value in vars(module).values() for cell in getattr(value, "cells", [])]

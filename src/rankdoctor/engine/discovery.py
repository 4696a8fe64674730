"""Finds the rules. The docstring of `rankdoctor.rules` says what a rule's module holds."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

from rankdoctor.engine.context import Outcome, Stage

Reads = Literal["ranks", "files", "both", "sample", "scheduler"]


class Rule(NamedTuple):
    id: str
    manual: str
    stage: Stage
    judge: Callable[[Any], Iterator[Outcome]]
    explains: tuple[str, ...]
    reads: Reads

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]


@cache
def rules() -> dict[str, Rule]:
    """Return every rule by its id, in the order in which a job would run into their faults."""
    found_modules = pkgutil.walk_packages(importlib.import_module("rankdoctor.rules").__path__, "rankdoctor.rules.")
    modules = {
        found.name.rpartition(".")[2].replace("_", "-"): importlib.import_module(found.name)
        for found in found_modules
        if not found.ispkg
    }
    found = [
        Rule(
            name,
            module.__doc__ or "",
            module.STAGE,
            module.judge,
            getattr(module, "EXPLAINS", ()),
            getattr(module, "READS", "ranks"),
        )
        for name, module in modules.items()
    ]
    return {rule.id: rule for rule in sorted(found, key=lambda rule: (rule.stage, rule.id))}

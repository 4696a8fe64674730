"""Finds the rules. The docstring of `rankdoctor.rules` says what a rule's module holds."""

import glob
import importlib
import os
import re
from collections.abc import Callable, Iterator, KeysView
from functools import cache
from typing import Any, Literal, NamedTuple

from rankdoctor.engine.context import Outcome, Stage

Reads = Literal["ranks", "files", "both", "sample", "scheduler", "request", "all"]
OF_A_CHECK: tuple[Reads, ...] = ("ranks", "both", "request", "all")
_READS = re.compile(rb'\nREADS = "(\w+)"')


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


def rule_ids() -> KeysView[str]:
    """Return the id of every rule, without importing any."""
    return _index().keys()


@cache
def rules(*reads: Reads) -> dict[str, Rule]:
    """Return the rules that read one of these things, or else all, in the order in which a job meets their faults."""
    found = [load_rule(name) for name, (_, its_reads) in _index().items() if not reads or its_reads in reads]
    return {rule.id: rule for rule in sorted(found, key=lambda rule: (rule.stage, rule.id))}


@cache
def load_rule(name: str) -> Rule:
    module = importlib.import_module(_index()[name][0])
    explains: tuple[str, ...] = getattr(module, "EXPLAINS", ())
    reads: Reads = getattr(module, "READS", "ranks")
    return Rule(name, module.__doc__ or "", module.STAGE, module.judge, explains, reads)


@cache
def _index() -> dict[str, tuple[str, str]]:
    """Return each rule's module and what it reads, by its id.

    `READS` is taken from the source text, because importing the rules that a command never runs would be a tenth of a
    check.
    """
    index = {}
    root = os.path.join(os.path.dirname(os.path.dirname(__file__)), "rules")
    for path in glob.glob("*/[a-z]*.py", root_dir=root):
        family, name = path.removesuffix(".py").split("/")
        with open(f"{root}/{path}", "rb", buffering=0) as file:
            reads = _READS.search(file.read())
        index[name.replace("_", "-")] = f"rankdoctor.rules.{family}.{name}", reads[1].decode() if reads else "ranks"
    return index

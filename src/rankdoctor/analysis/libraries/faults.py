"""Turns the loader model's faults into cases that are confirmed or dropped, for the library rules to word."""

from collections.abc import Iterator, Sequence
from posixpath import basename
from typing import Literal, NamedTuple

from rankdoctor.analysis.builds.choice import Choice
from rankdoctor.analysis.builds.libraries import choose_copy
from rankdoctor.analysis.fixes import cured
from rankdoctor.analysis.variables.forwarding import shell_entries
from rankdoctor.data.runtimes import runtime_of
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.engine.origins import is_left_unchanged, origin_of_library
from rankdoctor.model.loads import Fault, Load, Searched, Trial
from rankdoctor.model.questions import Copy, Repairs, Search, Startup, TryLoad
from rankdoctor.model.report import Category, Evidence, Finding, Fix, Severity, Unchecked
from rankdoctor.model.skipped import Thing
from rankdoctor.text.wording import brief, listed

Cause = Literal["unreachable", "link", "runtime", "absent", "shadowed", "incompatible", "unusable", "cpu"]
_STAGES = {"rpath": "RPATH", "runpath": "RUNPATH", "cache": "ld.so.cache", "default": "the default directories"}


class Case(NamedTuple):
    """One library's fault on one HostView. `others` are the faults that have the same cause."""

    host: HostContext
    load: Load
    fault: Fault
    search: Search
    trial: Trial | None
    others: list[Fault]

    @property
    def name(self) -> str:
        return basename(self.fault.name) or self.fault.detail

    @property
    def opened_by_script(self) -> bool:
        """The job's own line asks for it; that the call goes through `_ctypes` is of no interest."""
        return bool(self.load.place and self.load.kind == "dlopen" and self.fault.name == self.load.target)

    @property
    def requester(self) -> str:
        if self.opened_by_script and self.load.place and not self.load.framework:
            return basename(self.load.place.path)
        return basename(self.fault.chain[-1]) if self.fault.chain else self.load.target

    @property
    def good(self) -> Copy | None:
        """Another copy with which the load passes."""
        return next((copy for copy in self.search.copies if copy.cure), None)

    @property
    def unseen(self) -> Copy | None:
        """For a missing library: a copy that the loader would take, if it looked there."""
        usable = (c for c in self.search.copies if c.then and (c.then.name != self.fault.name or c.then.kind == "isa"))
        return self.good or next(usable, None)

    @property
    def unlinked(self) -> Copy | None:
        """The file that a missing link would name."""
        relatives = self.search.relatives
        return next((c for c in relatives if c.soname == self.name or self.name.endswith(".so")), None)

    def choose(self, copies: Sequence[Copy]) -> tuple[Choice, Copy | None]:
        """Choose among these copies by their fit. Return the choice, and the copy if one build is left."""
        return choose_copy(self.host, copies, self.fault.chain[-1] if self.fault.chain else None)

    def choose_other_copy(self) -> tuple[Choice, Copy | None]:
        """Choose among the other files of the library's name. A copy that was not tried may be as good as any."""
        copies = [each for each in self.search.copies if each.soname is not None]
        usable = [each for each in copies if each.cure or not each.tried or (each.then and each.then.kind == "isa")]
        choice, copy = self.choose(usable)
        if choice.remaining or self.fault.kind != "missing":
            return choice, copy
        hindered = [each for each in copies if each.then and each.then.name != self.fault.name and each not in usable]
        return self.choose(usable + hindered)

    @property
    def cause(self) -> Cause:
        if self.fault.kind == "isa":
            return "cpu"
        if self.fault.kind == "unusable":
            return "unusable"
        if self.fault.kind != "missing":
            return "shadowed" if self.good else "incompatible"
        if self.unseen:
            return "unreachable"
        if self.unlinked:
            return "link"
        return "runtime" if self.search.relatives and runtime_of(self.name) else "absent"

    @property
    def severity(self) -> Severity:
        severity = severity_of(self.host, self.load)
        if self.fault.lazy and severity == "error" and not (self.good and self.good.on_path):
            # The function may never be called. Libraries that are linked loosely are common, and harmless.
            return "warning" if self.good or len(self.fault.chain) == 1 else "note"
        return severity

    def finding(
        self, category: Category, title: str, evidence: list[Evidence], fixes: list[Fix]
    ) -> Finding | Unchecked:
        said = self.trial.message if self.trial and self.trial.outcome == "failed" else ""
        faults = (each for each in self.load.faults if not each.lazy)
        confirmed = any(word and word in said for each in faults for word in (basename(each.name), each.detail))
        # The loader itself has told which ISA levels it accepts.
        confirmed = confirmed or self.fault.kind == "isa"
        after = (
            [self.host.evidence(f"tried, and it fails ({self.trial.action}): {brief(said, 200)}")]
            if self.trial and said
            else []
        )
        if self.fault.lazy:
            after = [
                self.host.evidence("the function is bound lazily: the job starts, and dies at the first call to it")
            ]
        finding = build_finding(
            category,
            self.severity,
            title,
            [*self._origin(), *evidence, *after],
            fixes,
            confidence="confirmed" if confirmed and not self.fault.lazy else "likely",
            subject=self.name,
        )
        # A wrong copy that a script's own line puts first is there on any node, and no package takes its place.
        origin = (
            origin_of_library(self.host.group, self.fault.path)
            if self.fault.kind != "missing" and self.fault.path
            else None
        )
        stays = origin is not None and self.good is not None and is_left_unchanged(self.host.group, origin)
        found = self.host.report(finding, by_model=origin is not None)
        thing: Thing = "variable" if stays else "software"
        return self.host.report_missing(found, thing, self.name, "LD_LIBRARY_PATH", "LD_PRELOAD")

    def searched(self) -> list[Evidence]:
        """Where the loader looked."""
        stages = "; ".join(filter(None, map(_stage, self.fault.trail)))
        passed_over = [f"the loader passes over `{path}`: {why}" for s in self.fault.trail for path, why in s.rejected]
        return [self.host.evidence(text) for text in [f"searched {stages}"] * bool(stages) + passed_over]

    def other_parents(self) -> tuple[list[Evidence], list[Fix]]:
        """Offer another build of a library that asks for this one, trying the innermost library first."""
        evidence: list[Evidence] = []
        for replaced in dict.fromkeys(copy.replaces for copy in self.search.parents):
            askers = self.fault.chain[: self.fault.chain.index(replaced)] if replaced in self.fault.chain else ()
            copies = [copy for copy in self.search.parents if copy.replaces == replaced]
            choice, copy = choose_copy(self.host, copies, askers[-1] if askers else None)
            evidence += choice.evidence(self.host)
            if copy and copy.cure:
                return evidence, cured(self.host, copy.cure)
            if choice.remaining:
                return evidence, choice.advice("put its directory first in LD_LIBRARY_PATH")
        return evidence, []

    def _origin(self) -> list[Evidence]:
        host, load = self.host, self.load
        does = {"program": "starts", "import": "imports", "dlopen": "opens"}[load.kind]
        what = f"uses {load.framework}, which opens" if load.framework and load.kind == "dlopen" else does
        evidence = [host.evidence(f"{what} `{load.target}`", load.place)] if load.place else []
        if self.fault.chain and (load.framework or not self.opened_by_script):
            *outer, inner = self.fault.chain
            through = "".join(f", which is loaded by `{basename(path)}`" for path in reversed(outer[-2:]))
            evidence.append(host.evidence(f"`{self.name}` is needed by `{inner}`{through}"))
        when = {
            "distributed": f"`{load.target}` is opened late, and only for work on several GPUs or ranks",
            "gpu": f"`{load.target}` is opened only to use a GPU",
            "optional": "the job may not get there, or may carry on without it",
            "unreached": f"no import of `{load.framework}` was seen, but it is installed; "
            f"`--import {load.framework}` says that the job uses it",
        }
        return [*evidence, host.evidence(when[load.when])] if load.when in when else evidence


def severity_of(host: HostContext, load: Load) -> Severity:
    """The harm of this load's failing."""
    if load.when == "distributed":
        several = len(host.view.ranks) > 1 or len(host.context.hosts_of_launch(host.group.launch)) > 1
        several = several and host.group.numbering is not None
        several = several or "," in host.view.env.get("CUDA_VISIBLE_DEVICES", "")
        return "error" if several or host.view.env.get("WORLD_SIZE", "1") != "1" else "warning"
    return "error" if load.when == "always" else "note" if load.when == "optional" else "warning"


def cases(context: JobContext, cause: Cause) -> Iterator[Case | Ask]:
    return (each for each in context.cached(_all) if isinstance(each, Ask) or each.cause == cause)


def cases_of(host: HostContext) -> list[Case]:
    return host.context.cached(_by_view).get(id(host.view), [])


def _by_view(context: JobContext) -> dict[int, list[Case]]:
    found: dict[int, list[Case]] = {}
    for each in context.cached(_all):
        if isinstance(each, Case):
            found.setdefault(id(each.host.view), []).append(each)
    return found


def _all(context: JobContext) -> list[Case | Ask]:
    return [each for host in context.hosts for each in _cases(host)]


def _cases(host: HostContext) -> list[Case] | list[Ask]:
    facts = host.view.facts
    failing = [(load, fault) for load in facts.loads for fault in load.faults if _matters(load, fault, facts.gpus)]
    if not failing:
        return []
    repairs = Repairs(shell_entries(host, "LD_LIBRARY_PATH"))
    trials = dict.fromkeys(TryLoad(load.key) for load, fault in failing if not fault.lazy)
    if asks := host.pending(Startup(), repairs, *trials):
        return asks
    searches = host.view.answer(repairs) or {}
    found: dict[object, Case] = {}
    for load, fault in sorted(failing, key=lambda pair: (pair[0].when != "always", pair[1].lazy)):
        trial = host.view.answer(TryLoad(load.key))
        # The loader's trace of a program leaves out the test of ISA levels.
        untested = fault.lazy or (fault.kind == "isa" and load.kind == "program")
        if trial and trial.outcome == "passed" and not untested:
            continue
        case = Case(host, load, fault, searches.get(fault.name, Search(complete=False)), trial, [])
        # Libraries that are out of reach in one directory, or are missing parts of one runtime, have one cause.
        runtime = runtime_of(case.name) if case.cause in ("runtime", "absent") else None
        key: object = runtime.name if runtime else fault.name or fault.chain[-1:]
        if case.cause == "unreachable":
            choice, _ = case.choose_other_copy()
            key = frozenset(each.directory for each in choice.remaining or choice.rejected) or key
        if key in found:
            found[key].others.append(fault)
        else:
            found[key] = case
    return list(found.values())


def _matters(load: Load, fault: Fault, gpus: int) -> bool:
    """To look for a library that may not be there, and find none, is no fault."""
    if fault.kind == "preload" or (load.when == "gpu" and not gpus):
        return False
    probing = load.kind == "dlopen" and fault.kind == "missing" and basename(fault.name) == basename(load.target)
    return not (load.when == "optional" and (probing or fault.name.startswith(("libcuda.so", "libnvidia-"))))


def _stage(stage: Searched) -> str:
    name = _STAGES.get(stage.stage, stage.stage)
    if stage.stage in ("loaded", "preload") or (stage.skipped and stage.stage != "LD_LIBRARY_PATH"):
        return ""
    if stage.stage in ("cache", "default"):
        return name
    return f"{name} ({listed(stage.directories, 3) if stage.directories else 'not set'})"

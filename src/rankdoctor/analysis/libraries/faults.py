"""Groups the loader model's faults into cases for the library rules, and drops those that a real load disproves."""

from collections.abc import Iterator, Sequence
from posixpath import basename
from typing import Literal, NamedTuple

from rankdoctor.analysis.builds.choice import Choice
from rankdoctor.analysis.builds.libraries import choose_copy
from rankdoctor.analysis.fixes import fix_library_search
from rankdoctor.analysis.modules import ask_for_modules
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
    """One library's fault on one host. `others` holds further faults with the same cause."""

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
        """Return whether a line of the job opens the library. The report then leaves out that `_ctypes` does so."""
        return bool(self.load.place and self.load.kind == "dlopen" and self.fault.name == self.load.target)

    @property
    def requester(self) -> str:
        """Return the name of the file that needs the library."""
        if self.opened_by_script and self.load.place and not self.load.framework:
            return basename(self.load.place.path)
        return basename(self.fault.chain[-1]) if self.fault.chain else self.load.target

    @property
    def working_copy(self) -> Copy | None:
        """Return another copy with which the load succeeds, if any."""
        return next((copy for copy in self.search.copies if copy.cure), None)

    @property
    def unreachable_copy(self) -> Copy | None:
        """Return a copy of the missing library that the loader would accept if it searched that directory."""
        if self.working_copy:
            return self.working_copy
        for copy in self.search.copies:
            if copy.then and (copy.then.name != self.fault.name or copy.then.kind == "isa"):
                return copy
        return None

    @property
    def unlinked_copy(self) -> Copy | None:
        """Return the file that the missing link would point to, if any."""
        relatives = self.search.relatives
        return next((copy for copy in relatives if copy.soname == self.name or self.name.endswith(".so")), None)

    def choose(self, copies: Sequence[Copy]) -> tuple[Choice, Copy | None]:
        """Choose the copy that fits best. Return the choice and the chosen copy, if any."""
        return choose_copy(self.host, copies, self.fault.chain[-1] if self.fault.chain else None)

    def choose_other_copy(self) -> tuple[Choice, Copy | None]:
        """Choose among the other files with the library's name, including those that were not tried."""
        copies = [each for each in self.search.copies if each.soname is not None]
        usable = [each for each in copies if each.cure or not each.tried or (each.then and each.then.kind == "isa")]
        choice, copy = self.choose(usable)
        if choice.remaining or self.fault.kind != "missing":
            return choice, copy
        failing_later = [
            each for each in copies if each.then and each.then.name != self.fault.name and each not in usable
        ]
        return self.choose(usable + failing_later)

    @property
    def cause(self) -> Cause:
        if self.fault.kind == "isa":
            return "cpu"
        if self.fault.kind == "unusable":
            return "unusable"
        if self.fault.kind != "missing":
            return "shadowed" if self.working_copy else "incompatible"
        if self.unreachable_copy:
            return "unreachable"
        if self.unlinked_copy:
            return "link"
        return "runtime" if self.search.relatives and runtime_of(self.name) else "absent"

    @property
    def severity(self) -> Severity:
        severity = severity_of(self.host, self.load)
        if self.fault.lazy and severity == "error" and not (self.working_copy and self.working_copy.on_path):
            # The function may never be called. Underlinked libraries are common and harmless.
            return "warning" if self.working_copy or len(self.fault.chain) == 1 else "note"
        return severity

    def finding(
        self, category: Category, title: str, evidence: list[Evidence], fixes: list[Fix]
    ) -> Finding | Unchecked:
        """Build this case's finding, adding what needs the library and the result of the trial load."""
        error = self.trial.message if self.trial and self.trial.outcome == "failed" else ""
        faults = (each for each in self.load.faults if not each.lazy)
        confirmed = any(word and word in error for each in faults for word in (basename(each.name), each.detail))
        # The loader itself has reported which ISA levels it accepts.
        confirmed = confirmed or self.fault.kind == "isa"
        after = []
        if self.fault.lazy:
            after.append("the function is bound lazily, so the job starts and then dies at the first call to it")
        elif self.trial and error:
            after.append(f"a trial fails ({self.trial.action}): {brief(error, 200)}")
        finding = build_finding(
            category,
            self.severity,
            title,
            [*self._origin(), *evidence, *map(self.host.evidence, after)],
            fixes,
            confidence="confirmed" if confirmed and not self.fault.lazy else "likely",
            subject=self.name,
        )
        # If the script itself puts a wrong copy first, that happens on every node, whatever is installed there.
        origin = None
        if self.fault.kind != "missing" and self.fault.path:
            origin = origin_of_library(self.host.group, self.fault.path)
        stays = origin is not None and self.working_copy is not None and is_left_unchanged(self.host.group, origin)
        found = self.host.report(finding, by_model=origin is not None)
        thing: Thing = "variable" if stays else "software"
        return self.host.report_missing(found, thing, self.name, "LD_LIBRARY_PATH", "LD_PRELOAD")

    def describe_search(self) -> list[Evidence]:
        """Describe where the loader searched, and which files it skipped."""
        stages = "; ".join(filter(None, map(_describe_stage, self.fault.trail)))
        texts = [f"searched {stages}"] if stages else []
        for stage in self.fault.trail:
            texts += [f"the loader skips `{path}`: {why}" for path, why in stage.rejected]
        return [self.host.evidence(text) for text in texts]

    def offer_other_parent(self) -> tuple[list[Evidence], list[Fix]]:
        """Offer another build of a library that needs this one, trying the innermost library first."""
        evidence: list[Evidence] = []
        for replaced in dict.fromkeys(copy.replaces for copy in self.search.parents):
            dependents = self.fault.chain[: self.fault.chain.index(replaced)] if replaced in self.fault.chain else ()
            copies = [copy for copy in self.search.parents if copy.replaces == replaced]
            choice, copy = choose_copy(self.host, copies, dependents[-1] if dependents else None)
            evidence += choice.evidence(self.host)
            if copy and copy.cure:
                return evidence, fix_library_search(self.host, copy.cure)
            if choice.remaining:
                return evidence, choice.advice("put its directory first in LD_LIBRARY_PATH")
        return evidence, []

    def _origin(self) -> list[Evidence]:
        """Describe how the job comes to load the library."""
        host, load = self.host, self.load
        does = {"program": "starts", "import": "imports", "dlopen": "opens"}[load.kind]
        what = f"uses {load.framework}, which opens" if load.framework and load.kind == "dlopen" else does
        evidence = [host.evidence(f"{what} `{load.target}`", load.place)] if load.place else []
        if self.fault.chain and (load.framework or not self.opened_by_script):
            *outer, inner = self.fault.chain
            through = "".join(f", which is loaded by `{basename(path)}`" for path in reversed(outer[-2:]))
            evidence.append(host.evidence(f"`{self.name}` is needed by `{inner}`{through}"))
        when = {
            "distributed": f"`{load.target}` is opened late, and only when several GPUs or ranks are used",
            "gpu": f"`{load.target}` is opened only to use a GPU",
            "optional": "the job may not reach this load, or may continue without it",
            "unreached": f"no import of `{load.framework}` was seen, but it is installed; "
            f"pass `--import {load.framework}` if the job uses it",
        }
        return [*evidence, host.evidence(when[load.when])] if load.when in when else evidence


def severity_of(host: HostContext, load: Load) -> Severity:
    """Return the severity of a failure of this load."""
    if load.when == "distributed":
        several = len(host.view.ranks) > 1 or len(host.context.hosts_of_launch(host.group.launch)) > 1
        several = several and host.group.numbering is not None
        several = several or "," in host.view.env.get("CUDA_VISIBLE_DEVICES", "")
        return "error" if several or host.view.env.get("WORLD_SIZE", "1") != "1" else "warning"
    if load.when == "always":
        return "error"
    return "note" if load.when == "optional" else "warning"


def library_cases(context: JobContext, cause: Cause) -> Iterator[Case | Ask]:
    """Return the job's cases with this cause, and the questions that must be answered first."""
    return (each for each in context.cached(_all_cases) if isinstance(each, Ask) or each.cause == cause)


def cases_of(host: HostContext) -> list[Case]:
    """Return all the cases of one host."""
    return host.context.cached(_cases_by_view).get(id(host.view), [])


def _cases_by_view(context: JobContext) -> dict[int, list[Case]]:
    found: dict[int, list[Case]] = {}
    for each in context.cached(_all_cases):
        if isinstance(each, Case):
            found.setdefault(id(each.host.view), []).append(each)
    return found


def _all_cases(context: JobContext) -> list[Case | Ask]:
    return [each for host in context.hosts for each in _find_cases(host)]


def _find_cases(host: HostContext) -> list[Case] | list[Ask]:
    """Return the host's cases, or the questions to ask before they can be worked out."""
    facts = host.view.facts
    failing = [(load, fault) for load in facts.loads for fault in load.faults if _matters(load, fault, facts.gpus)]
    if not failing:
        return []
    repairs = Repairs(shell_entries(host, "LD_LIBRARY_PATH"))
    trials = dict.fromkeys(TryLoad(load.key) for load, fault in failing if not fault.lazy)
    if asks := host.pending(Startup(), repairs, *trials):
        needed = (fault for load, fault in failing if load.when not in ("optional", "gpu"))
        return asks + ask_for_modules(host, "LD_LIBRARY_PATH", [basename(fault.name) for fault in needed])
    searches = host.view.answer(repairs) or {}
    found: dict[object, Case] = {}
    for load, fault in sorted(failing, key=lambda pair: (pair[0].when != "always", pair[1].lazy)):
        trial = host.view.answer(TryLoad(load.key))
        # When the loader traces a program, it does not check ISA levels.
        untested = fault.lazy or (fault.kind == "isa" and load.kind == "program")
        if trial and trial.outcome == "passed" and not untested:
            continue
        case = Case(host, load, fault, searches.get(fault.name, Search(complete=False)), trial, [])
        # Libraries in the same unsearched directory share one cause, and so do the missing parts of one runtime.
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
    """Return whether to report a fault. Looking for an optional library and not finding it is normal."""
    if fault.kind == "preload" or (load.when == "gpu" and not gpus):
        return False
    probing = load.kind == "dlopen" and fault.kind == "missing" and basename(fault.name) == basename(load.target)
    return not (load.when == "optional" and (probing or fault.name.startswith(("libcuda.so", "libnvidia-"))))


def _describe_stage(stage: Searched) -> str:
    name = _STAGES.get(stage.stage, stage.stage)
    if stage.stage in ("loaded", "preload") or (stage.skipped and stage.stage != "LD_LIBRARY_PATH"):
        return ""
    if stage.stage in ("cache", "default"):
        return name
    return f"{name} ({listed(stage.directories, 3) if stage.directories else 'not set'})"

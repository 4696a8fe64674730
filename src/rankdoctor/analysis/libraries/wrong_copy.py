"""Describes a library that is found but is the wrong copy, and offers a replacement."""

from posixpath import basename, dirname

from rankdoctor.analysis.builds.libraries import describe_load_failure
from rankdoctor.analysis.fixes import fix_library_search
from rankdoctor.analysis.libraries.faults import Case
from rankdoctor.analysis.modules import list_modules, offer_module_of
from rankdoctor.analysis.variables.forwarding import explain_lost_variable
from rankdoctor.model.report import Evidence, Fix

_VIA = {
    "preload": "it is preloaded",
    "path": "it is requested by its path",
    "rpath": "an RPATH leads there",
    "LD_LIBRARY_PATH": "LD_LIBRARY_PATH leads there",
    "runpath": "a RUNPATH leads there",
    "cache": "ld.so.cache names it",
    "default": "it is in a default directory",
}


def describe_missing_symbol(case: Case) -> str:
    """Name the symbol or symbol version that the library lacks."""
    if case.fault.kind == "version":
        return f"version `{case.fault.detail}`"
    return f"`{case.fault.detail}`"


def describe_loaded_copy(case: Case) -> Evidence:
    """Describe which file the loader uses, and why."""
    fault = case.fault
    reasons = [_VIA[fault.via]] if fault.via in _VIA else []
    if fault.loaded_for and fault.via != "preload":
        reasons.insert(0, f"`{basename(fault.loaded_for)}` has already loaded it")
    text = f"the loader takes `{fault.path}`"
    if reasons:
        text += ": " + ", and ".join(reasons)
    return case.host.evidence(text)


def offer_replacement(case: Case) -> tuple[list[Evidence], list[Fix]]:
    """Say which other copies the host has, and offer the one that fits."""
    host = case.host
    choice, copy = case.choose_other_copy()
    evidence, action = choice.evidence(host), "put its directory first in LD_LIBRARY_PATH"
    if copy is None:
        return evidence + list_modules(host, [each.path for each in choice.remaining]), choice.advice(action)
    if copy.cure is None:
        return evidence, [Fix(f"try `{copy.path}`: {action}")]
    if copy.then:
        evidence.append(
            host.evidence(f"another copy is `{copy.path}`, which in turn {describe_load_failure(copy.then)}")
        )
    else:
        later = "; the search would reach it later" if copy.on_path else ""
        evidence.append(host.evidence(f"the load succeeds with `{copy.path}`{later}"))
    lost = [] if copy.on_path else explain_lost_variable(host, "LD_LIBRARY_PATH", dirname(copy.path))
    details, loads = ([], []) if lost else offer_module_of(host, copy.path)
    return [*evidence, *lost, *details], loads + fix_library_search(host, copy.cure)

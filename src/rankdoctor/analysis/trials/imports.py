"""The trial imports and library loads that `--deep` requests."""

from rankdoctor.engine.context import HostContext
from rankdoctor.model.questions import Facts, TryLoad
from rankdoctor.model.trials import TryImports


def import_trials(facts: Facts) -> list[TryImports | TryLoad]:
    """Return one trial for all of a script's imports, and one for each library that a framework opens later."""
    if facts.python is None:
        return [TryLoad(load.key) for load in facts.loads if not load.unknown]
    if facts.python.start_error or facts.python.script_state != "present":
        return []
    late = ["distributed", "unreached"]
    if facts.gpus:
        late.append("gpu")
    return [TryImports(), *(TryLoad(load.key) for load in facts.loads if load.when in late and not load.faults)]


def import_fails(host: HostContext) -> bool:
    """Return whether a trial has shown that these ranks fail before the rendezvous."""
    if (start := host.view.answer(TryLoad("program"))) and start.outcome == "failed":
        return True
    tried = host.view.answer(TryImports())
    return bool(tried and tried.outcome == "failed" and tried.stopped_at and tried.stopped_at.certain)

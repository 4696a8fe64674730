"""The trials of a job's loads that `--deep` asks for."""

from rankdoctor.engine.context import HostContext
from rankdoctor.model.questions import Facts, TryLoad
from rankdoctor.model.trials import TryImports


def import_trials(facts: Facts) -> list[TryImports | TryLoad]:
    """One child makes all of a script's imports. What a framework opens late has a trial of its own."""
    if facts.python is None:
        return [TryLoad(load.key) for load in facts.loads if not load.unknown]
    if facts.python.start_error or facts.python.script_state != "present":
        return []
    late = ("distributed", "unreached", *["gpu"] * bool(facts.gpus))
    return [TryImports(), *(TryLoad(load.key) for load in facts.loads if load.when in late and not load.faults)]


def import_fails(host: HostContext) -> bool:
    """Whether a trial has shown that these ranks stop before they meet the others."""
    if (start := host.view.answer(TryLoad("program"))) and start.outcome == "failed":
        return True
    tried = host.view.answer(TryImports())
    return bool(tried and tried.outcome == "failed" and tried.stopped_at and tried.stopped_at.certain)

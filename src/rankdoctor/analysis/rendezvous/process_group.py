"""Evaluates the job's calls of `init_process_group` in a rank's environment."""

from typing import NamedTuple

from rankdoctor.analysis.variables.reads import condition_holds
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Place
from rankdoctor.model.python import Conditions, InitCall
from rankdoctor.model.views import HostView


class GroupCall(NamedTuple):
    """A call of `init_process_group`, as one rank would make it."""

    call: InitCall
    certain: bool
    """The rank certainly reaches the call, and the job fails if the call does."""
    env: dict[str, str]
    """These are the rank's variables at the call. One that the job may have set to an unknown value holds UNKNOWN."""
    set_at: dict[str, Place]
    """This maps each variable that the job itself sets to the line that sets it."""
    env_uncertain: bool
    """Code that was not analysed may have set any variable."""


def group_call(view: HostView, env: dict[str, str]) -> GroupCall | None:
    """Return the first call that the rank certainly reaches, or else the first that it may reach."""
    python = view.facts.python
    calls = [(call, taken_by(call.ways, env)) for call in (python.rendezvous if python else ())]
    call = next((c for c, taken in calls if taken), None) or next((c for c, taken in calls if taken is None), None)
    if call is None:
        return None
    env_at_call, set_at = dict(env), {}
    for assignment in call.sets:
        taken = taken_by(assignment.ways, env)
        if taken is not False and assignment.name != "*":
            env_at_call[assignment.name] = assignment.value if taken and assignment.value is not None else UNKNOWN
            if assignment.place:
                set_at[assignment.name] = assignment.place
    certain = bool(taken_by(call.ways, env)) and not call.guarded
    return GroupCall(call, certain, env_at_call, set_at, any(assignment.name == "*" for assignment in call.sets))


def taken_by(ways: tuple[Conditions, ...], env: dict[str, str]) -> bool | None:
    """Return whether any of these sets of conditions holds, or None if that is not known."""
    answers = [
        [None if test == "maybe" else condition_holds(env.get(name), test, operand) for name, test, operand in way]
        for way in ways
    ]
    if any(all(way) for way in answers):
        return True
    return None if any(False not in way for way in answers) else False

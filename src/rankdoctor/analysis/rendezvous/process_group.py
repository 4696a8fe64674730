"""Holds the job's calls of `init_process_group` against a rank's environment."""

from typing import NamedTuple

from rankdoctor.analysis.variables.reads import holds
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Place
from rankdoctor.model.python import Conditions, Rendezvous
from rankdoctor.model.views import HostView


class GroupCall(NamedTuple):
    call: Rendezvous
    certain: bool
    """The rank reaches it, and fails if it does."""
    env: dict[str, str]
    """The rank's variables by then. One that the job may have set to something unknown holds UNKNOWN."""
    set_at: dict[str, Place]
    """Where the job itself has set a variable."""
    open: bool
    """Code out of sight may have set any variable."""


def group_call(view: HostView, env: dict[str, str]) -> GroupCall | None:
    """The first call that a rank with this environment certainly reaches, or else the first that it may."""
    python = view.facts.python
    calls = [(call, taken_by(call.ways, env)) for call in (python.rendezvous if python else ())]
    call = next((c for c, taken in calls if taken), None) or next((c for c, taken in calls if taken is None), None)
    if call is None:
        return None
    then, set_at = dict(env), {}
    for assignment in call.sets:
        taken = taken_by(assignment.ways, env)
        if taken is not False and assignment.name != "*":
            then[assignment.name] = assignment.value if taken and assignment.value is not None else UNKNOWN
            if assignment.place:
                set_at[assignment.name] = assignment.place
    certain = bool(taken_by(call.ways, env)) and not call.guarded
    return GroupCall(call, certain, then, set_at, any(assignment.name == "*" for assignment in call.sets))


def taken_by(ways: tuple[Conditions, ...], env: dict[str, str]) -> bool | None:
    """Whether one of the ways holds; None when that cannot be told."""
    answers = [
        [None if test == "maybe" else holds(env.get(name), test, operand) for name, test, operand in way]
        for way in ways
    ]
    if any(all(way) for way in answers):
        return True
    return None if any(False not in way for way in answers) else False

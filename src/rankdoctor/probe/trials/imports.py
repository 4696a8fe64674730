"""Runs all of the job's imports of installed packages, in one child of its interpreter."""

import re
from typing import List

from .. import Json
from ..python.finder import Finder, may_define
from ..python.trial import CONNECTION, NEEDS_DEEP, Action, Trials, run_trial
from ..subject import Subject

# The trial has a temporary home, and does not start MPI.
_CAUSED_BY_TRIAL = re.compile(r"/rankdoctor-\w{8}\b|(?i:before MPI_INIT|before initializing MPI|internal_Comm|PMPI_)")
# The trial's own report needs `traceback`, which must not keep the modules that it imports from being hidden.
_HIDES = """\
loaded = set(sys.modules)
import traceback
for name in set(sys.modules) - loaded - set(["traceback"]):
    del sys.modules[name]
for name in {}:
    sys.modules.setdefault(name, type(sys)(name))
"""
_NEEDS = (
    r"cannot import name '(?P<name>\w+)' from '(?P<module>\w+)' \(unknown",
    r"module '(?P<module>\w+)' has no attribute '(?P<name>\w+)'",
    r"No module named '(?P<module>\w+)\.(?P<name>\w+)'; .* not a package",
)


def every(subject: Subject) -> Json:
    """Run the imports, and return an `Imported`."""
    if not subject.python:
        return {"outcome": "passed"}
    trials = Trials(subject.python, subject.env, subject.seconds, subject.request["deep"])
    planned = trials.statements()
    statements = [each for each in planned if each["allowed"]]
    left_out = next((each for each in planned if not each["allowed"]), None)
    done: Json = {"outcome": "passed"}
    if left_out:
        done = {"outcome": "unknown", "stopped_at": left_out, "message": NEEDS_DEEP}
    if not statements:
        return done
    actions = [action for at, each in enumerate(statements) for action in (["mark", at], *each["actions"])]
    trial = _with_shadows(trials.finder, subject.python.fields["shadows"], actions, subject) or run_trial(
        trials.finder, [], actions, subject.env, subject.seconds * 0.7
    )
    if trial["outcome"] == "passed":
        return dict(done, passed=len(statements))
    at = trial.get("at", 0)
    stopped = statements[at]
    withheld = [name for name in subject.env if CONNECTION.match(name) and name in trial["message"]]
    if trial["outcome"] == "failed" and (withheld or _CAUSED_BY_TRIAL.search(trial["message"])):
        trial.update(outcome="unknown", message="it needs something that a trial is not given: " + trial["message"])
    is_after_gap = left_out in planned[: planned.index(stopped)]
    prepared = is_after_gap or stopped["prepared"] or trial.get("prepared", False)
    return dict(trial, passed=at, stopped_at=stopped, prepared=prepared)


def _with_shadows(finder: Finder, hiding: Json, actions: List[Action], subject: Subject) -> Json:
    """Run the trial with an empty module in place of each that shadows a standard one.

    Return {} if that shows nothing.
    """
    if not hiding:
        return {}
    hide: Action = ["hook", "", _HIDES.format(ascii(sorted(hiding)))]
    trial = run_trial(finder, [hide], actions, subject.env, subject.seconds * 0.3)
    for found in filter(None, (re.search(pattern, trial["message"]) for pattern in _NEEDS)):
        module, name = found.group("module", "name")
        if module not in hiding:
            continue
        path, directories = hiding[module]
        if not finder.find_in(name, directories) and not may_define(finder.read(path) or b"", name):
            # Python's start-up hooks, which a trial does not run, may have imported the standard module by then.
            early = [finder.top(each) for each in ("sitecustomize", "usercustomize")]
            prepared = bool(finder.mapped) or any(each and each.origin != "stdlib" for each in early)
            return dict(trial, shadow=[module, name], prepared=prepared)
    return trial if trial["outcome"] == "passed" else {}

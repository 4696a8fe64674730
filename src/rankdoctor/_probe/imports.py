"""Makes every import of an installed package that the job's own code has, in one child of its interpreter."""

import re
from typing import List

from . import Json
from .python.imports import may_define
from .python.job import PythonJob
from .python.suspicions import shadows, suspicions
from .python.trial import CONNECTION, Action, run_trial
from .subject import Subject

# Code that patches a module, or sets a variable, for the imports after it.
_PREPARES = (
    rb"(?!self\.)(\w+(\.\w+)+ *=[^=]|[\w.]*(environ|sys\.modules)(\[.*\] *=[^=]|\.(setdefault|update|pop))"
    rb"|[\w.]*(sys\.path|load_dotenv|setattr|putenv|patch\w*|addsitedir)[.(])"
)
# The trial has a temporary home, and does not start MPI.
_OWN_DOING = re.compile(r"/rankdoctor-\w{8}\b|(?i:before MPI_INIT|before initializing MPI|internal_Comm|PMPI_)")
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
    """An `Imported`."""
    job = subject.python
    statements = job.statements(subject.env, ("installed", "stdlib")[: 1 + bool(suspicions(job.walk))]) if job else []
    if not job or not statements:
        return {"outcome": "passed"}
    actions = [action for at, each in enumerate(statements) for action in (["mark", at], *each["actions"])]
    trial = _with_shadows(job, actions, subject) or run_trial(
        job.finder, [], actions, subject.env, subject.seconds * 0.7
    )
    if trial["outcome"] == "passed":
        return {"outcome": "passed", "passed": len(statements)}
    at = trial.get("at", 0)
    stopped = statements[at]
    withheld = [name for name in subject.env if CONNECTION.match(name) and name in trial["message"]]
    if trial["outcome"] == "failed" and (withheld or _OWN_DOING.search(trial["message"])):
        trial.update(outcome="unknown", message="it needs what a trial withholds: " + trial["message"])
    prepared = stopped.get("doubtful") or stopped.get("prepared") or trial.get("prepared", False)
    for source in job.own_sources():
        if stopped["place"] and source.path == stopped["place"]["path"]:
            before = b"\n".join(source.data.splitlines()[: stopped["place"]["line"] - 1])
            prepared = prepared or bool(re.search(rb"(?m)(^|;)\s*" + _PREPARES, before))
        else:
            prepared = prepared or bool(re.search(rb"(?m)^" + _PREPARES, source.data))
    return dict(trial, passed=at, stopped_at=stopped, prepared=prepared)


def _with_shadows(job: PythonJob, actions: List[Action], subject: Subject) -> Json:
    """The trial, with an empty module for each that hides a standard one. Empty where that tells nothing."""
    hiding = shadows(job.walk)
    if not hiding:
        return {}
    hide: Action = ["hook", "", _HIDES.format(ascii(sorted(hiding)))]
    trial = run_trial(job.finder, [hide], actions, subject.env, subject.seconds * 0.3)
    for found in filter(None, (re.search(pattern, trial["message"]) for pattern in _NEEDS)):
        module, name = found.group("module", "name")
        own = hiding.get(module)
        if own and not job.finder.among(name, own.folders) and not may_define(job.finder.read(own.path) or b"", name):
            # What Python runs at its start, and a trial does not, may have imported the standard module by then.
            early = [job.finder.top(each) for each in ("sitecustomize", "usercustomize")]
            prepared = bool(job.finder.mapped) or any(each and each.origin != "stdlib" for each in early)
            return dict(trial, shadow=[module, name], prepared=prepared)
    return trial if trial["outcome"] == "passed" else {}

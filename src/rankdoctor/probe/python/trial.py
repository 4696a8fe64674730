"""Makes loads for real, in a child of the job's interpreter that cannot import the user's code."""

import re
import signal
import time
from typing import Any, List, Tuple

from .. import Env, Json, child
from ..trials.confine import landlock_abi
from ..trials.sandbox import Sandbox
from .finder import Finder
from .interpreter import Interpreter
from .loads import LoadPlan
from .planned import Planned

_PROGRAM = """\
plan = eval(sys.argv[1])
if not enable_site():
    sys.prefix = sys.exec_prefix = plan["prefix"]
    site = sys.modules["site"] = type(sys)("site")
    site.__dict__.update(USER_SITE=None, ENABLE_USER_SITE=False, PREFIXES=[], getsitepackages=list,
        getusersitepackages=str, addsitedir=sys.path.append)
sys.path[:] = plan["path"]
sys.argv[:] = ["-c"]
import encodings
for name in plan["blocked"]:
    sys.modules[name] = None
def hook(sitedir, line):
    exec(line)
def mark(number):
    posix.write(1, ("\\n@at %d\\n" % number).encode())
def load(module):
    if module.startswith("mpi4py"):
        __import__("mpi4py").rc.initialize = False
    __import__(module)
def find(module, importer=None):
    try:
        load(importer or module)
    except Exception:
        if module.split(".")[-1] in str(sys.exc_info()[1]):
            raise
def dlopen(names, is_global, now):
    import ctypes
    libc, errors = ctypes.CDLL(None), []
    libc.dlopen.restype, libc.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    opener, explain = libc.dlopen, libc.dlerror
    for name in names:
        name = plan["cwd"] + "/" + name if name.find("/") > 0 and name[0] != "$" else name
        name = name if str is bytes else name.encode(sys.getfilesystemencoding(), "surrogateescape")
        if opener(name, (2 if now else 1) | (256 if is_global else 0)):
            return
        errors.append(explain().decode("utf-8", "replace"))
    raise OSError(errors[0])
for action in plan["before"]:
    try:
        globals()[action[0]](*action[1:])
    except BaseException:
        pass
posix.write(1, b"\\n@trying\\n")
try:
    for action in plan["actions"]:
        globals()[action[0]](*action[1:])
except BaseException:
    import traceback
    text = "".join(traceback.format_exception_only(*sys.exc_info()[:2]))
    posix.write(1, b"\\n@raised\\n" + (text if str is bytes else text.encode("utf-8", "replace")))
else:
    posix.write(1, b"\\n@passed\\n")
posix._exit(0)
"""
# With these variables an MPI library would join the launcher's job, and wait for ranks that run no trial.
CONNECTION = re.compile(r"PMI|OMPI_|PRTE_|ORTE_|HYDI_|HYDRA_|MPIR_|PALS_|FLUX_|SLURM_|I_MPI_(HYDRA|PMI)")
_LOADER_ERROR = re.compile(r"cannot open shared|undefined symbol|version .* not found|ELF|file too short")
_EXCEPTION = r"([\w.]*(Error|Exception)|Original error was): "

# Python's locks and Intel's OpenMP create these files as they start, and remove them again.
_RUNTIME_SHARED_MEMORY = re.compile(r"`(/dev|/run)/shm/(sem\.|__KMP_)")
_RELATIVE_FILE = re.compile(r"No such file or directory: '[^/]|(^| )[^/ ]+/\S*: cannot open")
# Lines of `.pth` files that setuptools and virtualenv write.
_KNOWN_HOOK = re.compile(r"_distutils_hack|import _virtualenv$|import sys, types, os;.*has_mfs")
OWN_CODE = "it imports the job's own code, or a package built from a checkout, which is not run"
NEEDS_DEEP = "this kernel cannot confine a trial, so only known frameworks are imported; --deep tries the rest"

Action = List[Any]


class Trials:
    """The trials of one job, which follow its plan. `deep` says that the user has asked for them."""

    def __init__(self, plan: LoadPlan, env: Env, seconds: float, deep: bool = False) -> None:
        self._plan, self._env, self._deadline = plan, env, time.monotonic() + seconds
        fields = plan.fields
        self._python = Interpreter(fields["executable"], fields["flags"], env, fields["cwd"], seconds)
        self.finder = Finder(self._python, fields["frameworks"])
        self.finder.path = fields["path"]
        self._is_restricted = not deep and not landlock_abi()
        known = [hook for hook in self.finder.hooks if _KNOWN_HOOK.search(hook[1])]
        self._lacks_hooks = self._is_restricted and known != self.finder.hooks
        if self._is_restricted:
            self.finder.hooks = known

    def may_import(self, module: str) -> bool:
        """Tell whether a trial may run this module's code."""
        if not self._is_restricted:
            return True
        top = module.partition(".")[0]
        found = self.finder.top(top)
        return bool(found and (found.origin == "stdlib" or (top in self.finder.frameworks and found.origin != "own")))

    @property
    def seconds(self) -> float:
        return self._deadline - time.monotonic()

    def load(self, key: str) -> Json:
        """Return a `Trial` of the load `key`, made after the loads before it. The key may also be "find:MODULE"."""
        if key == "program":
            return self._start()
        if key.startswith("find:"):
            return self._find(key[5:])
        wanted = next((planned for planned in self._plan.planned if planned.key == key), None)
        if wanted is None:
            return {"outcome": "unknown", "action": key, "message": "the job does not load it on this host"}
        replay = self._plan.start(self._env)
        before: List[Action] = []
        for planned in (p for p in self._plan.planned if p.process == wanted.process):
            is_predicted = bool(replay.load(planned)["faults"])
            is_allowed = self._may_load(planned)
            imports: List[Action] = [["load", module] for module in planned.modules]
            opens: List[Action] = [["dlopen", *opened] for opened in replay.opened if planned.direct]
            if planned is wanted:
                break
            if is_allowed:
                before += [action for action in imports + opens if action not in before]
        # An import that has failed once can succeed, or fail with another message, the second time.
        before = [action for action in before if action not in imports]
        before, actions = (before + imports, opens) if wanted.direct else (before, imports)
        trial = {"outcome": "unknown", "message": NEEDS_DEEP}
        if is_allowed:
            trial = run_trial(self.finder, before, actions, self._env, self.seconds, is_predicted)
        if trial["outcome"] == "failed" and wanted.doubtful:
            trial = {
                "outcome": "unknown",
                "message": "the job first opens a library by a name that it computes, which a trial cannot repeat",
            }
        name = wanted.target if wanted.kind == "dlopen" else wanted.steps[-1]["targets"][0]
        return dict(trial, action="dlopen " + name if wanted.direct else "import " + wanted.modules[0])

    def statements(self) -> List[Json]:
        """Return each `Statement` that a trial may make, with its `actions`, in order; the uncertain ones last."""
        replay, found = self._plan.start(self._env), []
        for planned in sorted(self._plan.planned, key=lambda each: each.position):
            if planned.when == "always":
                replay.load(planned)
                if planned.kind == "dlopen" and planned.direct and not planned.caught and not planned.modules:
                    opens = [["dlopen", *opened] for opened in replay.opened]
                    load = {"action": "dlopen " + planned.target, "target": planned.target, "actions": opens}
                    found.append(dict(load, place=planned.place, certain=True, after=planned.position + 0.5))
                    found[-1].update(prepared=planned.prepared, allowed=self._may_load(planned))
        for each in self._plan.fields["imports"]:
            module, name = each["target"], each["name"]
            text = "from {} import {}".format(module, name) if name else "import " + module
            found.append(dict(each, action=text, actions=[["hook", "", text] if name else ["load", module]]))
            found[-1]["allowed"] = self.may_import(module)
        return sorted(found, key=lambda each: (not each["certain"], each["after"]))

    def _may_load(self, planned: Planned) -> bool:
        if planned.modules:
            return all(map(self.may_import, planned.modules))
        return not self._is_restricted

    def _start(self) -> Json:
        action = "start " + self._plan.fields["given"]
        if self._python.error:
            return {"outcome": "failed", "action": action, "message": last_line(self._python.error)}
        if not self._python.version:
            return {"outcome": "unknown", "action": action, "message": self._python.silence}
        return {"outcome": "passed", "action": action, "message": ""}

    def _find(self, module: str) -> Json:
        missing = self._plan.fields["missing"]
        importers = missing.get(module, [])
        # Looking for a module runs the one that imports it, or else its parents.
        runs = importers or ([module] if "." in module else [])
        if module not in missing and self.finder.dotted(module):
            trial = {"outcome": "passed", "message": ""}
        elif "." in module and module.partition(".")[0] in self._plan.fields["own"]:
            # Only the job's own code could supply it, and the walk has read that.
            trial = {"outcome": "failed", "message": "No module named '{}'".format(module)}
        elif self._lacks_hooks or not all(self.may_import(each) for each in runs):
            trial = {"outcome": "unknown", "message": NEEDS_DEEP}
        else:
            trial = run_trial(self.finder, [], [["find", module, *importers]], self._env, self.seconds)
        return dict(trial, action="import " + (importers or [module])[0])


def trial_command(finder: Finder, before: List[Action], actions: List[Action], env: Env) -> Tuple[List[str], Env]:
    """Return the command and environment that run `actions`, each a function of `_PROGRAM` with its arguments."""
    python = finder.python
    path = [entry for entry in finder.path if entry in python.stdlib or finder.holds_installed(entry)]
    hooks: List[Action] = [["hook", *hook] for hook in finder.hooks]
    plan = {"prefix": python.prefix, "cwd": python.cwd, "path": path, "before": hooks + before, "actions": actions}
    plan["blocked"] = ["sitecustomize", "usercustomize", *finder.own_among(path)]
    env = dict(env, MPI4PY_RC_INITIALIZE="false", PYTHONDONTWRITEBYTECODE="1", PYTHONUSERBASE=python.user_base())
    return python.command(_PROGRAM, [ascii(plan)], env)


def run_trial(
    finder: Finder, before: List[Action], actions: List[Action], env: Env, seconds: float, is_predicted: bool = False
) -> Json:
    """Return the outcome and message of `actions`, and in `at` the last `mark` among them that was reached.

    They run in an empty directory. A failure that the loader model has not predicted may come from just
    that, so it counts only if it recurs in the job's own directory.
    """
    deadline = time.monotonic() + seconds
    env = {name: value for name, value in env.items() if not (CONNECTION.match(name) or re.match("XDG_.*_HOME", name))}
    argv, env = trial_command(finder, before, actions, env)

    def attempt(in_place: bool, shared_memory: bool) -> Json:
        try:
            box = Sandbox(env, finder.python.cwd, in_place, shared_memory)
        except OSError as error:
            return {"outcome": "unknown", "message": "no temporary directory: {}".format(error)}
        # Some packages create directories and settings under the home directory as they are imported.
        box.env["HOME"] = box.scratch
        ran = box.run(argv, deadline - time.monotonic())
        trial = _judge(ran, finder, seconds, actions)
        if trial["outcome"] != "passed" and ran.hindrance:
            trial = {"outcome": "unknown", "message": ran.hindrance}
        marks = re.findall(r"\n@at (\d+)\n", ran.out)
        return dict(trial, at=int(marks[-1])) if marks else trial

    trial = attempt(False, False)
    shared_memory = bool(_RUNTIME_SHARED_MEMORY.search(trial["message"]))
    if shared_memory:
        trial = attempt(False, True)
    if trial["outcome"] != "failed" or is_predicted:
        return trial
    if landlock_abi():
        return attempt(True, shared_memory)
    if _RELATIVE_FILE.search(trial["message"]):
        trial.update(outcome="unknown", message="it needs to run in the job's directory: " + trial["message"])
    return trial


def last_line(text: str, otherwise: str = "") -> str:
    """Return the most informative line of an error.

    That is the loader's message, which numpy and TensorFlow wrap in advice, or else the last line that starts with the
    pattern `otherwise`.
    """
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    loader_errors = [line for line in lines if _LOADER_ERROR.search(line)]
    return (loader_errors or [line for line in lines if re.match(otherwise, line)] or lines)[-1][:500]


def _judge(ran: child.Ran, finder: Finder, seconds: float, actions: List[Action]) -> Json:
    outcome, message = "failed", ""
    if ran.status is None:
        outcome, message = "unknown", "no answer in {:.0f} s".format(seconds)
    elif "\n@passed\n" in ran.out:
        outcome = "passed"
    elif "\n@raised\n" in ran.out:
        text = ran.out.rpartition("\n@raised\n")[2]
        message = last_line(text, _EXCEPTION)
        if actions[-1][0] == "dlopen" and not text.startswith("OSError"):
            outcome = "unknown"
        elif _needs_own_code(text, finder, [action[1] for action in actions if action[0] == "find"]):
            outcome, message = "unknown", OWN_CODE
    elif "\n@trying\n" not in ran.out or ran.status == -signal.SIGKILL:
        outcome, message = "unknown", "the trial ended early: " + last_line(ran.err)
    else:
        how = "signal {}".format(-ran.status) if ran.status < 0 else "status {}".format(ran.status)
        message = last_line(ran.err) or "it ended with " + how
    return {"outcome": outcome, "message": message}


def _needs_own_code(error: str, finder: Finder, sought: List[object]) -> bool:
    named = re.search(r"(?:No module named|import of) '?([\w.]+)", error)
    if not named:
        return False
    return finder.is_built_framework(named.group(1)) or (named.group(1) not in sought and finder.is_own(named.group(1)))

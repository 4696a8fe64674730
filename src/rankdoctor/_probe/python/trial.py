"""Makes loads for real, in a child of the job's interpreter that cannot import the user's code."""

import re
import signal
import time
from typing import List, Optional, Tuple

from .. import Env, Json, child
from .finder import Finder
from .interpreter import Interpreter
from .loads import LoadPlan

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
# With these an MPI library would join the launcher's job, and wait there for ranks that make no trial.
CONNECTION = re.compile(r"PMI|OMPI_|PRTE_|ORTE_|HYDI_|HYDRA_|MPIR_|PALS_|FLUX_|SLURM_|I_MPI_(HYDRA|PMI)")
_LOADER_ERROR = re.compile(r"cannot open shared|undefined symbol|version .* not found|ELF|file too short")
_EXCEPTION = r"([\w.]*(Error|Exception)|Original error was): "

Action = List[object]


class Trials:
    """The trials of one job, which follow its plan."""

    def __init__(self, plan: LoadPlan, env: Env, seconds: float) -> None:
        self._plan, self._env, self._deadline = plan, env, time.monotonic() + seconds
        fields = plan.fields
        self._python = Interpreter(fields["executable"], fields["flags"], env, fields["cwd"], seconds)
        self.finder = Finder(self._python)
        self.finder.path = fields["path"]

    @property
    def seconds(self) -> float:
        return self._deadline - time.monotonic()

    def load(self, key: str) -> Json:
        """Return a `Trial` of the load `key`, after those before it; or of "find:MODULE"."""
        if key == "program":
            return self._start()
        if key.startswith("find:"):
            return self._find(key[5:])
        wanted = next((planned for planned in self._plan.planned if planned.key == key), None)
        if wanted is None:
            return {"outcome": "unknown", "action": key, "message": "the job makes no such load here"}
        replay = self._plan.start(self._env)
        before: List[Action] = []
        for planned in (p for p in self._plan.planned if p.process == wanted.process):
            replay.load(planned)
            imports: List[Action] = [["load", module] for module in planned.modules]
            opens: List[Action] = [["dlopen", *opened] for opened in replay.opened if planned.direct]
            if planned is wanted:
                break
            before += [action for action in imports + opens if action not in before]
        # An import that has failed once can pass, or fail in other words, the second time.
        before = [action for action in before if action not in imports]
        before, actions = (before + imports, opens) if wanted.direct else (before, imports)
        trial = run_trial(self.finder, before, actions, self._env, self.seconds)
        if trial["outcome"] == "failed" and wanted.doubtful:
            trial = {"outcome": "unknown", "message": "the job first opens a library that could not be told"}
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
                    found[-1]["prepared"] = planned.prepared
        for each in self._plan.fields["imports"]:
            module, name = each["target"], each["name"]
            text = "from {} import {}".format(module, name) if name else "import " + module
            found.append(dict(each, action=text, actions=[["hook", "", text] if name else ["load", module]]))
        return sorted(found, key=lambda each: (not each["certain"], each["after"]))

    def _start(self) -> Json:
        action = "start " + self._plan.fields["given"]
        if self._python.error:
            return {"outcome": "failed", "action": action, "message": last_line(self._python.error)}
        if not self._python.version:
            return {"outcome": "unknown", "action": action, "message": "it gave no answer"}
        return {"outcome": "passed", "action": action, "message": ""}

    def _find(self, module: str) -> Json:
        missing = self._plan.fields["missing"]
        importers = missing.get(module, [])
        if module not in missing and self.finder.dotted(module):
            trial = {"outcome": "passed", "message": ""}
        elif "." in module and module.partition(".")[0] in self._plan.fields["own"]:
            # Only the job's own code could supply it, and the walk has read that.
            trial = {"outcome": "failed", "message": "No module named '{}'".format(module)}
        else:
            trial = run_trial(self.finder, [], [["find", module, *importers]], self._env, self.seconds)
        return dict(trial, action="import " + (importers or [module])[0])


def trial_command(finder: Finder, before: List[Action], actions: List[Action], env: Env) -> Tuple[List[str], Env]:
    """What makes `actions`: functions of the program above, with their arguments."""
    python = finder.python
    path = [entry for entry in finder.path if entry in python.stdlib or finder.holds_installed(entry)]
    hooks: List[Action] = [["hook", *hook] for hook in finder.hooks]
    plan = {"prefix": python.prefix, "path": path, "before": hooks + before, "actions": actions}
    plan["blocked"] = ["sitecustomize", "usercustomize", *finder.own_among(path)]
    env = dict(env, MPI4PY_RC_INITIALIZE="false", PYTHONDONTWRITEBYTECODE="1", PYTHONUSERBASE=python.user_base())
    return python.command(_PROGRAM, [ascii(plan)], env)


def run_trial(finder: Finder, before: List[Action], actions: List[Action], env: Env, seconds: float) -> Json:
    """The outcome and message of `actions`, and in `at` the last `mark` among them that was reached."""
    import tempfile

    env = {name: value for name, value in env.items() if not (CONNECTION.match(name) or re.match("XDG_.*_HOME", name))}
    try:
        # Some packages make folders and settings under the home folder as they are imported.
        home = tempfile.mkdtemp(prefix="rankdoctor-")
    except OSError as error:
        return {"outcome": "unknown", "message": "no temporary folder: {}".format(error)}
    argv, env = trial_command(finder, before, actions, dict(env, HOME=home, TMPDIR=home))
    ran = child.run(argv, env, seconds, finder.python.cwd, scratch=home)
    marks = re.findall(r"\n@at (\d+)\n", ran.out)
    return dict(_judge(ran, finder, seconds, actions), **({"at": int(marks[-1])} if marks else {}))


def last_line(text: str, otherwise: str = "") -> str:
    """The line of an error that says most: the loader's words, which numpy and TensorFlow wrap in advice, or else
    the last that starts with the pattern `otherwise`."""
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    telling = [line for line in lines if _LOADER_ERROR.search(line)]
    return (telling or [line for line in lines if re.match(otherwise, line)] or lines)[-1][:500]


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
            outcome, message = "unknown", "it imports the job's own code, which is not run"
    elif "\n@trying\n" not in ran.out or ran.status == -signal.SIGKILL:
        outcome, message = "unknown", "the trial ended early: " + last_line(ran.err)
    else:
        how = "signal {}".format(-ran.status) if ran.status < 0 else "status {}".format(ran.status)
        message = last_line(ran.err) or "it ended with " + how
    return {"outcome": outcome, "message": message}


def _needs_own_code(error: str, finder: Finder, sought: List[object]) -> Optional[bool]:
    named = re.search(r"(?:No module named|import of) '?([\w.]+)", error)
    found = finder.dotted(named.group(1)) if named and named.group(1) not in sought else None
    return found and found.origin == "own"

"""Models calls: to the functions that the walk can follow, and to library functions that it knows by name."""

import os
import re
from pathlib import PurePosixPath
from typing import Callable, Dict, List, Optional, Tuple

from .. import Json
from .conditions import FALSE, PERHAPS, TRUE
from .gpu import gpu_use
from .imports import Imports
from .options import Parser
from .planned import Planned
from .values import (
    ABSENT,
    OPEN,
    UNKNOWN,
    Call,
    Class,
    Function,
    Instance,
    Method,
    Module,
    Ref,
    Text,
    Value,
    Variable,
    argument,
    forget,
    is_plain,
    items_of,
    truth,
)

_PURE: Dict[str, Callable[..., Value]] = {
    "os.path.join": os.path.join,
    "os.path.dirname": os.path.dirname,
    "os.path.basename": os.path.basename,
    "os.path.normpath": os.path.normpath,
    "os.path.split": os.path.split,
    "os.fspath": str,
    "pathlib.Path": PurePosixPath,
    "platform.system": lambda: "Linux",
    "torch.distributed.is_available": lambda: True,
}
_PURE_METHODS = re.compile(
    r"lower|upper|[lr]?strip|r?split|replace|join|(start|end)swith|r?partition|joinpath|with_name|as_posix"
)
_TORCH = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_SETS_NOTHING = re.compile(r"deepspeed\.(add_config_arguments|(accelerator\.)?get_accelerator|ops\.)")
_CLOUDS = {"AZUREML_EXPERIMENT_ID", "SM_TRAINING_ENV"}
_DLOPENS = re.compile(
    r"ctypes\.(CDLL|PyDLL|(cdll|pydll)\.LoadLibrary)|torch\.(ops|classes)\.load_library|tensorflow\.load_op_library"
)
_HIDDEN_IMPORTS = re.compile(
    r"runpy\.|imp\.load_|importlib\.util\.(spec_from|module_from)|.*\.(load_entry_point|entry_points)$"
    r"|hydra\..*(instantiate|get_class|get_method)$|pydoc\.locate|pkgutil\.resolve_name"
)
_MODULE_FILE = re.compile(r"""\.(pyc?|so|zip|egg|whl)(["']|\Z)""")
# These functions neither change nor call their arguments.
_HARMLESS = re.compile(r"print|pprint|len|repr|format|isinstance|hasattr|wraps|info|debug|warning|log|dumps?|join")


class Calls(Imports):
    def start_calls(self) -> None:
        self.gpu_uses: List[Json] = []
        #: The job has not changed its working directory.
        self.cwd_is_known = True
        self.parsers: List[Parser] = []
        #: Each parser that certainly parses the command line, and its description at that moment.
        self.parsed: List[Tuple[Parser, Json]] = []

    def call(self, callee: Value, call: Call) -> Value:
        """Model a call, and return its result."""
        use = gpu_use(callee, call) if self.scope.module.own and self.stage != "dead" and self.site[0] else None
        if use:
            sure = self.stage == "main" and not self.handler("RuntimeError")
            use["ways"] = self.ways if sure else PERHAPS
            if len(self.gpu_uses) < 16 and not any(use.items() <= each.items() for each in self.gpu_uses):
                self.gpu_uses.append(dict(use, place=self.place(call.node)))
        if isinstance(callee, Method) and isinstance(callee.function, str):
            return self._call_method(callee.of, callee.function, call)
        if isinstance(callee, Method):
            return self.call(callee.function, call._replace(args=[callee.of, *call.args]))
        if isinstance(callee, Ref) or (isinstance(callee, (Function, Class)) and self._is_foreign(callee)):
            result = self._call_named(callee.name, call)
            if result is not ABSENT:
                return result
        if isinstance(callee, Function):
            if callee.style != "wrapped":
                return self.enter(callee, call)
            self.perhaps(lambda: self.enter(callee, call))
            return UNKNOWN
        if isinstance(callee, Class):
            instance = Instance(callee, {})
            method = callee.find("__init__")
            if method is ABSENT:
                self.note_escape(call)
                method, call = callee.find("__post_init__"), Call([], {}, call.node)
            if method is not ABSENT:
                self.call(Method(instance, method), call)
            return instance
        if isinstance(callee, Instance) and callee.of.find("__call__") is not ABSENT:
            return self.call(Method(callee, callee.of.find("__call__")), call)
        if not _HARMLESS.fullmatch(getattr(callee, "name", "").rpartition(".")[2]):
            self.note_escape(call)
        return UNKNOWN

    def _is_foreign(self, callee: Value) -> bool:
        module = self.modules.get(callee.name.partition(".")[0])
        return module is not None and (not module.own or bool(self.frameworks_of(module.name)))

    def note_escape(self, call: Call) -> None:
        """Note that the arguments are passed to code that is not followed, which may change them or call them."""
        for value in [*call.args, *call.named.values()]:
            for item in [value, *(value if isinstance(value, (tuple, list)) else ())]:
                if isinstance(item, Parser):
                    item.is_open = True
                elif isinstance(item, Function) and item.calls == 0:
                    self.perhaps(lambda: self.enter(item, Call([OPEN], {}, call.node)))  # noqa: B023
                elif value is not self.argv:
                    forget(item)

    def _call_named(self, name: str, call: Call) -> Value:
        """Return the result of a function that is known by name, or ABSENT to treat it like any other."""
        package, last = name.partition(".")[0], name.rpartition(".")[2]
        self._note_new_module(name, argument(call, 0, "file"), argument(call, 1, "mode", ""))
        if package == "builtins":
            return self._call_builtin(last, call)
        first = argument(call, 0, "name" if package != "os" else "key", UNKNOWN)
        if name in _PURE:
            return self.compute(_PURE[name], call.args)
        if package in ("os", "sys", "site", "pathlib", "subprocess"):
            return self._call_system(name, first, call)
        if _DLOPENS.fullmatch(name):
            self._dlopen(self.concrete(first), argument(call, 1, "mode", 0), call)
        elif name == "importlib.import_module":
            return self._import_named(self.concrete(first), argument(call, 1, "package"))
        elif name == "argparse.ArgumentParser" and self.scope.module.own:
            self.parsers.append(Parser(call, self.place(call.node)))
            return self.parsers[-1]
        elif name.startswith("torch.distributed.") and last in ("init_process_group", "is_initialized"):
            return self.has_group if last == "is_initialized" else self.init_process_group(call)
        elif name == "mpi4py.rc":
            self.initialises_mpi = self.initialises_mpi and call.named.get("initialize", True) is True
        elif self.in_group("runs", name):
            given = argument(call, 1, "args") if "spawn" in name or "start_" in name else None
            args = [OPEN]
            if isinstance(given, (tuple, list)):
                # torch passes each process its index first.
                args = [Ref("@index"), *given] if package == "torch" else list(given)
            target = argument(call, 0, "fn", None) or call.named.get("main") or self.scope.module.names.get("main")
            self.call(target, Call(args, {}, call.node))
        else:
            if package == "deepspeed" and last in ("init_distributed", "initialize"):
                self._start_deepspeed(name, call)
            self._note_effects(name, package)
            return ABSENT
        return UNKNOWN

    def _note_new_module(self, name: str, path: Value, mode: Value) -> None:
        """Note a call by which the job may write, fetch or build a module, which then does not count as missing."""
        if not self.scope.module.own or self.stage != "main":
            return
        last = "." + name.rpartition(".")[2]
        makes = self.in_group("makes_modules", name) or self.in_group("makes_modules", last)
        if last in (".write_text", ".write_bytes") or (last == ".open" and re.search("^<|[wax]", str(mode))):
            text = str(path) if is_plain(path) else os.fsdecode(self.scope.module.source.data)
            makes = bool(_MODULE_FILE.search(text))
        if makes:
            self.path_is_known, self.files_may_differ = False, True

    def _absolute(self, path: Value) -> Value:
        """Return the path as an absolute one, or UNKNOWN if that needs a working directory that is not known."""
        return (
            self.compute(os.path.join, [self.python.cwd, path])
            if self.cwd_is_known or str(path)[:1] == "/"
            else UNKNOWN
        )

    def _start_deepspeed(self, name: str, call: Call) -> None:
        """Model DeepSpeed's fallback to mpi4py when a rank variable is missing.

        See `init_distributed` in its comm/comm.py.
        """
        env, package = self.python.env, self.modules.get("deepspeed")
        if not (self.fs.live and package and self.scope.module.own) or self.has_group is not False:
            return
        if all(each in env for each in _TORCH) or any(map(self.is_touched, _TORCH)) or _CLOUDS & set(env):
            return
        if any(argument(call, 1, each) is not None for each in ("auto_mpi_discovery", "dist_init_required")):
            return
        source = self.finder.read(os.path.dirname(package.found.path) + "/comm/comm.py") or b""
        if re.search(rb"backend\(verbose=verbose\)\s+else:\s+mpi_discovery\(", source) and not self.finder.top(
            "mpi4py"
        ):
            self.import_module("mpi4py")
            self.missing.get("mpi4py", {}).setdefault("by", name)

    def _note_effects(self, name: str, package: str) -> None:
        if not self.scope.module.own or self.stage != "main" or _SETS_NOTHING.match(name):
            return
        self.maybe_set |= {"*", "@group"} if self.in_group("sets_variables", name) else self.sets_of.get(package, set())
        if "@group" in self.maybe_set or name.endswith(("init_device_mesh", ".DeviceMesh")):
            self.has_group = self.has_group or UNKNOWN
        if self.in_group("starts_mpi", name):
            self.note_mpi()
        elif _HIDDEN_IMPORTS.match(name):
            self.gap("what `{}` imports".format(name))

    def _call_system(self, name: str, first: Value, call: Call) -> Value:
        if name in ("os.getenv", "os.environ.get", "os.environ.pop"):
            return self.read(first, argument(call, 1, "default", ABSENT if name.endswith("pop") else None), call.node)
        if name in ("os.putenv", "os.environ.setdefault", "os.environ.__setitem__"):
            self.write(first, default=argument(call, 1, "default") if name.endswith("default") else ABSENT)
        elif name == "os.environ.update":
            self.update(call)
        elif name in ("os.environ.keys", "os.environ.has_key"):
            return self.has(first, call.node) if call.args else Ref("os.environ")
        elif name in ("os.getcwd", "pathlib.Path.cwd"):
            return self.compute(os.path.normpath if name == "os.getcwd" else PurePosixPath, [self._absolute(".")])
        elif name in ("os.path.abspath", "os.path.realpath"):
            resolve = os.path.abspath if name.endswith("abspath") else self.fs.realpath
            return self.compute(resolve, [self._absolute(self.concrete(argument(call, 0, "path")))])
        elif name in ("os.path.exists", "os.path.isfile", "os.path.isdir"):
            # The job may create a file that does not exist yet.
            return self.compute(getattr(self.fs, name[8:]), [self._absolute(self.concrete(first))]) or UNKNOWN
        elif name in ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir"):
            directories = items_of(first) if name.endswith("extend") else call.args[-1:]
            self.extend_path(directories, first if name.endswith("insert") else None)
            self.path_is_known = self.path_is_known and name != "site.addsitedir"
        elif re.match(r"sys\.path\.(pop|remove|reverse|sort|clear)", name):
            self.reorder_path()
        elif name in ("sys.exit", "os._exit", "os.abort"):
            self.leave(call)
        elif name == "sys.getdlopenflags":
            return self.dlopen_flags
        elif name == "sys.setdlopenflags":
            self.dlopen_flags = first
        elif name == "sys.modules.setdefault":
            self.provide(first)
        elif name.startswith("os.exec"):
            self.gap("the program that `{}` starts".format(name))
            self.leave(call._replace(args=[]))
        elif self.scope.module.own and name.startswith(("sys.meta_path.", "sys.modules.update", "sys.modules.pop")):
            self.note_unseen_code()
        elif (self.scope.module.own and name in ("os.chdir", "os.system", "os.popen")) or "subprocess" in name:
            # A command may install or build a package, and a relative path may now lead elsewhere.
            words = " ".join(str(getattr(w, "start", w)) for w in first) if isinstance(first, list) else first
            if name == "os.chdir":
                self.files_may_differ, self.cwd_is_known = True, False
                self.path_is_known = self.path_is_known and not self.path_is_relative
            elif self.scope.module.own or re.search(r"\b(pip3?|install|make)\b", str(getattr(words, "start", words))):
                self.path_is_known = False
                self.files_may_differ = True
        else:
            return ABSENT
        return UNKNOWN

    def _call_builtin(self, name: str, call: Call) -> Value:
        first = call.args[0] if call.args else None
        items = items_of(first)
        if name in ("int", "float"):
            number = self.number(first)
            return number if name == "int" and first is not None else UNKNOWN
        if name == "str":
            is_text = isinstance(first, Text) or (isinstance(first, Variable) and first.default is ABSENT)
            return first if is_text and not getattr(first, "numeric", False) else self.compute(str, call.args)
        if name == "bool":
            return truth(first)
        if name in ("all", "any") and items is not None:
            test = TRUE if name == "all" else FALSE
            for item in items:
                test = test & truth(item) if name == "all" else test | truth(item)
            return test
        if name == "len":
            return UNKNOWN if items is None or isinstance(first, dict) else len(items)
        if name == "dict" and not call.args:
            return dict(call.named)
        if name == "setattr":
            self.patch(first, argument(call, 1, "name"))
        if name == "super":
            return self._super()
        if name == "__import__":
            module = self._import_named(self.concrete(first), None)
            whole = len(call.args) > 3 or "fromlist" in call.named or "." not in str(first)
            return module if whole else UNKNOWN
        if name in ("exit", "quit"):
            self.leave(call)
        elif name in ("exec", "execfile", "globals") and self.scope.module.own:
            forget(self.scope.module.names)
            if name != "globals":
                self.gap("code that is run by `exec`")
                self.path_is_known = False
        else:
            return ABSENT
        return UNKNOWN

    def _super(self) -> Value:
        owner, instance = self.scope.names.get("@class"), self.scope.names.get("@self")
        if isinstance(owner, Class) and isinstance(instance, Instance):
            return Instance(Class("super", {"@self": instance}, owner.bases), {})
        return UNKNOWN

    def _call_method(self, of: Value, name: str, call: Call) -> Value:
        if isinstance(of, Parser):
            return self._call_parser(of, name, call)
        self._note_new_module(name, of, argument(call, 0, "mode", ""))
        if isinstance(of, Variable):
            self.require(of, "AttributeError")
            return of if name == "strip" else UNKNOWN
        if isinstance(of, PurePosixPath) and name in ("resolve", "absolute"):
            resolve = self.fs.realpath if name == "resolve" else str
            return self.compute(lambda path: PurePosixPath(resolve(path)), [self._absolute(of)])
        if isinstance(of, str) and name == "format":
            whole = self.compute(of.format, call.args) if not call.named and not re.search(r"\d{4}", of) else UNKNOWN
            return whole if whole is not UNKNOWN else Text(of.partition("{")[0])
        if is_plain(of) and _PURE_METHODS.fullmatch(name) and hasattr(of, name):
            return self.compute(getattr(of, name), [tuple(a) if isinstance(a, list) else a for a in call.args])
        if isinstance(of, dict) and OPEN not in of and name in ("items", "keys", "values"):
            return list(getattr(of, name)())
        # This is a call on a parser that the walk has lost track of.
        if name.startswith("add_argument"):
            for parser in self.parsers:
                parser.is_open = True
        if not _HARMLESS.fullmatch(name) and name not in ("get", "copy"):
            forget(of)
            self.note_escape(call)
        return UNKNOWN

    def _call_parser(self, parser: Parser, name: str, call: Call) -> Value:
        if name == "add_argument":
            parser.add(call, self.place(call.node), bool(self.reached()))
        elif name in ("add_argument_group", "add_mutually_exclusive_group"):
            return parser
        elif name == "set_defaults":
            parser.defaults.update(call.named if self.reached() else {OPEN: UNKNOWN})
        elif re.match("parse_.*args$", name):
            words = argument(call, 0, "args")
            is_command_line = OPEN not in self.argv + self.arguments and (words is None or words is self.arguments)
            if is_command_line and self.reached():
                self.parsed.append((parser, parser.describe("known" not in name and not self.handlers)))
            namespace = parser.parse(call, self.argv)
            return (namespace, UNKNOWN) if "known" in name else namespace
        elif name in ("error", "exit"):
            self.fail()
        elif not name.startswith(("print_", "format_")):
            parser.is_open = True
        return UNKNOWN

    def parser(self) -> Optional[Json]:
        """Describe the parser that decides which options the job accepts, if all of its options were seen."""
        parser, described = max(self.parsed, key=lambda pair: bool(pair[1]["strict"]), default=(None, None))
        return None if parser is None or parser.is_open else described

    def compute(self, function: Callable[..., Value], args: List[Value]) -> Value:
        """Apply a function that has no effects, if its arguments are known."""
        args = [self.concrete(arg) for arg in args]
        if not is_plain(tuple(args)):
            return UNKNOWN
        try:
            result = function(*args)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return UNKNOWN
        return UNKNOWN if isinstance(result, (str, tuple)) and len(result) > 4096 else result

    def leave(self, call: Call) -> None:
        """Model the job's exit, whose status is the first argument."""
        status = call.args[0] if call.args else 0
        if isinstance(status, Text) or (is_plain(status) and status):
            self.fail()
        else:
            self.exits, self.ways = self.exits + 1, []

    def provide(self, name: Value) -> None:
        """Note that the code stores a module in `sys.modules`."""
        self.patches = self.patches or self.scope.module.own
        if isinstance(name, str):
            self.provided.add(name)
        elif self.scope.module.own:
            self.path_is_known = False

    def patch(self, of: Value, name: Value) -> None:
        """Note that the code sets an attribute, perhaps in a module that a trial would import unchanged."""
        if self.scope.module.own and (isinstance(of, Ref) or (isinstance(of, Module) and not of.own)):
            self.provide(of.name + "." + (name if isinstance(name, str) else "*"))

    def reorder_path(self) -> None:
        """Note that the code moves or removes entries of `sys.path`.

        They stay on the walk's path, in an uncertain order.
        """
        if self.scope.module.own:
            self.path_is_changed, self.order_is_known = True, False

    def extend_path(self, directories: Optional[List[Value]], index: Value = None) -> None:
        known = [self.concrete(directory) for directory in ([UNKNOWN] if directories is None else directories)]
        if not all(
            isinstance(directory, str) and (os.path.isabs(directory) or not self.files_may_differ)
            for directory in known
        ):
            if self.stage != "dead":
                self.path_is_known = False
                for missing in self.missing.values() if self.stage == "leftover" else ():
                    missing["certain"] = False
            return
        paths = [os.path.normpath(os.path.join(self.python.cwd, directory)) for directory in known]
        self.path_is_relative = self.path_is_relative or not all(map(os.path.isabs, known))
        self.path_is_changed = self.path_is_changed or self.scope.module.own
        at = index if index in (0, 1) and self.reached() else len(self.path)
        if index not in (None, at):
            self.reorder_path()
        self.path[at:at] = paths

    def _import_named(self, name: Value, package: Value) -> Value:
        if isinstance(name, str) and name.startswith(".") and isinstance(package, str):
            level = len(name) - len(name.lstrip("."))
            name = (package.rsplit(".", level - 1)[0] + "." + name[level:]).rstrip(".")
        if isinstance(name, str) and re.match(r"[\w-]+(\.[\w-]+)*$", name):
            return self.import_module(name)
        if self.scope.module.own:
            self.gap("an import of a computed name")
        return UNKNOWN

    def _dlopen(self, name: Value, mode: Value, call: Call) -> None:
        own = self.scope.module.own
        if (
            isinstance(name, str)
            and name
            and not (self.files_may_differ and "/" in name and not self.fs.exists(os.path.join(self.python.cwd, name)))
        ):
            is_global = not isinstance(mode, int) or bool(mode & os.RTLD_GLOBAL)
            step = {"kind": "file", "targets": [name], "is_global": is_global, "raises": "OSError"}
            planned = Planned("dlopen", name, [step])
            # Outside an import, only the job's own code would lead a trial to this line.
            planned.direct = own or not self.entry
            if not own and not self.entry and self.is_importable(self.scope.module.name):
                planned.modules = [self.scope.module.name]
            self.plan(planned)
        elif name is not None and own and self.stage == "main":
            self.gap("a library opened by a computed name", blind=False)
            self.doubtful = True

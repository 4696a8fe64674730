"""Decides whether a skipped line could have created something that a check did not find."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from posixpath import basename, join, normpath

from rankdoctor.engine.links import Links
from rankdoctor.launch.job import Group
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.model.skipped import FAILURES, Output, Skipped, Thing
from rankdoctor.model.views import HostView, ProbeResult

MAY_SUPPLY = "was not run, and may supply it"

_VARIABLE = re.compile(r"\$\{(\w+)(\??)\}")
_INSTALLED = re.compile(r"/(s?bin|lib(64|exec)?|(site|dist)-packages|share|include)(/|$)")
"""Matches a path at which a package can install a file."""
_MISSING_IN_NOTE: dict[str, Thing] = {
    "no-folder": "directory",
    "no-file": "file",
    "no-script": "file",
    "failed": "software",
}


def could_be(output: Output, path: str, thing: Thing = "file") -> bool:
    """Tell whether an output could be the file or directory at `path`, whatever its variables hold."""
    pattern = normpath(_VARIABLE.sub("*", output.pattern))
    if not pattern.startswith(("/", "*")):
        pattern = normpath(join("*", pattern))
    return output.kind != "mode" and _matches(pattern, output.kind, normpath(path), thing)


def could_meet(line: Skipped, pattern: str) -> bool:
    """Tell whether a line could create a path of which only the pattern is known."""
    path = join("/", _VARIABLE.sub("*", pattern))
    things: tuple[Thing, ...] = ("file", "directory")
    is_named = any(could_be(each, path, thing) for each in line.outputs for thing in things)
    return is_named or line.makes in ("files", "software")


def _matches(pattern: str, kind: str, path: str, thing: Thing) -> bool:
    # The unknown start of a pattern may be empty, as it is in a replay that lacks the variable.
    glob = re.sub(r"([\[?])", r"[\1]", pattern)
    if kind == "tree" and (fnmatchcase(path, glob) or fnmatchcase(path, glob.rstrip("/") + "/*")):
        return True
    if thing != "directory":
        return kind != "directory" and fnmatchcase(path, glob)
    # The directories above an output are there too, as after `mkdir -p`.
    parts = glob.split("/")
    last = len(parts) if kind == "directory" else len(parts) - 1
    first = 2 if parts[0] == "*" and len(parts) > 1 else 1
    return any(fnmatchcase(path, "/".join(parts[:count])) for count in range(first, last + 1))


class Excuses:
    """The skipped lines of one launch that run before the point `at`, or before its program if `at` is None."""

    def __init__(
        self,
        group: Group,
        probe_result: ProbeResult,
        cwd: str,
        env: Mapping[str, str],
        links: Links,
        at: HostView | Note | None,
    ) -> None:
        self._group, self._probe_result, self._start = group, probe_result, (cwd, env)
        self._links = links
        self._note = at if isinstance(at, Note) else None
        views = (view for view in probe_result.views if at is None or view.host == at.host)
        self._view = at if isinstance(at, HostView) else next(views, None)
        is_remote = any(launcher.is_remote and not launcher.modelled for launcher in group.launchers)
        self._env = self._view.env if self._view else {} if is_remote else env
        place, _, directory = self._note.text.partition(" ") if self._note else ("", "", "")
        self._lines = list(self._earlier_lines(place))
        here = [directory] if directory else []
        if self._view and not here:
            # `PWD` names the directory as the script does, through any symbolic link.
            here = [self._view.cwd, self._view.env.get("PWD", self._view.cwd)]
        self._here = list(dict.fromkeys(here or [cwd]))
        """The names of the directory in which the thing is looked for."""
        launcher_envs = (launcher.launcher_env.cwd for launcher in group.launchers if launcher.launcher_env)
        directories = filter(None, (launcher.directory(branch) for launcher, branch in group.path))
        home = [self._env.get("HOME", "*")] if is_remote else []
        self._starts = list(dict.fromkeys([cwd, env.get("PWD", cwd), *launcher_envs, *directories, *home]))
        """The directories in which a shell of this launch may have started."""

    def supplier(self, thing: Thing, name: str, paths: Sequence[str] = ()) -> Skipped | None:
        """Return a line that could create the thing, or that could change where the job looks for it."""
        if not self._lines:
            return None
        return self._creator(thing, name, paths) or self._cause_of_failed_setup(thing, name)

    def _earlier_lines(self, place: str) -> Iterator[Skipped]:
        note = self._note
        level, count = map(int, place.split(".")) if re.fullmatch(r"\d+\.\d+", place) else (None, 0)
        for at, (launcher, branch) in enumerate(self._group.path):
            if level is not None and at > level:
                return
            for line in launcher.skipped[branch] if isinstance(launcher, ShellTextLauncher) else ():
                is_later = (at == level and line.order >= count) or (note and note.subject in line.follows)
                if line.makes != "nothing" and not is_later:
                    yield line

    def _creator(self, thing: Thing, name: str, paths: Sequence[str]) -> Skipped | None:
        for line in self._lines:
            # Any variable includes the search paths, and a sourced file may do anything.
            if line.makes == "variables" or (thing != "variable" and self._could_create(line, thing, name, paths)):
                return line
        return None

    def _cause_of_failed_setup(self, thing: Thing, name: str) -> Skipped | None:
        """Return a skipped line whose absence made earlier set-up fail or read a stale file.

        The real set-up could then do anything.
        """
        host = self._note.host if self._note else self._view.host if self._view else None
        shells = [shell for shell, _ in self._group.each(ShellTextLauncher)]
        needs_no_directory = thing == "variable" or any(name in shell.resolved_paths for shell in shells)
        for note in self._probe_result.notes:
            if note == self._note:
                break
            if (
                note.kind in FAILURES
                and host in (note.host, None)
                and not (needs_no_directory and note.kind == "no-folder")
            ):
                earlier = Excuses(self._group, self._probe_result, *self._start, self._links, note)
                if line := earlier._creator(_MISSING_IN_NOTE[note.kind], note.subject, ()):
                    return line
        sourced = [path for shell in shells for path in shell.sourced]
        return next((line for line in self._lines if self._writes(line, sourced, kinds=("text", "file"))), None)

    def _could_create(self, line: Skipped, thing: Thing, name: str, paths: Sequence[str]) -> bool:
        if line.makes == "software":
            return True
        if thing == "software":
            return self._could_set_up(line, name) if self._note else self._could_install(line, name, paths)
        if line.makes == "files" or (line.makes == "packages" and _INSTALLED.search(name)):
            return True
        files = self._names_of(name)
        if self._note and self._note.kind == "no-file" and "/" not in name:
            files += [join(each, name) for each in self._entries("PATH")]  # `source` searches it too.
        for output in line.outputs:
            if output.kind == "mode" and not self._is_denied():
                continue
            if any(self._covers(each, output.kind, files, thing) for each in self._patterns(output)):
                return True
        return False

    def _could_set_up(self, line: Skipped, command: str) -> bool:
        """Tell whether a line could make `module load NAME`, `conda activate NAME` or the like work."""
        program, *words = command.split()
        names = [word.strip("\"'") for word in words[1:] or words if not word.startswith("-")]
        if program in ("module", "ml"):
            files = [join(root, name) for root in self._entries("MODULEPATH") for name in names]
            return self._writes(line, files) or any("module" in each.pattern for each in line.outputs)
        has_variable = any("$" in name for name in names)
        if has_variable and any(each.kind == "tree" for each in line.outputs):
            return True
        files = [file for name in names for file in (*self._names_of(name), f"/envs/{name}")]
        return self._writes(line, files) or any("envs" in each.pattern for each in line.outputs)

    def _could_install(self, line: Skipped, name: str, paths: Sequence[str]) -> bool:
        """Tell whether a line could put a program, library or Python module where the ranks look for it."""
        if line.makes == "packages":
            return True
        files = self._own_files()
        if "PYTHONPATH" in paths:
            files += self._module_files(name)
        if "LD_LIBRARY_PATH" in paths:
            files += self._library_files(name)
        if not {"PYTHONPATH", "LD_LIBRARY_PATH"} & {*paths}:
            files += self._program_files(name)
        return self._writes(line, files)

    def _own_files(self) -> list[str]:
        """Return the files that would change what the job needs: its script, its program, or one that hides that."""
        facts = self._view.facts if self._view else None
        files = [facts.python.script] if facts and facts.python and facts.python.script else []
        if facts and facts.program and facts.program.path:
            candidates = self._program_files(facts.program.word)
            found = normpath(facts.program.path)
            files += candidates[: candidates.index(found) + 1] if found in candidates else [found]
        return [each for file in files for each in self._names_of(file)]

    def _program_files(self, name: str) -> list[str]:
        if "/" in name:
            return self._names_of(name)
        directories = self._entries("PATH")
        if any(launcher.finds_in_cwd for launcher in self._group.launchers):
            directories += self._here
        return [join(each, name) for each in directories]

    def _module_files(self, module: str) -> list[str]:
        python = self._view.facts.python if self._view else None
        directories = self._entries("PYTHONPATH")
        if python and python.script:
            directories += self._names_of(join(python.script, ".."))
        else:
            directories += self._here
        if python:
            version = ".".join(map(str, python.version[:2]))
            for prefix in (python.prefix, join(self._env.get("HOME", "/"), ".local")):
                directories += [f"{prefix}/lib/python{version}/{each}-packages" for each in ("site", "dist")]
            directories += [each.parent for each in python.missing if each.parent]
        parts = module.split(".")
        stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)] + parts[-1:]
        return [
            join(each, stem + end) for each in directories for stem in stems for end in (".py", ".so", "/__init__.py")
        ]

    def _library_files(self, name: str) -> list[str]:
        faults = [fault for load in (self._view.facts.loads if self._view else ()) for fault in load.faults]
        directories = self._entries("LD_LIBRARY_PATH")
        directories += [each for fault in faults for stage in fault.trail for each in stage.directories]
        names = {name, *(fault.name for fault in faults)}
        files = [join(each, library) for each in directories for library in names]
        # A new build of a library that asks for the missing one may not need it.
        files += [path for fault in faults for path in (*fault.chain, fault.path) if path]
        return [each for file in dict.fromkeys(files) for each in self._names_of(file)]

    def _writes(self, line: Skipped, files: Sequence[str], kinds: Sequence[str] = ("text", "file", "tree")) -> bool:
        """Tell whether a line could write one of these files. A wholly unknown name is assumed to be a log file."""
        for output in (each for each in line.outputs if each.kind in kinds):
            for pattern in self._patterns(output):
                is_named = output.kind == "tree" or basename(pattern).strip("*")
                if is_named and self._covers(pattern, output.kind, files, "file"):
                    return True
        return False

    def _covers(self, pattern: str, kind: str, files: Sequence[str], thing: Thing) -> bool:
        """Tell whether an output's pattern matches one of the files, if need be after following symbolic links."""
        names = [name for file in files for name in self._links.names_of(file)]
        return any(_matches(each, kind, name, thing) for each in self._links.names_of(pattern) for name in names)

    def _patterns(self, output: Output) -> list[str]:
        """Return an output's absolute patterns, with the values that its variables have."""
        whole = _VARIABLE.fullmatch(output.pattern.rstrip("/"))
        if whole and not whole[2] and self._env and not self._env.get(whole[1]) and output.kind == "tree":
            return list(output.if_unset)
        pattern = _VARIABLE.sub(self._value, output.pattern)
        in_use = (*self._here, *self._starts)
        if output.if_new and any(f"{each}/".startswith(f"{normpath(pattern)}/") for each in in_use):
            return []
        if any(launcher.container for launcher in self._group.launchers):
            # A mount can show the file at any other path.
            return ["*" if output.kind == "tree" else f"*/{basename(pattern)}"]
        if pattern.startswith(("/", "*")):
            return ["*" if "*/.." in pattern else normpath(pattern)]
        return [normpath(join(start, pattern)) for start in self._starts]

    def _value(self, variable: re.Match[str]) -> str:
        value = "" if variable[2] else self._env.get(variable[1], "")
        # A rank's own variables do not have their values from the time of the line.
        is_per_rank = re.search("PROCID|LOCALID|NODEID|RANK|STEP", variable[1])
        return value.replace(UNKNOWN, "*") if value and not is_per_rank else "*"

    def _names_of(self, path: str) -> list[str]:
        """Return the absolute names of a path, under each name of the working directory."""
        inside = next((path.removeprefix(f"{each}/") for each in self._here if path.startswith(f"{each}/")), path)
        return [normpath(join(each, inside)) for each in self._here]

    def _entries(self, variable: str) -> list[str]:
        entries = self._env[variable].split(":") if self._env.get(variable) else []
        return [each for entry in entries for each in self._names_of(entry)]

    def _is_denied(self) -> bool:
        """Tell whether the file is there, and only its permissions are wrong."""
        if self._note or not self._view:
            return False
        program, python = self._view.facts.program, self._view.facts.python
        return bool((program and program.kind == "denied") or (python and python.script_state == "unreadable"))

"""What a job loses when its own value of a search path replaces the image's."""

from posixpath import basename, join, normpath
from typing import NamedTuple

from rankdoctor.analysis.job_files.path_entries import Variable
from rankdoctor.engine.context import JobContext
from rankdoctor.images.paths import is_cached, libraries
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence


class Lost(NamedTuple):
    directories: list[str]
    """The image's entries that the value lacks, except those that are known to add nothing."""
    needed: Evidence | None
    """Evidence that the job needs something in them."""
    is_fatal: bool = False


def find_lost_directories(context: JobContext, variable: Variable) -> Lost:
    """Return the image's directories that the variable's new value leaves out."""
    name, contents, modelled_env = variable.name, variable.contents, variable.modelled_envs[0]
    have = {normpath(each) for each in variable.parts}
    directories: dict[str, None] = {}
    for value in [image.env.get(name, "") for image in contents.platforms] or [contents.env.values.get(name, "")]:
        directories |= dict.fromkeys(e for e in value.split(":") if e.startswith("/") and normpath(e) not in have)

    def adds(directory: str) -> bool:
        if UNKNOWN in directory or modelled_env.is_supplied(directory) or not contents.platforms:
            return UNKNOWN not in directory
        having = [image for image in contents.platforms if image.files.isdir(directory)]
        return any(
            name != "LD_LIBRARY_PATH" or (libraries(i, directory) and not is_cached(i, directory)) for i in having
        )

    kept = list(filter(adds, directories))
    return Lost(kept, *_needed(context, variable, kept)) if contents.image else Lost(kept, None)


def _needed(context: JobContext, variable: Variable, directories: list[str]) -> tuple[Evidence | None, bool]:
    """Return evidence that the job needs a file in these directories, and whether it fails without that file."""
    assert context.model is not None and variable.contents.image is not None
    files, model = variable.contents.image.files, context.model
    wanted: list[tuple[str, str, bool]] = []
    for host in context.hosts:
        group = host.group
        commands = [
            *(launcher.words for launcher in group.launchers),
            [] if group.program.runner else group.program.words,
        ]
        for at, command in enumerate(commands[1:], 1):
            is_searched = variable.name == "PATH" and command and "/" not in command[0]
            if is_searched and model.modelled_env(group.path[:at]) in variable.modelled_envs:
                wanted.append((command[0], "which the job starts", True))
        facts = host.view.facts
        if variable.name == "LD_LIBRARY_PATH" and model.modelled_env(group.path) in variable.modelled_envs:
            faults = ((fault, load) for load in facts.loads for fault in load.faults if fault.kind == "missing")
            wanted += [(basename(f.name), "which the job loads", load.when == "always") for f, load in faults]
        if variable.name == "PYTHONPATH" and facts.python and model.modelled_env(group.path) in variable.modelled_envs:
            for each in facts.python.missing:
                top = each.module.partition(".")[0]
                wanted += [(name, "which the job imports", each.certain) for name in (top, f"{top}.py")]
    if variable.name == "LD_LIBRARY_PATH":
        wanted += [("libnccl-net.so", "NCCL's net plugin, without which NCCL silently uses another network", False)]
    for name, role, is_fatal in wanted:
        if not any(files.exists(join(each, name)) for each in variable.parts if each.startswith("/")):
            for directory in (each for each in directories if files.exists(join(each, name))):
                return Evidence(f"`{directory}` contains `{name}`, {role}"), is_fatal
    return None, False

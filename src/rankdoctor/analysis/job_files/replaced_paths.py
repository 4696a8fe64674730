"""What a job loses when its own value of a search path takes the place of the image's."""

from posixpath import basename, join, normpath
from typing import NamedTuple

from rankdoctor.analysis.job_files.path_entries import Variable
from rankdoctor.engine.context import Scene
from rankdoctor.images.paths import is_cached, libraries
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence


class Lost(NamedTuple):
    folders: list[str]
    """The image's entries that the value lacks, less those known to add nothing."""
    needed: Evidence | None
    """What shows that the job does without something in them."""
    is_fatal: bool = False


def lost(scene: Scene, variable: Variable) -> Lost:
    name, contents, ground = variable.name, variable.contents, variable.grounds[0]
    have = {normpath(each) for each in variable.parts}
    folders: dict[str, None] = {}
    for value in [image.env.get(name, "") for image in contents.platforms] or [contents.env.values.get(name, "")]:
        folders |= dict.fromkeys(e for e in value.split(":") if e.startswith("/") and normpath(e) not in have)

    def adds(folder: str) -> bool:
        if UNKNOWN in folder or ground.is_supplied(folder) or not contents.platforms:
            return UNKNOWN not in folder
        having = [image for image in contents.platforms if image.files.isdir(folder)]
        return any(name != "LD_LIBRARY_PATH" or (libraries(i, folder) and not is_cached(i, folder)) for i in having)

    kept = list(filter(adds, folders))
    return Lost(kept, *_needed(scene, variable, kept)) if contents.image else Lost(kept, None)


def _needed(scene: Scene, variable: Variable, folders: list[str]) -> tuple[Evidence | None, bool]:
    assert scene.model is not None and variable.contents.image is not None
    files, model = variable.contents.image.files, scene.model
    wanted: list[tuple[str, str, bool]] = []
    for sight in scene.sights:
        group = sight.group
        commands = [*(hop.words for hop in group.hops), [] if group.program.runner else group.program.words]
        for at, command in enumerate(commands[1:], 1):
            if variable.name == "PATH" and command and model.ground(group.path[:at]) in variable.grounds:
                wanted += [(command[0], "which the job starts", True)] * ("/" not in command[0])
        facts = sight.view.facts
        if variable.name == "LD_LIBRARY_PATH" and model.ground(group.path) in variable.grounds:
            faults = ((fault, load) for load in facts.loads for fault in load.faults if fault.kind == "missing")
            wanted += [(basename(f.name), "which the job loads", load.when == "always") for f, load in faults]
        if variable.name == "PYTHONPATH" and facts.python and model.ground(group.path) in variable.grounds:
            for each in facts.python.missing:
                top = each.module.partition(".")[0]
                wanted += [(name, "which the job imports", each.certain) for name in (top, f"{top}.py")]
    if variable.name == "LD_LIBRARY_PATH":
        wanted += [("libnccl-net.so", "NCCL's net plugin, without which it goes on silently", False)]
    for name, role, is_fatal in wanted:
        if not any(files.exists(join(each, name)) for each in variable.parts if each.startswith("/")):
            for folder in (each for each in folders if files.exists(join(each, name))):
                return Evidence(f"`{folder}` holds `{name}`, {role}"), is_fatal
    return None, False

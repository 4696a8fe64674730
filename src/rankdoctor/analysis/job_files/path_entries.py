"""The paths that a job file gives a container, in search paths and other variables, and how to remove one."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.engine.context import JobContext
from rankdoctor.jobfiles.edits import without_entry, without_export
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Edit, Location
from rankdoctor.shell.interpret.results import SEARCH_PATHS
from rankdoctor.text.traced import extent, location, spans

if TYPE_CHECKING:
    from rankdoctor.jobfiles.modelled_env import Contents, ModelledEnv

LISTS = (*SEARCH_PATHS, "LD_PRELOAD", "FI_PROVIDER_PATH")
_SINGLE = re.compile(r"NCCL_(\w+_PLUGIN|TOPO_FILE|CONF_FILE|GRAPH_FILE)|(CUDA|MPI|NCCL)_HOME|OPAL_PREFIX")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "powerpc64le": "ppc64le", "sbsa": "arm64"}
_ARCHITECTURE = re.compile(rf"(?<=/)({'|'.join(ARCHITECTURES)})(?=-linux)")


class Variable(NamedTuple):
    """A variable that the job file sets or extends, with the containers that get it, outermost first."""

    name: str
    value: str
    modelled_envs: "list[ModelledEnv]"
    parts: list[str]

    @property
    def contents(self) -> "Contents":
        contents = self.modelled_envs[-1].contents
        assert contents is not None
        return contents

    @property
    def is_in_pod(self) -> bool:
        """Return whether only pods get it.

        What a script exports may also be for the host, whose files are not known.
        """
        return all(modelled_env.role for modelled_env in self.modelled_envs)


class Entry(NamedTuple):
    """One path in a variable, at offset `start` of its value."""

    variable: Variable
    start: int
    text: str
    location: Location

    @property
    def architecture(self) -> str | None:
        found = _ARCHITECTURE.search(self.text)
        return found[1] if found else None

    def for_architecture(self, name: str) -> str:
        return _ARCHITECTURE.sub(name, self.text)

    @property
    def twins(self) -> list[str]:
        """Return the same path for each other architecture."""
        return [path for path in map(self.for_architecture, ARCHITECTURES) if path != self.text]

    @property
    def may_hide_a_copy(self) -> bool:
        """Tell whether a mount or an unknown entry follows it, and so may hold a copy that it is meant to override."""
        later = [each for each in self.variable.value[self.start :].split(":") if each]
        mounts = self.variable.modelled_envs[-1].mounts
        is_unknown = any(not each.startswith("/") and "$" not in each for each in later)
        return is_unknown or any(f"{each}/".startswith(f"{mount.target}/") for each in later for mount in mounts)

    def removal(self, context: JobContext) -> tuple[Edit, ...]:
        if len(self.variable.parts) == 1:
            return unset_edits(context, self.variable)
        return without_entry(self.variable.value, self.start, self.start + len(self.text))


def variables(context: JobContext) -> list[Variable]:
    return context.cached(_variables)


def entries(context: JobContext) -> list[Entry]:
    """Return the absolute paths that are fully known, and are not in a mount."""
    return context.cached(_entries)


def parts_of(variable: Variable) -> Iterator[Entry]:
    """Yield the variable's entries that are written in the job file, and not in the Dockerfile."""
    start = 0
    recipe = variable.contents.recipe
    for part in variable.parts:
        if (place := location(part)) and not (recipe and place.path == recipe.source.path):
            yield Entry(variable, start, part, place)
        start += len(part) + 1


def launch_of(context: JobContext, variable: Variable) -> int | None:
    """Return the number of the first launch that passes through a container with this variable."""
    model = context.model
    assert model is not None
    for group in context.job.groups:
        if any(model.modelled_env(group.path[: at + 1]) in variable.modelled_envs for at in range(len(group.path))):
            return group.launch
    return None


def unset_edits(context: JobContext, variable: Variable) -> tuple[Edit, ...]:
    """Return the edit that removes the whole setting."""
    assert context.model is not None
    settings = [setting for pod in context.model.pods if pod.role for setting in pod.role.settings]
    settings += [setting for reading in context.model.readings for setting in reading.settings]
    own = (each for each in settings if each.name == variable.name and extent(each.value) == extent(variable.value))
    span = next((each.entry for each in own), None)
    return (span.edit(""),) if span else without_export(variable.name, variable.value)


@lru_cache(maxsize=1024)
def _holds_paths(name: str) -> bool:
    return name in LISTS or bool(_SINGLE.fullmatch(name))


def _variables(context: JobContext) -> list[Variable]:
    assert context.model is not None
    found: dict[object, Variable] = {}
    for modelled_env in (each for each in context.model.modelled_envs() if each.contents):
        for name, value in modelled_env.env.values.items():
            if _holds_paths(name) and (places := tuple(spans(value))):
                if (name, places) not in found:
                    found[name, places] = Variable(name, value, [], value.split(":") if name in LISTS else [value])
                found[name, places].modelled_envs.append(modelled_env)
    return list(found.values())


def _entries(context: JobContext) -> list[Entry]:
    found: dict[object, Entry] = {}
    for variable in variables(context):
        for entry in parts_of(variable):
            is_plain = entry.text.startswith("/") and UNKNOWN not in entry.text and not re.search(r"[$\s]", entry.text)
            if is_plain and not any(modelled_env.is_supplied(entry.text) for modelled_env in variable.modelled_envs):
                found.setdefault((variable.name, entry.text, entry.location), entry)
    return list(found.values())

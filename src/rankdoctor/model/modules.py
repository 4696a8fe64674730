"""What Lmod or Environment Modules knows about the modules that a job could load."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import Question

SearchPath = Literal["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"]
MODULE_VARIABLES = ("MODULEPATH", "MODULESHOME", "MODULES_CMD", "LMOD_CMD", "LMOD_RC")
"""The variables that say where a site's modules and its module command are."""


class ModuleLoad(Struct, frozen=True):
    """One way to load a module."""

    names: tuple[str, ...]
    """The modules that have to be loaded first, and then the module itself."""
    path: str = ""
    """The library, program or package that it provides."""
    init: str = ""
    """The directory of the scripts that define `module` in a shell."""
    is_tried: bool = False
    """A real load has succeeded. If it has not and there is no `complaint`, there was no time for one."""
    complaint: str = ""
    replaces: tuple[str, ...] = ()
    """The loaded modules that it unloads."""
    is_default: bool = False
    """It is the version that the module's name alone selects."""

    @property
    def command(self) -> str:
        return " ".join(("module load", *self.names))


class Providers(Question[tuple[ModuleLoad, ...]], frozen=True):
    by = "modules.search:providers"
    answer = tuple[ModuleLoad, ...]
    about = "the modules that provide what is missing"
    searches = True

    variable: SearchPath
    names: tuple[str, ...]

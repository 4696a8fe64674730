import importlib
import pkgutil

import rankdoctor.launch
from rankdoctor.launch.discovery import launcher_classes
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.launch.running import RunningLauncher
from rankdoctor.launch.schedulers.submit import Unsubmitted
from rankdoctor.launch.shell.staged import StagedProgram


def concrete(base):
    """Return the classes below `base` that a command can name, or that nothing is derived from."""
    subclasses = [each for each in base.__subclasses__() if each.__module__.startswith("rankdoctor.launch.")]
    own = {base} if vars(base).get("names") or not subclasses else set()
    return own.union(*map(concrete, subclasses))


def test_every_launcher_is_listed_and_no_base_class_is():
    for module in pkgutil.walk_packages(rankdoctor.launch.__path__, "rankdoctor.launch."):
        importlib.import_module(module.name)
    # No command names these. They stand for `--hosts`, a running job, a file that a script makes, and a linted script.
    unnamed = {HostList, RunningLauncher, StagedProgram, Unsubmitted}
    assert set(launcher_classes()) == concrete(Launcher) - unnamed

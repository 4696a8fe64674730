import importlib
import pkgutil

import rankdoctor.launch
from rankdoctor.launch.discovery import launcher_classes
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.launch.running import RunningLauncher


def leaves(base):
    subclasses = [each for each in base.__subclasses__() if each.__module__.startswith("rankdoctor.launch.")]
    return {leaf for each in subclasses for leaf in leaves(each)} if subclasses else {base}


def test_every_launcher_is_listed_and_no_base_class_is():
    for module in pkgutil.walk_packages(rankdoctor.launch.__path__, "rankdoctor.launch."):
        importlib.import_module(module.name)
    # `--hosts` builds a HostList, and `inspect` a RunningLauncher. No command names either.
    assert set(launcher_classes()) == leaves(Launcher) - {HostList, RunningLauncher}

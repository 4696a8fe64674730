"""The command line. Each subcommand is defined in the module of the same name.

Those modules import the rest of rankdoctor inside their functions, so that `--help` stays quick.
"""

import atexit
import gc
import os
import sys

_HIDDEN_HOME = "_RANKDOCTOR_PYTHONHOME"


def main() -> None:
    """Run the command line and exit."""
    # PYTHONHOME is the job's. Restart as a Python that ignores it, and put it back if the `rankdoctor` script hid it.
    if _HIDDEN_HOME in os.environ or (os.environ.get("PYTHONHOME") and not sys.flags.ignore_environment):
        with open("/proc/self/environ", "rb") as file:  # In the C locale, Python has added LC_CTYPE to `os.environ`.
            env = dict(os.fsdecode(each).partition("=")[::2] for each in file.read().split(b"\0") if each)
        if _HIDDEN_HOME in env:
            env["PYTHONHOME"] = env.pop(_HIDDEN_HOME)
        os.execve(sys.executable, [sys.executable, "-E", *sys.orig_argv[1:]], env)
    # PYTHONPATH is set for the job. Move it last, so that a `types.py` or an old click in it is not imported here.
    job_paths = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":")}
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in job_paths)
    # A run is short and frees little, so frequent garbage collections, and the one at exit, only cost time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from rankdoctor.cli.group import run

    run()

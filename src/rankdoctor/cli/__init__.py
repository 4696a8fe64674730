"""The command line. Each command is the click command of the same name in its own module.

Those modules import the rest of rankdoctor inside their functions, so that `--help` stays quick.
"""

import atexit
import gc
import os
import sys


def main() -> None:
    """Run the command line and exit."""
    # A PYTHONHOME that is the job's has given this Python another one's standard library.
    home = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHOME", "").partition(":")[0]
    if home and not os.path.realpath(sys.executable).startswith(os.path.realpath(f"{home}/bin") + "/"):
        os.execv(sys.executable, [sys.executable, "-E", *sys.orig_argv[1:]])
    # PYTHONPATH is the job's. Its `types.py` or its old click must not stand in for what rankdoctor imports.
    theirs = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":")}
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in theirs)
    # A run is short and frees little, so frequent collections, and the one at exit, only cost time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from rankdoctor.cli.group import run

    run()

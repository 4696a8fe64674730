"""The command line. Each subcommand is defined in the module of the same name.

Those modules import the rest of rankdoctor inside their functions, so that `--help` stays quick.
"""

import atexit
import gc
import os
import sys


def main() -> None:
    """Run the command line and exit."""
    # If PYTHONHOME is set for the job, it has given this Python another one's standard library. Restart without it.
    home = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHOME", "").partition(":")[0]
    if home and not os.path.realpath(sys.executable).startswith(os.path.realpath(f"{home}/bin") + "/"):
        os.execv(sys.executable, [sys.executable, "-E", *sys.orig_argv[1:]])
    # PYTHONPATH is set for the job. Move it last, so that a `types.py` or an old click in it is not imported here.
    job_paths = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":")}
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in job_paths)
    # A run is short and frees little, so frequent garbage collections, and the one at exit, only cost time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from rankdoctor.cli.group import run

    run()

"""The command line. Each subcommand is defined in the module of the same name.

Those modules import the rest of rankdoctor inside their functions, so that `--help` stays quick.
"""

import atexit
import gc
import os
import sys


def main() -> None:
    """Run the command line and exit."""
    # The `rankdoctor` script has hidden the job's PYTHONHOME. Restart with it in place, as a Python that ignores it.
    if "_RANKDOCTOR_PYTHONHOME" in os.environ:
        from rankdoctor.commands.execve import given_environment

        env = given_environment()
        env["PYTHONHOME"] = env.pop("_RANKDOCTOR_PYTHONHOME")
        os.execve(sys.executable, [sys.executable, "-E", *sys.orig_argv[1:]], env)
    # PYTHONPATH is set for the job. Move it last, so that a `types.py` or an old click in it is not imported here.
    job_paths = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":")}
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in job_paths)
    # A run is short and frees little, so frequent garbage collections, and the one at exit, only cost time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from rankdoctor.cli.group import run

    run()

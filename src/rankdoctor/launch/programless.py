"""Recognises a launcher or a wrapper that is used without a program, such as `numactl -H` or `srun --mpi=list`."""

import re
from collections.abc import Sequence

from rankdoctor.launch.discovery import is_mpi_launcher
from rankdoctor.launch.grammar import Options, UsageError, grammar
from rankdoctor.text.words import name_of

# The option tables of the commands that have other uses than starting a program, by their first one or two words.
_WRAPPERS = {
    **{name: name for name in ("env", "nice", "nohup", "numactl", "setsid", "stdbuf", "sudo", "taskset", "time")},
    "timeout": "timeout",
    "apptainer exec": "apptainer-exec",
    "singularity exec": "apptainer-exec",
    "conda run": "conda-run",
    "docker run": "docker-run",
    "podman run": "docker-run",
    "nsys profile": "nsys",
    "uv run": "uv-run",
}
_RANK_LAUNCHERS = {
    **{name: name for name in ("deepspeed", "horovodrun", "srun", "ssh", "torchrun")},
    "accelerate launch": "accelerate",
}
_MPI_TABLES = ("openmpi4", "openmpi5", "mpich", "intelmpi")
_QUERY = re.compile(r"--?(h|V|help|usage|version|info|check-build|cb|mpi[= ]list|[\w-]+[= ]help)\b")
_MAY_HOLD_PROGRAM = re.compile(r"\$\{?[@*]|\[[@*]\]|^--?(app|configfile|split-string)\b")


def starts_no_program(words: Sequence[str]) -> bool:
    """Tell whether a known wrapper is given no program, or a launcher of ranks is only asked a question.

    `srun -n 4` alone is neither. It was meant as a launch, and has lost its program.
    """
    name, arguments = name_of(words[0]), list(words[1:])
    if (with_verb := " ".join([name, *arguments[:1]])) in _WRAPPERS | _RANK_LAUNCHERS and arguments:
        name, arguments = with_verb, arguments[1:]
    is_known = name in _WRAPPERS or name in _RANK_LAUNCHERS or is_mpi_launcher(name)
    if not is_known or any(map(_MAY_HOLD_PROGRAM.search, words)):
        return False
    try:
        if name in _WRAPPERS:
            return _wraps_nothing(name, grammar(_WRAPPERS[name]).read(arguments))
        if not _QUERY.search(" ".join(arguments)):
            return False
        if name in _RANK_LAUNCHERS:
            return not grammar(_RANK_LAUNCHERS[name]).read(arguments).rest
        return not any(grammar(table).read(arguments).rest for table in _MPI_TABLES)
    except UsageError:
        return False


def _wraps_nothing(name: str, options: Options) -> bool:
    if name == "env":
        return not options.has("--split-string") and all(re.match(r"\w+=", word) for word in options.rest)
    if name == "taskset" and options.has("--pid"):
        return True
    if name == "sudo" and options.has("--login", "--shell"):
        return False  # The shell reads its commands from standard input.
    return not options.rest

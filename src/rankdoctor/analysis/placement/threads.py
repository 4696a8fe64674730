"""How many threads each rank starts, and which CPUs OpenMP's settings then bind them to."""

import re
from collections.abc import Mapping

from rankdoctor.analysis.placement.placement import Binder, Threads
from rankdoctor.analysis.placement.programs import RankProgram
from rankdoctor.data.placement import programs
from rankdoctor.model.report import Fix
from rankdoctor.text.counts import parse_count
from rankdoctor.text.cpu_lists import parse_cpu_list
from rankdoctor.text.traced import is_known

_VARIABLES = {"MKL_NUM_THREADS": "libmkl", "OPENBLAS_NUM_THREADS": "lib(scipy_)?openblas"}


def count_threads(program: RankProgram, variables: Mapping[str, str]) -> Threads | None:
    """Return the threads that each rank is told to start, or None if it is not told or starts none."""
    table = programs()
    for pattern in table.thread_options:
        found = re.search(rf"(?<!\S){pattern}(?!\S)", " ".join(program.words))
        if found and (count := parse_count(found[1])):
            return Threads(count, f"`{found[0]}`", "")
    value = variables.get("OMP_NUM_THREADS")
    if value is not None:
        # A list gives the counts of nested regions, the outermost first.
        count = parse_count(value.partition(",")[0])
        is_followed = program.may_use(table.openmp_libraries, table.threaded_libraries)
        return Threads(count, f"`OMP_NUM_THREADS={count}`", value) if count and is_followed else None
    for name, library in _VARIABLES.items():
        if (count := parse_count(variables.get(name))) and program.loads(library):
            return Threads(count, f"`{name}={count}`", variables[name])
    return None


def listed_cpus(program: RankProgram, variables: Mapping[str, str]) -> tuple[frozenset[int], Binder] | None:
    """Return the CPUs that a variable names for OpenMP's threads by their numbers, which are the same in every rank."""
    if not program.may_use(programs().openmp_libraries) or variables.get("OMP_PROC_BIND", "").lower() == "false":
        return None
    places, kmp = variables.get("OMP_PLACES", ""), re.search(r"proclist=\[(.*?)\]", variables.get("KMP_AFFINITY", ""))
    if kmp and program.may_use("lib(iomp5|omp)"):
        name, text = "KMP_AFFINITY", kmp[1]
    elif places:
        name, text = (
            "OMP_PLACES",
            re.sub(r"(\d{1,5}):(\d{1,5})(?=[,}])", _interval, places) if "}:" not in places else "",
        )
    else:
        name, text = "GOMP_CPU_AFFINITY", variables.get("GOMP_CPU_AFFINITY", "")
    cpus = parse_cpu_list(re.sub("[{}]", "", text))
    if not cpus:
        return None
    fix = Fix(f"leave `{name}` unset, and let the launcher give each rank CPUs of its own")
    return cpus, Binder(f"`{name}={variables[name]}` names the same CPUs for every rank", variables[name], (fix,))


def _interval(found: re.Match[str]) -> str:
    """Rewrite OpenMP's `start:length` as a range."""
    return f"{found[1]}-{int(found[1]) + int(found[2]) - 1}"


def first_places(program: RankProgram, variables: Mapping[str, str], threads: int) -> tuple[int, Binder] | None:
    """Return how many places OpenMP takes from each rank's mask, if it binds threads. Equal masks give equal places."""
    policy, places = variables.get("OMP_PROC_BIND", "").lower(), variables.get("OMP_PLACES", "")
    is_bound = policy.startswith(("true", "close", "spread", "master", "primary")) or (places and not policy)
    if not is_bound or places not in ("", "cores", "threads") or not is_known(policy):
        return None
    name = "OMP_PROC_BIND" if policy else "OMP_PLACES"
    setting = f"`{name}={variables[name]}`"
    if policy.startswith(("master", "primary")) and program.may_use(programs().openmp_libraries):
        fix = Fix("set `OMP_PROC_BIND` to `close` or `spread`")
        return 1, Binder(f"{setting} puts all of a rank's threads in one place", variables[name], (fix,))
    if not program.loads(programs().openmp_libraries):
        return None
    fix = Fix(f"have the launcher bind each rank to CPUs of its own, or else leave `{name}` unset")
    why = f"{setting} makes every rank bind its threads to the same first CPUs of the mask that they share"
    return threads, Binder(why, variables[name], (fix,))

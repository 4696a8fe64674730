"""Joins the answers of a job's hosts into one `JobSample`."""

from functools import cache

import msgspec

from rankdoctor.collect.attach.symbol_names import readable
from rankdoctor.model.live import Frame, HostSample, JobSample, RasStatus, SilentHost
from rankdoctor.probe import Json
from rankdoctor.probe.live.tables import Environments, Table
from rankdoctor.redact.detect.credentials import masked_by_name


def merge(samples: dict[str, Json], problems: dict[str, str]) -> JobSample:
    """Return the sample of the hosts in `samples`, whose answers it uses up. `problems` says why others gave none."""
    stacks, libraries, environments = Table(), Table(), Environments()
    hosts, machines = [], set()
    ras: list[Json] = []
    for name, answer in sorted(samples.items()):
        # A host may have been reached under two names.
        if answer["machine"] in machines:
            continue
        machines.add(answer["machine"])
        stack_indexes = [stacks.add(tuple(map(tuple, stack))) for stack in answer["stacks"]]
        library_indexes = [libraries.add(tuple(paths)) for paths in answer["libraries"]]
        environment_indexes = [environments.add(env) for env in answer["environments"]]
        for process in answer["host"]["processes"]:
            process["command"] = masked_by_name(process["command"])
            if "libraries" in process:
                process["libraries"] = library_indexes[process["libraries"]]
            if "environment" in process:
                process["environment"], differences = environment_indexes[process["environment"]]
                process["own_environment"] = differences | process["own_environment"]
            for thread in process["threads"]:
                for count in (*thread.get("python", ()), *thread.get("native", ())):
                    count["stack"] = stack_indexes[count["stack"]]
        hosts.append(msgspec.convert(answer["host"] | {"name": name}, HostSample))
        ras = max(ras, answer["ras"], key=len)
    return JobSample(
        hosts=tuple(hosts),
        silent=tuple(SilentHost(name, reason) for name, reason in sorted(problems.items()) if name not in samples),
        stacks=tuple(tuple(_frame(*frame) for frame in stack) for stack in stacks.values),
        environments=tuple(environments.values),
        libraries=tuple(libraries.values),
        ras=msgspec.convert(ras, tuple[RasStatus, ...]),
    )


@cache
def _frame(function: str, path: str | None, line: int | None, library: str | None) -> Frame:
    return Frame(readable(function, library) if library else function, path, line, library)

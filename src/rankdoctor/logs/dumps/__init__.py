"""Reads the dump files of torch's flight recorder into a `JobSample`, without torch.

`find_dumps` picks the dumps out of any files, and `read_dumps` reads those of one job. A dump that is cut short is
not used at all: it has lost its newest entries, and would make its rank look as if it had fallen behind. Dumps carry
no job id, so one that an earlier job left under the same name is taken for this job's.
"""

import gc
import os
from collections.abc import Iterable

from msgspec import Struct

from rankdoctor.logs.dump_start import is_dump
from rankdoctor.logs.dumps import names
from rankdoctor.logs.dumps.entries import Summarizer, Summary
from rankdoctor.logs.dumps.formats import MOST_BYTES, DamagedDump, decode
from rankdoctor.logs.dumps.names import UnclearNames
from rankdoctor.model.live import HostSample, JobSample, Process, Rank, Refusal

__all__ = ["DumpSet", "UnclearNames", "find_dumps", "read_dumps"]


class DumpSet(Struct, frozen=True):
    sample: JobSample
    """One process for each rank, with the pid 0 and no threads. A host that the names do not tell is called ""."""
    paths: dict[int, str]
    """The dumps that were read, by rank."""
    unread: dict[int, str]
    """Why each other rank has no usable dump. Its process has no collectives, and this reason as a refusal."""


def find_dumps(paths: Iterable[str]) -> list[str]:
    """Return the files that start like a dump, and the empty or damaged ones that are named like those."""
    files = [path for path in paths if os.path.isfile(path)]
    patterns = {names.pattern(path) for path in files if is_dump(path)}
    return [path for path in files if names.pattern(path) in patterns]


def read_dumps(paths: Iterable[str]) -> DumpSet:
    """Read the dumps of one job. Raises UnclearNames if their names do not give each a rank of its own."""
    summarizer = Summarizer()
    results = {path: _read(path, summarizer) for path in paths}
    summaries = [result for result in results.values() if isinstance(result, Summary)]
    listed = {len(group.members or ()) for each in summaries for group in each.groups if group.name == "0"} - {0}
    if len(listed) > 1:
        raise UnclearNames(f"the dumps are of jobs with {min(listed)} and {max(listed)} ranks; name one job's dumps")
    size = min(listed, default=None)
    owners = names.ranks_and_hosts(results, size)
    least_size = max((summary.least_size for summary in summaries), default=0)
    # Where the size is not stated, a number far beyond the count of dumps is a pid or a job id.
    limit = size or max(least_size, 8 * len(results), 256)
    chosen: dict[int, str] = {}
    for path in sorted(results, key=lambda path: (isinstance(results[path], str), path.endswith(".json"), path)):
        rank = owners[path][0]
        if rank >= limit or not _fits(rank, results[path]):
            raise UnclearNames(f"{path} cannot be the dump of rank {rank}; rename it to end in `rank_N`")
        other = chosen.setdefault(rank, path)
        if names.stem(other) != names.stem(path):
            raise UnclearNames(f"{other} and {path} are both named for rank {rank}; name one job's dumps")
    if size is None:
        size = max(least_size, max(chosen, default=-1) + 1)

    hosts: dict[str, list[Process]] = {}
    unread = {}
    for rank in range(size):
        result: Summary | str = "no dump was found"
        host = ""
        if rank in chosen:
            result, host = results[chosen[rank]], owners[chosen[rank]][1]
        if isinstance(result, str):
            unread[rank] = result
            process = Process(0, 0, "rank", "", rank=Rank(rank, size), refusals=(Refusal("recorder", result),))
        else:
            process = Process(0, 0, "rank", "", rank=Rank(rank, size), collectives=result.logs)
        hosts.setdefault(host, []).append(process)
    samples = tuple(HostSample(name, tuple(processes)) for name, processes in hosts.items())
    read = {rank: path for rank, path in sorted(chosen.items()) if rank not in unread}
    return DumpSet(JobSample(samples, stacks=tuple(summarizer.stacks)), read, unread)


def _fits(rank: int, result: Summary | str) -> bool:
    """Return whether the rank is a member of every group in which the dump recorded something."""
    if isinstance(result, str):
        return True
    used = {entry.group for log in result.logs for entry in log.entries}
    return all(rank in group.members for group in result.groups if group.members and group.name in used)


def _read(path: str, summarizer: Summarizer) -> Summary | str:
    """Return a dump's summary, or why it has none."""
    # The collector would walk a dump's many lists and dictionaries over and over while they are built.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MOST_BYTES:
                return f"{path} is larger than {MOST_BYTES >> 20} MB"
            return summarizer.summarize(decode(file.read(size)))
    except OSError as error:
        return f"{path} could not be read: {error.strerror}"
    except DamagedDump as error:
        return f"{path} {error}"
    finally:
        if collecting:
            gc.enable()

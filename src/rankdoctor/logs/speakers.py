"""Splits the prefixes off a line, and works out which process printed it and when."""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from rankdoctor.logs.job_names import without_compression


class Speaker(NamedTuple):
    """What is known about the process that printed a line."""

    rank: int | None = None
    task: int | None = None
    """This numbers the process that srun or mpirun started. It is a rank, unless it starts ranks of its own."""
    local: int | None = None
    host: str | None = None
    pid: int | None = None

    def filled_from(self, other: "Speaker") -> "Speaker":
        """Return a copy whose unknown fields are taken from `other`."""
        if other in (NOBODY, self):
            return self
        if self == NOBODY:
            return other
        return Speaker(*(theirs if mine is None else mine for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]


NOBODY = Speaker()


class Line(NamedTuple):
    text: str
    message: str
    """This is the text without its prefixes. Indentation is kept."""
    label: Speaker
    """This is what the prefixes say. It is the same on every line that the process prints."""
    tag: str
    """This is the text of the last prefix that identifies the process."""


_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d[T _]{_CLOCK}(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CTIME = rf"(?:[A-Z][a-z]{{2}} )?[A-Z][a-z]{{2}} +\d+ {_CLOCK}(?: \d{{4}})?"
_ADDRESS = r"\d+\.\d+\.\d+\.\d+"
_HOST = r"[A-Za-z\d][\w.-]*"
# Outside brackets, only a name with a digit counts as a host name, and known programs and devices are excluded.
_BARE_HOST = (
    r"(?!python|pip|mlx|hfi|eth\d|ib\d|cuda|lib|rank|slurm|mpi|nvme|epoch|step|iter|task|layer|conv|worker\d+:|gpu\d:)"
    rf"(?:{_ADDRESS}|[a-z][a-z-]*\d[a-z\d-]*(?:\.[a-z\d-]+\.[a-z\d.-]+)?)"
)
_AFTER_A_PROGRAM = (
    r"error while loading|symbol lookup error|relocation error|/\S+: (?:version `|no version)|\S+:\d+: .*Assertion"
    r"|command not found|not found|line \d+:|error: (?:the following arg|unrecognized arg|argument )"
)
_PREFIX = re.compile(
    "|".join([
        # With `--role rank --tee`, torchrun puts the local rank before torch's own prefix.
        r"\[rank\d{1,7}\]:(?=\[rank\d)",
        r" *\[(?i:rank)[ _:=]?(?P<rank>\d{1,7})(?:/\d+)?\](?::(?: |$)?| )",
        r" *\[(?:default|trainer|worker)(?P<local>\d{1,7})\]:",
        r" *\[(?:[\w.@-]+,)?(?P<task>\d{1,7})\] ?<std(?:out|err|diag)>: ?",
        r" *(?P<task_>\d{1,5}):(?: |$)",
        r"\[(?P<task__>\d{1,5})\] (?!\d+ +(?:[a-z]|$))",
        r" *\((?:\w+ (?:rank=|TP)|Worker_TP)(?P<rank_>\d{1,7})(?:_EP\d+)? pid=(?P<pid_>\d{1,9})\) ?",
        rf" *\([\w.:]+ pid=(?P<pid>\d{{1,9}})(?:, ip=(?P<host>{_ADDRESS}))?\) ?",
        rf"\[pod/(?P<host_>{_HOST})/[\w.-]+\] ",
        rf"(?:{_CTIME}|{_DATE}) (?P<host__>{_HOST}) (?:kernel|[\w.-]+\[\d+\]): ",
        rf"(?P<host___>{_BARE_HOST})(?::(?: |$)(?!{_AFTER_A_PROGRAM})| +\| )",
        rf" *(?:\[(?:{_DATE}|{_CTIME}|{_CLOCK}| *\d+\.\d+)\]|{_DATE}|{_CTIME}|{_CLOCK})(?::| \|| -)?[ \t]?",
        rf"(?:ERROR|CRITICAL) \d\d-\d\d {_CLOCK} \[?[\w./]+:\d+\] ?",
        r" *(?:ERROR|WARNING|INFO) +\| ",
        r'\{.{0,300}?"(?:log|message|msg|textPayload)": ?"',
        rf"[^\t]{{1,80}}\t[^\t]{{1,80}}\t(?={_DATE})",
        r" *> ?|\ufeff|##\[error\]|#\d+ \d+\.\d+ |(?:kernel|std(?:err|out))(?::| \|) |E {3}(?= *\S)| *[|│] ?|`{1,3}",
    ])
)  # fmt: skip
LOGGED_WARNING = re.compile(rf"WARNING \d\d-\d\d {_CLOCK} |W\d{{4}} {_CLOCK} \d+ \S*torch/_\w+/\S+\.py:\d+\] ")
"""vLLM and torch's compiler put the log level on each line of a traceback.

In other formats, the level may belong to the program that relays the output.
"""
_SPEAKER_IN_MESSAGE = re.compile(
    rf"(?P<host>{_HOST}):(?P<pid>\d{{1,9}}):\d+ \[\d+\] (?:\S+ )?NCCL "
    rf"|\[(?P<host_>(?![A-Z]\d* )(?![\w-]+\.(?:py|cc?|cpp|h|cu|go):)[A-Za-z][\w.-]*) *:(?P<pid_>\d{{3,9}})(?::\d+)*\] "
    rf"|\[(?P<host__>{_HOST})\]\[\[\d+,\d+\],(?P<task>\d{{1,7}})\]"
    rf"|\[proxy:[\d:]+@(?P<host___>{_HOST})\]"
    rf"|slurmstepd-(?P<host____>{_HOST}): "
    r"|Abort\(\d+\) on node (?P<task_>\d{1,7}) "
    r"|\[[EWI]\d* [^]]*\] \[(?:PG (?:ID )?0 [^]]*?)?Rank (?P<rank>\d{1,7})\]"
)
_RANK_IN_HEADING = re.compile(
    r"\[(?:[\d:., -]+ )?(?:DP\d+ )?(?:PP0 )?TP(?P<rank>\d{1,7})(?: EP\d+)?\]"
    r"|(?:[\[(|]| - )\s?(?i:(?:global[_ ])?rank)[ _:=]{0,2}(?P<rank_>\d{1,7})(?:/\d+)?\s?(?:[\])|]|- )"
    r"|^\W{0,3}(?i:rank|proc(?:ess)?|task|PE) ?#?(?P<task>\d{1,7})(?:\]|: | - | \[[A-Z][a-z]{2} )"
    r"|^\[(?P<task_>\d{1,7})\]PETSC "
    r"|\b(?i:error|fatal|abort(?:ed|ing)?|exception) (?:on|in|at) "
    r"(?i:(?:mpi )?(?:rank|task|PE)|proc) #?(?P<task__>\d{1,7})\b"
)
"""Loggers put the rank before the text of a message. SGLang gives it as the tensor-parallel rank."""
_TEXT_OF_EXCEPTION = re.compile(r"\w(?:Error|Exception): ")
_PATHS = re.compile(
    r"(?:^|/)attempt_\d+/(?P<local>\d{1,7})/[^/]+$|(?:^|/)workerlog\.(?P<local_>\d{1,7})$"
    r"|(?:^|/)rank\.(?P<task>\d{1,7})/std(?:out|err)[^/]*$|@\d+\.(?P<task_>\d{1,7})\.(?:out|err)$"
    r"|(?:^|[/_.-])(?<!local.)(?<!node.)rank[_.-]?(?P<rank>\d{1,7})(?:\.[a-z.]+)?$"
)
_TIME = re.compile(
    rf"(?:\d{{4}}[-/](\d\d)[-/](\d\d)[T _]|\b[EWIF](\d\d)(\d\d) |\b({'|'.join(_MONTHS)}) +(\d+) )({_CLOCK})"
)


def split(text: str) -> Line:
    """Split a line into its prefixes and its message."""
    at, label, tag = 0, NOBODY, ""
    while found := _PREFIX.match(text, at):
        at = found.end()
        if found.lastgroup:
            # The outermost prefix of a kind wins: a number further in more likely belongs to a frame or a list.
            label, tag = label.filled_from(_speaker_from(found)), found[0].strip()
    return Line(text, text[at:], label, tag)


@lru_cache(1024)
def has_prefix(text: str) -> bool:
    """Return whether `split` would take anything off the text."""
    return _PREFIX.match(text) is not None


@lru_cache(1)
def speaker_of(line: Line) -> Speaker:
    """Return the line's label, completed by what the message says about its writer."""
    found = _SPEAKER_IN_MESSAGE.match(line.message.lstrip())
    speaker = line.label.filled_from(_speaker_from(found)) if found else line.label
    if speaker.rank is None and speaker.task is None:
        heading = _TEXT_OF_EXCEPTION.split(line.message[:160], 1)[0].lstrip()
        if "[PG " not in heading and (found := _RANK_IN_HEADING.search(heading)):
            return speaker.filled_from(_speaker_from(found))
    return speaker


@lru_cache(1)
def speaker_of_file(path: str) -> Speaker:
    """Return the process that wrote a file, if the path is in a launcher's per-rank log tree."""
    found = _PATHS.search(without_compression("/".join(path.split("/")[-3:])))
    return _speaker_from(found) if found else NOBODY


@lru_cache(256)
def time_of(text: str) -> tuple[int, int, str] | None:
    """Return the month, day and time of day in a line, or None. Many formats have no year."""
    if not (found := _TIME.search(text, 0, 160)):
        return None
    month, day, clock = filter(None, found.groups())
    return int(month) if month.isdigit() else _MONTHS.index(month) + 1, int(day), clock.replace(",", ".")


def seconds_of(time: tuple[int, int, str]) -> float | None:
    """Return a time as seconds since some fixed day, or None if there is no such date."""
    month, day, clock = time
    try:
        return (datetime(2000, month, day, *map(int, clock[:8].split(":"))) - datetime.min).total_seconds()  # type: ignore[arg-type]
    except ValueError:
        return None


def _speaker_from(found: re.Match[str]) -> Speaker:
    return _speaker_from_groups(found.re.pattern, found.groups())


@lru_cache(4096)
def _speaker_from_groups(pattern: str, groups: tuple[str | None, ...]) -> Speaker:
    """Return the speaker that a pattern's groups name. The pattern is given as text, which is faster to hash."""
    named = zip(re.compile(pattern).groupindex, groups, strict=True)
    fields = {name.rstrip("_"): value for name, value in named if value}
    host = fields.pop("host", None)
    return Speaker(host=host, **{name: int(value) for name, value in fields.items()})

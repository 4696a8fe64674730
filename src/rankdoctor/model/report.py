"""The report. Its JSON is a contract: fields and values may be added, and none is removed or changes meaning."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from rankdoctor import __version__
from rankdoctor.model.rank_map import RankMap

Severity = Literal["error", "warning", "note"]
Confidence = Literal["confirmed", "likely", "possible"]
JobOutcome = Literal["pending", "running", "succeeded", "failed", "cancelled", "unknown"]
Retry = Literal["no", "yes", "without-hosts"]
Verdict = Literal["pass", "fail", "incomplete"]
Category = Literal[
    "library-missing", "library-mismatch", "cuda", "mpi", "rank-env", "ssh", "rendezvous", "network", "plugin",
    "resources", "gpu-assignment", "hardware", "job-file", "application", "unknown", "scheduler", "placement",
]  # fmt: skip
Kind = Literal["library", "driver", "package", "program", "variable", "host", "version"]

EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 3}


class Location(Struct, frozen=True):
    """Where a fault lies in a file."""

    path: str
    line: int
    column: int


class Evidence(Struct, frozen=True):
    """Something that was seen. With a path, the text goes on from the file's name."""

    text: str
    host: str | None = None
    path: str | None = None
    line: int | None = None


class Candidate(Struct, frozen=True):
    """One of several causes that the evidence does not separate."""

    category: Category
    title: str
    check: str


class Edit(Struct, frozen=True):
    """A change to a file."""

    path: str
    host: str | None
    line: int
    column: int
    old: str
    new: str
    safe: bool


class Fix(Struct, frozen=True):
    """A way out. `command` is the whole corrected launch, runnable from the same shell and directory."""

    title: str
    proof: Literal["proven", "untested"] = "untested"
    edits: tuple[Edit, ...] = ()
    command: tuple[str, ...] | None = None


class Finding(Struct, frozen=True, kw_only=True):
    """One cause. `hosts` and `ranks` say where the fault is, not whom it harms."""

    rule: str = ""
    category: Category
    severity: Severity
    confidence: Confidence
    subject: str | None
    title: str
    launch: int | None = None
    hosts: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    location: Location | None = None
    evidence: tuple[Evidence, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    retry: Retry | None = "no"
    fixes: tuple[Fix, ...] = ()


class Passed(Struct, frozen=True):
    """Something that was examined and is in order."""

    what: str
    hosts: tuple[str, ...] = ()


class Unchecked(Struct, frozen=True):
    """Something that was not examined. If it is `required`, the check is incomplete."""

    what: str
    why: str
    hosts: tuple[str, ...] = ()
    required: bool = False
    prominent: bool = False
    """It limits what a `pass` means, so that even the short text report shows it."""


class Change(Struct, frozen=True):
    """A difference from a snapshot. `before` is null for what is new, and `after` for what is gone."""

    kind: Kind
    what: str
    before: str | None
    after: str | None
    hosts: tuple[str, ...] = ()


class Fact(Struct, frozen=True):
    """Something that ranks run on. It is `odd` where most hosts have it otherwise."""

    kind: Kind
    what: str
    value: str | None
    odd: bool = False


class LoadedFile(Struct, frozen=True):
    """A library by the name that was asked for. `path` is null if none is found."""

    name: str
    path: str | None
    via: str | None = None
    needed_by: str | None = None


class Setup(Struct, frozen=True):
    """What the hosts that are alike run one of the job's programs on."""

    program: str
    hosts: tuple[str, ...]
    facts: tuple[Fact, ...] = ()
    libraries: tuple[LoadedFile, ...] = ()


class Private(Struct, frozen=True):
    """A value from a job's command or script that reports leave out, although no name marks it as a credential."""

    value: str
    after: str = ""
    """If there is such a word, the value is left out only where it follows that word, and only of shared reports."""


class Attempt(Struct, frozen=True):
    """One run of a job that may have been requeued. `path` and `line` are where its output starts, if that is known."""

    outcome: JobOutcome
    title: str
    path: str | None = None
    line: int | None = None


class StackFrame(Struct, frozen=True):
    """A call in a stack. For native code without debug information, `path` is its library and `line` is null."""

    function: str
    path: str | None = None
    line: int | None = None


class RankGroup(Struct, frozen=True, kw_only=True):
    """Ranks that are at the same place. `frames` has the innermost first, and is empty if no stack could be read."""

    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    state: Literal["working", "waiting", "blocked", "stopped", "exited", "unknown"]
    """A `waiting` rank waits for other ranks. A `blocked` one waits for something else, such as a file."""
    frames: tuple[StackFrame, ...] = ()
    location: StackFrame | None = None
    """The innermost frame in the user's own code."""
    code: str | None = None
    """The text of that line."""
    activity: str = ""
    """A few words, such as `all_reduce #17` or `sleeping`."""
    at_fault: bool = False
    launch: str | None = None
    """Tells apart the launches of a job that runs several at once, each with a rank 0."""
    rule: str | None = None
    """The rule of the finding for which the groups are evidence."""


class Report(Struct, frozen=True, kw_only=True):
    """The answer of a command. `command` combines the proven fixes, and is null unless it checks clean."""

    schema: Literal[1] = 1
    version: str = __version__
    verdict: Verdict
    findings: list[Finding] = field(default_factory=list)
    command: tuple[str, ...] | None = None
    passed: list[Passed] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    exclude: str | None = None
    """The hosts without which a retry may work, folded as Slurm's `--exclude` takes them."""
    hosts: tuple[str, ...] = ()
    """The hosts that answered."""
    ranks: int = 0
    """How many ranks answered."""
    files: tuple[str, ...] = ()
    """The job files or logs that were read."""
    made_by: str = "check"
    """The command whose answer this is, such as `check`, `lint` or `explain`."""
    checked: tuple[str, ...] | None = None
    """The command that was checked, less its credentials."""
    against: str | None = None
    """When the snapshot that `changes` start from was taken."""
    changes: tuple[Change, ...] = ()
    """Most suspect first."""
    setups: tuple[Setup, ...] = ()
    """Gathered only for a snapshot, a comparison, Markdown and HTML."""
    anonymized: bool = False
    summary: str | None = None
    """What `inspect` found of the job, in a clause: `job 4711 is hung`."""
    outcome: JobOutcome | None = None
    """How the last attempt of a job stands."""
    attempts: tuple[Attempt, ...] = ()
    """Oldest first."""
    stacks: tuple[RankGroup, ...] = ()
    """Where the ranks of a running job, or of its dumps, are. Those at fault come first, and then the largest group."""
    helpdesk: str | None = None
    """Where the site asks its users to turn for help."""
    placement: tuple[RankMap, ...] = ()
    """Where the ranks of a check run."""
    private: tuple[Private, ...] | UnsetType = UNSET
    """The masking step takes these values out of the report and unsets this field, so it is never written."""


def verdict_of(findings: list[Finding], unchecked: list[Unchecked], strict: bool) -> Verdict:
    if any(each.severity == "error" or (strict and each.severity == "warning") for each in findings):
        return "fail"
    return "incomplete" if any(each.required for each in unchecked) else "pass"

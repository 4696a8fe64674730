"""What each scheduler other than Slurm has to say about its jobs."""

from typing import ClassVar, NamedTuple

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.request import JobRequest


class ModelledNode(NamedTuple):
    """One node of a modelled job."""

    host: str
    slots: int


class Scheduler:
    name: ClassVar[str]
    command: ClassVar[str]
    """The command that submits a job."""
    mark: ClassVar[str]
    """What its directives start with."""
    table: ClassVar[str]
    """The table of that command's options, in `data/launchers`."""
    job_variable: ClassVar[str]
    """A variable that is set only inside one of its jobs."""
    hostfile_variable: ClassVar[str]
    submit_directory_variable: ClassVar[str]
    reads_past_commands: ClassVar[bool] = False
    """True if a directive also counts below the script's first command."""

    def read_request(self, options: Options) -> JobRequest:
        """Return the request that these options make. Its tasks are the slots that an MPI launcher is given."""
        raise NotImplementedError

    def variables(self, request: JobRequest, nodes: list[ModelledNode] | None) -> dict[str, str]:
        """Return the job's own variables. Without `nodes`, a value that depends on them is UNKNOWN."""
        raise NotImplementedError

    def hostfile(self, nodes: list[ModelledNode]) -> str:
        """Return the text of the file that lists the job's hosts."""
        return "".join(f"{node.host}\n" * node.slots for node in nodes)

    def directory(self, options: Options, submitted_from: str, home: str) -> str:
        """Return the directory in which the script starts."""
        raise NotImplementedError

    def exports(self, options: Options) -> list[str] | None:
        """Return the `NAME` and `NAME=VALUE` entries that the job is given, or None if it gets every variable."""
        return None if options.has("-V") else self.named_exports(options)

    def named_exports(self, options: Options) -> list[str]:
        return [entry.strip() for each in options.all("-v") for entry in str(each.value).split(",") if entry.strip()]

    def default_files(self, env: dict[str, str]) -> list[str]:
        """Return the files that hold default options, weakest first."""
        return []

"""The launchers that come with a machine's scheduler: Cray PALS' `mpiexec`, and IBM's `jsrun`."""

from itertools import groupby
from typing import ClassVar

from rankdoctor.data.conventions import Role, conventions
from rankdoctor.launch.grammar import UsageError, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint, run_in_directory, start_stand_ins
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import standing_for
from rankdoctor.text.words import Argv, frozen, name_of

_MOST_STAND_INS = 4
_ONLY_IN_PALS = ("--depth", "--cpu-bind", "--mem-bind", "--no-transfer", "--line-buffer", "--no-vni", "--pmi")
PALS_PATH = "/opt/cray/pals/default/bin/mpiexec"


class StepLauncher(Launcher):
    """A launcher that is told how many ranks to start, and how many on each of the job's nodes."""

    table: ClassVar[str]
    job_variable: ClassVar[str]
    all_conventions: ClassVar[tuple[str, ...]]
    """Every entry of `conventions.toml` whose variables it sets."""
    chooses_hosts = True
    needs_file = True

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        parts = [list(part) for is_colon, part in groupby(words[1:], ":".__eq__) if not is_colon] or [[]]
        self.parts = [grammar(self.table).read(part) for part in parts]
        self.options = self.parts[0]
        self.launcher_env = point.inspect(words[0])
        self.inner = [part.rest for part in self.parts] if all(part.rest for part in self.parts) else []
        settings = (str(each.values[0]).partition("=")[0] for part in self.parts for each in part.all("--env"))
        self.sets = list(settings)
        self.note_unknown_options([name for part in self.parts for name in part.unknown])
        self.modelled = self.modelled or point.unallocated or self._why_not_run()
        self.is_remote = not self.modelled
        self.workdir = self.launcher_env.cwd if self.launcher_env and not self.options.has("--wdir") else None

    def _why_not_run(self) -> str | None:
        if not self.launcher_env or self.job_variable not in self.launcher_env.env:
            return "it works only inside a job"
        if any(UNKNOWN in word for part in self.parts for word in part.kept("--env")):
            return "one of its options comes from a substitution that was not run"
        return None

    @property
    def total(self) -> str | None:
        """Return the text of the number of ranks, if an option gives it."""
        raise NotImplementedError

    @property
    def per_node(self) -> str | None:
        """Return the text of the most ranks on one node, if an option gives it."""
        raise NotImplementedError

    def rebuild(self, inner: list[Argv]) -> Argv:
        parts = ([":", *part.own, *words] for part, words in zip(self.parts, inner, strict=True))
        return [self.words[0], *[word for part in parts for word in part][1:]]

    def count(self, branch: int) -> int | None:
        return len(self._stand_ins(branch)) if self.modelled else None

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self.modelled:
            return start_stand_ins(self._stand_ins(branch), run_in_directory(self.options.value("--wdir"), inner))
        parts = ([":", *part.kept(), *(inner if at == branch else ["/bin/true"])] for at, part in enumerate(self.parts))
        return [*frozen(self.words[:1]), *self._probe_options(), *[word for part in parts for word in part][1:]]

    def _probe_options(self) -> Argv:
        return []

    def _stand_ins(self, branch: int) -> list[dict[str, str]]:
        size = min(
            parse_count(self.per_node) or parse_count(self.total) or 1, parse_count(self.total) or _MOST_STAND_INS
        )
        size = min(size, _MOST_STAND_INS)
        entries = (each.values for part in (self.options, self.parts[branch]) for each in part.all("--env"))
        given = {name: value for each in entries for name, _, value in ["=".join(each).partition("=")] if value}
        given = {name: value for name, value in given.items() if name.isidentifier()}
        ranks = []
        for rank in range(size):
            numbers: dict[Role, int] = {
                "rank": rank,
                "local_rank": rank,
                "size": size,
                "local_size": size,
                "node_rank": 0,
            }
            names = (
                (conventions()[each].names(role), n) for each in self.all_conventions for role, n in numbers.items()
            )
            ranks.append(given | {name: str(number) for each, number in names for name in each})
        return ranks


class Pals(StepLauncher):
    table = "pals"
    job_variable = "PBS_JOBID"
    convention = "pals"
    all_conventions = ("pals", "pmi", "pmix")

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        """Claim an `mpiexec` that is in PALS' directory, or that belongs to no known MPI and has only PALS' options."""
        if name_of(words[0]) not in ("mpiexec", "mpirun") or executable is None or executable.mpi_launcher:
            return False
        return _is_installed_pals(executable) or (executable.kind == "native" and bool(_pals_options(words)))

    def _why_not_run(self) -> str | None:
        if self.launcher_env and not _is_installed_pals(self.launcher_env.executable):
            return "only its options suggest that it is Cray PALS"
        return super()._why_not_run()

    def _probe_options(self) -> Argv:
        return ["--no-transfer"]  # It would otherwise copy the probe's `sh` to every node.

    @property
    def total(self) -> str | None:
        return self.options.value("--np") if len(self.parts) == 1 else None

    @property
    def per_node(self) -> str | None:
        return self.options.value("--ppn")


class Jsrun(StepLauncher):
    names = ("jsrun",)
    table = "jsrun"
    job_variable = "LSB_JOBID"
    convention = "jsm"
    all_conventions = ("jsm", "ompi", "pmix")

    @property
    def total(self) -> str | None:
        return self.options.value("--np") or self._in_ranks(self.options.value("--nrs"))

    @property
    def per_node(self) -> str | None:
        return None if self.options.has("--np") else self._in_ranks(self.options.value("--rs_per_host"))

    def _in_ranks(self, resource_sets: str | None) -> str | None:
        """Return the ranks in this many resource sets."""
        count, each = parse_count(resource_sets), parse_count(self.options.value("--tasks_per_rs") or "1")
        if not (resource_sets and count and each):
            return None
        return resource_sets if each == 1 else standing_for(str(count * each), resource_sets)


def has_options_of_pals(words: Argv) -> bool:
    """Tell from its options alone whether an `mpiexec` is that of PALS."""
    names = _pals_options(words)
    return bool(names & {*_ONLY_IN_PALS} and name_of(words[0]) in ("mpiexec", "mpirun"))


def _pals_options(words: Argv) -> set[str]:
    """Return the long names of the command's options, or none if PALS lacks one of them."""
    try:
        options = grammar("pals").read(words[1:])
    except UsageError:
        return set()
    # To Open MPI, `-d` is a switch.
    is_sound = not options.unknown and all(
        parse_count(each.value) or UNKNOWN in each.value for each in options.all("--depth")
    )
    return {each.option.name for each in options.given} if is_sound else set()


def _is_installed_pals(executable: Executable) -> bool:
    return "/pals/" in f"{executable.path} {executable.real_path}"

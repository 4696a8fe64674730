"""Asks Slurm whether a job could start, and queues nothing.

Neither source is enough alone. `--test-only` accepts a job that exceeds a time limit or a QOS's limit, and it rejects a
sound job in the same words as an impossible one while the nodes are down. So the request is also measured against the
partitions, nodes and limits, by the code that explains a pending job.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.slurm.client import cluster
from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered
from rankdoctor.launch.slurm.client.maintenance import Maintenance
from rankdoctor.launch.slurm.client.node_fit import find_suitable_nodes
from rankdoctor.launch.slurm.client.planned import parse_memory, plan_job
from rankdoctor.launch.slurm.client.prospects import find_placement_obstacles
from rankdoctor.launch.slurm.client.values import MEBIBYTE, format_amount
from rankdoctor.launch.slurm.request import read_request
from rankdoctor.launch.slurm.submission import Submission
from rankdoctor.model.admission import Admission, Change, NodeKind
from rankdoctor.model.slurm_job import Capacity, Gap, Node, Obstacle, SlurmJob
from rankdoctor.text.wording import brief
from rankdoctor.text.words import Argv

_MOST_CHANGES = 2
_MOST_TRIALS = 6
"""For a whole check, however many jobs its script submits."""
_ABOUT_NODES = re.compile(r"node configuration|nodes? (not|are) |busy|more processors|node count", re.I)
_PASSING = re.compile(r"temporarily|try again|submit\w*limit|not available now|partition not available", re.I)
_IN_SERVICE = ("idle", "mixed", "allocated", "completing", "planned")
_COUNTS = {
    "node": ("--nodes",),
    "cpu": ("--cpus-per-task", "--ntasks-per-node", "--ntasks"),
    "gres/gpu": ("--gpus-per-node", "--gres", "--gpus"),
    "mem": ("--mem", "--mem-per-cpu"),
}


class _Trial(NamedTuple):
    refusal: str = ""
    partition: str = ""
    start: int = 0
    """Slurm's estimate of when the job would start, in seconds since 1970."""


class Admissions:
    """Answers for any number of jobs, and reads the cluster's description once."""

    def __init__(self, slurm: Slurm, settings: Mapping[str, str], user: str) -> None:
        self._slurm, self._settings, self._user = slurm, settings, user
        self._trials: dict[tuple[str, ...], _Trial] = {}
        self._maintenance = Maintenance(slurm)

    @cached_property
    def _capacity(self) -> Capacity:
        return cluster.read_capacity(self._slurm, self._user, self._settings)

    def ask(self, submission: Submission, through: Callable[[Argv], Argv] | None = None) -> Admission:
        """Return what Slurm says about the submission. `through` is as for `Slurm`."""
        self._slurm.through = through
        try:
            trial = self._try(submission)
        except Unanswered as failure:
            gap = Gap("whether Slurm can grant the request", submission.trial_name, failure.cause, failure.detail)
            return Admission(gaps=(gap,))
        admission = Admission(trial=submission.trial_name, refusal=trial.refusal)
        if submission.is_heterogeneous:
            return replace(admission, obstacles=tuple(self._explain(trial, [], [])))
        job = self._plan(submission, trial)
        partitions = [each for name in job.partitions if (each := (self._capacity.partitions or {}).get(name))]
        nodes = self._capacity.nodes or {}
        suitable = {node.name: node for each in partitions for node in find_suitable_nodes(job, each, nodes)}
        obstacles = self._explain(trial, self._measure(submission, job, trial), list(suitable.values()))
        if not obstacles:
            obstacles = [*self._maintenance.find_delay(job.request.time_limit, trial.start)]
        changes = self._find_changes(submission, job, obstacles)
        is_exclusive = "--exclusive" in submission.options and not submission.options["--exclusive"]
        is_exclusive |= bool(partitions) and all(each.is_exclusive for each in partitions)
        return replace(
            admission,
            obstacles=tuple(obstacles),
            changes=tuple(islice(changes, _MOST_CHANGES)),
            nodes=_kinds(list(suitable.values())),
            is_exclusive=is_exclusive or self._settings.get("SelectType") == "select/linear",
            gaps=tuple(self._slurm.gaps),
        )

    def _try(self, submission: Submission) -> _Trial:
        """Run the trial, or raise Unanswered."""
        command = tuple(submission.trial())
        if command not in self._trials:
            if len(self._trials) >= _MOST_TRIALS:
                raise Unanswered(submission.trial_name, "failed", f"a check makes at most {_MOST_TRIALS} trials")
            status, said = self._slurm.attempt(submission.trial_name, command)
            lines = [re.sub(r"^((sbatch|srun|error|fatal|allocation failure): )+", "", e) for e in said.splitlines()]
            refusal = "; ".join(dict.fromkeys(e.strip() for e in lines if e.strip() and not e.startswith('Try "')))
            chosen = re.search(r" to start at (?:(\d{1,12}) )?.* in partition (\S+)", said)
            start, partition = chosen.groups("0") if chosen else ("0", "")
            self._trials[command] = _Trial(brief(refusal, 400) if status else "", partition, int(start))
        return self._trials[command]

    def _plan(self, submission: Submission, trial: _Trial) -> SlurmJob:
        job = plan_job(submission, self._capacity, self._settings, trial.partition)
        # Some limits count only on Slurm's word, which a refusal gives as a code such as QOSMinGRES.
        if code := re.search(r"\b(QOS|Assoc)[A-Z]\w+", trial.refusal):
            return replace(job, reason=code[0])
        if _ABOUT_NODES.search(trial.refusal) and "--nodes" in submission.options:
            return replace(job, reason="PartitionNodeLimit" if read_request(submission.options).nodes else "")
        return job

    def _measure(self, submission: Submission, job: SlurmJob, trial: _Trial) -> list[Obstacle]:
        """Return the obstacles that the cluster's description shows, as far as the trial bears them out."""

        def weigh(obstacle: Obstacle) -> Obstacle | None:
            if not trial.refusal and obstacle.topic == "nodes":
                return None
            if obstacle.title.endswith("on one node") and not read_request(submission.options).nodes:
                return None  # Slurm is free to spread the job over more nodes.
            details = [*_trace_to_options(submission, job, obstacle)]
            if obstacle.topic == "association":
                details += self._list_choices("invalid account")
            obstacle = replace(obstacle, evidence=(*obstacle.evidence, *details))
            if obstacle.effect == "never" and (doubt := self._doubt(submission, job, trial, obstacle)):
                return replace(obstacle, effect="unsure", evidence=(*obstacle.evidence, doubt))
            return obstacle

        return find_placement_obstacles(job, self._capacity, weigh)

    def _doubt(self, submission: Submission, job: SlurmJob, trial: _Trial, obstacle: Obstacle) -> str:
        """Return why a limit might not apply to the job, if there is a reason."""
        every_qos = self._capacity.qos
        if obstacle.topic == "nodes" or (trial.refusal and (job.reason or "--partition" in submission.options)):
            return ""
        if job.request.reservation:
            return "a reservation may exempt the job"
        if obstacle.topic == "partition" and every_qos is None:
            return "the job's QOS may exempt it, and could not be read"
        if not (self._settings.get("JobSubmitPlugins") or self._settings.get("CliFilterPlugins")):
            return ""
        exempts = any(flag.startswith("Partition") for each in (every_qos or {}).values() for flag in each.flags)
        if obstacle.topic == "partition" and trial.partition and not exempts:
            return ""
        return "the site's submission plugin may change the job's partition, QOS or account"

    def _explain(self, trial: _Trial, found: list[Obstacle], suitable: Sequence[Node]) -> list[Obstacle]:
        """Return the obstacles that explain the trial's refusal, or else the refusal itself."""
        if not trial.refusal:
            return found
        is_about_nodes = bool(_ABOUT_NODES.search(trial.refusal))
        if found and (is_about_nodes or re.search("limit|memory specification", trial.refusal, re.I)):
            return found
        obstacle = Obstacle(
            topic="other",
            effect="never",
            title=f"Slurm rejects it: {trial.refusal}",
            evidence=tuple(self._list_choices(trial.refusal)),
            change="correct the request; `--test-only` tries one without queueing it",
        )
        is_all_in_service = bool(suitable) and all(node.state.rstrip("~#%-+") in _IN_SERVICE for node in suitable)
        if _PASSING.search(trial.refusal) or (is_about_nodes and not is_all_in_service):
            change = "try again later; if Slurm still rejects it, ask for less"
            return [replace(obstacle, effect="unsure", change=change)]
        return [obstacle]

    def _list_choices(self, refusal: str) -> Iterator[str]:
        """Say which values are valid, for a refusal that is about a name."""
        own = [each for each in self._capacity.associations or () if each.user]
        nodes = (self._capacity.nodes or {}).values()
        choices = {
            "invalid partition|no partition": ("the partitions are", set(self._capacity.partitions or ())),
            "invalid account": ("you belong to", {f"account `{each.name}`" for each in own}),
            "invalid qos": ("you can use the QOS", {name for each in own for name in each.allowed_qos}),
            "invalid feature": ("the nodes' features are", {name for node in nodes for name in node.features}),
            "generic resource": ("the nodes have", {name[len("gres/") :] for node in nodes for name in node.gres}),
        }
        for pattern, (start, names) in choices.items():
            if names and re.search(pattern, refusal, re.I):
                yield f"{start} {', '.join(sorted(names)[:30])}"

    def _find_changes(self, submission: Submission, job: SlurmJob, obstacles: Sequence[Obstacle]) -> Iterator[Change]:
        """Yield changes to one option with which the job can start: a smaller request first, then another place."""
        if not any(each.effect == "never" for each in obstacles):
            return
        for kind in (_list_reductions(submission, obstacles[0]), self._list_moves(submission, job, obstacles[0])):
            fitting = (each for each in kind if self._fits(submission.changed(each.option, each.value)))
            for change in islice(fitting, 2):
                try:
                    trial = self._try(submission.changed(change.option, change.value))
                except Unanswered:
                    return
                if not trial.refusal:
                    yield change
                    break

    def _fits(self, submission: Submission) -> bool:
        job = plan_job(submission, self._capacity, self._settings, "")
        return not find_placement_obstacles(job, self._capacity, lambda obstacle: obstacle)

    def _list_moves(self, submission: Submission, job: SlurmJob, obstacle: Obstacle) -> Iterator[Change]:
        """Yield the other QOSs and partitions that are open to the job. For a misspelt name, yield the closest one."""
        from difflib import get_close_matches

        own = [each for each in self._capacity.associations or () if each.user]
        allowed = sorted({name for each in own if each.name == job.account for name in each.allowed_qos})
        partitions = [
            each.name
            for each in sorted((self._capacity.partitions or {}).values(), key=lambda each: not each.is_default)
            if each.state == "UP" and each.admits(job.account, job.qos)
        ]
        if obstacle.topic == "other":
            accounts = [each.name for each in own]
            for option, names in (("--partition", partitions), ("--qos", allowed), ("--account", accounts)):
                if (given := submission.options.get(option)) and given not in names:
                    close = get_close_matches(given, names, 1)
                    yield from (Change(option, name) for name in close or (names if len(names) == 1 else ()))
            return
        if obstacle.topic == "association":
            budgeted = {each.name for each in self._capacity.associations or () if each.amounts.get("GrpTRESMins")}
            others = sorted({each.name for each in own} - {job.account}, key=lambda name: (name in budgeted, name))
            yield from (Change("--account", name) for name in others)
        if obstacle.topic != "nodes":
            yield from (Change("--qos", name) for name in allowed if name != job.qos)
        yield from (Change("--partition", name) for name in partitions if name not in job.partitions)


def _trace_to_options(submission: Submission, job: SlurmJob, obstacle: Obstacle) -> Iterator[str]:
    """Say how the options lead to an account or an amount that they do not state."""
    if obstacle.topic == "association" and "--account" not in submission.options:
        yield f"no `--account` is given, so the job has your default account `{job.account}`"
    per_cpu = submission.options.get("--mem-per-cpu")
    if per_cpu and obstacle.excess and obstacle.excess[0] == "mem" and parse_memory(per_cpu):
        cpus = format_amount("cpu", obstacle.excess[1] // parse_memory(per_cpu))
        yield f"that is `--mem-per-cpu={per_cpu}` times {cpus}"


def _list_reductions(submission: Submission, obstacle: Obstacle) -> Iterator[Change]:
    """Yield the changes that scale one option down to the limit that the job exceeds."""
    if obstacle.excess is None:
        return
    resource, asked, allowed = obstacle.excess
    if resource == "time":
        yield Change("--time", format_amount("time", allowed))
    for option in _COUNTS.get(resource.partition(":")[0], ()):
        value = submission.options.get(option) or ""
        if resource == "mem" and value:
            megabytes = parse_memory(value) * allowed // asked // MEBIBYTE
            yield Change(option, f"{max(megabytes, 1)}M")
        elif (count := re.fullmatch(r"([\w.-]*:)*(\d{1,9})", value)) and (less := int(count[2]) * allowed // asked):
            yield Change(option, f"{value[: count.start(2)]}{less}")


def _kinds(nodes: Sequence[Node]) -> tuple[NodeKind, ...]:
    sizes = Counter((e.cpus, e.threads_per_core, e.sockets, e.gres.get("gres/gpu", 0), e.memory) for e in nodes)
    return tuple(
        NodeKind(count=count, cpus=cpus, threads_per_core=threads, sockets=sockets, gpus=gpus, memory=memory)
        for (cpus, threads, sockets, gpus, memory), count in sizes.most_common()
    )

"""Requests a process group's trial all-reduces, and reads each result from the ranks' reports."""

import re
from statistics import median
from typing import Literal, NamedTuple

from rankdoctor.analysis.trials.connections import ConnectionTrial, connection_trials
from rankdoctor.analysis.trials.process_groups import ProcessGroup, Stack
from rankdoctor.engine.context import Ask, JobContext
from rankdoctor.model.interfaces import Interfaces, is_local
from rankdoctor.model.streams import TrialEvent, TrialLog
from rankdoctor.model.trials import TryAllReduce
from rankdoctor.text.wording import brief, listed, plural

TrialOutcome = Literal["passed", "wrong", "failed", "absent", "stalled", "unknown"]

# These failures come from the trial and say nothing about the job: a port that was taken in the meantime, or a
# release that lacks a function.
_TRIAL_FAULT = re.compile(r"(?i:address already in use)|^(Attribute|Type|Import|ModuleNotFound)Error")


class AllReduceResult(NamedTuple):
    process_group: ProcessGroup
    stack: Stack
    outcome: TrialOutcome
    facts: tuple[str, ...]
    """These say what was seen. For `passed` they name the transport, and for `unknown` they give the reason."""
    ranks: tuple[int, ...] = ()
    """These ranks are at fault. It is empty if no rank can be singled out."""

    @property
    def hosts(self) -> tuple[str, ...]:
        host_of = self.process_group.host_of
        return tuple(dict.fromkeys(host_of[rank] for rank in self.ranks or sorted(host_of)))


def all_reduce_results(context: JobContext) -> list[AllReduceResult | Ask]:
    """Return the result of each trial all-reduce, or the questions that will run it."""
    return [
        each
        for trial in context.cached(connection_trials)
        for stack in trial.process_group.stacks
        for each in _try_all_reduce(trial, stack)
    ]


def _try_all_reduce(trial: ConnectionTrial, stack: Stack) -> list[AllReduceResult] | list[Ask]:
    process_group, first = trial.process_group, trial.process_group.hosts[0]
    if not trial.ready:
        return []
    if trial.failed("master") and stack.kind == "torch":
        return [AllReduceResult(process_group, stack, "unknown", ("the ranks cannot reach their master",))]
    store = None
    if stack.kind == "torch":
        if (endpoint := process_group.endpoint(first)) is None:
            return [AllReduceResult(process_group, stack, "unknown", ("no port was found for it",))]
        store = (0, _store_address(trial), endpoint.port)
    names, settings = process_group.convention, tuple(process_group.settings.items())
    # If connections are known to fail, a hang is expected, so the trial need not wait for the whole timeout.
    wait = _hang_threshold(process_group, stack) + 1 if trial.failed("peer") else None
    question = TryAllReduce(
        stack.kind, names.rank[0], names.local_rank, process_group.size, stack.backend, store, settings, wait
    )
    if (log := first.view.answer(question)) is None:
        return [Ask(host.group, host.view, question) for host in process_group.hosts]
    reports = _Reports(process_group, stack, log)
    result = reports.read()
    # The store is on a port that the trial chose, so a failure to reach it says nothing about the job.
    no_rendezvous = (
        stack.backend != "mpi" and result.outcome == "stalled" and len(reports.at["met"]) < process_group.size
    )
    if store and no_rendezvous and not any(connection.target == first.view.host for connection in trial.failed("peer")):
        why = f"the ranks did not reach the trial's store at {store[1]}:{store[2]}"
        return [result._replace(outcome="unknown", facts=(why,))]
    return [result]


def _hang_threshold(process_group: ProcessGroup, stack: Stack) -> float:
    """Return the shortest wait, in seconds, that counts as a hang.

    NCCL gets longer, because it first explores every GPU and link.
    """
    return 5 + process_group.size / 50 + (25 if stack.backend == "nccl" else 0)


def _store_address(trial: ConnectionTrial) -> str:
    """Return an address of rank 0's host, preferably one that the other hosts have just reached."""
    process_group, first = trial.process_group, trial.process_group.hosts[0]
    if len(process_group.hosts) == 1:
        return "127.0.0.1"
    inbound = sorted(
        (connection for connection in trial.tried if connection.target == first.view.host),
        key=lambda connection: (connection.role != "peer", bool(connection.error)),
    )
    return inbound[0].address if inbound else first.view.host


class _Reports:
    """The events that the ranks reported during one trial all-reduce."""

    def __init__(self, process_group: ProcessGroup, stack: Stack, log: TrialLog) -> None:
        self.process_group, self.stack, self.log = process_group, stack, log
        self.at: dict[str, dict[int, TrialEvent]] = {k: {} for k in ("began", "arrived", "met", "joined", "reduced")}
        self.latest = {each.rank: each for each in log.events}
        for each in log.events:
            if each.kind in self.at and each.rank is not None:
                self.at[each.kind][each.rank] = each

    def read(self) -> AllReduceResult:
        if errors := self._events("error"):
            return self._result("unknown", errors[0].text)
        if wrong := self._check_sums():
            return wrong
        if len(self.at["reduced"]) == self.process_group.size:
            return self._result("passed", *self._transport())
        if hindered := self._events("hindered"):
            return self._result("unknown", f"on rank {hindered[0].rank}, {hindered[0].text}")
        if failures := self._events("failed"):
            return self._read_failure(failures)
        if any(each.last for each in self._events("waiting")):
            # A rank exited when its time ran out, and the launcher then ends the others with its own status.
            return self._read_hang()
        said = self._events("said")
        # The same launch has just worked without MPI. An abort can end the ranks before their output is forwarded.
        aborted = self.stack.kind != "torch" and not re.search("TIME LIMIT|PREEMPT", self.log.said)
        if self.log.status and self.at["arrived"] and aborted:
            ended = f"the launcher ended the trial with status {self.log.status}"
            return self._result("failed", ended, *self._quote_output(said[0].rank if said else None))
        if self.log.status:
            return self._result("unknown", f"its launch ended with status {self.log.status}: {brief(self.log.said)}")
        return self._read_hang()

    def _check_sums(self) -> AllReduceResult | None:
        """Return a `wrong` result if a rank saw the wrong world size or got a wrong sum."""
        size, results = self.process_group.size, self.at["reduced"]
        if wrong_ranks := [rank for rank, each in results.items() if each.values["size"] != size]:
            seen = (
                f"rank {wrong_ranks[0]} found a world size of "
                f"{results[wrong_ranks[0]].values['size']} instead of {size}"
            )
            return self._result("wrong", seen, ranks={*wrong_ranks})
        total = sum(rank % 1000 + 1 for rank in range(size))
        if wrong_ranks := [rank for rank, each in results.items() if each.values["sums"] != [total, total]]:
            low, high = results[wrong_ranks[0]].values["sums"]
            got = f"{low}" if high == low else f"{low} to {high}"
            seen = f"every sum should be {total}, but rank {wrong_ranks[0]} got {got}"
            return self._result("wrong", seen, ranks={*wrong_ranks})
        return None

    def _read_failure(self, failures: list[TrialEvent]) -> AllReduceResult:
        # The peers of a rank that has died fail too, with errors about their connection to it.
        cause = min(failures, key=lambda each: (each.rank in self.at["arrived"], "by peer" in each.text))
        loading = cause.rank not in self.at["arrived"]
        if _TRIAL_FAULT.search(cause.text) or (loading and (self.stack.kind == "mpi" or "OSError" in cause.text)):
            return self._result("unknown", f"it could not be run on rank {cause.rank}: {brief(cause.text, 200)}")
        shape = re.sub(r"\d+", "", cause.text)
        ranks = {each.rank for each in failures if each.rank is not None and re.sub(r"\d+", "", each.text) == shape}
        if loading:
            when = "before it arrived"
        elif cause.rank in self.at["joined"]:
            when = "during the all-reduce"
        else:
            when = "as the ranks joined"
        # A launcher ends the other ranks at the first failure, so their silence does not clear them.
        others = [self.latest.get(rank) for rank in self.process_group.host_of.keys() - ranks]
        cleared = all(each and each.kind in ("waiting", "reduced", "failed") for each in others)
        seen = f"rank {cause.rank}, on {cause.host}, failed {when}: {brief(cause.text, 400)}"
        return self._result(
            "failed", seen, *self._quote_output(cause.rank), ranks=ranks if loading or cleared else None
        )

    def _read_hang(self) -> AllReduceResult:
        process_group, arrived = self.process_group, self.at["arrived"]
        waits = [self.latest[r].seconds - each.seconds for r, each in arrived.items() if r not in self.at["reduced"]]
        if not arrived:
            return self._result("unknown", f"no rank had loaded {self.stack.name} in time; --timeout allows more")
        waited = median(waits or [0])
        # A slow start is not a hang. How long the others took to load shows how slow these hosts are.
        threshold = _hang_threshold(process_group, self.stack) + 2 * max(each.seconds for each in arrived.values())
        absent = process_group.host_of.keys() - arrived.keys()
        if absent:
            unstarted = absent - self.at["began"].keys()
            facts = [f"{_describe_ranks(absent)} had not arrived when the others had waited {waited:.0f} s"]
            if unstarted:
                facts.append(f"the launcher had not started {_describe_ranks(unstarted)}")
            if absent != unstarted:
                facts.append(f"{_describe_ranks(absent - unstarted)} had not finished loading {self.stack.name}")
        else:
            joined, reduced = len(self.at["joined"]), len(self.at["reduced"])
            facts = [
                f"all {process_group.size} ranks arrived; {waited:.0f} s later "
                f"{joined} had joined and {reduced} had a sum"
            ]
        if waited < threshold:
            return self._result(
                "unknown", f"{facts[0]}, too short a wait to call a hang; --timeout allows more", ranks=absent
            )
        speaker = next((each.rank for each in self._events("said") if not absent or each.rank in absent), None)
        return self._result("absent" if absent else "stalled", *facts, *self._quote_output(speaker), ranks=absent)

    def _transport(self) -> list[str]:
        """Return a phrase that names the transport that carried the data, or nothing for a single rank."""
        process_group, several = self.process_group, len(self.process_group.hosts) > 1
        if process_group.size == 1:
            return []
        if several and (networks := self._events("network")):
            return [f"over NCCL's network {listed(each.text for each in networks)}"]
        names = {
            address.text: interface.name
            for host in process_group.hosts
            if (devices := host.view.answer(Interfaces()))
            for interface in devices.interfaces
            for address in interface.addresses
        }
        carriers = {carrier for each in self.at["reduced"].values() for carrier in each.values["carriers"]}
        tcp = [address for address in carriers - {"verbs"} if not (several and is_local(address))]
        if not several:
            return ["over TCP within the host" if tcp else "within the host, with no data on TCP"]
        if tcp:
            on = sorted({names[address] for address in tcp if address in names})
            return [f"over TCP on {listed(on)}" if on else "over TCP"]
        if "verbs" in carriers:
            return ["with no data on TCP and an RDMA device open"]
        return ["with no data on TCP"]

    def _events(self, kind: str) -> list[TrialEvent]:
        return [each for each in self.log.events if each.kind == kind]

    def _quote_output(self, rank: int | None) -> list[str]:
        """Return what the rank printed, or else what the launcher printed, as at most one line of evidence."""
        lines = [each.text for each in self._events("said") if each.rank == rank]
        # Open MPI's ranks have the launcher print their errors, between lines of dashes.
        relayed = brief(re.sub("-{20,}", "", self.log.said), 400) if self.stack.kind != "torch" else ""
        if lines:
            return [f"rank {rank} said: {brief(' '.join(lines), 400)}"]
        return [f"the launcher said: {relayed}"] if relayed else []

    def _result(self, outcome: TrialOutcome, *facts: str, ranks: set[int] | None = None) -> AllReduceResult:
        return AllReduceResult(self.process_group, self.stack, outcome, facts, tuple(sorted(ranks or ())))


def _describe_ranks(numbers: set[int]) -> str:
    return f"{plural(len(numbers), 'rank')} {listed(map(str, sorted(numbers)), 9).replace('`', '')}"

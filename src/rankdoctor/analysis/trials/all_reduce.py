"""Asks for a World's trial all-reduces, and reads how each went from its ranks' reports."""

import re
from statistics import median
from typing import Literal, NamedTuple

from rankdoctor.analysis.trials.connections import Links, links
from rankdoctor.analysis.trials.process_groups import Stack, World
from rankdoctor.engine.context import Ask, JobContext
from rankdoctor.model.interfaces import Interfaces, is_local
from rankdoctor.model.streams import TrialEvent, TrialLog
from rankdoctor.model.trials import TryAllReduce
from rankdoctor.text.wording import brief, listed

Ending = Literal["passed", "wrong", "failed", "absent", "stalled", "unknown"]

# Failures that tell of the trial and not of the job: a port taken meanwhile, a release that lacks a call.
_OF_THE_TRIAL = re.compile(r"(?i:address already in use)|^(Attribute|Type|Import|ModuleNotFound)Error")


class Reduction(NamedTuple):
    world: World
    stack: Stack
    outcome: Ending
    facts: tuple[str, ...]
    """What was seen. For `passed`, the transport; for `unknown`, the reason."""
    ranks: tuple[int, ...] = ()
    """Those at fault, where some can be told from the others."""

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.world.host_of[rank] for rank in self.ranks or sorted(self.world.host_of)))


def reductions(context: JobContext) -> list[Reduction | Ask]:
    return [each for tried in context.cached(links) for stack in tried.world.stacks for each in _reduce(tried, stack)]


def _reduce(tried: Links, stack: Stack) -> list[Reduction] | list[Ask]:
    world, first = tried.world, tried.world.hosts[0]
    if not tried.ready:
        return []
    if tried.failed("master") and stack.kind == "torch":
        return [Reduction(world, stack, "unknown", ("the ranks cannot reach their master",))]
    store = None
    if stack.kind == "torch":
        if (endpoint := world.endpoint(first)) is None:
            return [Reduction(world, stack, "unknown", ("no port was found for it",))]
        store = (0, _store_address(tried), endpoint.port)
    names, settings = world.convention, tuple(world.settings.items())
    # With connections known to fail, a hang is expected, and need not use up all the time.
    wait = _patience(world, stack) + 1 if tried.failed("peer") else None
    question = TryAllReduce(
        stack.kind, names.rank[0], names.local_rank, world.size, stack.backend, store, settings, wait
    )
    if (course := first.view.answer(question)) is None:
        return [Ask(host.group, host.view, question) for host in world.hosts]
    reports = _Reports(world, stack, course)
    reduction = reports.read()
    # The store is on a port of the trial's own. Only the backend's own addresses speak for the job.
    unmet = stack.backend != "mpi" and reduction.outcome == "stalled" and len(reports.at["met"]) < world.size
    if store and unmet and not any(link.target == first.view.host for link in tried.failed("peer")):
        return [reduction._replace(outcome="unknown", facts=(f"the ranks did not meet at {store[1]}:{store[2]}",))]
    return [reduction]


def _patience(world: World, stack: Stack) -> float:
    """The least wait that is called a hang. NCCL first explores every GPU and link."""
    return 5 + world.size / 50 + 25 * (stack.backend == "nccl")


def _store_address(tried: Links) -> str:
    """An address of rank 0's host, at best one that the other hosts have just been seen to reach."""
    world, first = tried.world, tried.world.hosts[0]
    if len(world.hosts) == 1:
        return "127.0.0.1"
    inward = sorted(
        (link for link in tried.tried if link.target == first.view.host),
        key=lambda link: (link.role != "peer", bool(link.error)),
    )
    return inward[0].address if inward else first.view.host


class _Reports:
    def __init__(self, world: World, stack: Stack, course: TrialLog) -> None:
        self.world, self.stack, self.course = world, stack, course
        self.at: dict[str, dict[int, TrialEvent]] = {k: {} for k in ("began", "arrived", "met", "joined", "reduced")}
        self.latest = {each.rank: each for each in course.events}
        for each in course.events:
            if each.kind in self.at and each.rank is not None:
                self.at[each.kind][each.rank] = each

    def read(self) -> Reduction:
        if errors := self._of("error"):
            return self._is("unknown", errors[0].text)
        if wrong := self._wrong():
            return wrong
        if len(self.at["reduced"]) == self.world.size:
            return self._is("passed", *self._transport())
        if hindered := self._of("hindered"):
            return self._is("unknown", f"on rank {hindered[0].rank}, {hindered[0].text}")
        if failures := self._of("failed"):
            return self._failed(failures)
        if any(each.last for each in self._of("waiting")):
            # A rank whose time was up has left, and a launcher then ends the others with a status of its own.
            return self._hung()
        said = self._of("said")
        # The same launch has just worked without MPI. An abort can end the ranks before their words get out.
        aborted = self.stack.kind != "torch" and not re.search("TIME LIMIT|PREEMPT", self.course.said)
        if self.course.status and self.at["arrived"] and aborted:
            ended = f"the launcher ended the trial with status {self.course.status}"
            return self._is("failed", ended, *self._quoted(said[0].rank if said else None))
        if self.course.status:
            return self._is("unknown", f"its launch ended with status {self.course.status}: {brief(self.course.said)}")
        return self._hung()

    def _wrong(self) -> Reduction | None:
        size, results = self.world.size, self.at["reduced"]
        if odd := [rank for rank, each in results.items() if each.values["size"] != size]:
            seen = f"rank {odd[0]} found a world of size {results[odd[0]].values['size']}, and not {size}"
            return self._is("wrong", seen, ranks={*odd})
        total = sum(rank % 1000 + 1 for rank in range(size))
        if odd := [rank for rank, each in results.items() if each.values["sums"] != [total, total]]:
            low, high = results[odd[0]].values["sums"]
            seen = f"every sum should be {total}, and rank {odd[0]} got {low}" + f" to {high}" * (high != low)
            return self._is("wrong", seen, ranks={*odd})
        return None

    def _failed(self, failures: list[TrialEvent]) -> Reduction:
        # The peers of a rank that has died fail too, with words about their connection.
        cause = min(failures, key=lambda each: (each.rank in self.at["arrived"], "by peer" in each.text))
        loading = cause.rank not in self.at["arrived"]
        if _OF_THE_TRIAL.search(cause.text) or (loading and (self.stack.kind == "mpi" or "OSError" in cause.text)):
            return self._is("unknown", f"it could not be made on rank {cause.rank}: {brief(cause.text, 200)}")
        shape = re.sub(r"\d+", "", cause.text)
        ranks = {each.rank for each in failures if each.rank is not None and re.sub(r"\d+", "", each.text) == shape}
        when = "before it arrived" if loading else "in it" if cause.rank in self.at["joined"] else "as the ranks joined"
        # A launcher ends the other ranks at the first failure, so their silence does not clear them.
        others = [self.latest.get(rank) for rank in self.world.host_of.keys() - ranks]
        cleared = all(each and each.kind in ("waiting", "reduced", "failed") for each in others)
        seen = f"rank {cause.rank}, on {cause.host}, failed {when}: {brief(cause.text, 400)}"
        return self._is("failed", seen, *self._quoted(cause.rank), ranks=ranks if loading or cleared else None)

    def _hung(self) -> Reduction:
        world, arrived = self.world, self.at["arrived"]
        waits = [self.latest[r].seconds - each.seconds for r, each in arrived.items() if r not in self.at["reduced"]]
        if not arrived:
            return self._is("unknown", f"no rank had loaded {self.stack.name} in time; --timeout allows more")
        waited = median(waits or [0])
        # A slow start is no hang. How long the others took to load shows how slow these hosts are.
        patience = _patience(world, self.stack) + 2 * max(each.seconds for each in arrived.values())
        absent = world.host_of.keys() - arrived.keys()
        if absent:
            unstarted = absent - self.at["began"].keys()
            facts = [f"{_ranks(absent)} had not arrived when the others had waited {waited:.0f} s"]
            facts += [f"the launcher had not started {_ranks(unstarted)}"] * bool(unstarted)
            facts += [f"{_ranks(absent - unstarted)} had not finished loading {self.stack.name}"] * (
                absent != unstarted
            )
        else:
            joined, reduced = len(self.at["joined"]), len(self.at["reduced"])
            facts = [
                f"all {world.size} ranks arrived; {waited:.0f} s later {joined} had joined and {reduced} had a sum"
            ]
        if waited < patience:
            return self._is(
                "unknown", f"{facts[0]}, too short a wait to call a hang; --timeout allows more", ranks=absent
            )
        speaker = next((each.rank for each in self._of("said") if not absent or each.rank in absent), None)
        return self._is("absent" if absent else "stalled", *facts, *self._quoted(speaker), ranks=absent)

    def _transport(self) -> list[str]:
        world, several = self.world, len(self.world.hosts) > 1
        if world.size == 1:
            return []
        if several and (networks := self._of("network")):
            return [f"over NCCL's network {listed(each.text for each in networks)}"]
        names = {
            address.text: interface.name
            for host in world.hosts
            if (devices := host.view.answer(Interfaces()))
            for interface in devices.interfaces
            for address in interface.addresses
        }
        carriers = {carrier for each in self.at["reduced"].values() for carrier in each.values["carriers"]}
        tcp = [address for address in carriers - {"verbs"} if not (several and is_local(address))]
        if tcp:
            on = sorted({names[address] for address in tcp if address in names})
            return ["over TCP" + (f" on {listed(on)}" if several and on else "" if several else " within the host")]
        if several:
            return ["with no data on TCP" + " and an RDMA device open" * ("verbs" in carriers)]
        return ["within the host, with no data on TCP"]

    def _of(self, kind: str) -> list[TrialEvent]:
        return [each for each in self.course.events if each.kind == kind]

    def _quoted(self, rank: int | None) -> list[str]:
        lines = [each.text for each in self._of("said") if each.rank == rank]
        # Open MPI's ranks have the launcher print their complaints, between rules of dashes.
        relayed = brief(re.sub("-{20,}", "", self.course.said), 400) if self.stack.kind != "torch" else ""
        if lines:
            return [f"rank {rank} said: {brief(' '.join(lines), 400)}"]
        return [f"the launcher said: {relayed}"] * bool(relayed)

    def _is(self, outcome: Ending, *facts: str, ranks: set[int] | None = None) -> Reduction:
        return Reduction(self.world, self.stack, outcome, facts, tuple(sorted(ranks or ())))


def _ranks(numbers: set[int]) -> str:
    return f"rank{'s' * (len(numbers) > 1)} {listed(map(str, sorted(numbers)), 9).replace('`', '')}"

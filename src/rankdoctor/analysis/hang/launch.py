"""The ranks that were launched together, and how long they have stood still."""

from dataclasses import dataclass
from functools import cached_property

from rankdoctor.analysis.hang.collectives import Exchange, WaitGraph
from rankdoctor.analysis.hang.conditions import PAUSE_SECONDS, TIMEOUT_SECONDS
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.model.live import JobSample
from rankdoctor.model.report import Severity
from rankdoctor.text.wording import name_duration

_SILENCE_DISCOUNT = 10
"""Healthy jobs are silent for long, so silence counts for this much less than a wait that was seen."""
_ONE_FOR_EACH_HOST = ("torch", "deepspeed", "paddle", "spawn", "")
"""These launchers may be started on each host separately, so one of them does not lead to all ranks."""


@dataclass
class Launch:
    views: list[RankView]
    size: int
    graph: WaitGraph
    sample: JobSample
    silence: float | None
    has_every_host: bool

    @cached_property
    def by_number(self) -> dict[int | None, RankView]:
        return {view.number: view for view in self.views}

    @cached_property
    def by_process(self) -> dict[tuple[str, int], RankView]:
        return {(view.host.name, view.process.pid): view for view in self.views}

    @cached_property
    def waiters(self) -> list[RankView]:
        return [view for view in self.views if view.waits]

    @cached_property
    def window(self) -> float:
        return min(view.host.seconds for view in self.views)

    @cached_property
    def is_from_dumps(self) -> bool:
        return not any(view.process.threads or view.process.ended for view in self.views)

    @cached_property
    def absent(self) -> set[int]:
        """Return the ranks that have no process in the sample."""
        return {number for number in range(self.size) if number not in self.by_number}

    @cached_property
    def gone(self) -> set[int]:
        """Return the absent ranks that would have been found if they were running."""
        if self.sample.silent or not self.absent or self.views[0].rank.inferred:
            return set()
        if self.has_every_host or self.views[0].rank.launcher not in _ONE_FOR_EACH_HOST:
            return self.absent
        return {number for number in self.absent if self.find_host(number)}

    @cached_property
    def _local_blocks(self) -> dict[int, str]:
        hosts: dict[int, str] = {}
        for view in {view.host.name: view for view in self.views}.values():
            environment = self.sample.environment_of(view.process) or {}
            local, count = environment.get("LOCAL_RANK", ""), environment.get("LOCAL_WORLD_SIZE", "")
            if view.number is not None and local.isdecimal() and count.isdecimal():
                first = view.number - int(local)
                hosts.update(dict.fromkeys(range(first, first + min(int(count), self.size)), view.host.name))
        return hosts

    def find_host(self, number: int) -> str | None:
        """Return the host on which torchrun started an absent rank, if its neighbours show that."""
        return self._local_blocks.get(number)

    def weigh(self, patience: float, exchanges: list[Exchange]) -> tuple[Severity, float | None]:
        """Tell whether a wait has outlasted what a healthy job might do, or else how long a window would show it."""
        if 0 < patience < TIMEOUT_SECONDS:
            patience = min(max(patience, 2 * self.graph.longest_step), TIMEOUT_SECONDS)
        age = max((exchange.age for exchange in exchanges if exchange.age is not None), default=None)
        if age is None and (self.silence or 0) / _SILENCE_DISCOUNT >= patience:
            # A job whose output is buffered is silent while it works, so the wait must still be seen to last.
            patience = min(patience, PAUSE_SECONDS)
        if max(self.window, age or 0) >= patience or self.is_from_dumps:
            return "error", None
        return "warning", patience - max(0, (age or 0) - self.window)

    def describe_ages(self, exchanges: list[Exchange]) -> list[str]:
        """Return the sentences that say for how long the job has stood still."""
        notes = []
        if self.silence is not None and self.silence >= self.window:
            notes.append(f"the job has written no output for {name_duration(self.silence)}")
        oldest = max(exchanges, key=lambda exchange: exchange.age or 0, default=None)
        if oldest and oldest.age:
            notes.append(f"the wait for {oldest.name} began {name_duration(oldest.age)} ago")
        elif not self.is_from_dumps:
            notes.append(f"this did not change during the {name_duration(self.window)} for which the job was sampled")
        return notes

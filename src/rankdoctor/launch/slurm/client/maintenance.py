"""Finds the maintenance for whose end a job would wait."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered
from rankdoctor.launch.slurm.client.values import format_amount
from rankdoctor.model.slurm_job import Obstacle

_LEAST_DELAY = 3600
"""Slurm is not asked about a job that starts within this many seconds."""
_SLACK = 300
"""A job that starts within this many seconds of a reservation's end has waited for it."""
_RESERVATION = re.compile(r"(?m)^ReservationName=\S+ StartTime=(\d{1,11}) EndTime=(\d{1,11}) .* Flags=\S*\bMAINT\b")


class Reservation(NamedTuple):
    start: int
    end: int


class Maintenance:
    """The cluster's maintenance reservations, which are read at most once."""

    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm

    @cached_property
    def _reservations(self) -> list[Reservation]:
        with suppress(Unanswered):
            listing = self._slurm.ask("scontrol", "--oneliner", "show", "reservation")
            return [Reservation(int(start), int(end)) for start, end in _RESERVATION.findall(listing)]
        return []

    def find_delay(self, time_limit: int | None, expected_start: int) -> Iterator[Obstacle]:
        """Yield an obstacle if the job is too long to run before a maintenance, and would start as that ends."""
        now = int(time.time())
        if expected_start < now + _LEAST_DELAY or not time_limit:
            return
        for each in self._reservations:
            left = each.start - now
            if 0 <= expected_start - each.end <= _SLACK and 0 < left < time_limit:
                yield Obstacle(
                    topic="nodes",
                    effect="blocked",
                    title=f"its time limit reaches into a maintenance, so it waits until {_date(each.end)}",
                    evidence=(f"`scontrol show reservation` shows that it starts at {_date(each.start)}",),
                    change=f"if the job can finish sooner, ask for less than {format_amount('time', left // 60 * 60)}",
                    excess=("time", time_limit, left),
                )
                return


def _date(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))

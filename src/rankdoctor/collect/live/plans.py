"""Keeps the plans that the analysis of a Python job gave, and passes them to later questions."""

import json
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from typing import Any

from msgspec import Struct

from rankdoctor.collect.live.messages import Answer, PlanBundle
from rankdoctor.collect.live.payload import packed_size
from rankdoctor.model.python import PythonFacts
from rankdoctor.model.questions import Question
from rankdoctor.probe import Json

_Texts = dict[tuple[str, int], str]


class Analysed(Struct, frozen=True):
    facts: PythonFacts
    plan: Json


class Analysis(Question[Analysed | None], frozen=True):
    """Asks for the analysis of a Python job. The facts are merged into `Basics`, and the plan is kept in `Plans`."""

    by = "analysis:analyse"
    answer = Analysed | None
    about = "the job's Python code"


class Plans:
    """The distinct plans of one group of ranks. Equal hosts have equal plans."""

    def __init__(self) -> None:
        self._views: dict[str, list[str]] = {}
        self._texts: dict[str, _Texts] = {}
        """The lines of the job's code that each view's plan points to."""
        self._kept: dict[int, tuple[Json, str, _Texts]] = {}
        """Each plan with its JSON and its lines, by its identity. Equal hosts share one object."""
        self._hosts_differ = False

    def keep(self, view: str, plan: Json) -> None:
        if id(plan) not in self._kept:
            # A plan travels in arguments, which other users can read, so the lines of the job's code stay here.
            texts = {(place["path"], place["line"]): place.pop("text", "") for place in _places(plan)}
            self._hosts_differ |= texts != next(iter(self._texts.values()), texts)
            self._kept[id(plan)] = plan, json.dumps(plan), texts
        _, text, self._texts[view] = self._kept[id(plan)]
        self._views.setdefault(text, []).append(view)

    def restore(self, answer: Answer) -> None:
        """Put the lines of the job's code back into an answer that was made from a plan."""
        texts = self._texts.get(answer.view, {})
        if self._hosts_differ:
            answer.value = deepcopy(answer.value)  # Its parts may be shared with a host that has other lines.
        for place in _places(answer.value):
            if "text" not in place:
                place["text"] = texts.get((place["path"], place["line"]), "")

    def bundles(self, room: int, views: set[str] | None = None) -> list[PlanBundle]:
        """Pack the plans of these views into as few launches as `room` allows. One that is too large is left out."""
        bundles: list[PlanBundle] = [[]]
        for text, holders in self._views.items():
            wanted = [each for each in holders if views is None or each in views]
            entry = (wanted, json.loads(text))
            if not wanted:
                continue
            if packed_size([*bundles[-1], entry]) <= room:
                bundles[-1].append(entry)
            elif packed_size([entry]) <= room:
                bundles.append([entry])
        return bundles

    def __len__(self) -> int:
        return len(self._views)


def _places(value: Any) -> Iterator[Json]:
    """Yield the place of each load and import in a plan or an answer."""
    if not isinstance(value, dict):
        return
    lists = [each for each in (value.get("loads"), value.get("imports")) if isinstance(each, list)]
    for record in chain([value.get("stopped_at")], *lists):
        match record:
            case {"place": {"path": str(), "line": int()} as place}:
                yield place

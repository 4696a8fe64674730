"""Builds `HostView`s from the probe's messages, and stores each answer in the view that it belongs to."""

from collections import defaultdict
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Any, get_args

import msgspec

from rankdoctor.collect.live.messages import Answer, Hello, Message
from rankdoctor.data.conventions import conventions
from rankdoctor.launch.job import Group
from rankdoctor.model.questions import Asked
from rankdoctor.model.views import HostView, Rank
from rankdoctor.probe.secrets import MASK, is_secret
from rankdoctor.text.cpu_lists import mask_as_list


def build_views(group: Group, messages: Iterable[Message]) -> list[HostView]:
    """Group the ranks that said hello by host, directory and the files that they see."""
    numbering = group.numbering
    convention = conventions()[numbering.convention] if numbering and numbering.convention else None
    equal: defaultdict[tuple[str, str, str], list[Hello]] = defaultdict(list)
    for each in messages:
        if isinstance(each, Hello):
            equal[each.host, each.key, each.cwd].append(each)
    views = []
    for (host, key, cwd), hellos in equal.items():
        common, own = _split_environments(hellos)
        ranks = [
            Rank(convention.number("rank", common | env) if convention else None, env, mask_as_list(hello.mask))
            for hello, env in zip(hellos, own, strict=True)
        ]
        views.append(HostView(host, key, cwd, common, sorted(ranks, key=lambda rank: rank.number or 0)))
    return sorted(views, key=lambda view: (view.ranks[0].number or 0, view.host))


def _split_environments(hellos: list[Hello]) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Return the variables that are equal on all these ranks, and the other variables of each rank."""
    base = hellos[0].base or {}
    envs = [each.env for each in hellos]
    if not hellos[0].key:
        # Plain `sh` sends the environment as it is.
        envs = [{name: MASK if is_secret(name) else value for name, value in env.items()} for env in envs]
    elif any(each.base_name != hellos[0].base_name for each in hellos):
        base, envs = {}, [(each.base or {}) | each.env for each in hellos]
    common = envs[0]
    for env in envs[1:]:
        common = {name: value for name, value in common.items() if env.get(name) == value}
    return base | common, [{name: value for name, value in env.items() if name not in common} for env in envs]


def store_answers(views: list[HostView], asked: Asked, messages: Iterable[Answer]) -> None:
    """Store an answer or a refusal in each view for every question that it was asked."""
    answers = {(each.host, each.key, each.question): each for each in messages}
    # A search path that holds a step's number or a temporary directory changes the key from round to round.
    by_host = {(host, number): message for (host, _, number), message in answers.items()}
    keys = {(view.host, view.key) for view in views}
    for number, (question, hosts) in enumerate(asked.items()):
        converter = _Converter(question.answer)
        for view in (each for each in views if not hosts or each.host in hosts):
            message = answers.get((view.host, view.key, number))
            if (other := by_host.get((view.host, number))) and (view.host, other.key) not in keys:
                message = message or other
            if message is None:
                silent = "no answer came in time" if view.key else "the host has no Python 3.6 or later"
                view.refusals[question] = silent
            elif message.error is not None:
                view.refusals[question] = message.error
            else:
                try:
                    view.answers[question] = converter.convert(message.value)
                except (msgspec.ValidationError, UnicodeError) as error:
                    view.refusals[question] = f"the probe's answer cannot be read: {error}"


class _Converter:
    """Converts the answers to one question into their type. What they share as JSON, they also share afterwards."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._known: dict[tuple[str, int], Any] = {}
        record = get_args(kind)[0] if get_args(kind)[1:] == (NoneType,) and isinstance(kind, UnionType) else kind
        is_record = not get_args(record) and isinstance(record, type) and issubclass(record, msgspec.Struct)
        self._fields = {each.encode_name: each for each in msgspec.structs.fields(record)} if is_record else {}

    def convert(self, value: Any) -> Any:
        if not (self._fields and isinstance(value, dict)):
            return self._once("", value, self._kind)
        shared = {
            name: self._once(name, each, self._fields[name].type)
            for name, each in value.items()
            if name in self._fields and isinstance(each, list | dict)
        }
        # Converting checks the other fields, but makes copies of tuples and dictionaries.
        whole = msgspec.convert(value | shared, self._kind)
        return msgspec.structs.replace(whole, **{self._fields[name].name: each for name, each in shared.items()})

    def _once(self, name: str, value: Any, kind: Any) -> Any:
        if (name, id(value)) not in self._known:
            self._known[name, id(value)] = msgspec.convert(value, kind)
        return self._known[name, id(value)]

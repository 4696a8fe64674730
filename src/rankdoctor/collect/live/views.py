"""Builds `HostView`s from the probe's messages, and stores each answer in the view that it belongs to."""

from collections import defaultdict
from collections.abc import Iterable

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
    equal: defaultdict[tuple[str, str, str], list[tuple[dict[str, str], str]]] = defaultdict(list)
    for each in messages:
        if isinstance(each, Hello):
            # Plain `sh` sends the environment as it is.
            env = each.env if each.key else {k: MASK if is_secret(k) else v for k, v in each.env.items()}
            equal[each.host, each.key, each.cwd].append((env, mask_as_list(each.mask)))
    views = []
    for (host, key, cwd), hellos in equal.items():
        common = dict(set.intersection(*(set(env.items()) for env, _ in hellos)))
        ranks = [
            Rank(
                convention.number("rank", env) if convention else None,
                {k: v for k, v in env.items() if k not in common},
                cpus,
            )
            for env, cpus in hellos
        ]
        views.append(HostView(host, key, cwd, common, sorted(ranks, key=lambda rank: rank.number or 0)))
    return sorted(views, key=lambda view: (view.ranks[0].number or 0, view.host))


def store_answers(views: list[HostView], asked: Asked, messages: Iterable[Answer]) -> None:
    """Store an answer or a refusal in each view for every question that it was asked."""
    answers = {(each.host, each.key, each.question): each for each in messages}
    # A search path that holds a step's number or a temporary directory changes the key from round to round.
    by_host = {(host, number): message for (host, _, number), message in answers.items()}
    keys = {(view.host, view.key) for view in views}
    for number, (question, hosts) in enumerate(asked.items()):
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
                    view.answers[question] = msgspec.convert(message.value, question.answer)
                except (msgspec.ValidationError, UnicodeError) as error:
                    view.refusals[question] = f"the probe's answer cannot be read: {error}"

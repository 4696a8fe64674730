"""The rendezvous addresses, ports and ids in a job file, and which of them each node computes for itself."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rankdoctor.analysis.job_files.text import evidence_at, model_of, readings, request_of
from rankdoctor.analysis.placement.launch_counts import Agent, agents, shell_texts
from rankdoctor.engine.context import JobContext
from rankdoctor.launch.job import Group
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence
from rankdoctor.shell.interpret.results import Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Traced, extent, spans

Part = Literal["address", "port", "id"]

_OPTIONS: dict[str, Part] = {
    "master_addr": "address",
    "main_process_ip": "address",
    "master_port": "port",
    "main_process_port": "port",
    "rdzv_id": "id",
}
_OPTION = re.compile(r"--([a-z_-]+)(=|$)")
_NODES = r"\$\{?SLURM_(JOB_)?NODELIST\}?"
_NODE_LIST = re.compile(rf'{_NODES}|\$\(\s*scontrol show hostnames?( "?{_NODES}"?)?\s*\)')
_AS_ADDRESS = re.compile(r"""(?i)(master.addr|rdzv.endpoint|main_process_ip)[= ]"?$""")


class GivenValue(NamedTuple):
    """A rendezvous address, port or id that a job file gives to a launcher or a program."""

    group: Group
    name: str
    """This is the name of the option or the variable."""
    value: str
    for_launcher: bool
    """A launcher receives the value. If False, the program receives it and may ignore it."""


def given_values(context: JobContext, part: Part) -> list[GivenValue]:
    return context.cached(_all_given_values)[part]


def _all_given_values(context: JobContext) -> dict[Part, list[GivenValue]]:
    parts: tuple[Part, ...] = ("address", "port", "id")
    return {part: list(_given_values(context, part)) for part in parts}


def _given_values(context: JobContext, part: Part) -> Iterator[GivenValue]:
    for group in context.job.groups:
        launchers = [launcher for launcher in group.launchers if isinstance(launcher, PythonLauncher)]
        agent = next((each for each in agents(context) if each.launcher in launchers), None)
        if agent and agent.config.is_standalone:
            continue
        for launcher in launchers:
            given = dict(_option_values(launcher.options.own, part))
            if launcher.options.has("--rdzv_endpoint"):
                given = {name: value for name, value in given.items() if "rdzv" in name}
            yield from (GivenValue(group, name, value, True) for name, value in given.items())
        yield from (GivenValue(group, name, value, False) for name, value in _option_values(group.program.words, part))
        name = {"address": "MASTER_ADDR", "port": "MASTER_PORT"}.get(part, "")
        if (
            not launchers
            and (value := model_of(context).modelled_env(group.path).env.values.get(name))
            and extent(value)
        ):
            yield GivenValue(group, name, value, False)


def _option_values(words: list[str], part: Part) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each option in `words` that sets this part of the rendezvous."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith(("--m", "--rdzv")) and (found := _OPTION.match(word)):
            name = found[1].replace("-", "_")
            value = Traced(word[found.end() :] if found[2] else following)
            if name == "rdzv_endpoint" and part != "id" and "[" not in value:
                address, colon, port = value.partition(":")
                if part == "address":
                    yield f"--{found[1]}", address
                elif colon:
                    yield f"--{found[1]}", port
            elif _OPTIONS.get(name) == part:
                yield f"--{found[1]}", value


def value_range(context: JobContext, value: str) -> tuple[Span, tuple[int, int]] | None:
    """Return the span that generates the value and its range, if the whole value is an unknown number with bounds."""
    places = list(spans(value))
    if len(places) != 1:
        return None
    bounds = next(filter(None, (each.ranges.get(places[0]) for each in readings(context))), None)
    return (places[0], bounds) if bounds else None


def find_node_list_addresses(context: JobContext) -> Iterator[tuple[GivenValue, Span]]:
    """Yield the addresses that are Slurm's whole node list.

    An element of an array of nodes is also traced to that list, so the text around the span is checked too.
    """
    for each in given_values(context, "address"):
        request = request_of(context, each.group)
        span = extent(each.value) if each.value == UNKNOWN and request and (request.nodes or 0) > 1 else None
        if not span or not _NODE_LIST.fullmatch(span.text) or re.search(r"\(\W*MASTER_ADDR", span.source.text):
            continue
        if _AS_ADDRESS.search(span.source.text, span.lines.start, span.start):
            yield each, span


class PerNodeValue(NamedTuple):
    """A value that each node computes for itself. The evidence shows that the text runs on several nodes."""

    given: GivenValue
    span: Span
    evidence: list[Evidence]


def find_per_node_values(context: JobContext, part: Part) -> Iterator[PerNodeValue]:
    """Yield the values that shell text computes on each of several nodes, with a different result on each."""
    for each in given_values(context, part):
        agent = next((agent for agent in agents(context) if agent.launcher in each.group.launchers), None)
        if agent and part == "id" and agent.is_static:
            continue
        if agent and not agent.joins_rendezvous:
            if part != "address":
                yield from _random_in_node_script(context, agent, each)
            continue
        for reading, spread in shell_texts(context, each.group):
            on_several_nodes = spread.spans_nodes or (agent and agent.uses_slurm_node_count and spread.launcher)
            if on_several_nodes or (part == "port" and not agent and (spread.copies or spread.per_node or 0) > 1):
                differing = (span for span in spans(each.value) if _differs_between_nodes(reading, span, part))
                if span := next(differing, None):
                    yield PerNodeValue(each, span, spread.evidence())


def _random_in_node_script(context: JobContext, agent: Agent, given: GivenValue) -> Iterator[PerNodeValue]:
    """Yield a random value in a plain script that starts one agent of several, and so must run on every node."""
    least = agent.config.node_range[0] if agent.config.node_range else 0
    starts_others = any(each.counts.launcher for each in agents(context))
    if least < 2 or agent.config.is_standalone or starts_others or request_of(context, given.group):
        return
    evidence = evidence_at(agent.config.value("nnodes"), f"asks for {least} nodes, so each of them runs this script")
    for span in spans(given.value):
        if any(span in reading.random for reading in readings(context)):
            # The other nodes may be told the value by other means, so this is not certain to fail.
            yield PerNodeValue(given._replace(for_launcher=False), span, evidence)
            return


def _differs_between_nodes(reading: Reading, span: Span, part: Part) -> bool:
    """Return whether the span is a random port or id, or an address that is the node's own name."""
    if part != "address":
        return span in reading.random
    expansion = reading.expansions.get(span)
    if expansion:
        return expansion.name in ("HOSTNAME", "SLURMD_NODENAME") and not expansion.operator
    return span in reading.substitutions and bool(re.fullmatch(r"(\$\(|`) *hostname( +-[-\w]+)* *[)`]", span.text))

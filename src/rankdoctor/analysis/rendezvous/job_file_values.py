"""The addresses, ports and ids by which a job file's ranks are to meet, and which of them each node makes up."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rankdoctor.analysis.job_files.text import model_of, readings, request_of
from rankdoctor.analysis.placement.launch_counts import agents, shell_texts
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


class Told(NamedTuple):
    group: Group
    name: str
    """The option or the variable."""
    value: str
    binding: bool
    """A launcher takes it. Otherwise the program is given it, and may have no use for it."""


def told(context: JobContext, part: Part) -> list[Told]:
    return context.cached(_all_told)[part]


def _all_told(context: JobContext) -> dict[Part, list[Told]]:
    parts: tuple[Part, ...] = ("address", "port", "id")
    return {part: list(_told(context, part)) for part in parts}


def _told(context: JobContext, part: Part) -> Iterator[Told]:
    for group in context.job.groups:
        launchers = [launcher for launcher in group.launchers if isinstance(launcher, PythonLauncher)]
        agent = next((each for each in agents(context) if each.launcher in launchers), None)
        if agent and agent.config.is_standalone:
            continue
        for launcher in launchers:
            given = dict(_options(launcher.options.own, part))
            if launcher.options.has("--rdzv_endpoint"):
                given = {name: value for name, value in given.items() if "rdzv" in name}
            yield from (Told(group, name, value, True) for name, value in given.items())
        yield from (Told(group, name, value, False) for name, value in _options(group.program.words, part))
        name = {"address": "MASTER_ADDR", "port": "MASTER_PORT"}.get(part, "")
        if (
            not launchers
            and (value := model_of(context).modelled_env(group.path).env.values.get(name))
            and extent(value)
        ):
            yield Told(group, name, value, False)


def _options(words: list[str], part: Part) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith(("--m", "--rdzv")) and (found := _OPTION.match(word)):
            name, value = found[1].replace("-", "_"), Traced(word[found.end() :] if found[2] else following)
            if name == "rdzv_endpoint" and part != "id" and "[" not in value:
                address, colon, port = value.partition(":")
                yield from [(f"--{found[1]}", port if part == "port" else address)] * bool(colon or part == "address")
            elif _OPTIONS.get(name) == part:
                yield f"--{found[1]}", value


def drawn(context: JobContext, value: str) -> tuple[Span, tuple[int, int]] | None:
    """If the whole value is a random number: where it is drawn, and its range."""
    places = list(spans(value))
    found = (each.drawn.get(places[0]) for each in readings(context)) if len(places) == 1 else iter(())
    bounds = next(filter(None, found), None)
    return (places[0], bounds) if bounds else None


def whole_lists(context: JobContext) -> Iterator[tuple[Told, Span]]:
    """The addresses that are Slurm's list of nodes. An element of an array of them is traced to the list too."""
    for each in told(context, "address"):
        request = request_of(context, each.group)
        span = extent(each.value) if each.value == UNKNOWN and request and (request.nodes or 0) > 1 else None
        if not span or not _NODE_LIST.fullmatch(span.text) or re.search(r"\(\W*MASTER_ADDR", span.source.text):
            continue
        if _AS_ADDRESS.search(span.source.text, span.lines.start, span.start):
            yield each, span


class Unshared(NamedTuple):
    told: Told
    span: Span
    evidence: list[Evidence]


def unshared(context: JobContext, part: Part) -> Iterator[Unshared]:
    """The values that shell text works out on each of several nodes, with another result on each."""
    for each in told(context, part):
        agent = next((agent for agent in agents(context) if agent.launcher in each.group.launchers), None)
        if agent and (not agent.joins_rendezvous or (part == "id" and agent.is_static)):
            continue
        for reading, spread in shell_texts(context, each.group):
            together = spread.spans_nodes or (agent and agent.uses_slurm_node_count and spread.launcher)
            if together or (part == "port" and not agent and (spread.copies or spread.per_node or 0) > 1):
                own = (span for span in spans(each.value) if _differs(reading, span, part))
                if span := next(own, None):
                    yield Unshared(each, span, spread.evidence())


def _differs(reading: Reading, span: Span, part: Part) -> bool:
    if part != "address":
        return span in reading.drawn
    expansion = reading.expansions.get(span)
    if expansion:
        return expansion.name in ("HOSTNAME", "SLURMD_NODENAME") and not expansion.operator
    return span in reading.substitutions and bool(re.fullmatch(r"(\$\(|`) *hostname( +-[-\w]+)* *[)`]", span.text))

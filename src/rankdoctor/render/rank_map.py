"""Draws which CPUs and GPUs the ranks have, in a few lines whatever the job's size."""

from collections.abc import Iterator, Sequence

from rankdoctor.model.rank_map import RankBinding, RankMap
from rankdoctor.render.hosts import folded, name_ranks
from rankdoctor.text.counts import divide_up
from rankdoctor.text.cpu_lists import parse_cpu_list
from rankdoctor.text.wording import brief, counted, plural

_MOST_MAPS = 4
_MOST_ROWS = 8
_MOST_CELLS = 32


def draw(maps: Sequence[RankMap]) -> Iterator[str]:
    for each in maps[:_MOST_MAPS]:
        yield f"  {_heading(each)}"
        yield from (f"    {row}" for row in _rows(each.bindings))
    if len(maps) > _MOST_MAPS:
        yield f"  and {counted(len(maps) - _MOST_MAPS, 'more layout')}, which --format json lists"


def _heading(layout: RankMap) -> str:
    where = brief(folded(layout.hosts))
    if not layout.hosts:
        where = "all nodes together, as requested" if layout.is_whole_job else "a node, as requested"
    text = f"`{layout.program}` on {where}: {counted(layout.ranks, 'rank')}"
    if layout.threads:
        text += f" of {counted(layout.threads, 'thread')}"
    text += "".join(
        f", {counted(count, unit)}" for count, unit in ((layout.cpus, "CPU"), (layout.gpus, "GPU")) if count
    )
    return f"{text} on each; {layout.hosts[0]} has" if len(layout.hosts) > 1 else text


def _rows(bindings: Sequence[RankBinding]) -> Iterator[str]:
    """Yield a row for each of the first bindings, and for the last. A cell is one CPU, or a few on a large host."""
    cpus = max((max(parse_cpu_list(each.cpus), default=0) + 1 for each in bindings), default=1)
    is_cut = len(bindings) > _MOST_ROWS
    shown = [*bindings[: _MOST_ROWS - 2], bindings[-1]] if is_cut else bindings
    names = [name_ranks(each.ranks) for each in shown]
    lists = [f"{plural(len(parse_cpu_list(each.cpus)), 'CPU')} {brief(each.cpus, 24)}" for each in shown]
    for each, name, listed in zip(shown, names, lists, strict=True):
        if is_cut and each is shown[-1]:
            yield f"... {len(bindings) - len(shown)} more rows"
        gpus = "" if each.gpus is None else f"GPU {brief(each.gpus, 24) or 'none'}"
        cells = [name.ljust(max(map(len, names))), _bar(each.cpus, cpus), listed.ljust(max(map(len, lists))), gpus]
        yield "  ".join(cells).rstrip()


def _bar(mask: str, cpus: int) -> str:
    per_cell = divide_up(cpus, _MOST_CELLS)
    used = {cpu // per_cell for cpu in parse_cpu_list(mask)}
    return "".join("#" if cell in used else "." for cell in range(divide_up(cpus, per_cell)))

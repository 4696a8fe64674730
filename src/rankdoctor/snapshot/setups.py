"""Groups a snapshot's hosts by what they run on, and marks where they differ from the others."""

from collections import Counter
from collections.abc import Iterator
from posixpath import basename

from rankdoctor.model.installed import Describe
from rankdoctor.model.questions import Facts
from rankdoctor.model.report import Fact, Kind, LoadedFile, Setup, Unchecked
from rankdoctor.snapshot.facts import Table, Tabulator, Value, are_equal, libraries_of
from rankdoctor.snapshot.model import Snapshot, StoredGroup

_ORDER: tuple[Kind, ...] = ("version", "program", "driver", "library", "package", "variable", "host")
_ONLY_WHERE_UNEVEN = ("library", "package")


def setups_of(snapshot: Snapshot) -> tuple[Setup, ...]:
    """Return, for each group of ranks, the sets of hosts that run on the same software."""
    return tuple(setup for group in snapshot.groups for setup in _setups_of_group(group))


def undescribed(snapshot: Snapshot, earlier: Snapshot | None) -> list[Unchecked]:
    """Return an entry for the hosts whose builds are not known. A comparison is incomplete without them."""
    gaps: dict[str, dict[str, None]] = {}
    for view in (view for group in snapshot.groups for view in group.probe_result.views):
        for why in (why for question, why in view.refusals.items() if isinstance(question, Describe)):
            gaps.setdefault(why, {})[view.host] = None
    unchecked = [Unchecked(Describe.about, why, tuple(hosts), earlier is not None) for why, hosts in gaps.items()]
    for which, each in (("the earlier", earlier), ("this", snapshot)) if earlier else ():
        if each and not any(group.probe_result.views for group in each.groups):
            unchecked.append(Unchecked("what has changed on the hosts", f"no rank answered in {which} check", (), True))
    return unchecked


def _setups_of_group(group: StoredGroup) -> Iterator[Setup]:
    tables = Tabulator(group).tables()
    equal: dict[object, list[str]] = {}
    for host, table in tables.items():
        key = tuple((kind, what, *value[1:]) for kind, values in table.items() for what, value in values.items())
        equal.setdefault(key, []).append(host)
    host_sets = [(tables[hosts[0]], hosts) for hosts in sorted(equal.values(), key=len, reverse=True)]
    rows: list[list[Fact]] = [[] for _ in host_sets]
    for kind in _ORDER:
        for what in dict.fromkeys(what for table, _ in host_sets for what in table.get(kind, ())):
            for row, fact in zip(rows, _compare_fact(host_sets, kind, what), strict=False):
                row += filter(None, [fact])
    facts = {view.host: view.facts for view in reversed(group.probe_result.views)}
    program = " ".join(map(basename, group.words[:2]))
    for (_, hosts), row in zip(host_sets, rows, strict=True):
        yield Setup(program, tuple(hosts), tuple(row), _loaded_files(facts[hosts[0]]))


def _compare_fact(host_sets: list[tuple[Table, list[str]]], kind: Kind, what: str) -> list[Fact | None]:
    """Return one fact for each set of equal hosts, marked as odd where it differs from the majority."""
    counts: Counter[Value | None] = Counter()
    for table, hosts in host_sets:
        if kind in table:
            value = table[kind].get(what)
            counts[value and value._replace(shown="")] += len(hosts)
    if len(counts) == 1 and kind in _ONLY_WHERE_UNEVEN:
        return []
    (usual, most), *others = counts.most_common(2)
    is_tied = any(count == most and not are_equal(what, value, usual) for value, count in others)
    values = ((kind in table, table.get(kind, {}).get(what)) for table, _ in host_sets)
    return [
        Fact(kind, what, value and value.shown, is_tied or not are_equal(what, value, usual)) if is_read else None
        for is_read, value in values
    ]


def _loaded_files(facts: Facts) -> tuple[LoadedFile, ...]:
    found = [LoadedFile(each.name, each.path, each.via, each.needed_by) for each in libraries_of(facts)]
    faults = (fault for load in facts.loads for fault in load.faults if fault.kind == "missing")
    missing = [LoadedFile(each.name, None, None, each.chain[-1] if each.chain else None) for each in faults]
    return tuple(dict.fromkeys(found + missing))

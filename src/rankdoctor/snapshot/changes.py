"""Lists what has changed between two snapshots, with the likeliest cause of a failure first."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator

from rankdoctor.model.report import Change, Kind
from rankdoctor.probe.secrets import MASK
from rankdoctor.snapshot.facts import Table, Tabulator, Value, are_equal, without_temporary_names
from rankdoctor.snapshot.model import Snapshot, StoredGroup

_KINDS: tuple[Kind, ...] = ("library", "driver", "package", "program", "variable", "host")
_OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv|z|gcc_s))\.so")
_PORTS = re.compile(r"(?i)(port[= ]|:)\d{4,5}\b")


def changes_between(old: Snapshot, new: Snapshot) -> tuple[Change, ...]:
    hosts: dict[tuple[Kind, str, str | None, str | None], dict[str, None]] = {}
    for before, after in _pairs(old, new):
        for host, kind, what, was, now in _differences(Tabulator(before).tables(), Tabulator(after).tables()):
            hosts.setdefault((kind, what, was and was.shown, now and now.shown), {})[host] = None
    changes = [Change(*change, tuple(where)) for change, where in hosts.items()]
    imported = {
        name.lower()
        for snapshot in (old, new)
        for seen in snapshot.groups
        for view in seen.probe_result.views
        for name in (view.facts.python.packages if view.facts.python else ())
    }
    blamed = _subjects_of_errors(new) - _subjects_of_errors(old)

    def rank_of(change: Change) -> tuple[bool, bool, int, bool, int, bool]:
        # A library that a swapped one pulls in, or that a failed load no longer reaches, is only a consequence.
        comes_or_goes = None in (change.before, change.after)
        is_indirect = (change.kind == "library" and comes_or_goes) or (
            change.kind == "package" and change.what not in imported
        )
        of_the_system = bool(_OF_THE_SYSTEM.match(change.what))
        return (
            change.what not in blamed,
            is_indirect,
            _KINDS.index(change.kind),
            comes_or_goes,
            len(change.hosts),
            of_the_system,
        )

    return tuple(sorted([*changes, *_changes_to_launch(old, new)], key=rank_of))


def _subjects_of_errors(snapshot: Snapshot) -> set[str | None]:
    return {each.subject for each in snapshot.report.findings if each.severity == "error"}


def _pairs(old: Snapshot, new: Snapshot) -> Iterator[tuple[StoredGroup, StoredGroup]]:
    """Pair each new group with the old one that ran the same program, or else with the one in the same position."""
    for at, after in enumerate(new.groups):
        in_position = old.groups[at : at + 1]
        same = [each for each in (*in_position, *old.groups) if each.words[:2] == after.words[:2]]
        yield from ((before, after) for before in (same or in_position)[:1])


def _differences(
    old: dict[str, Table], new: dict[str, Table]
) -> Iterator[tuple[str, Kind, str, Value | None, Value | None]]:
    for kind in _KINDS:
        read = {host: table[kind] for host, table in old.items() if kind in table}
        names = dict.fromkeys(what for table in (*old.values(), *new.values()) for what in table.get(kind, ()))
        for what in names if read else ():
            earlier = [value for value, _ in Counter(values.get(what) for values in read.values()).most_common()]
            for host, table in new.items():
                # A host that was not there then has changed only if it is like none of those that were.
                candidates = [read[host].get(what)] if host in read else earlier
                if kind in table and not any(are_equal(what, table[kind].get(what), each) for each in candidates):
                    yield host, kind, what, candidates[0], table[kind].get(what)


def _changes_to_launch(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    before, after = old.report, new.report
    if len(before.hosts) != len(after.hosts):
        # Where some stay, it is not simply another allocation, and the others are worth naming.
        stay = set(before.hosts) & set(after.hosts)
        named = tuple(host for host in (*before.hosts, *after.hosts) if stay and host not in stay)
        yield Change("host", "number of hosts that answer", str(len(before.hosts)), str(len(after.hosts)), named)
    if before.ranks != after.ranks:
        yield Change("host", "number of ranks", str(before.ranks), str(after.ranks))
    if not _are_alike(_normalized_command(old), _normalized_command(new)):
        yield Change("program", "command", shlex.join(old.command), shlex.join(new.command))


def _are_alike(before: str, after: str) -> bool:
    """Compare two commands. A value that is masked in one may be visible in the other, if a finding was about it."""
    pairs = ((before, after), (after, before))
    return before == after or any(re.fullmatch(re.escape(one).replace(MASK, r"\S+"), other) for one, other in pairs)


def _normalized_command(snapshot: Snapshot) -> str:
    """Return the command without host names, ports and the job id."""
    transient = {
        *snapshot.report.hosts,
        *(host.partition(".")[0] for host in snapshot.report.hosts),
        snapshot.env.get("SLURM_JOB_ID"),
    }
    text = _PORTS.sub("*", " ".join(snapshot.command))
    return "".join(
        word for word in re.split(r"([\s,:=/.@]|\[[\d,-]+\])", without_temporary_names(text)) if word not in transient
    )

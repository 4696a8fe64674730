"""What the rules on space and limits share: who is asking, and how to raise a limit."""

from collections import Counter
from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.fixes import changed, prefixed
from rankdoctor.analysis.rendezvous.find import agent_of, calls
from rankdoctor.engine.context import Scene, Sight
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Fix
from rankdoctor.model.resources import Room

MIB = 2**20


def rooms(scene: Scene) -> Iterator[tuple[Sight, Room]]:
    """A login node's space and limits say nothing of the compute nodes'."""
    return ((sight, room) for sight in scene.sights if (room := sight.view.facts.room) and not sight.group.modelled)


def ranks_on_host(sight: Sight) -> int:
    return sight.scene.shared(_counts)[sight.group.launch][sight.view.host]


def spans_hosts(sight: Sight) -> bool:
    several = len(sight.scene.shared(_counts)[sight.group.launch]) > 1
    return several or sight.view.env.get("GROUP_WORLD_SIZE", "1") != "1"


def may_use_nccl(sight: Sight) -> bool:
    facts = sight.view.facts
    named = [call.call.backends for _, call in calls(sight)[:1]]
    if named and named[0] is not None and all(named[0]):
        return any("nccl" in each for each in named[0])
    libraries = (each for load in facts.loads if load.when != "unreached" for each in load.libraries)
    return bool(facts.gpus) and any(basename(each.path).startswith("libnccl") for each in libraries)


def size(count: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 2**power:
            return f"{count / 2**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} bytes"


def raised(sight: Sight, flag: str, what: str, value: int) -> list[Fix]:
    """Fixes that lift the soft limit which `ulimit` has this flag for. A negative `value` means none."""
    fixes = []
    for hop, _ in sight.group.each(Srun):
        if not any(word.startswith("--prop") for word in hop.words):
            title = "keep `srun` from handing this shell's limits on to the ranks"
            fixes += changed(sight, title, hop, [hop.words[0], "--propagate=NONE", *hop.words[1:]])
    title = f"raise the limit on {what}"
    prefix = ["sh", "-c", f'ulimit -S -{flag} {"unlimited" if value < 0 else value}; exec "$@"', "sh"]
    hops, agent = sight.group.hops, agent_of(sight)
    if agent is None:
        return fixes + prefixed(sight, title, prefix)
    # The agent holds the store's sockets, so it needs the limit as much as its ranks do.
    at = hops.index(agent)
    if at == 0:
        return [*fixes, Fix(title, command=(*prefix, *sight.scene.job.command))]
    return fixes + prefixed(sight, title, prefix, hops[at - 1])


def _counts(scene: Scene) -> dict[int, Counter[str]]:
    counts: dict[int, Counter[str]] = {}
    for sight in scene.sights:
        counts.setdefault(sight.group.launch, Counter())[sight.view.host] += len(sight.view.ranks)
    return counts

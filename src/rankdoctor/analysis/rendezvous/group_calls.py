"""The calls of `init_process_group` that each rank may make."""

from rankdoctor.analysis.rendezvous.process_group import GroupCall, group_call
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.model.loads import Place
from rankdoctor.model.python import InitCall
from rankdoctor.model.views import Rank
from rankdoctor.text.counts import parse_count

_INITIALISING_PACKAGES = {
    "accelerate",
    "deepspeed",
    "lightning",
    "pytorch_lightning",
    "lightning_fabric",
    "transformers",
}
"""These packages call `init_process_group` on the job's behalf."""


def calls(host: HostContext) -> list[tuple[Rank, GroupCall]]:
    """Return each rank that may start a process group, with the call that starts it."""
    return host.context.cached(_calls)[id(host.view)]


def world_size(call: GroupCall) -> int | None:
    """Return the call's world size, from its argument or from WORLD_SIZE, or None if it is not known."""
    return parse_count(call.env.get("WORLD_SIZE")) if call.call.size == -1 else call.call.size


def uses_gloo(host: HostContext, call: GroupCall) -> bool | None:
    """Return whether the call uses gloo, or None if that is not known.

    On a host with a GPU, a job that can use NCCL is assumed to use it.
    """
    backends, gpus = call.call.backends, host.view.facts.gpus
    if backends is None:
        return False if gpus else None
    gloo = ["gloo" in each or (not each and not gpus) for each in backends]
    if all(gloo) or not any(gloo):
        return all(gloo)
    if gpus:
        return False
    return True if backends == ("gloo", "nccl") else None


def _calls(context: JobContext) -> dict[int, list[tuple[Rank, GroupCall]]]:
    found: dict[int, list[tuple[Rank, GroupCall]]] = {}
    for view in (host.view for host in context.hosts):
        python, pairs = view.facts.python, found.setdefault(id(view), [])
        if python and python.rendezvous:
            pairs += [(rank, call) for rank in view.ranks if (call := group_call(view, view.env_of(rank)))]
        elif python and _INITIALISING_PACKAGES & python.packages.keys():
            unseen = InitCall(Place("", 0), method="env://")
            pairs += [(rank, GroupCall(unseen, False, view.env_of(rank), {}, False)) for rank in view.ranks]
    return found

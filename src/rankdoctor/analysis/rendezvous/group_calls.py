"""The calls of `init_process_group` that each rank may make."""

from rankdoctor.analysis.rendezvous.process_group import GroupCall, group_call
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.model.loads import Place
from rankdoctor.model.python import Rendezvous
from rankdoctor.model.views import Rank
from rankdoctor.text.counts import parse_count

_JOINERS = {"accelerate", "deepspeed", "lightning", "pytorch_lightning", "lightning_fabric", "transformers"}
"""Packages that call `init_process_group` for the job."""


def calls(host: HostContext) -> list[tuple[Rank, GroupCall]]:
    """Each rank that may start a process group, with the call that does it."""
    return host.context.cached(_calls)[id(host.view)]


def world_size(call: GroupCall) -> int | None:
    return parse_count(call.env.get("WORLD_SIZE")) if call.call.size == -1 else call.call.size


def uses_gloo(host: HostContext, call: GroupCall) -> bool | None:
    """None when that cannot be told. Where there is a GPU, a job that can use NCCL is taken to."""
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
        elif python and _JOINERS & python.packages.keys():
            unseen = Rendezvous(Place("", 0), method="env://")
            pairs += [(rank, GroupCall(unseen, False, view.env_of(rank), {}, False)) for rank in view.ranks]
    return found

"""NCCL does not get the net or tuner plugin that is set or installed, and says nothing.

The job runs without it, often over TCP. Only `NCCL_DEBUG=INFO` shows a line such as:

    NET/Plugin: Could not find: libnccl-net-ofi.so

The file is not found, needs a library that is not, or has no symbol of a version that this NCCL accepts. Which
names NCCL makes of NCCL_NET_PLUGIN and NCCL_TUNER_PLUGIN depends on its version: a path, for one, names no net
plugin before 2.21 or in 2.27.3. The version and the symbols are read from the NCCL that the rank would load.

    NCCL_TUNER_PLUGIN=/opt/aws-ofi-nccl/install/lib/libnccl-ofi-tuner.so    # before: the image has moved it
    NCCL_TUNER_PLUGIN=ofi                                                   # after

It is an error when NCCL_NET insists on the plugin's network and the job certainly starts NCCL. A plugin that is
merely installed gives a note, unless the job spans hosts with InfiniBand, EFA or Slingshot. No plugin is
initialised, so one that loads may still find no device.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.nccl.network import (
    demands_plugin,
    fast_fabric,
    lacks_plugin,
    plugin_at_fault,
    uses_sockets,
    why_broken,
)
from rankdoctor.analysis.nccl.other_copies import spares_question, with_spares
from rankdoctor.analysis.nccl.plugins import Kind, Plugin, plugin_form, symbols_of, tuner_in_net
from rankdoctor.analysis.nccl.rank import NcclRank, asks, nccl_ranks, visible
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from asks(context)
    for rank in nccl_ranks(context):
        if rank.setup:
            yield from _judge(rank, "net")
            yield from _judge(rank, "tuner")


def _judge(rank: NcclRank, kind: Kind) -> Iterator[Outcome]:
    host, variable, plugin = rank.host, f"NCCL_{kind.upper()}_PLUGIN", rank.plugin(kind)
    setting, fault, what = rank.settings.get(variable), plugin.file.fault, f"NCCL's {kind} plugin"
    if why := rank.unknown(variable) or plugin.file.unknown:
        yield host.unchecked(what, why, required=False)
    elif (
        setting and setting.value.lower() not in ("", "none") and plugin_form(kind, rank.version) in ("absent", "fixed")
    ):
        finding = build_finding(
            "plugin",
            "note" if plugin.state == "accepted" else "warning",
            f"{rank.label} is too old to read {variable}",
            [rank.shown(setting), *_library(rank)],
            [Fix(f"use a later NCCL, or remove {variable}")],
            confidence="confirmed",
            subject=variable,
        )
        yield host.report(finding)
    elif plugin.state == "accepted":
        yield host.passed(f"that {rank.label} loads the {kind} plugin `{plugin.file.path}` ({plugin.symbol})")
    elif fault and fault.name.startswith(("libcuda.so", "libnvidia-")) and not host.view.facts.gpus:
        yield host.unchecked(what, f"it needs the driver's `{fault.name}`, and the host has no GPU", required=False)
    elif host.context.model and setting and "/" in setting.value and _is_stale(rank, setting.value):
        return
    elif plugin_at_fault(rank, kind):
        pending = host.pending(spares_question(rank, kind))
        yield pending[0] if pending else _finding(rank, kind, plugin)


def _is_stale(rank: NcclRank, path: str) -> bool:
    """In a job file, a path that the image lacks is the rules' on paths to name, unless NCCL then stops."""
    image = rank.host.context.model.modelled_env(rank.host.group.path).image if rank.host.context.model else None
    return bool(image and not image.files.exists(path)) and not (demands_plugin(rank) and lacks_plugin(rank))


def _finding(rank: NcclRank, kind: Kind, plugin: Plugin) -> Outcome:
    host, variable, file = rank.host, f"NCCL_{kind.upper()}_PLUGIN", plugin.file
    setting, library = rank.settings.get(variable), rank.setup.nccl if rank.setup else None
    name = basename(file.path or "")
    if plugin.state == "absent":
        title = f"{variable} names a plugin that NCCL does not find"
        seen = [f"{rank.label} looks for {listed(map(visible, plugin.tried))}, and the loader finds no such file"]
        advice = f"install the plugin where the ranks' loader looks, or remove {variable}"
    elif file.fault and plugin.state == "broken":
        title = f"NCCL's {kind} plugin `{name}` is found, but does not load"
        seen = [f"`{file.path}` {why_broken(file.fault)}", *[f"tried, and it fails: {file.said}"] * bool(file.said)]
        advice = "install the plugin again, with the libraries that it was built against"
    else:
        title = f"NCCL's {kind} plugin `{name}` has no version that {rank.label} accepts"
        offered = symbols_of(kind, file.symbols)
        seen = [f"`{file.path}` has {listed(offered, 8) if offered else f'no `nccl{kind.title()}Plugin_v*` symbol'}"]
        seen += [f"{rank.label} looks for {listed(symbols_of(kind, library.accepts), 8, 'or')}"] if library else []
        advice = f"install a build of the plugin for {rank.label}"
    severity, outcome = _outcome(rank, kind)
    elsewhere, fixes = with_spares(rank, kind)
    finding = build_finding(
        "plugin",
        severity,
        title,
        [*([rank.shown(setting)] if setting else []), *_library(rank), *map(host.evidence, seen), *elsewhere, *outcome],
        [*fixes, *[Fix(advice)] * (not fixes)],
        confidence="confirmed" if library and (file.said or plugin.state != "broken") else "likely",
        subject=variable if setting else name,
    )
    if plugin.state == "rejected":
        return host.report(finding)
    missing = file.fault.name if file.fault and file.path else plugin.tried[-1]
    return host.report_missing(host.report(finding), "software", missing, "LD_LIBRARY_PATH")


def _library(rank: NcclRank) -> list[Evidence]:
    if rank.setup and rank.setup.nccl:
        return [rank.host.evidence(f"the job's NCCL is in `{rank.setup.nccl.path}`")]
    return [rank.host.evidence("the job was not seen to load an NCCL, so a current one is assumed")]


def _outcome(rank: NcclRank, kind: Kind) -> tuple[Severity, list[Evidence]]:
    """What the job does without the plugin."""
    host, named = rank.host, bool(rank.value(f"NCCL_{kind.upper()}_PLUGIN"))
    library, fabric = rank.setup.nccl if rank.setup else None, fast_fabric(rank)
    if kind == "tuner":
        values = rank.value("NCCL_NET_PLUGIN"), rank.value("NCCL_TUNER_PLUGIN")
        inside = tuner_in_net(rank.version, *values, rank.accepts, rank.setup.opened if rank.setup else {})
        instead = f"the tuner inside `{inside.file.path}`" if inside else "its own tuning"
        return "warning" if named else "note", [host.evidence(f"NCCL goes on with {instead}, and does not warn")]
    if demands_plugin(rank) and lacks_plugin(rank):
        stops = host.evidence("only a plugin has a network of that name, so NCCL stops with `invalid usage`")
        return rank.fatal if library else "warning", [rank.shown(rank.settings["NCCL_NET"]), stops, *rank.why_used()]
    matters = bool(rank.spans_hosts and fabric and rank.seen)
    if matters and uses_sockets(rank):
        return "warning", [host.evidence(f"NCCL then goes over TCP sockets, though the host has {fabric}")]
    return "warning" if named or matters else "note", [host.evidence("NCCL goes on without it, and does not warn")]

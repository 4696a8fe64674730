"""NCCL silently ignores the net or tuner plugin that is configured or installed.

The job runs without it, often over TCP. Only `NCCL_DEBUG=INFO` shows a line such as:

    NET/Plugin: Could not find: libnccl-net-ofi.so

The file is not found, needs a missing library, or has no symbol of a version that this NCCL accepts. The file names
that NCCL derives from NCCL_NET_PLUGIN and NCCL_TUNER_PLUGIN depend on its version. For example, a path does not work
for a net plugin before 2.21 or in 2.27.3. The version and the symbols are read from the NCCL that the rank would load.
AMD's RCCL does the same, with `librccl-net.so` for `libnccl-net.so`.

    NCCL_TUNER_PLUGIN=/opt/aws-ofi-nccl/install/lib/libnccl-ofi-tuner.so    # before: the image has moved it
    NCCL_TUNER_PLUGIN=ofi                                                   # after

The finding is an error if NCCL_NET requires the plugin's network and the job certainly starts NCCL. A plugin that is
only installed gives a note, unless the job spans hosts with InfiniBand, EFA or Slingshot. The check does not initialise
plugins, so one that loads may still find no device.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.nccl.network import (
    fast_fabric,
    lacks_plugin,
    plugin_at_fault,
    requires_plugin,
    uses_sockets,
    why_broken,
)
from rankdoctor.analysis.nccl.other_copies import copies_question, suggest_copies
from rankdoctor.analysis.nccl.plugins import Kind, Plugin, plugin_form, symbols_of, tuner_in_net
from rankdoctor.analysis.nccl.rank import NcclRank, nccl_ranks, pending_questions, printable
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    for rank in nccl_ranks(context):
        if rank.setup:
            yield from _judge(rank, "net")
            yield from _judge(rank, "tuner")


def _judge(rank: NcclRank, kind: Kind) -> Iterator[Outcome]:
    host, variable, plugin = rank.host, f"NCCL_{kind.upper()}_PLUGIN", rank.plugin(kind)
    setting, fault, what = rank.settings.get(variable), plugin.file.fault, f"NCCL's {kind} plugin"
    if why := rank.why_unknown(variable) or plugin.file.unknown:
        yield host.unchecked(what, why, required=False)
    elif (
        setting and setting.value.lower() not in ("", "none") and plugin_form(kind, rank.version) in ("absent", "fixed")
    ):
        finding = build_finding(
            "plugin",
            "note" if plugin.state == "accepted" else "warning",
            f"{rank.label} is too old to read {variable}",
            [rank.setting_evidence(setting), *_library_evidence(rank)],
            [Fix(f"use a later NCCL, or remove {variable}")],
            confidence="confirmed",
            subject=variable,
        )
        yield host.report(finding)
    elif plugin.state == "accepted":
        yield host.passed(f"that {rank.label} loads the {kind} plugin `{plugin.file.path}` ({plugin.symbol})")
    elif fault and fault.name.startswith(("libcuda.so", "libnvidia-")) and not host.view.facts.gpus:
        yield host.unchecked(what, f"it needs the driver's `{fault.name}`, and the host has no GPU", required=False)
    elif host.context.model and setting and "/" in setting.value and _is_stale_image_path(rank, setting.value):
        return
    elif plugin_at_fault(rank, kind):
        pending = host.pending(copies_question(rank, kind))
        yield pending[0] if pending else _finding(rank, kind, plugin)


def _is_stale_image_path(rank: NcclRank, path: str) -> bool:
    """Return whether the image lacks this path and NCCL would start without the plugin.

    In a job file, the rules about paths report that case.
    """
    image = rank.host.context.model.modelled_env(rank.host.group.path).image if rank.host.context.model else None
    return bool(image and not image.files.exists(path)) and not (requires_plugin(rank) and lacks_plugin(rank))


def _finding(rank: NcclRank, kind: Kind, plugin: Plugin) -> Outcome:
    host, variable, file = rank.host, f"NCCL_{kind.upper()}_PLUGIN", plugin.file
    setting, library = rank.settings.get(variable), rank.setup.nccl if rank.setup else None
    name = basename(file.path or "")
    if plugin.state == "absent":
        title = f"{variable} names a plugin that NCCL does not find"
        seen = [f"{rank.label} looks for {listed(map(printable, plugin.tried))}, and the loader finds no such file"]
        advice = f"install the plugin where the ranks' loader looks, or remove {variable}"
    elif file.fault and plugin.state == "broken":
        title = f"NCCL's {kind} plugin `{name}` is found, but does not load"
        seen = [f"`{file.path}` {why_broken(file.fault)}"]
        if file.said:
            seen.append(f"tried, and it fails: {file.said}")
        advice = "install the plugin again, with the libraries that it was built against"
    else:
        title = f"NCCL's {kind} plugin `{name}` has no version that {rank.label} accepts"
        offered = symbols_of(kind, file.symbols)
        seen = [f"`{file.path}` has {listed(offered, 8) if offered else f'no `nccl{kind.title()}Plugin_v*` symbol'}"]
        if library:
            seen.append(f"{rank.label} looks for {listed(symbols_of(kind, library.accepts), 8, 'or')}")
        advice = f"install a build of the plugin for {rank.label}"
    severity, consequence = _consequence(rank, kind)
    elsewhere, fixes = suggest_copies(rank, kind)
    finding = build_finding(
        "plugin",
        severity,
        title,
        [
            *([rank.setting_evidence(setting)] if setting else []),
            *_library_evidence(rank),
            *map(host.evidence, seen),
            *elsewhere,
            *consequence,
        ],
        fixes or [Fix(advice)],
        confidence="confirmed" if library and (file.said or plugin.state != "broken") else "likely",
        subject=variable if setting else name,
    )
    if plugin.state == "rejected":
        return host.report(finding)
    missing = file.fault.name if file.fault and file.path else plugin.tried[-1]
    return host.report_missing(host.report(finding), "software", missing, "LD_LIBRARY_PATH")


def _library_evidence(rank: NcclRank) -> list[Evidence]:
    if rank.setup and rank.setup.nccl:
        return [rank.host.evidence(f"the job's NCCL is in `{rank.setup.nccl.path}`")]
    return [rank.host.evidence("the job was not seen to load NCCL, so a current version is assumed")]


def _consequence(rank: NcclRank, kind: Kind) -> tuple[Severity, list[Evidence]]:
    """Return the severity, and evidence of what the job does without the plugin."""
    host, named = rank.host, bool(rank.value(f"NCCL_{kind.upper()}_PLUGIN"))
    library, fabric = rank.setup.nccl if rank.setup else None, fast_fabric(rank)
    if kind == "tuner":
        values = rank.value("NCCL_NET_PLUGIN"), rank.value("NCCL_TUNER_PLUGIN")
        inside = tuner_in_net(rank.version, *values, rank.accepts, rank.setup.opened if rank.setup else {})
        instead = f"the tuner inside `{inside.file.path}`" if inside else "its own tuning"
        return "warning" if named else "note", [host.evidence(f"NCCL continues with {instead}, and does not warn")]
    if requires_plugin(rank) and lacks_plugin(rank):
        stops = host.evidence("only a plugin has a network of that name, so NCCL stops with `invalid usage`")
        return rank.failure_severity if library else "warning", [
            rank.setting_evidence(rank.settings["NCCL_NET"]),
            stops,
            *rank.usage_evidence(),
        ]
    matters = bool(rank.spans_hosts and fabric and rank.uses_nccl)
    if matters and uses_sockets(rank):
        return "warning", [host.evidence(f"NCCL then goes over TCP sockets, though the host has {fabric}")]
    return "warning" if named or matters else "note", [host.evidence("NCCL continues without it, and does not warn")]

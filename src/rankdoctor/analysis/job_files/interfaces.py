"""Compares the interfaces that a job file names with those that a pod or host has, for `unmatched-interface`."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rankdoctor.analysis.job_files.text import attach_to_line, model_of
from rankdoctor.analysis.nccl.selection import name_list, names_interfaces
from rankdoctor.analysis.placement.launch_counts import count_copies
from rankdoctor.analysis.pods.manifests import groups_of, resource_of, role_at
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.traced import extent, is_known, verbatim

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container

_NCCL, _GLOO = "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"
_USUAL_NAMES = ("eth0", "eno1", "ens5", "enp1s0", "ib0")


def unmatched_in_pods(context: JobContext) -> Iterator[Finding]:
    resource, model = resource_of(context), context.model
    if not resource or not model or resource.partial:
        return
    modelled_envs = [model.modelled_env(group.path) for group in context.job.groups]
    if resource.workers is None:
        modelled_envs += [pod for pod in model.pods if not groups_of(context, role_at(pod))]
    counts = [role.replicas for role in ([resource.workers] if resource.workers else resource.roles)]
    spans_pods = None in counts or sum(filter(None, counts)) > 1
    for modelled_env in modelled_envs:
        role = role_at(modelled_env)
        for name in (_NCCL, _GLOO):
            value = modelled_env.env.values.get(name, "")
            place = extent(value)
            if not (names_interfaces(value) and is_known(value) and place) or (name == _NCCL and role.gpus == 0):
                continue
            chosen, on_host = name_list(value), role.pod["hostNetwork"].is_true
            if on_host:
                if not (reason := _why_unusable(name, value, spans_pods)):
                    continue
            else:
                takes = chosen.matches if name == _NCCL else value.split(",").__contains__
                if takes("eth0") or (takes("lo") and not spans_pods) or _has_more_networks(role):
                    continue
                reason = "a pod has only `eth0` and `lo`, unless it asks for `hostNetwork` or another network"
            is_sure = (
                name == _NCCL and chosen.excludes and not on_host and spans_pods and place.source is resource.source
            )
            severity: Severity = "error" if is_sure and role.gpus else "warning"
            span = verbatim(value)
            fix = Fix("name the interface by which the pods reach each other")
            if span and not on_host:
                fix = Fix("name the pod's own interface", edits=(span.edit("eth0"),))
            title = f"{name} matches no interface by which pods reach each other"
            finding = build_finding(
                "network", severity, title, [f"its value is `{value}`", reason], [fix], subject=name, at=place
            )
            yield replace(finding, confidence="likely")


def unmatched_in_scripts(context: JobContext) -> Iterator[Finding]:
    for group in context.job.groups if resource_of(context) is None else ():
        for name in (_NCCL, _GLOO):
            value = model_of(context).modelled_env(group.path).env.values.get(name, "")
            if not (names_interfaces(value) and is_known(value) and extent(value)):
                continue
            starts = next((at + 1 for at, launcher in enumerate(group.launchers) if launcher.convention), 0)
            if why := _why_unusable(name, value, count_copies(context, group, starts).spans_nodes):
                title = f"{name} matches no interface by which hosts usually reach each other"
                fix = Fix("name the interface by which the nodes reach each other; `ip -br address` lists them")
                evidence = [f"its value is `{value}`", why]
                finding = build_finding("network", "warning", title, evidence, [fix], subject=name, at=value)
                yield attach_to_line(context, group, finding)


def _why_unusable(name: str, value: str, spans_hosts: bool) -> str | None:
    """Return why the value cannot work, whatever a host calls its interfaces."""
    chosen = name_list(value)
    if name == _GLOO and re.search(r"[=^*]", value):
        return "gloo takes whole names only"
    if chosen.excludes:
        if any(map(chosen.matches, _USUAL_NAMES)):
            return None
        return "it excludes the usual names for Ethernet and InfiniBand"
    kinds = {
        r".*\*.*": "NCCL takes prefixes, and no wildcards",
        r"\d+\.\d.*": "it takes the names of interfaces, not addresses",
        r"mlx[45]_\d*": "that is the name of an RDMA device, not of an interface",
        **({"lo": "the job has several nodes, and over `lo` each reaches only itself"} if spans_hosts else {}),
    }
    reasons = [next((why for form, why in kinds.items() if re.fullmatch(form, e)), None) for e, _ in chosen.entries]
    return reasons[0] if reasons and all(reasons) else None


def _has_more_networks(role: "Container") -> bool:
    annotations = (role.pod.parent or role.pod)["metadata.annotations"].fields
    resources = role.node["resources.limits"].fields
    named = [*annotations, *resources]
    return bool(role.pod["resourceClaims"]) or any(w in name for name in named for w in ("network", "cni", "sriov"))

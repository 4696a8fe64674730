"""Reads the built-in kinds, JobSet, LeaderWorkerSet, and the Kubeflow kinds that are treated as plain pods."""

from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan, claim_names, job_name, number, replica_plans
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Resource
from rankdoctor.jobfiles.kubernetes.volcano import volcano_job


def pod(node: Node, library: Library) -> Resource:
    return resource(node, [Plan("the pod", node["spec"])], library)


def pod_set(node: Node, library: Library) -> Resource:
    """Read a Deployment or a StatefulSet."""
    replicas = node["spec.replicas"]
    claims = claim_names(node["spec.volumeClaimTemplates"])
    plan = Plan("the pod", node["spec.template.spec"], replicas.count(1), replicas, volumes=claims)
    return resource(node, [plan], library)


def replica_job(node: Node, library: Library) -> Resource:
    """Read a Kubeflow job whose operator's variables are not modelled, such as a TFJob."""
    specs = (each for name, each in node["spec"].fields.items() if name.endswith("ReplicaSpecs"))
    plans = [plan for each in specs for plan in replica_plans(each, main="").values()]
    for plan in plans:
        plan.open = True
    return resource(node, plans, library)


def job(node: Node, library: Library) -> Resource:
    if node["spec.tasks"]:
        return volcano_job(node, library)
    return resource(node, [_job_plan("the pod", node["spec.jobTemplate.spec"] or node["spec"])], library)


def _job_plan(name: str, spec: Node, mode: str = "NonIndexed") -> Plan:
    plan = Plan(name, spec["template.spec"], spec["parallelism"].count(1), spec["parallelism"])
    if 0 < (most := spec["completions"].count(None) or 0) < (plan.replicas or 0):
        plan.replicas, plan.counted_by = most, spec["completions"]
    if (spec["completionMode"].value or mode) == "Indexed":
        plan.injected["JOB_COMPLETION_INDEX"] = "0"
    return plan


def replicated_plans(spec: Node) -> dict[str, Plan]:
    """Return a plan for each of the `replicatedJobs` in a JobSet's `spec`, by name."""
    plans = {}
    claims = tuple(name for policy in spec["volumeClaimPolicies"] for name in claim_names(policy["templates"]))
    for each in spec["replicatedJobs"]:
        plan = plans[each["name"].value] = _job_plan(f"`{each['name'].value}`", each["template.spec"], "Indexed")
        times = each["replicas"].count(1)
        plan.replicas = None if times is None or plan.replicas is None else times * plan.replicas
        plan.volumes = claims
    return plans


def job_set(node: Node, library: Library) -> Resource:
    return resource(node, list(replicated_plans(node["spec"]).values()), library)


def leader_worker_set(node: Node, library: Library) -> Resource:
    """Read one group of a LeaderWorkerSet."""
    group = node["spec.leaderWorkerTemplate"]
    size = group["size"].count(1)
    plans = [Plan("the worker", group["workerTemplate.spec"], size, group["size"])]
    if group["leaderTemplate"]:
        plans[0].replicas = size and size - 1
        plans.insert(0, Plan("the leader", group["leaderTemplate.spec"]))
    for index, plan in enumerate(plans):
        leader = f"{job_name(node)}-0.{job_name(node)}"
        plan.injected = {"LWS_LEADER_ADDRESS": leader, "LWS_GROUP_SIZE": number(size), "LWS_WORKER_INDEX": str(index)}
        plan.injects_first = True
        plan.volumes = claim_names(group["volumeClaimTemplates"])
    return resource(node, plans, library)

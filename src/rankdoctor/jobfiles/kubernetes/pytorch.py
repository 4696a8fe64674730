"""Kubeflow's PyTorchJob, as training-operator v1.9.4 runs it (pkg/controller.v1/pytorch)."""

from rankdoctor.jobfiles.kubernetes.expansion import filled
from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan, job_name, number, replica_plans, total
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Resource
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import is_known


def pytorch_job(node: Node, library: Library) -> Resource:
    spec, name = node["spec"], job_name(node)
    plans = replica_plans(spec["pytorchReplicaSpecs"], main="pytorch")
    pods = total(list(plans.values()))
    processes = spec["elasticPolicy.nProcPerNode"] or spec["nprocPerNode"]
    shared = {"PYTHONUNBUFFERED": "1", "PET_NPROC_PER_NODE": filled(processes.text) or "auto"}
    shared["PET_NNODES"] = number(pods)
    if spec["elasticPolicy"]:
        shared |= _elastic(spec["elasticPolicy"], name, plans.get("worker"))
    if master := plans.get("master"):
        per_pod = spec["nprocPerNode"].count(1) or 1
        known = is_known(filled(spec["nprocPerNode"].text))
        shared["WORLD_SIZE"] = str(pods * per_pod) if pods is not None and known else UNKNOWN
        for prefix in ("", "PET_"):
            shared |= {f"{prefix}MASTER_ADDR": f"{name}-master-0", f"{prefix}MASTER_PORT": _port(master)}
    for role, plan in plans.items():
        plan.injected = dict(shared)
        if master:
            plan.injected |= dict.fromkeys(("RANK", "PET_NODE_RANK"), "0" if role == "master" else "1")
            plan.convention = "torch"
    if spec["elasticPolicy.metrics"] and "worker" in plans:
        # An autoscaler then chooses the number of workers.
        plans["worker"].replicas = None
    return resource(node, list(plans.values()), library, processes=processes)


def _port(plan: Plan | None) -> str:
    ports = (port for container in (plan.runners() if plan else ()) for port in container["ports"])
    named = (filled(port["containerPort"].text) for port in ports if port["name"].value == "pytorchjob-port")
    return next(named, "23456")


def _elastic(policy: Node, name: str, worker: Plan | None) -> dict[str, str]:
    """Return the `PET_*` variables that an `elasticPolicy` sets."""
    least, most = filled(policy["minReplicas"].text), filled(policy["maxReplicas"].text)
    workers = number(worker.replicas if worker else None)
    host = filled(policy["rdzvHost"].text) or f"{name}-worker-0"
    optional = {"PET_MAX_RESTARTS": "maxRestarts", "PET_RDZV_ID": "rdzvId"}
    options = ",".join(f"{each['key'].value}={each['value'].value}" for each in policy["rdzvConf"])
    return {
        "PET_RDZV_ENDPOINT": host + ":" + (filled(policy["rdzvPort"].text) or _port(worker)),
        "PET_RDZV_BACKEND": filled(policy["rdzvBackend"].text) or "c10d",
        "PET_NNODES": (least or most or workers) + ":" + (most or least or workers),
        **{variable: filled(policy[key].text) for variable, key in optional.items() if policy[key]},
        **({"PET_RDZV_CONF": options} if options else {}),
        **({"PET_STANDALONE": ""} if policy["standalone"].is_true else {}),
    }

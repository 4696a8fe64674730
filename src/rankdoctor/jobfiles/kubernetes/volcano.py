"""Volcano's Job, with the plugins of pkg/controllers/job/plugins."""

import re

from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan, job_name, number, numbered, total
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Resource
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.model.launcher_env import UNKNOWN

_MODELLED = {"env", "svc", "ssh", "mpi", "pytorch"}
_WITH_SERVICE = {"svc", "mpi", "pytorch", "tensorflow", "ray"}


def volcano_job(node: Node, library: Library) -> Resource:
    plugins = node["spec.plugins"].fields
    tasks = {task["name"].value or f"default{at}": task for at, task in enumerate(node["spec.tasks"])}
    plans = {
        name: Plan(f"`{name}`", task["template.spec"], task["replicas"].count(0), task["replicas"])
        for name, task in tasks.items()
    }
    hosts = {name: _hosts(job_name(node), name, plan) for name, plan in plans.items()}
    variables = dict.fromkeys(("VC_TASK_INDEX", "VK_TASK_INDEX"), "0") if "env" in plugins else {}
    mounts = [Mount(each["mountPath"].value) for each in node["spec.volumes"]]
    if plugins.keys() & _WITH_SERVICE:
        texts: dict[str, str] = {}
        for task, names in hosts.items():
            key = task.replace("-", "_")
            variables[f"VC_{key.upper()}_HOSTS"] = _listed(names)
            variables[f"VC_{key.upper()}_NUM"] = number(None if names is None else len(names))
            texts |= {} if names is None else {f"/etc/volcano/{key}.host": "\n".join(names)}
        mounts.append(Mount("/etc/volcano", texts=texts))
    for plan in plans.values():
        plan.injected, plan.mounts, plan.open = dict(variables), mounts, bool(plugins.keys() - _MODELLED)
    if "pytorch" in plugins:
        _add_torch(_flags(plugins["pytorch"]), plans, hosts)
    workers = None
    if "mpi" in plugins:
        flags = _flags(plugins["mpi"])
        workers = plans.get(flags["worker"])
        if workers and (launcher := plans.get(flags["master"])):
            launcher.injected["MPI_HOST"] = _listed(hosts[flags["worker"]])
    elif "ssh" in plugins and len(plans) == 2:
        workers = next((plan for task, plan in plans.items() if "worker" in task), None)
    return resource(node, list(plans.values()), library, workers)


def _hosts(job: str, task: str, plan: Plan) -> list[str] | None:
    domain = plan.pod["subdomain"].value or job
    if own := plan.pod["hostname"].value:
        return [f"{own}.{domain}"]
    return numbered(f"{job}-{task}", plan.replicas, f".{domain}")


def _listed(hosts: list[str] | None) -> str:
    return UNKNOWN if hosts is None else ",".join(hosts)


def _flags(arguments: Node) -> dict[str, str]:
    """Parse a plugin's flags as Go does: a value follows `=` or is the next item, and the last one wins."""
    given = re.findall(r"(?m)^--?([\w-]+)[=\n](.*)", "\n".join(each.value for each in arguments))
    return {"master": "master", "worker": "worker"} | dict(given)


def _add_torch(flags: dict[str, str], plans: dict[str, Plan], hosts: dict[str, list[str] | None]) -> None:
    """Give every task the rendezvous address, and give a rank only to the master and worker tasks."""
    if flags["master"] not in plans:
        return
    ranks = {task: rank for task, rank in ((flags["worker"], "1"), (flags["master"], "0")) if task in plans}
    for task, plan in plans.items():
        plan.injected |= {
            "MASTER_ADDR": (hosts[flags["master"]] or [UNKNOWN])[0],
            "MASTER_PORT": flags.get("port", "23456"),
            "WORLD_SIZE": number(total([plans[each] for each in ranks])),
        }
        if task in ranks:
            plan.injected["RANK"], plan.convention = ranks[task], "torch"

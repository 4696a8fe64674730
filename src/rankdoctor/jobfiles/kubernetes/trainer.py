"""Kubeflow's TrainJob and its runtimes, as Trainer v2.3.0 runs them (pkg/runtime/framework/plugins)."""

from rankdoctor.jobfiles.kubernetes.expansion import filled
from rankdoctor.jobfiles.kubernetes.kinds import replicated_plans
from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.mpi import hostfile, open_mpi_variables
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan, gpus_of, job_name, number, numbered
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Resource
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Unchecked

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def training_runtime(node: Node, library: Library) -> Resource:
    """Read a runtime by itself. Without a TrainJob, the number of nodes is unknown."""
    return _joined(node, node, library)


def train_job(node: Node, library: Library) -> Resource:
    reference = node["spec.runtimeRef"]
    if runtime := library.find(reference["kind"].value or "ClusterTrainingRuntime", reference["name"]):
        return _joined(node, runtime, library)
    trainer = node["spec.trainer"]
    plan = Plan("the trainer", node["?"], trainer["numNodes"].count(None), trainer["numNodes"], stand_in=trainer)
    plan.resources, plan.open = trainer["resourcesPerNode"], True
    result = resource(node, [plan], library, partial=True, processes=trainer["numProcPerNode"])
    what = f"the pods of TrainJob `{node['metadata.name'].value}`"
    result.unchecked.append(Unchecked(what, f"its runtime `{reference['name'].value}` is not among the files"))
    return result


def _joined(job: Node, runtime: Node, library: Library) -> Resource:
    """Combine a TrainJob with its runtime. `job` is `runtime` when a runtime is read by itself."""
    trainer, policy = job["spec.trainer"], runtime["spec.mlPolicy"]
    jobs = runtime["spec.template.spec.replicatedJobs"]
    plans = replicated_plans(runtime["spec.template.spec"])
    counted_by = trainer["numNodes"] or policy["numNodes"]
    nodes = None if job is runtime else counted_by.count(1)
    processes = trainer["numProcPerNode"] or policy["torch.numProcPerNode"] or policy["mpi.numProcPerNode"]
    steps = {each["name"].value: each["template.metadata.labels"].fields.get(_STEP) for each in jobs}
    trainer_plan = next((plans[name] for name, step in steps.items() if step and step.value == "trainer"), None)
    for name, plan in plans.items():
        plan.patches = _patches(job, name)
        plan.open = job is runtime or bool(set(policy.fields) - {"numNodes", "torch", "mpi"})
        plan.open |= any(each["jobName"].value == name for each in policy["torch.envInjection.targets"])
    if trainer_plan:
        trainer_plan.main, trainer_plan.override, trainer_plan.more_env = "node", trainer, list(trainer["env"])
        trainer_plan.resources = trainer["resourcesPerNode"]
    workers = plans.get("node") if "mpi" in policy.fields else None
    if workers:
        workers.main = "node"
        if trainer["numNodes"] or trainer_plan is workers:
            shared = bool(trainer["numNodes"] and policy["mpi.runLauncherAsNode"].is_true)
            workers.replicas, workers.counted_by = max(nodes - 1, 1) if shared and nodes else nodes, counted_by
        elif nodes != 1:
            workers.replicas = None  # A runtime's own number counts the trainer's pods, which here are launchers.
        _add_mpi(job, policy["mpi"], plans, processes)
    elif trainer_plan:
        trainer_plan.replicas, trainer_plan.counted_by = nodes, counted_by
        if "torch" in policy.fields:
            trainer_plan.injected |= _torch_variables(job_name(job), nodes, processes, trainer_plan.gpus())
    # Flux's plugin adds containers and volumes of its own.
    partial = job is runtime or "flux" in policy.fields
    return resource(job, list(plans.values()), library, workers, partial=partial, processes=processes)


def _patches(job: Node, name: str) -> list[Node]:
    """Return the pod specs of `runtimePatches`, and of the overrides that earlier releases used instead."""
    found = [
        each["template.spec.template.spec"]
        for patch in job["spec.runtimePatches"]
        for each in patch["trainingRuntimeSpec.template.spec.replicatedJobs"]
        if each["name"].value == name
    ]
    for each in (*job["spec.podTemplateOverrides"], *job["spec.podSpecOverrides"]):
        if any(target["name"].value == name for target in each["targetJobs"]):
            found.append(each["spec"] or each)
    return found


def _torch_variables(name: str, nodes: int | None, processes: Node, gpus: int | None) -> dict[str, str]:
    return {
        "PET_NNODES": number(nodes),
        # Without GPUs it is the number of CPUs.
        "PET_NPROC_PER_NODE": filled(processes.text) or ("auto" if gpus else UNKNOWN),
        "PET_NODE_RANK": "0",
        "PET_MASTER_ADDR": f"{name}-node-0-0.{name}",
        "PET_MASTER_PORT": "29500",
    }


def _add_mpi(job: Node, policy: Node, plans: dict[str, Plan], processes: Node) -> None:
    name, trainer, workers, launcher = job_name(job), job["spec.trainer"], plans["node"], plans.get("launcher")
    launcher_is_worker = policy["runLauncherAsNode"].is_true
    if launcher_is_worker:
        workers.more_env, workers.resources = list(trainer["env"]), trainer["resourcesPerNode"]
    slots = processes.count(1)
    gpus = gpus_of(trainer["resourcesPerNode"])[0] if trainer["resourcesPerNode"] else workers.gpus()
    if slots == 1 and not trainer["numProcPerNode"] and gpus != 0:
        slots = gpus
    for plan in filter(None, (workers, launcher)):
        plan.volumes += ("mpi-ssh-auth", "mpi-hostfile")
        plan.mounts.append(Mount(policy["sshAuthMountPath"].value or "/root/.ssh"))
    if launcher:
        hosts = numbered(f"{name}-node-0", workers.replicas, f".{name}")
        if launcher_is_worker and hosts is not None:
            hosts.insert(0, f"{name}-launcher-0-0.{name}")
        launcher.injected |= open_mpi_variables(slots)
        launcher.mounts.append(hostfile(hosts, slots))

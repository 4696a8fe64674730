"""Kubeflow's MPIJob: v2beta1 as mpi-operator v0.8.0 runs it, and v1 as training-operator v1.9.4 does."""

from collections.abc import Iterable

from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import job_name, number, numbered, replica_plans
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Resource
from rankdoctor.jobfiles.workload import Mount

_HOSTFILE = "/etc/mpi/hostfile"
_RETRY = "-o ConnectionAttempts=10"
_NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}


def hostfile(hosts: Iterable[str] | None, slots: int | None, between: str = " slots=") -> Mount:
    """Return the mount that holds the operator's hostfile. Its text is unknown if the hosts or slots are."""
    if hosts is None or slots is None:
        return Mount("/etc/mpi")
    return Mount("/etc/mpi", texts={_HOSTFILE: "".join(f"{host}{between}{slots}\n" for host in hosts)})


def open_mpi_variables(slots: int | None) -> dict[str, str]:
    return {
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
        "OMPI_MCA_plm_rsh_args": _RETRY,
        "OMPI_MCA_orte_set_default_slots": number(slots),
    }


def mpi_job(node: Node, library: Library) -> Resource:
    spec, name = node["spec"], job_name(node)
    by_exec = not node["apiVersion"].value.endswith("v2beta1")
    plans = replica_plans(spec["mpiReplicaSpecs"], main="")
    launcher, worker = plans.get("launcher"), plans.get("worker")
    slots = spec["slotsPerWorker"].count(1)
    if worker and by_exec:
        worker.main = spec["mainContainer"].value
        is_first = worker.main in ("", *(each["name"].value for each in list(worker.pod["containers"])[:1]))
        worker.default_command = ["sleep", "365d"] if is_first and not worker.has("command") else None
    elif worker:
        worker.replicas = worker.replicas if worker.counted_by else 0
        worker.default_command = None if worker.has("command", "args") else ["/usr/sbin/sshd", "-De"]
    for role, plan in plans.items():
        plan.volumes = ("mpi-job-config", "mpi-job-kubectl", "ssh-auth")
        if not by_exec:
            plan.injected["K_MPI_JOB_ROLE"] = role
            plan.mounts.append(Mount(spec["sshAuthMountPath"].value or "/root/.ssh"))
    if launcher:
        domain = "" if by_exec else f".{name}"
        hosts = numbered(f"{name}-worker", worker.replicas if worker else 0, domain)
        launcher_is_worker = launcher.gpus() != 0 if by_exec else spec["runLauncherAsWorker"].is_true
        if launcher_is_worker and hosts is not None:
            hosts.insert(0, f"{name}-launcher{domain}")
        implementation = "v1" if by_exec else spec["mpiImplementation"].value or "OpenMPI"
        launcher.injected |= _launcher_variables(implementation, slots) | ({} if launcher_is_worker else _NO_GPUS)
        launcher.mounts.append(hostfile(hosts, slots, ":" if implementation in ("Intel", "MPICH") else " slots="))
        if by_exec:
            launcher.mounts.append(Mount("/opt/kube"))
    ordered = [plan for plan in (launcher, worker) if plan]
    how = "exec" if by_exec else "sshd"
    return resource(node, ordered, library, worker, reached_by=how, processes=spec["slotsPerWorker"])


def _launcher_variables(implementation: str, slots: int | None) -> dict[str, str]:
    return {
        "v1": {"OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh", "OMPI_MCA_orte_default_hostfile": _HOSTFILE},
        "Intel": {
            "I_MPI_HYDRA_HOST_FILE": _HOSTFILE,
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": _RETRY,
            "I_MPI_PERHOST": number(slots),
        },
        "MPICH": {"HYDRA_HOST_FILE": _HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": _RETRY},
    }.get(implementation) or open_mpi_variables(slots)

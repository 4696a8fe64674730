"""The launches that `--deep` can start as one process group, with the stack, backend and addresses of each."""

from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from rankdoctor.analysis.gpu.job import gpu_jobs
from rankdoctor.analysis.nccl.selection import BoundInterface, gloo_interfaces, nccl_interfaces
from rankdoctor.analysis.rendezvous.process_group import GroupCall, group_call
from rankdoctor.data.conventions import Convention, conventions
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.interfaces import Interface, Interfaces, is_local
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Unchecked
from rankdoctor.model.trials import Endpoint, Endpoints
from rankdoctor.probe.secrets import MASK

WHAT = "connections and an all-reduce between the ranks"
_TORCH_CONVENTIONS = ("torch", "deepspeed")


class Stack(NamedTuple):
    """A communication library that a trial all-reduce can use."""

    kind: Literal["torch", "mpi4py", "mpi"]
    name: str
    """This is how messages name the stack."""
    caveat: str = ""
    """This says why the job may work even if this stack's trial fails."""
    backend: str = ""
    replaces: str = ""
    """This is the job's own backend, if the trial uses a different one."""


class Master(NamedTuple):
    """The job's own rendezvous address and port. None means the value in each rank's environment."""

    address: str | None
    port: str | None
    certain: bool
    any_host: bool = False
    """The host that has the address serves the store, even if it is not rank 0's host."""


class ProcessGroup(NamedTuple):
    """The ranks of one launch, which a trial can start together."""

    group: Group
    hosts: list[HostContext]
    """This has each host's context with the lowest rank. Rank 0's comes first."""
    host_of: dict[int, str]
    convention: Convention
    stacks: list[Stack]
    master: Master | None
    settings: dict[str, str]
    """The job's own code sets these variables for its backend."""

    @property
    def size(self) -> int:
        return len(self.host_of)

    @property
    def endpoints(self) -> Endpoints:
        return Endpoints(self.master.address if self.master else None)

    def endpoint(self, host: HostContext) -> Endpoint | None:
        return host.view.answer(self.endpoints)

    def pending_questions(self) -> list[Ask]:
        """Return the questions that must be answered before the trials can start."""
        if len(self.hosts) == 1:
            return self.hosts[0].pending(self.endpoints) if any(each.kind == "torch" for each in self.stacks) else []
        return [ask for host in self.hosts for ask in host.pending(self.endpoints, Interfaces())]

    def addresses(self, host: HostContext) -> dict[str, str]:
        """Return the addresses at which the job's other hosts would connect to this one, each with its origin."""
        env, devices, found = host.view.env | self.settings, host.view.answer(Interfaces()), {}
        interfaces = devices.interfaces if devices else ()
        # JAX, TensorFlow and Paddle have no Stack, and use NCCL between GPUs.
        for backend in [name for each in self.stacks for name in (each.backend, each.replaces)] or ["nccl"]:
            variable = {"gloo": "GLOO_SOCKET_IFNAME", "nccl": "NCCL_SOCKET_IFNAME"}.get(backend, "")
            for each in _chosen_interfaces(interfaces, variable, env[variable]) if env.get(variable) else ():
                found[each.address.text] = f"on `{each.interface.name}`, by {variable}"
        if not found and (endpoint := self.endpoint(host)) and endpoint.named and not is_local(endpoint.named):
            found[endpoint.named] = "by its host name"
        # With no all-reduce to come, these connections are the only trial of the network.
        for each in () if found or self.stacks else _chosen_interfaces(interfaces, "NCCL_SOCKET_IFNAME", ""):
            found[each.address.text] = f"on `{each.interface.name}`, which NCCL would use"
        return {address: why for address, why in found.items() if not is_local(address)}

    def unchecked(self, what: str, why: str, required: bool = True) -> Unchecked:
        return Unchecked(what, why, tuple(host.name for host in self.hosts), required)


def first_rank(host: HostContext) -> int:
    return host.view.ranks[0].number or 0


def process_groups(context: JobContext) -> list[ProcessGroup | Unchecked]:
    """Return each launch's process group, or the reason why it cannot be tried."""
    if not context.deep:
        return []
    launches: dict[int, list[Group]] = {}
    for group in context.job.groups:
        launches.setdefault(group.launch, []).append(group)
    return [_process_group(context, groups) for number, groups in launches.items() if context.hosts_of_launch(number)]


def _process_group(context: JobContext, groups: list[Group]) -> ProcessGroup | Unchecked:
    group, hosts = groups[0], context.hosts_of_launch(groups[0].launch)
    hostnames: dict[str, HostContext] = {}
    for host in sorted(hosts, key=first_rank):
        hostnames.setdefault(host.name, host)
    first, launcher = next(iter(hostnames.values())), group.numbering
    env = first.view.env_of(first.view.ranks[0])
    call = group_call(first.view, env)

    def untried(why: str, required: bool = True) -> Unchecked:
        return Unchecked(WHAT, why, tuple(hostnames), required)

    if launcher is None or launcher.convention is None:
        size = call.call.size if call and call.call.size != -1 else (call.env if call else env).get("WORLD_SIZE", 1)
        if str(size) == "1":
            return untried("no launcher in the command joins several ranks", required=False)
        return untried("the job's ranks are not started by a launcher in this command")
    if group.modelled:
        return untried(f"{group.modelled.label} was not run")
    if any(each.launch in (group.launch, None) for each in context.errors):
        return untried("the error above would stop them")
    if any(context.probe_results[each].breakdown for each in groups):
        return untried("the launcher did not start the probe on every rank")
    if len(groups) > 1 and not (
        isinstance(launcher, MpiLauncher) and all(each.numbering is launcher for each in groups)
    ):
        return untried("the launch has several programs, which a trial can start together only under `mpirun`")
    convention = conventions()[launcher.convention]
    numbers = [(rank.number, host.name) for host in hosts for rank in host.view.ranks]
    host_of = {number: hostname for number, hostname in numbers if number is not None}
    size = convention.number("size", env) or len(numbers)
    if len(numbers) < size:
        return untried(f"this command starts only {len(numbers)} of the job's {size} ranks")
    if len(numbers) > size or host_of.keys() != set(range(size)):
        return untried(f"the {len(numbers)} processes that it starts are not numbered as one job of {size} ranks")
    if any(not host.view.facts.program for host in hosts):
        return untried("the program could not be examined on every host")
    changed = {name: call.env[name] for name in call.set_at if name.startswith(("GLOO_", "NCCL_"))} if call else {}
    settings = {name: value for name, value in changed.items() if UNKNOWN not in value}
    unset = next(iter(changed.keys() - settings.keys()), None)
    programs = list({host.group: host for host in hosts}.values())
    stacks = [*_torch_stacks(hosts, call, unset), *_common_mpi_stacks([_mpi_stacks(each) for each in programs], first)]
    if not all(any(load.framework == "torch" for load in each.view.facts.loads) for each in programs):
        stacks = [each for each in stacks if each.kind != "torch"]
    if len(stacks) > 1 and (call is None or stacks[0].backend == "mpi"):
        stacks = stacks[1:] if call is None else stacks[:1]
    return ProcessGroup(
        group, list(hostnames.values()), host_of, convention, stacks, _master(group, env, call), settings
    )


def _torch_stacks(hosts: list[HostContext], call: GroupCall | None, unset: str | None) -> list[Stack]:
    """Return the torch stack for the trial, or an empty list if the job does not use torch.distributed."""
    facts, launcher = hosts[0].view.facts, hosts[0].group.numbering
    loads = [load for load in facts.loads if load.framework == "torch" and load.when != "unreached"]
    own_launcher = launcher is not None and launcher.convention in _TORCH_CONVENTIONS
    if not loads or (launcher and launcher.convention == "horovod"):
        return []
    named = call.call.backends if call else None
    # A backend such as `cpu:gloo,cuda:nccl`, or a choice between the two, amounts to torch's default.
    wanted = named[0] if named and len(named) == 1 and ":" not in named[0] else ""
    # A step that was given no GPU still sees the device files, and WSL has none, so the driver's count decides.
    jobs = [job for job in gpu_jobs(hosts[0].context) if job.host.group is hosts[0].group]
    counts = [len(job.driver.gpus) if job.driver else job.facts.gpus for job in jobs]
    on_gpus = all(counts) and not any(job.is_cpu_only for job in jobs) and any(load.when == "gpu" for load in loads)
    # NCCL refuses ranks that share a GPU, so a job that has such ranks may well use another backend.
    shares_gpus = any(len(job.host.view.ranks) > count for job, count in zip(jobs, counts, strict=True))
    if wanted in ("gloo", "mpi"):
        backend = wanted
    elif on_gpus and wanted in ("", "nccl"):
        backend = "nccl"
    else:
        backend = "gloo"
    caveats = [
        (wanted not in ("", backend), f"gloo stood in for the job's {wanted}"),
        (
            named is None and backend == "nccl" and (call is not None or shares_gpus),
            "the job's backend could not be read",
        ),
        (unset is not None, f"the job sets {unset} to a value that could not be read"),
        (not own_launcher and not (call and call.certain), "the job may not start torch.distributed"),
    ]
    caveat = next((text for holds, text in caveats if holds), "")
    return [Stack("torch", f"torch.distributed ({backend})", caveat, backend, wanted if wanted != backend else "")]


def _mpi_stacks(host: HostContext) -> list[Stack]:
    """Return the MPI stack for the trial, or an empty list if the program does not start MPI."""
    facts, launcher = host.view.facts, host.group.numbering
    start = facts.python.mpi_start if facts.python else (None, facts.starts_mpi)
    if facts.mpi is None or start is None or not isinstance(launcher, MpiLauncher | Srun):
        return []
    connected = {"PMI_RANK", "PMIX_RANK"} & host.view.env_of(host.view.ranks[0]).keys()
    if not (start[1] or connected):
        return []
    library = f"{facts.mpi.vendor} {facts.mpi.version}".strip()
    caveat = "" if start[1] else "the job may not start MPI"
    if any(load.framework == "mpi4py" and load.when == "always" for load in facts.loads):
        return [Stack("mpi4py", f"mpi4py ({library})", caveat)]
    return [Stack("mpi", library, caveat)]


def _common_mpi_stacks(program_stacks: list[list[Stack]], first: HostContext) -> list[Stack]:
    """Return the one MPI stack that all of a launch's programs can use.

    If the programs reach MPI in different ways, the trial calls the MPI library directly.
    """
    if not all(program_stacks) or first.view.facts.mpi is None:
        return []
    stacks = [each[0] for each in program_stacks]
    if len({each.kind for each in stacks}) > 1:
        stacks = [each._replace(kind="mpi", name=first.view.facts.mpi.vendor) for each in stacks]
    return [max(stacks, key=lambda each: each.caveat)]


def _master(group: Group, env: dict[str, str], call: GroupCall | None) -> Master | None:
    """Return the job's rendezvous address and port, or None if either is not known."""
    launcher, method = group.numbering, call.call.method or "" if call else ""
    if isinstance(launcher, PythonLauncher) and launcher.convention in _TORCH_CONVENTIONS:
        master = Master(None, None, True, launcher.elastic_config(env).backend != "static")
    elif call and method == "env://" and call.call.backends != ("mpi",):
        address, port = (call.env[name] if name in call.set_at else None for name in ("MASTER_ADDR", "MASTER_PORT"))
        master = Master(address, port, call.certain and not call.env_uncertain)
    elif call and method.startswith("tcp://"):
        address, _, port = urlsplit(method.replace("[", "").replace("]", "")).netloc.rpartition(":")
        master = Master(address or UNKNOWN, port, call.certain)
    else:
        return None
    address = master.address or env.get("MASTER_ADDR", "")
    port = master.port or env.get("MASTER_PORT", "")
    known = address and UNKNOWN not in address and MASK not in address and port.isdecimal() and 0 < int(port) < 65536
    return master if known else None


def _chosen_interfaces(interfaces: tuple[Interface, ...], variable: str, value: str) -> list[BoundInterface]:
    """Return the interfaces at which peers connect.

    gloo uses every interface that is named. NCCL finds its peers through the first that it selects.
    """
    if variable.startswith("GLOO"):
        return [each for each in gloo_interfaces(value, interfaces).values() if each]
    return nccl_interfaces((), value, None, interfaces)[:1]

"""How much a job depends on a GPU, and the questions that the GPU rules ask its host."""

import re
from collections.abc import Iterator
from functools import cached_property
from posixpath import basename
from typing import Literal

from rankdoctor.analysis.gpu.masks import combine, mask_entries, masks_in_effect
from rankdoctor.analysis.rendezvous.process_group import GroupCall, group_call, taken_by
from rankdoctor.data.cuda import Stack, cuda
from rankdoctor.engine.context import Ask, HostContext, JobContext
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.cuda import AskDriver, AskHip, Code, DeviceCode, Driver, Release, Releases, Version
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Library, Load
from rankdoctor.model.python import GpuUse
from rankdoctor.model.report import Evidence, Severity
from rankdoctor.model.views import Rank
from rankdoctor.probe.gpu import uses_hip

VISIBLE = "CUDA_VISIBLE_DEVICES"
UNREAD_VERSION = "one of the two versions could not be read"
_MAX_FILES = 150

Reliance = Literal["certain", "machine", "maybe", "cpu"]
"""This says how much a job depends on a GPU.

- `certain`: the job fails without a GPU.
- `machine`: the program does nothing, so the host itself is being checked.
- `maybe`: the job has GPU libraries, but may not need a GPU.
- `cpu`: the job has no GPU libraries, or is configured not to use a GPU.
"""


class _Libraries:
    """The libraries that a job loads, with the surest first. Equal hosts share one of these."""

    def __init__(self, loads: tuple[Load, ...]) -> None:
        loaded = [(load, each) for load in loads for each in load.libraries]
        self.loaded = sorted(loaded, key=lambda pair: pair[0].when in ("optional", "unreached"))
        self.stack = cuda().amd if uses_hip(each.path for _, each in loaded) else cuda().nvidia
        self._found: dict[str, tuple[Load, Library] | None] = {}

    def first(self, pattern: str) -> tuple[Load, Library] | None:
        if pattern not in self._found:
            matching = (pair for pair in self.loaded if re.match(pattern, pair[1].path.rpartition("/")[2]))
            self._found[pattern] = next(matching, None)
        return self._found[pattern]


class GpuJob:
    """The GPU side of the job that one HostView runs."""

    def __init__(self, host: HostContext) -> None:
        self.host, self.facts = host, host.view.facts
        self.uses = self.facts.python.gpu_uses if self.facts.python else ()
        self._libraries = host.context.shared(_Libraries, self.facts.loads)
        self.loaded, self.stack = self._libraries.loaded, self._libraries.stack

    @cached_property
    def driver_library(self) -> str | None:
        """Return the library through which the job reaches the kernel's driver. For AMD's, that is the runtime."""
        if self.stack is cuda().amd:
            return self.runtime[1].path if self.runtime else None
        return self.facts.cuda_paths.get(self.stack.driver)

    def library(self, pattern: str) -> tuple[Load, Library] | None:
        """Return the first loaded library whose file name matches, with the load that brings it in."""
        return self._libraries.first(pattern)

    @cached_property
    def runtime(self) -> tuple[Load, Library] | None:
        return self.library(self.stack.runtime)

    @cached_property
    def framework(self) -> tuple[Load, Library] | None:
        """Return the framework's GPU library, which records the CUDA version that it was built for."""
        tensorflow = any(load.framework == "tensorflow" and load.when == "gpu" for load in self.facts.loads)
        return self.library(f"{self.stack.torch}|libtensorflow_framework" if tensorflow else self.stack.torch)

    @cached_property
    def links_gpu(self) -> bool:
        late = any(load.when == "gpu" for load in self.facts.loads)
        return bool(late or self.runtime or self.library(r"libcuda\.so"))

    @property
    def has_gpu_code(self) -> bool:
        """Return whether the job has GPU code. A static runtime shows only in the second round, by its device code."""
        return self.links_gpu or bool(self.code)

    @cached_property
    def own_files(self) -> list[str]:
        """Return the native program, or the libraries that the job's own Python code always opens."""
        loads = [load for load in self.facts.loads if load.when == "always" and not load.framework]
        if not self.facts.python:
            return [load.target for load in loads]
        return [each.path for load in loads if load.place for each in load.libraries if each.name == load.target]

    @cached_property
    def links_gpu_itself(self) -> bool:
        """Return whether the job's own files have device code, or link the runtime or the driver directly."""
        if not self.own_files:
            return False
        links = (each for _, each in self.loaded if each.needed_by in self.own_files or each.path in self.own_files)
        is_runtime = re.compile(r"lib(cuda(rt)?|amdhip64)\.so").match
        return bool(self.code.keys() & self.own_files) or any(is_runtime(basename(each.name)) for each in links)

    @cached_property
    def launcher_needs_gpu(self) -> bool:
        return any(isinstance(each, Torchrun) and each.needs_gpu() for each in self.host.group.launchers)

    @cached_property
    def call(self) -> GroupCall | None:
        return group_call(self.host.view, self.env)

    @cached_property
    def env(self) -> dict[str, str]:
        return self.host.view.env_of(self.host.view.ranks[0])

    @cached_property
    def required_by(self) -> Evidence | None:
        """Return the line of Python, or the launcher's option, that fails without a GPU, as evidence, or None."""
        if use := next((each for each in self.uses if each.kind == "uses" and self.reaches(each, self.env)), None):
            return self.host.evidence(f"uses a GPU: `{use.place.text.strip()}`", use.place)
        if self.call and self.call.certain and self.call.call.backends == ("nccl",):
            return self.host.evidence("starts NCCL, which needs a GPU", self.call.call.place)
        if self.launcher_needs_gpu:
            return self.host.evidence("`torchrun --nproc-per-node gpu` stops if torch finds no GPU")
        return None

    @staticmethod
    def reaches(use: GpuUse, env: dict[str, str]) -> bool:
        return bool(taken_by(use.ways, env))

    @cached_property
    def is_cpu_only(self) -> bool:
        """Return whether the job is configured to stay on the CPU, by its mask, its backend or JAX_PLATFORMS."""
        hidden = all(mask is not None and not mask_entries(mask) for mask in self.masks)
        gloo = self.call is not None and self.call.call.backends == ("gloo",) and not self.uses
        return not self.required_by and (hidden or gloo or self.env.get("JAX_PLATFORMS") == "cpu")

    @cached_property
    def reliance(self) -> Reliance:
        if self.required_by and self.has_gpu_code:
            return "certain"
        if self.is_cpu_only:
            return "cpu"
        if self.links_gpu_itself:
            return "certain"
        imports_gpu_code = self.has_gpu_code and any(
            load.framework and load.when == "always" for load in self.facts.loads
        )
        does_nothing = self.host.group.program.words[-1:] in ([], ["pass"], ["true"]) and not self.host.group.numbering
        if self.host.is_idle and (does_nothing or imports_gpu_code):
            return "machine"
        return "maybe" if self.has_gpu_code else "cpu"

    @property
    def severity(self) -> Severity:
        """Return the severity of having no working driver."""
        return "error" if self.reliance in ("certain", "machine") else "warning"

    @property
    def reliance_evidence(self) -> list[Evidence]:
        """Return evidence of how much the job needs a GPU."""
        if self.reliance == "maybe":
            return [self.host.evidence("the job may not need a GPU, or may fall back to the CPU")]
        if self.reliance == "machine":
            return [self.host.evidence("the command does no work of its own, so the machine itself is checked")]
        return [self.required_by] if self.required_by else []

    def mask_variables(self, rank: Rank, stack: Stack) -> dict[str, str]:
        """Return the rank's variables that select this stack's GPUs, after any change by the job's code."""
        names = [name for layer in (*stack.masks, stack.unread_masks) for name in layer]
        found = {name: env[name] for name in names for env in (self.host.view.env, rank.own) if name in env}
        own = self.facts.python.sets_visible if self.facts.python else False
        if own is True or self.has_skipped_setup:
            found = dict.fromkeys(names, UNKNOWN)
        return found | {VISIBLE: own} if isinstance(own, str) else found

    def masks_of(self, rank: Rank) -> dict[str, str]:
        """Return the variables that decide which GPUs the rank sees, with their values."""
        return masks_in_effect(self.stack, self.mask_variables(rank, self.stack))

    def mask(self, rank: Rank) -> str | None:
        """Return the host's GPUs that the rank's variables select together, or None if it has no such variable."""
        masks = self.masks_of(rank)
        # Older releases of HIP ignore an empty mask, so it is trusted only if the job can do without a GPU.
        if self.stack is cuda().amd and self.required_by and "" in map(masks.get, self.stack.masks[1]):
            return UNKNOWN
        return combine(masks)

    @cached_property
    def has_skipped_setup(self) -> bool:
        """Return whether the check skips something that may set variables, such as a task prolog."""
        return any("variable" in each.makes for launcher in self.host.group.launchers for each in launcher.omissions)

    @cached_property
    def masks(self) -> set[str | None]:
        return set(map(self.mask, self.host.view.ranks))

    @cached_property
    def visible(self) -> str | None:
        """Return one mask that covers all the ranks, because one rank queries the driver for all of them."""
        known = [mask for mask in self.masks if mask is not None and UNKNOWN not in mask]
        if len(known) < len(self.masks):
            return None
        if len(known) == 1:
            return known[0]
        # The driver stops at the first entry that it lacks, so low indices come first. UUIDs are never combined,
        # because a cgroup may hide the other ranks' devices from the rank that queries.
        union = {each for mask in known for each in mask_entries(mask)}
        return ",".join(sorted(union, key=int)) if all(map(str.isdecimal, union)) else None

    @cached_property
    def code_question(self) -> DeviceCode:
        vendor = re.compile(self.stack.own_libraries).match
        paths = (each.path for load, each in self.loaded if load.kind != "program" or not self.facts.python)
        others = [path for path in paths if not vendor(basename(path)) and "/lib-dynload/" not in path]
        return DeviceCode(tuple(dict.fromkeys([*self.own_files, *others]))[:_MAX_FILES])

    @cached_property
    def code(self) -> dict[str, Code]:
        return (self.host.view.answer(self.code_question) or {}) if self.driver_library else {}

    @cached_property
    def releases_question(self) -> Releases:
        found = (self.runtime, self.framework, self.library(r"libcudnn\.so"))
        return Releases(tuple(pair[1].path for pair in found if pair))

    def release(self, pair: tuple[Load, Library] | None) -> Release:
        return (self.host.view.answer(self.releases_question) or {}).get(pair[1].path if pair else "", Release())

    @cached_property
    def driver(self) -> Driver | None:
        """Return the driver's answer, or None if the job cannot use the driver."""
        if not self.driver_library or self.reliance == "cpu":
            return None
        return self.host.view.answer(self.driver_question)

    @cached_property
    def driver_question(self) -> AskDriver | AskHip:
        if self.stack is cuda().amd:
            return AskHip(self.driver_library or "", self.visible)
        only_for = () if self.links_gpu or self.host.is_idle else self.code_question.paths
        return AskDriver(self.driver_library or "", self.visible, only_for)

    def pending_questions(self) -> list[Ask]:
        """Return the second round's questions. Only a host that has the driver's library is asked."""
        if not self.driver_library or not (self.links_gpu or self.host.is_idle or self.own_files) or self.is_cpu_only:
            return []
        if self.stack is cuda().amd:
            return self.host.pending(self.code_question, self.driver_question)
        return self.host.pending(self.code_question, self.releases_question, self.driver_question)


def gpu_jobs(context: JobContext) -> list[GpuJob]:
    return context.cached(_gpu_jobs)


def _gpu_jobs(context: JobContext) -> list[GpuJob]:
    return [GpuJob(host) for host in context.hosts]


def on_hardware(context: JobContext) -> list[GpuJob]:
    """Return the jobs that were probed on the hosts where they would run."""
    return [job for job in gpu_jobs(context) if not job.host.group.modelled]


def drivers(context: JobContext) -> Iterator[tuple[GpuJob, Driver]]:
    """Yield each job whose driver has answered, with the answer. The rule `failed-driver` asks the question."""
    return ((job, job.driver) for job in on_hardware(context) if job.driver and job.driver.result is not None)


def cuda_drivers(context: JobContext) -> Iterator[tuple[GpuJob, Driver]]:
    """Yield those of `drivers` that are NVIDIA's. ROCm has no stubs, and no library that must match the module."""
    return ((job, driver) for job, driver in drivers(context) if job.stack is cuda().nvidia)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))

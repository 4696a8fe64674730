"""The jobs, each with its launcher, the rank and lines at fault, and the public report that its fault comes from.

A program reproduces the kind of fault that the report describes, on CPUs and in a few lines. The reports were read
as excerpts, and the true ranks and lines are model-labelled.
"""

import re
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Case:
    kind: str
    """`hang`, `slow` or `healthy`."""
    program: str
    name: str
    launcher: str
    rank: int
    """The rank at fault. In a healthy job, the one that does something other than the rest, if any does."""
    report: str = ""
    """The issue or pull request, after https://github.com/."""

    @property
    def id(self):
        return f"{self.name}.{self.launcher}"

    @property
    def size(self):
        if self.rank == 3 or self.name in ("stuck_in_subgroup", "two_groups") or self.launcher == "torchrun-job":
            return 4
        return 3

    def lines(self):
        """Return the file names and lines that are a right answer. A rank that has left its program has none."""
        return {
            (path.name, number)
            for path in PROGRAMS.glob("*.*")
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if re.search(rf"[#*!] at: (\w+, )*{self.name}\b", line)
        }


# Each row has a program, a name in it, the report, and the rank at fault under each launcher.
HANGS = [
    ("train.py", "skipped_backward", "NVIDIA-NeMo/Automodel/pull/2468", {"fork-pid": 1}),
    ("train.py", "validation_through_ddp", "pytorch/pytorch/issues/54059", {"fork-job": 0}),
    ("train.py", "fewer_batches", "pytorch/pytorch/issues/33148", {"torchrun-job": 3}),
    ("train.py", "extra_batch", "mosaicml/composer/issues/3415", {"fork-pid": 0}),
    ("train.py", "timed_checkpoint", "speechbrain/speechbrain/issues/1166", {"srun-job": 1}),
    ("train.py", "skipped_new_group", "pytorch/pytorch/issues/145376", {"fork-pid": 2}),
    ("train.py", "stale_build_lock", "pytorch/pytorch/pull/189339", {"spawn-pid": 1}),
    ("train.py", "forked_with_lock", "pytorch/pytorch/issues/75147", {"torchrun-pid": 2, "fork-job": 0}),
    ("train.py", "next_prefetched_batch", "pytorch/pytorch/issues/87995", {"fork-pid": 0}),
    ("train.py", "stuck_in_subgroup", "bigscience-workshop/Megatron-DeepSpeed/pull/282", {"fork-pid": 3}),
    ("train.py", "stuck_stage", "msr-fiddle/pipedream/issues/39", {"fork-pid": 1}),
    ("train.py", "finish_checkpoint", "NVIDIA/Megatron-LM/issues/6970", {"fork-job": 2}),
    ("train.py", "ask_to_log_in", "isaac-sim/IsaacLab-Arena/pull/610", {"torchrun-pid": 0}),
    ("train.py", "fetch_shard", "wenet-e2e/wenet/issues/2552", {"fork-pid": 1}),
    ("train.py", "late_joiner", "leggedrobotics/rsl_rl/issues/150", {"srun-job": 2}),
    ("train.py", "wait_for_leader", "mosaicml/streaming/issues/145", {"fork-pid": 2}),
    ("train.py", "suspend", "open-mpi/ompi/issues/526", {"fork-job": 1}),
    ("simulate.py", "uncaught_exception", "mphowardlab/relentless/issues/221", {"openmpi-pid": 0, "mpich-job": 2}),
    ("simulate.py", "swallowed_exception", "choderalab/yank/issues/798", {"mpich-pid": 1, "openmpi-job": 3}),
    ("simulate.py", "send_to_self", "Chengcheng-Xiao/mpiPyMC/issues/2", {"openmpi-pid": 0}),
    ("simulate.py", "read_tool_output", "mlcommons/storage/issues/391", {"mpich-pid": 2}),
    ("simulate.py", "open_results", "openPMD/openPMD-api/pull/1427", {"openmpi-job": 1}),
    ("simulate.py", "ask_to_log_in", "mlcommons/algorithmic-efficiency/issues/133", {"openmpi-pid": 0}),
    ("simulate.py", "solve_temperature", "MFlowCode/MFC/issues/1646", {"mpich-job": 1}),
    ("solver.c", "missing_input", "claudiopica/HiRep/pull/85", {"openmpi-pid": 0, "srun-job": 2}),
    ("solver.c", "skipped_allreduce", "su2code/SU2/issues/1241", {"openmpi-job": 3, "mpich-pid": 1}),
    ("solver.c", "early_break", "Nek5000/parRSB/pull/44", {"srun-job": 1, "openmpi-pid": 2}),
    ("solver.c", "lone_reduce", "ComputationalRadiationPhysics/picongpu/issues/5642", {"openmpi-job": 0}),
    ("solver.c", "signalled_collective", "ComputationalRadiationPhysics/picongpu/pull/3642", {"mpich-job": 2}),
    ("solver.c", "locked_output", "openPMD/openPMD-api/pull/1427", {"mpich-pid": 0, "srun-job": 3}),
    ("solver.c", "suspended", "open-mpi/ompi/issues/526", {"openmpi-pid": 1}),
    ("newton.f90", "unbounded_newton", "MFlowCode/MFC/issues/1646", {"openmpi-pid": 2}),
]
SLOWDOWNS = [
    ("train.py", "longer_sequences", "lightseekorg/TorchSpec/issues/13", {"fork-pid": 1}),
    ("train.py", "slow_storage", "wenet-e2e/wenet/issues/2552", {"fork-job": 2}),
    ("solver.c", "more_cells", "lightseekorg/TorchSpec/issues/13", {"openmpi-pid": 2}),
    ("solver.c", "twice_the_cells", "hiyouga/LlamaFactory/issues/5932", {"mpich-job": 0}),
]
HEALTHY = [
    ("train.py", "steady", "", {"fork-pid": 0}),
    ("train.py", "checkpoint", "", {"fork-job": 0}),
    ("train.py", "evaluation", "", {"torchrun-pid": 0}),
    ("train.py", "build_kernels", "", {"fork-pid": 0}),
    ("train.py", "download_data", "", {"fork-pid": 0}),
    ("train.py", "pipeline", "", {"fork-pid": 0}),
    ("train.py", "two_groups", "", {"fork-job": 0}),
    ("train.py", "long_step", "", {"fork-pid": 0}),
    ("train.py", "slow_loading", "", {"fork-pid": 0}),
    ("train.py", "start_up", "", {"srun-job": 0}),
    ("simulate.py", "task_farm", "", {"openmpi-pid": 0}),
    ("simulate.py", "paced", "", {"mpich-pid": 0}),
    ("solver.c", "balanced", "", {"srun-job": 0}),
    ("solver.c", "long_solve", "", {"openmpi-job": 0}),
    ("solver.c", "master_worker", "", {"mpich-pid": 0}),
    ("solver.c", "write_restart", "", {"openmpi-pid": 0}),
    ("solver.c", "partition_mesh", "", {"mpich-job": 0}),
    ("solver.c", "last_to_finish", "", {"openmpi-pid": 2}),
]
CASES = [
    Case(kind, program, name, launcher, rank, report)
    for kind, rows in (("hang", HANGS), ("slow", SLOWDOWNS), ("healthy", HEALTHY))
    for program, name, report, ranks in rows
    for launcher, rank in ranks.items()
]

"""Whether ranks can share a GPU. Running hosts, scripts and manifests all get their verdict here."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.model.report import Severity

NcclUse = Literal["certain", "possible", "none"]

_NCCL_TESTS = re.compile(
    r"\b(all_reduce|all_gather|alltoall|broadcast|gather|hypercube|reduce|reduce_scatter|scatter|sendrecv)_perf"
    r"(_mpi)?$"
)


class Verdict(NamedTuple):
    severity: Severity
    reason: str | None = None


def uses_mps(variables: Mapping[str, str]) -> bool:
    """Return whether the job sets up CUDA's Multi-Process Service, which exists to share GPUs."""
    return any(name.startswith("CUDA_MPS_") for name in variables)


def nccl_allows_sharing(variables: Mapping[str, str]) -> bool:
    """Return whether NCCL's check for two ranks on one GPU is switched off or bypassed."""
    return variables.get("NCCL_MULTI_RANK_GPU_ENABLE", "0") != "0" or "NCCL_HOSTID" in variables


def nccl_use(placement: Placement) -> tuple[NcclUse, str | None]:
    """Return what the job file shows about the ranks' use of NCCL, and the word or variable that makes it certain."""
    words = placement.group.program.words if placement.group else []
    if any("gloo" in word.lower() for word in words):
        return "none", None
    if named := next((word for word in words if "nccl" in word.lower() or _NCCL_TESTS.search(word)), None):
        return "certain", named
    # An NCCL_ variable is weaker evidence: some ranks may use no GPU, or the job may set up another backend too.
    variables = placement.variables
    setting = next((name for name in variables if name.startswith("NCCL_")), None)
    has_alternative = uses_mps(variables) or any(name.startswith("GLOO_") for name in variables)
    if setting and placement.group and placement.expects_gpu_per_rank and not has_alternative:
        return "certain", setting
    return "possible", None


def judge_sharing(nccl: NcclUse, variables: Mapping[str, str], is_exclusive_mode: bool = False) -> Verdict | None:
    """Return how serious it is that several ranks have the same GPU, or None if that is clearly intended."""
    if nccl_allows_sharing(variables):
        nccl = "none"
    if nccl == "certain":
        return Verdict("error", "NCCL refuses two ranks on one GPU")
    if uses_mps(variables):
        return None
    if is_exclusive_mode:
        return Verdict("warning", "in exclusive mode a GPU admits one process, unless an MPS daemon runs")
    if nccl == "possible":
        return Verdict("warning", "the job fails if it uses NCCL, or selects GPUs by local rank")
    return Verdict("note")

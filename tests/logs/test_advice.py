"""Advice fits the job's framework, launcher and GPUs, and uses the facts that tell causes apart."""

import re
import subprocess
import sys

import pytest

from rankdoctor.data.advice import RANK_FACTS, read_advice
from rankdoctor.data.signatures import terms
from rankdoctor.logs.advice import FIELD, Adviser, JobTraits
from rankdoctor.logs.catalog import catalog, unknown_names
from tests.logs.support import MEMORY, command, first, traceback, uncaught

ADVICE = read_advice()
PACKAGES = "/opt/env/lib/python3.12/site-packages"
VLLM = f"{PACKAGES}/vllm/v1/worker/gpu_worker.py"
SGLANG = f"{PACKAGES}/sglang/srt/model_executor/model_runner.py"
JAX = f"{PACKAGES}/jax/_src/xla_bridge.py"
VERL = f"{PACKAGES}/verl/workers/fsdp_workers.py"
MEGATRON = f"{PACKAGES}/megatron/core/transformer/mlp.py"
SYMMETRIC = "vllm/distributed/device_communicators/symm_mem.py"
TASK_FAILED = "srun: error: gpu01: task 1: Exited with exit code 1\n"
NO_DEVICES = "RuntimeError: Unable to initialize backend 'cuda': INTERNAL: no supported devices found for platform CUDA"


def advice_on(*logs):
    finding = first(*logs)
    lines = [finding.title, *(f"{each.title}: {each.check}" for each in finding.candidates)]
    return "\n".join([*lines, *(each.title for each in finding.fixes)])


def timeout(number):
    return f"[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, OpType=ALLREDUCE)\n"


@pytest.mark.parametrize(
    ("log", "wanted", "unwanted"),
    [
        (traceback(MEMORY, path=VLLM), "--gpu-memory-utilization", "mem-fraction"),
        (traceback(MEMORY, path=SGLANG), "--mem-fraction-static", "gpu-memory-utilization"),
        (traceback(MEMORY, path=VERL) + traceback(MEMORY, path=VLLM), "rollout.gpu_memory_utilization", "--gpu-memory"),
        (traceback(MEMORY, path=MEGATRON), "--micro-batch-size", "gpu-memory-utilization"),
        (traceback(MEMORY, path=VLLM, function="load_model"), "--tensor-parallel-size", "--max-num-seqs"),
        (traceback(MEMORY, path="/opt/envs/vllm/train.py"), "batch size", "gpu-memory-utilization"),
        (traceback("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", path=JAX), "XLA_PYTHON_CLIENT", "TF_FORCE"),
        (
            traceback(
                "ValueError: The memory capacity is unbalanced. Some GPUs may be occupied by others.", path=SGLANG
            ),
            "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK",
            "(?i)vllm|gpu-memory-utilization",
        ),
        (traceback("OSError: [Errno 98] Address already in use", path=SGLANG), "--nccl-port", "master.port"),
        ("HIP error: no ROCm-capable device is detected\n", "amd-smi", "(?i)nvidia|cuda(?!_visible)"),
        ("RuntimeError: HIP error: invalid device function\n", "HSA_OVERRIDE_GFX_VERSION", "(?i)nvidia|cuda"),
        ("CUDA error: no CUDA-capable device is detected\nUnable to initialize backend 'rocm'\n", "nvidia-smi", "amd-"),
        (timeout(7) + TASK_FAILED, "rankdoctor inspect JOBID", "--pid"),
        (timeout(7), "rankdoctor inspect --pid", "JOBID|sacct|srun"),
        ("RuntimeError: CUDA error: invalid device ordinal\n" + TASK_FAILED, "--gpus-per-node", "local_device_ids"),
        ("RuntimeError: CUDA error: invalid device ordinal\n", "local rank", "--gpus-per"),
        ("prterun noticed that process rank 1 with PID 5 on node a exited on signal 4\n", "newer CPU", "cuBLAS"),
        (
            traceback("AttributeError: Tokenizer has no attribute extended_tokens", path=VLLM),
            "pip check",
            "fix the code",
        ),
        ("RuntimeError: the queue was closed\n", "does not show who raised it", "fix the code"),
        (
            traceback("RuntimeError: CUDA driver error: invalid device ordinal", path=f"{PACKAGES}/{SYMMETRIC}"),
            "VLLM_ALLREDUCE_USE_SYMM_MEM=0",
            "tensor-parallel",
        ),
        (
            traceback("RuntimeError: bad layout", path=f"{PACKAGES}/sglang/srt/layers/deep_gemm_wrapper/entry.py"),
            "SGLANG_ENABLE_JIT_DEEPGEMM=0",
            "VLLM",
        ),
        ("srun: fatal: SLURM_MEM_PER_GPU is mutually exclusive with --mem-per-cpu\n", "unset", "driver"),
        ("RuntimeError: Triton Error [CUDA]: device kernel image is invalid\n", "TRITON_PTXAS_PATH", "ARCH_LIST"),
        (traceback("RuntimeError: bad layout", path=".../vllm/v1/worker.py"), "`vllm` raised", "fix the code"),
        (traceback("RuntimeError: The cuFile library was not found", path=JAX), "LD_LIBRARY_PATH", "its own code"),
        (traceback("HTTPError: 403 Forbidden", path=f"{PACKAGES}/requests/models.py"), "server", "its own code"),
        ("RuntimeError: No HIP GPUs are available\n", "set only one of", "nvidia"),
        ("RuntimeError: Version mismatch: The cluster was started with:\n", "RAY_ADDRESS=local", "fix the code"),
        ("srun: fatal: cpus_per_task set by two different environment variables\n", "--cpus-per-task", "drop one"),
        ("Illegal instruction (core dumped)\n", "CPU", "PYTHONFAULTHANDLER"),
        (
            traceback("OSError: [Errno 116] Stale file handle", path=f"{PACKAGES}/triton/runtime/cache.py"),
            "TRITON_CACHE_DIR",
            "barrier",
        ),
        (
            "E0301 10:00:00.1  41 rdma_context.cpp:9] Failed to register memory 0x7f00: Bad address [14]\n",
            "expandable_segments",
            "batch",
        ),
        ("Failed: Cuda error csrc/custom_all_reduce.cuh:455 'invalid argument'\n", "expandable_segments", "sanitizer"),
        (
            "ImportError: /env/flash_attn_2_cuda.so: undefined symbol: _ZN3c105ErrorC2E\n",
            "flash-attn was built",
            "NCCL",
        ),
        ("ImportError: /env/libtorch_cuda.so: undefined symbol: ncclCommRegister\n", "older NCCL", "flash"),
        (
            traceback(
                "ValueError: Ray component gcs is trying to use a port number 10017 that is used by other components"
            ),
            "--max-worker-port",
            "fix the code",
        ),
    ],
)
def test_the_advice_is_for_this_job(log, wanted, unwanted):
    advice = advice_on(log)

    assert wanted in advice
    assert not re.search(unwanted, advice)


@pytest.mark.parametrize(
    ("code", "wanted"),
    [("import subprocess; subprocess.run(['absent'])", "`PATH`"), ("open('absent')", "path is right")],
)
def test_a_missing_program_is_told_from_a_missing_file(tmp_path, code, wanted):
    log = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False).stderr

    assert wanted in advice_on(log)


def test_the_ranks_that_failed_order_the_candidates():
    def failing(*ranks):
        errors = "".join(traceback(NO_DEVICES, f"{rank}: ", path=JAX) for rank in ranks)
        return first(errors + TASK_FAILED)

    spared, everyone = failing(1, 2, 3), failing(0, 1, 2, 3)

    assert "--gpus-per-task=1" in spared.candidates[0].title
    assert any("the first rank did not" in each.text for each in spared.evidence)
    assert not any("the first rank did not" in each.text for each in everyone.evidence)


def test_other_lines_of_the_log_order_the_candidates():
    assert "NCCL_P2P_DISABLE" in first(timeout(1)).candidates[0].check
    assert "stuck" in first(timeout(5120)).candidates[0].title
    assert "timeout" in first("Saving model checkpoint to out\n" + timeout(5)).candidates[0].check


def test_a_guess_does_not_say_that_a_retry_will_fail():
    assert first("RuntimeError: the queue was closed\n").retry is None
    assert first(uncaught("KeyError: 'label'")).retry == "no"


def test_torchs_own_suggestion_is_not_taken_for_a_setting():
    suggestion = "try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation"

    assert not JobTraits(ADVICE, suggestion).has("expandable-segments")
    assert JobTraits(ADVICE, "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True").has("expandable-segments")


def test_a_framework_named_only_at_the_start_of_a_long_log_is_known():
    log = "INFO vLLM API server version 0.11.0\n" + "serving\n" * 400_000 + uncaught(MEMORY)

    assert "--gpu-memory-utilization" in advice_on(log)


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("NCCL INFO Socket magic mismatch from 10.1.1.1<4> (peer 0x1 != expected 0x2)", "nccl-stray-connection"),
        (
            "NCCL INFO Wrong socket type from 10.1.1.1<4> (peer 1 != expected 2 -- peer connected to wrong NCCL)",
            "nccl-connection-misdirected",
        ),
        ("NCCL WARN No algorithm/protocol nor symKernelId available for function AllGather", "nccl-no-algorithm"),
        (
            "NCCL WARN Error: failed to create shared memory file /dev/shm/nccl-x, error Permission denied (13)",
            "nccl-shared-memory",
        ),
    ],
)
def test_nccls_current_wordings_explain_the_error_that_follows(line, rule):
    assert (
        first(f"gpu01:1:2 [0] {line}\nDistBackendError: NCCL error in: x.cpp:93, unhandled system error\n").rule == rule
    )


def all_advice(log, skipped=()):
    """The advice of every signature for a job that printed this, by id."""
    adviser = Adviser(JobTraits(ADVICE, log), {})
    advised = {name: adviser.advise(each) for name, each in catalog().by_id().items() if not re.match(skipped, name)}
    return {name: " ".join([each.fix, *(it.check for it in each.candidates)]) for name, each in advised.items()}


@pytest.mark.parametrize(
    ("log", "foreign", "only_for_others"),
    [
        (
            "HIP error",
            "nvidia-smi|dcgmi|Xid|compute-sanitizer|nvidia-peermem|CUDA_LAUNCH_BLOCKING",
            "nvml-|xid-|nvs|nvlink|container-|kubernetes-unhealthy|cuda-nvlink|gpu-burn|relion|openmpi-cuda",
        ),
        ("jax/_src", "TORCH_DISTRIBUTED|init_process_group`", "c10d-|process-group"),
        (
            "no scheduler",
            r"\bsacct|`srun|--gpus-per-|JOBID",
            "slurm-|openmpi-(?:srun|no-srun)|ssh-no-job|lightning-|cray-|jax-coordinator",
        ),
    ],
)
def test_no_signature_advises_another_stacks_tools(log, foreign, only_for_others):
    assert [name for name, text in all_advice(log, only_for_others).items() if re.search(foreign, text)] == []


def test_every_name_in_the_advice_refers_to_something():
    signatures = catalog().by_id()
    wordings = [each for phrase in ADVICE.phrases.values() for each in phrase]
    conditions = [each.when for each in wordings] + [f"{each.when}, {each.likelier}" for each in ADVICE.causes.values()]
    texts = [each.text for each in wordings] + [each.title + each.check for each in ADVICE.causes.values()]

    assert [name for each in signatures.values() for name in unknown_names(each, ADVICE, signatures)] == []
    assert {name for each in conditions for _, names in terms(each) for name in names} <= {*ADVICE.traits, *RANK_FACTS}
    assert {name for text in texts for name in FIELD.findall(text)} <= {*ADVICE.phrases}
    assert [name for name, phrase in ADVICE.phrases.items() if phrase[-1].when] == []
    assert {*ADVICE.traits} & {*signatures} == set()


SITE = """
[[signature]]
id = "site-licence"
role = "cause"
category = "resources"
title = "no licence for `{subject}`"
patterns = ['licence-guard: none left for (?P<subject>\\w+)']
fix = "wait, and see {gpu_tool}"
variants = [{ when = "%s", match = { subject = "^solver" }, fix = "submit with `--licenses={subject}`" }]
source = "our prolog"
examples = ["licence-guard: none left for solver"]
"""


def test_a_sites_signature_can_depend_on_the_job(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKDOCTOR_SIGNATURES", str(tmp_path))
    (tmp_path / "site.toml").write_text(SITE % "slurm or pbs, not amd")

    assert "--licenses=solver" in advice_on("licence-guard: none left for solver\n" + TASK_FAILED)
    assert "wait, and see `nvidia-smi`" in advice_on("licence-guard: none left for mesher\n" + TASK_FAILED)
    assert "wait, and see `amd-smi`" in advice_on("/opt/rocm\nlicence-guard: none left for solver\n" + TASK_FAILED)


def test_a_misspelt_trait_in_a_sites_signature_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKDOCTOR_SIGNATURES", str(tmp_path))
    (tmp_path / "site.toml").write_text(SITE % "slrum")

    result = command("-", stdin="anything")

    assert result.exit_code == 2
    assert "'slrum'" in result.stderr

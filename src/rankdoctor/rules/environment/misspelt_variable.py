"""A job file sets a variable whose name is nearly that of one which the job's runtime reads.

Nothing complains, and the setting has no effect: the job sees every GPU, starts a thread for each core, or does not
find its modules.

    export CUDA_VISIBLE_DEVICE=0     # before
    export CUDA_VISIBLE_DEVICES=0    # after

The same goes for a name that is never used, and is one slip away from a name that the script uses. A name that the
file itself expands is not reported. `misspelt-nccl-setting` judges NCCL's own names.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from rankdoctor.analysis.job_files.text import model_of, readings
from rankdoctor.analysis.job_files.unassigned import names_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.model.report import Fix

STAGE = Stage.RUN
READS = "files"

_READ_BY_RUNTIMES = (
    "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_ORDER",
    "CUDA_DEVICE_MAX_CONNECTIONS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_PROC_BIND",
    "OMP_STACKSIZE", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUNBUFFERED", "MASTER_ADDR", "MASTER_PORT",
    "GLOO_SOCKET_IFNAME", "PYTORCH_CUDA_ALLOC_CONF", "TOKENIZERS_PARALLELISM", "SRUN_CPUS_PER_TASK",
)  # fmt: skip
# Real variables that are as close to one of those.
_OTHERS = re.compile(r"(OMPI|SLURM|MPI|MV2|HSA|ROCM|HL|HPU|PYTORCH_(HIP|MUSA|[NXH]PU|MLU))_.*|.*\d")


def judge(context: JobContext) -> Iterator[Outcome]:
    text = model_of(context).workload.source.text
    names: dict[str, None] = {each.name: None for reading in readings(context) for each in reading.settings}
    for name in names:
        if name in _READ_BY_RUNTIMES or len(name) < 9 or not name.isupper() or _OTHERS.fullmatch(name):
            continue
        alike = [each for each in _READ_BY_RUNTIMES if abs(len(each) - len(name)) < 2 and each[0] == name[0]]
        close = get_close_matches(str(name), [each for each in alike if each not in names], 1, 0.9) if alike else []
        if close and not re.search(rf"\$\{{?{name}\b", text):
            fix = Fix(f"write `{close[0]}`", edits=replaced(name, close[0]))
            title = f"`{name}` is set, and the variable that takes effect is `{close[0]}`"
            yield build_finding("rank-env", "warning", title, fixes=[fix], subject=str(name), at=name)
    for name, meant in names_of(context).misassigned():
        title = f"`{name}` is assigned and never used, and the script uses `{meant}`"
        fix = Fix(f"write `{meant}`")
        where = next((each for each in names if each == name), None)
        yield build_finding("job-file", "warning", title, fixes=[fix], subject=name, at=where)

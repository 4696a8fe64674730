"""Finds and explains the logs of an ended job's last attempt."""

import os
import re
from collections.abc import Collection, Sequence

from rankdoctor.commands.explain import Explainer
from rankdoctor.data.cuda import cuda
from rankdoctor.launch.slurm.client.logs import find_logs
from rankdoctor.model.report import Unchecked
from rankdoctor.model.slurm_job import JobFacts, SlurmJob
from rankdoctor.text.wording import listed


def read_logs(facts: JobFacts, jobs: Sequence[SlurmJob], ignored: Collection[str]) -> Explainer:
    """Read the logs of one job, or of a heterogeneous job's components. What is missing is in `unreadable`."""
    ran_again = all(job.last.number and job.last.state not in ("PREEMPTED", "NODE_FAIL") for job in jobs)
    explainer = Explainer(ignored, is_one_job=True, ran_again=ran_again, traits=["amd"] if _is_for_amd(facts) else [])
    logs = {log.path: log for job in jobs for log in find_logs(facts, job) if job.last.number in log.attempts}
    explainer.read(path for path, log in logs.items() if log.exists and os.path.isfile(path) and os.path.getsize(path))
    if missing := [path for path, log in logs.items() if not log.exists]:
        explainer.unreadable.append(Unchecked(f"the output in {listed(missing, 3)}", "it does not exist on this host"))
    return explainer


def _is_for_amd(facts: JobFacts) -> bool:
    """Return whether the job's request or script shows AMD's GPUs, and not NVIDIA's. Its log may show neither."""
    requests = (job.request for job in facts.jobs)
    words = [word for each in requests for word in (*each.total, *each.gres_per_node, each.features)]
    text = " ".join([*words, re.sub(r"(?m)^\s*#(?!SBATCH).*", "", facts.script.text if facts.script else "")])
    return bool(re.search(cuda().amd.signs, text, re.I)) and not re.search(cuda().nvidia.signs, text, re.I)

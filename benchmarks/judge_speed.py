"""How judging and printing grow with the job: `python -m benchmarks.judge_speed [HOSTS]`.

The probe's answers for one host of a real `srun` line are recorded, and then played back as those of many hosts:
through the same reader of frames, rounds of Questions, rules and text output as in a check. The job imports the CUDA
build of torch, lacks a library and reads the wrong rank variables, so that every host has findings. As real hosts do,
they differ in their names, their ranks' variables and their free space.

Times are CPU seconds. Reading the probe's output is also given apart, since it goes on while the ranks are starting.
"""

import gc
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from base64 import b64decode, b64encode
from pathlib import Path

import msgspec

from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.session import Session
from rankdoctor.commands import check as workflow
from rankdoctor.model.views import CommandResult
from rankdoctor.render.text import to_text
from tests.support import envs

RANKS_PER_HOST = 8
SCRIPT = 'import ctypes, os, torch\nctypes.CDLL("libabsent.so.1")\nos.environ["LOCAL_RANK"]\n'
# Stands in for srun: it runs one task here, which is what gets recorded. A shell script would be replayed instead.
SRUN = f"""#!{sys.executable} -IS
import os, sys
if "/bin/sh" in sys.argv:
    os.execv("/bin/sh", sys.argv[sys.argv.index("/bin/sh") :])
"""


class Playback(Session):
    """Makes each launch once, and hands its answers back as every host's. Only the handing back is timed."""

    hosts = 0
    recording_seconds = reading_seconds = 0.0

    def launch(self, path, inner, done=lambda _: False):
        started = time.process_time()
        ran, inbox = super().launch(path, inner)
        if path:
            messages, every_rank_answers = msgspec.to_builtins(inbox.messages), collective(inner(1))
            ran, inbox = CommandResult(0), Inbox()
            for host in range(self.hosts):
                lines = list(self.output_of(host, messages, every_rank_answers))
                before = time.process_time()
                for line in lines:
                    inbox.take(line)
                spent = time.process_time() - before
                Playback.reading_seconds += spent
                started += spent
        Playback.recording_seconds += time.process_time() - started
        return ran, inbox

    def output_of(self, host, messages, every_rank_answers):
        name = f"gpu{host:05}"
        for local in range(RANKS_PER_HOST):
            rank = host * RANKS_PER_HOST + local
            own = {"SLURM_PROCID": rank, "SLURM_LOCALID": local, "SLURM_NODEID": host, "SLURM_TASK_PID": rank}
            own |= {"SLURM_NTASKS": self.hosts * RANKS_PER_HOST}
            for number, message in enumerate(messages):
                if message["type"] != "hello" and local and not every_rank_answers:
                    continue
                message = message | {"host": name}
                if message.get("base_name"):
                    message["env"] = message["env"] | {key: str(value) for key, value in own.items()}
                    message["base_name"] += name
                    message["base"] = None if local else message["base"] | {"SLURMD_NODENAME": name}
                if isinstance(message.get("value"), dict) and "room" in message["value"]:
                    room = re.sub(
                        r'(free": )(\d+)',
                        lambda found: f"{found[1]}{int(found[2]) + host}",
                        json.dumps(message["value"]["room"]),
                    )
                    message["value"] = message["value"] | {"room": json.loads(room)}
                yield from framed(f"{rank}x{number}", message)


def collective(probe):
    request = json.loads(zlib.decompress(b64decode(probe[7])))
    return any(question["collective"] for question in request.get("questions", ()))


def framed(name, message):
    text = b64encode(zlib.compress(json.dumps(message).encode(), 1))
    chunks = [text[at : at + 468] for at in range(0, len(text), 468)]
    return (b"@rankdoctor:j%s:%d:%s@" % (name.encode(), at, chunk) for at, chunk in enumerate([*chunks, b""]))


def measure(hosts):
    """Print the seconds in all, the seconds of reading and the peak megabytes of one check."""
    gc.set_threshold(200_000)  # As the command line does.
    Playback.hosts, workflow.Session = hosts, Playback
    # Proving repeats the check, which is not what is measured here.
    workflow.Prover.settle = lambda self: (self._original.findings, None)
    started = time.process_time()
    report = workflow.check(("srun", "python", "train.py"), workflow.Options(seconds=3600))
    text = to_text(report)
    seconds = time.process_time() - started - Playback.recording_seconds
    if report.ranks != hosts * RANKS_PER_HOST or "absent-library" not in text or "LOCAL_RANK" not in text:
        sys.exit(f"the report is wrong:\n{text}")
    print(seconds, Playback.reading_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)


def main(most_hosts):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "train.py").write_text(SCRIPT)
        Path(directory, "srun").write_text(SRUN)
        Path(directory, "srun").chmod(0o755)
        # About as many variables as a rank has under a site's modules.
        env = {f"SETTING_{number}": f"/opt/software/package-{number}/1.0" for number in range(120)}
        env |= {"PATH": f"{directory}:{envs.env_path('torch-cuda')}/bin:{os.defpath}", "HOME": directory}
        env |= {"SLURM_JOB_ID": "1", "NCCL_DEBUG": "WARN", "PYTHONPATH": str(Path(__file__).parents[1])}
        figures = {}
        for hosts in (most_hosts // 10, most_hosts):
            argv = [sys.executable, "-m", "benchmarks.judge_speed", "--measure", str(hosts)]
            out = subprocess.run(argv, env=env, cwd=directory, check=True, stdout=subprocess.PIPE).stdout
            figures[hosts], reading, megabytes = map(float, out.split())
            cost = f"{figures[hosts]:5.2f} s ({reading:.2f} s reading), {megabytes:.0f} MB"
            print(f"{hosts:5} hosts x {RANKS_PER_HOST} ranks: {cost}")
    print(f"ten times the hosts take {figures[most_hosts] / figures[most_hosts // 10]:.1f} times the time")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(int(sys.argv[2]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 12_500)

"""Prints the sample of a running job as JSON: take_sample.py job ID HOST..., or take_sample.py pid PID"""

import sys

import msgspec

from rankdoctor.collect.attach.launcher import sample_launcher
from rankdoctor.collect.attach.slurm_job import sample_slurm_job

handle, number, *hosts = sys.argv[1:]
sample = sample_launcher(int(number)) if handle == "pid" else sample_slurm_job({number: hosts})
sys.stdout.buffer.write(msgspec.json.encode(sample))

"""Runs the cases one at a time, and keeps two samples of each: with stacks allowed, and with ptrace denied."""

import sys
import time

import msgspec

from benchmarks.hangs import jobs
from rankdoctor.model.live import JobSample
from tests.cluster import boot
from tests.cluster.hosts import ClusterError

MODES = ("stacks", "denied")


def path_of(directory, case, mode):
    return directory / f"{case.id}.{mode}.json"


def is_recorded(directory, case):
    return all(path_of(directory, case, mode).exists() for mode in MODES)


def load(path):
    return msgspec.json.decode(path.read_bytes(), type=JobSample)


def record(cases, directory):
    directory.mkdir(parents=True, exist_ok=True)
    with boot.running_cluster(2) as cluster:
        jobs.prepare(cluster)
        for case in cases:
            started = time.monotonic()
            try:
                samples = _sample(cluster, case)
            except ClusterError as error:
                print(f"{case.id} was not recorded: {error}", flush=True)
                continue
            for mode, text in zip(MODES, samples, strict=True):
                path_of(directory, case, mode).write_text(text)
            print(f"{case.id} was recorded in {time.monotonic() - started:.0f} s", flush=True)


def _sample(cluster, case):
    hosts = cluster.hosts[:1] if case.launcher.startswith(("fork", "spawn")) else cluster.hosts
    with jobs.running(cluster, case) as (handle, number):
        command = [sys.executable, "programs/take_sample.py", handle, number, *hosts]
        allowed = cluster.must(command)
        with jobs.ptrace_denied(cluster):
            denied = cluster.must(command)
    if any(msgspec.json.decode(denied, type=JobSample).stacks):
        raise ClusterError("stacks were read although ptrace was to be denied")
    return allowed, denied

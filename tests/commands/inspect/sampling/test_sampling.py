"""Real jobs on the test cluster, sampled as the unprivileged user."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from tests.cluster.hosts import wait_until
from tests.commands.inspect.sampling.jobs import PYTHON_PROGRAM, HangingJob, deny_ptrace, hanging
from tests.support import envs

# The nodes then do not see the launching host's py-spy, so it has to travel.
HIDE_PY_SPY = "from rankdoctor.collect.attach.request import py_spy; py_spy().offer['path'] = '/nowhere'"


def by_number(sample):
    assert sample.silent == ()
    assert sorted(rank.number for _, _, rank in sample.ranks()) == [0, 1, 2, 3]
    assert len({rank.world for _, _, rank in sample.ranks()}) == 1
    return {rank.number: process for _, process, rank in sample.ranks()}


def functions(sample, counts):
    return [frame.function for frame in sample.stacks[counts[0].stack]]


def test_a_slurm_job_is_sampled_without_its_neighbour(slurm_cluster):
    with (
        hanging(slurm_cluster, "srun", batch=True, directory="other"),
        hanging(slurm_cluster, "srun", "flock", True) as job,
    ):
        sample = job.sample(prelude=HIDE_PY_SPY)
    ranks = by_number(sample)
    assert {process.cwd for host in sample.hosts for process in host.processes} == {"/shared/job"}
    assert [host.name for host, _, _ in sample.ranks()] == ["gpu01", "gpu01", "gpu02", "gpu02"]
    assert functions(sample, ranks[2].threads[0].python) == ["stall", "work", "<module>"]
    assert len({ranks[number].threads[0].python[0].stack for number in (0, 1, 3)}) == 1
    wait = ranks[2].threads[0].wait
    (holder,) = (process for process in sample.hosts[1].processes if process.pid in wait.pids)
    assert (wait.kind, wait.path, holder.name, holder.owner) == ("lock", "/shared/job/job.lock", "flock", ranks[2].pid)
    assert [sample.environment_of(ranks[number])["SLURM_PROCID"] for number in range(4)] == list("0123")
    assert "not-for-reports" not in repr(sample)
    assert any(process.stdout.modified for process in sample.hosts[0].processes if process.role == "launcher")


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    ("fault", "kind", "detail"),
    [("fifo", "fifo", "job.fifo"), ("socket", "socket", "127.0.0.1:4567"), ("flock", "lock", "/shared/job/job.lock")],
)
def test_proc_shows_the_wait_where_memory_is_denied(slurm_cluster, fault, kind, detail):
    with hanging(slurm_cluster, "srun", fault) as job:
        allowed = job.sample()
        deny_ptrace(slurm_cluster, allowed)
        denied = by_number(job.sample())[2]
    wait = by_number(allowed)[2].threads[0].wait
    assert (wait.kind, wait.path or wait.connection.peer) == (kind, detail)
    assert denied.threads[0].wait.kind == kind
    assert denied.threads[0].python == ()
    assert {"python", "system-call"} <= {refusal.source for refusal in denied.refusals if refusal.denied}


@pytest.mark.thorough_variants
@pytest.mark.parametrize("launcher", ["openmpi", "mpich"])
def test_an_mpi_job_is_followed_through_ssh(cluster, launcher):
    with hanging(cluster, launcher) as job:
        sample = job.sample()
    ranks = by_number(sample)
    assert {process.name for process in ranks.values()} == {f"job-{launcher}"}
    assert ranks[2].threads[0].wait.kind == "sleep"
    assert 500 < ranks[2].threads[0].wait.seconds_left <= 600
    for number in (0, 1, 3):
        assert any("MPI_Barrier" in name for name in functions(sample, ranks[number].threads[0].native))


@pytest.mark.thorough
@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_torch_ranks_are_told_from_their_workers(cluster, launcher):
    with hanging(cluster, launcher, "loader") as job:
        wait_until(lambda: len([each for each in cluster.processes() if "python" in each.command]) > 5, "a worker")
        sample = job.sample(1)
    ranks = by_number(sample)
    (worker,) = (process for process in sample.hosts[0].processes if process.role == "child")
    assert (worker.name, worker.owner) == ("pt_data_worker", ranks[2].pid)
    assert functions(sample, worker.threads[0].python)[0].endswith("__getitem__")
    assert [ranks[number].collectives[0].recorded for number in range(4)] == [2, 2, 1, 2]
    assert sample.hosts[0].processes[0].role == "launcher"


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["KILL", "STOP"])
def test_a_dead_node_is_reported_while_the_other_answers(slurm_cluster, how):
    with hanging(slurm_cluster, "srun", batch=True) as job:
        slurm_cluster.as_root(f'kill -{how} "$(</run/slurmd.pid)"', ["gpu02"])
        started = time.monotonic()
        sample = job.sample(prelude=HIDE_PY_SPY)
        assert time.monotonic() - started < 45
    assert [host.name for host in sample.silent] == ["gpu02"]
    assert [(rank.number, bool(each.threads[0].python)) for _, each, rank in sample.ranks()] == [(0, True), (1, True)]


@pytest.mark.thorough
def test_a_killed_inspection_leaves_nothing(slurm_cluster):
    def commands():
        return {(process.host, process.pid): process.command for process in slurm_cluster.processes()}

    def files():
        return {host: slurm_cluster.must("find /tmp /dev/shm /shared ~", host=host) for host in slurm_cluster.hosts}

    with hanging(slurm_cluster, "srun", batch=True) as job:
        before = commands(), files()
        with subprocess.Popen(slurm_cluster.entry(job.sampling_command(20)), start_new_session=True) as inspection:
            wait_until(lambda: sum(each.startswith("py-spy") for each in commands().values()) == 4, "py-spy runs")
            os.killpg(inspection.pid, signal.SIGKILL)
        wait_until(lambda: commands() == before[0], "the probes have ended", patience=15)
        assert files() == before[1]
        assert {each.state for rank in by_number(job.sample()).values() for each in rank.threads[0].activity} == {"S"}


@pytest.mark.parametrize(("pid", "message"), [(1, "belongs to another user"), (99999, "there is no process 99999")])
def test_a_process_that_cannot_be_read_is_named(cluster, pid, message):
    assert message in cluster.run(shlex.join(HangingJob(cluster, pid).sampling_command())).stderr


def start(cluster, line):
    """Start a job that ends with the cluster, and return its pid once its ranks are ready."""
    cluster.write("job.py", PYTHON_PROGRAM)
    pid = int(cluster.must(f"setsid {line} python3 job.py sleep plain >log 2>&1 & echo $!"))
    wait_until(lambda: len(list(cluster.path("/shared").glob("ready.*"))) == 4, "every rank is ready")
    return pid


@pytest.mark.thorough
def test_each_component_of_a_heterogeneous_job_is_entered(slurm_cluster):
    pid = start(slurm_cluster, "srun -N1 -n2 -w gpu01 : -N1 -n2 -w gpu02")
    sample = HangingJob(slurm_cluster, pid).sample()
    assert [host.name for host, _, _ in sample.ranks()] == ["gpu01", "gpu01", "gpu02", "gpu02"]
    assert 500 < by_number(sample)[2].threads[0].wait.seconds_left <= 600


@pytest.mark.thorough
def test_ranks_are_found_inside_apptainer(slurm_cluster):
    programs = envs.env_path("containers") / "bin"
    slurm_cluster.must(
        "mkdir -p image/{usr,etc,tmp,proc,sys,dev,shared,home,var/tmp}; cd image; touch etc/passwd etc/group;"
        "for name in bin lib lib64 sbin; do ln -s usr/$name $name; done"
    )
    pid = start(slurm_cluster, f"env PATH=$PATH:{programs} srun -N2 -n4 apptainer exec --pid -B /usr,/shared image")
    sample = HangingJob(slurm_cluster, pid).sample()
    assert functions(sample, by_number(sample)[2].threads[0].python) == ["stall", "work", "<module>"]

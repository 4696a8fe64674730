"""A check loses a host, its launcher or its own life while a trial import runs on every rank. Nothing is left."""

import contextlib
import json
import os
import subprocess
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import pytest

from tests.cluster.hosts import ClusterError, wait_until

SLOW_PACKAGE = 'import subprocess\n\nsubprocess.run(["sleep", "601"])\n'
JOB = "env PYTHONPATH=/shared/site-packages python3 /shared/train.py"
LAUNCHES = {
    "ssh": f"-- ssh gpu02 {JOB}",
    "mpirun.openmpi": f"-- mpirun.openmpi -H gpu01,gpu02 {JOB}",
    "mpiexec.mpich": f"-- mpiexec.mpich -hosts gpu01,gpu02 {JOB}",
    "srun": f"--submit -- srun -N2 {JOB}",
    "sbatch": f"--submit -- sbatch -N2 --wrap 'srun {JOB}'",
    "step": f"-- srun -N2 {JOB}",
    "hosts": f"--hosts gpu02 -- {JOB}",
}


def cases(everything, *quick):
    return [pytest.param(*each, marks=() if each in quick else pytest.mark.thorough) for each in everything]


class Check:
    """A check on a cluster of its own."""

    def __init__(self, make_cluster, launcher):
        self.has_slurm = launcher in ("srun", "sbatch", "step")
        self.cluster = cluster = make_cluster(with_slurm=self.has_slurm)
        self.launcher = launcher
        cluster.write("train.py", "import slow\n")
        cluster.write("site-packages/slow.py", SLOW_PACKAGE)
        cluster.write("kept/snapshot", "an earlier one")
        # A checkout under /tmp is mounted there on every host.
        self.at_start = set(self.temporary_files(["gpu01", "gpu02"]))

    @contextlib.contextmanager
    def running(self, seconds=600):
        options = f"--deep --timeout {seconds} --save kept/snapshot --format json"
        text = f"echo $$ > pid; exec rankdoctor check {options} {LAUNCHES[self.launcher]} > report 2> said"
        if self.launcher == "step":
            self.cluster.must("salloc -N2 --no-shell")
            text = f"export SLURM_JOB_ID=1 SLURM_JOB_NUM_NODES=2 SLURM_JOB_NODELIST='gpu[01-02]'; {text}"
        with subprocess.Popen(self.cluster.entry(["sh", "-c", text])) as self.process:
            try:
                yield
                self.process.wait(90)
            finally:
                self.process.kill()

    def wait_for_the_trials(self):
        hosts = 1 if self.launcher in ("ssh", "hosts") else 2

        def hosts_in_trial():
            return {each.host for each in self.cluster.processes() if each.command == "sleep 601"}

        wait_until(lambda: len(hosts_in_trial()) == hosts, "the trials run", patience=60)

    def kill(self, number):
        self.cluster.must(f"kill -{number.value} $(<pid)")

    def queue(self):
        return self.cluster.must("squeue --noheader --name=rankdoctor").split() if self.has_slurm else []

    def temporary_files(self, hosts):
        directories = [self.cluster.path(directory, host) for directory in ("/tmp", "/dev/shm") for host in hosts]
        return [each for directory in directories for each in directory.iterdir()]

    def leftovers(self, hosts):
        files = [each.name for each in self.temporary_files(hosts) if each not in self.at_start]
        files += set(os.listdir(self.cluster.path("kept"))) - {"snapshot"}
        return [*(each.command[:80] for each in self.cluster.processes(hosts)), *files, *self.queue()]

    def assert_nothing_is_left(self, hosts=("gpu01", "gpu02")):
        with contextlib.suppress(ClusterError):
            wait_until(lambda: not self.leftovers(hosts), "nothing is left", patience=30)
        assert self.leftovers(hosts) == []
        assert "Traceback" not in self.cluster.path("said").read_text()

    def assert_is_incomplete(self):
        report = json.loads(self.cluster.path("report").read_text())
        assert (self.process.returncode, report["findings"]) == (3, []), report
        assert self.cluster.run("rankdoctor report kept/snapshot").status == 3


@pytest.mark.parametrize(
    ("launcher", "number"),
    cases(
        [(launcher, number) for launcher in LAUNCHES for number in (SIGTERM, SIGINT, SIGHUP, SIGKILL)],
        ("mpirun.openmpi", SIGTERM),
        ("srun", SIGKILL),
    ),
)
def test_rankdoctor_is_killed(make_cluster, launcher, number):
    check = Check(make_cluster, launcher)
    with check.running():
        check.wait_for_the_trials()
        check.kill(number)

    assert check.process.returncode in (128 + number, -number)
    check.assert_nothing_is_left()
    assert check.cluster.path("kept/snapshot").read_text() == "an earlier one"


@pytest.mark.parametrize(("launcher", "number"), cases([("ssh", SIGKILL), ("srun", SIGKILL), ("srun", SIGTERM)]))
def test_rankdoctor_is_killed_while_it_waits(make_cluster, launcher, number):
    check = Check(make_cluster, launcher)
    if check.has_slurm:
        check.cluster.must("sbatch --exclusive -N2 --output=/dev/null --wrap 'sleep 600'", root=True, cwd="/")
    else:
        check.cluster.freeze_sshd("gpu02")
    with check.running():
        wait_until(lambda: check.queue() or check.cluster.run("pgrep -x ssh").stdout, "it waits")
        check.kill(number)

    check.assert_nothing_is_left()


@pytest.mark.parametrize(("launcher",), cases([(each,) for each in LAUNCHES], ("ssh",)))
@pytest.mark.thorough
def test_the_launcher_is_killed(make_cluster, launcher):
    check = Check(make_cluster, launcher)
    with check.running():
        check.wait_for_the_trials()
        name = {"sbatch": "srun", "step": "srun", "hosts": "ssh"}.get(launcher, launcher)
        own = [each for each in check.cluster.processes(["gpu01"]) if "binascii" in each.command]
        victim = min(each.pid for each in own if os.path.basename(each.command.split()[0]) == name)
        check.cluster.must(f"kill -KILL {victim}")

    check.assert_is_incomplete()
    # Open MPI has had no chance to remove its own directory, and Slurm kills all of a dead srun's processes at once.
    check.cluster.must("rm -rf /tmp/ompi.*")
    if check.has_slurm:
        check.cluster.as_root("rm -rf /tmp/rankdoctor-*", ["gpu01", "gpu02"])
    check.assert_nothing_is_left()


@pytest.mark.parametrize(("launcher",), cases([("ssh",), ("mpirun.openmpi",), ("mpiexec.mpich",)]))
def test_a_host_dies(make_cluster, launcher):
    check = Check(make_cluster, launcher)
    with check.running(seconds=60):
        check.wait_for_the_trials()
        os.kill(check.cluster.pids["gpu02"], SIGKILL)

    check.assert_is_incomplete()
    check.assert_nothing_is_left(["gpu01"])


@pytest.mark.parametrize(("launcher",), cases([("mpirun.openmpi",), ("srun",)]))
def test_a_host_falls_silent(make_cluster, launcher):
    check = Check(make_cluster, launcher)
    with check.running(seconds=60):
        check.wait_for_the_trials()
        check.cluster.as_root("ip link set eth0 down", ["gpu02"])

    check.assert_is_incomplete()
    # Slurm keeps a job as COMPLETING until it has given up on the node.
    wait_until(lambda: check.queue()[4:5] in ([], ["CG"]), "the job has ended")
    wait_until(lambda: not check.cluster.processes(["gpu01"]), "no process is left")

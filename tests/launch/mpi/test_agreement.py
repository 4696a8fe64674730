"""The models of the MPI launchers, against the real launchers on a cluster."""

import json
import shlex
from itertools import groupby

import pytest

from rankdoctor.data.conventions import conventions
from rankdoctor.launch.job import read_job
from rankdoctor.launch.mpi.translate import relaunch
from tests.cluster.hosts import USER_PATH
from tests.launch.mpi.support import OnCluster
from tests.support import require
from tests.support.envs import env_path

KINDS = ["openmpi4", "openmpi5", "mpich", "intelmpi"]
ROLES = ("rank", "size", "local_rank", "local_size")
SHOWN = ("NCCL_DEBUG", "FI_PROVIDER", "OMPI_X", "LD_LIBRARY_PATH")
ENV = {"NCCL_DEBUG": 'it\'s \\! "$on"', "FI_PROVIDER": "tcp", "OMPI_X": "1"}
SHOW = f"""#!/usr/bin/python3 -IS
import json, os, sys
names = {[conventions()[name].names(role)[0] for name in ("ompi", "pmi") for role in ROLES]}
rank = dict(host=os.uname()[1], cwd=os.getcwd(), arguments=sys.argv[1:])
rank.update(numbers=[int(os.environ[name]) for name in names if name in os.environ])
rank.update((name, os.environ.get(name)) for name in {SHOWN})
rank["LD_LIBRARY_PATH"] = sorted(set((rank["LD_LIBRARY_PATH"] or "").split(":")) - {{""}})
rank["arguments"] = [word if len(word) < 99 else len(word) for word in rank["arguments"]]
os.write(1, (json.dumps(rank) + "\\n").encode())
"""

OPEN_MPI = [
    "-H gpu02:2,gpu01:1 -x NCCL_DEBUG -wdir sub ./../show",
    "--hostfile slots --map-by node -np 3 -x FI_PROVIDER=efa ./show",
    "-H gpu01:1,gpu02:2 -x FI_PROVIDER -np 2 ./show : -np 1 -x NCCL_DEBUG=a ./show",
]
LAUNCHES = {
    "openmpi4": OPEN_MPI,
    "openmpi5": OPEN_MPI,
    "mpich": [
        "-hosts gpu02:2,gpu01 -n 4 -wdir sub ./../show",
        "-f counts -genvlist NCCL_DEBUG -n 2 ./show : -n 1 -env FI_PROVIDER efa ./show",
    ],
    "intelmpi": [
        "-hosts gpu02,gpu01 -ppn 2 -n 3 -wdir sub ./../show",
        "-machinefile counts -genvlist NCCL_DEBUG -n 2 ./show : -n 1 -env FI_PROVIDER efa ./show",
    ],
}


class Launcher:
    """A real launcher on a cluster."""

    def __init__(self, cluster, kind, **where):
        self.cluster, self.kind, self.where = cluster, kind, where
        self.word = {"openmpi4": "mpirun.openmpi", "mpich": "mpiexec.mpich", "intelmpi": "mpiexec"}.get(kind)
        # MPICH's -genvlist never finds the last variable of the environment.
        where["env"] = {**ENV, **where.get("env", {}), "LAST": "1"}
        if kind == "openmpi5":
            self.word = str(env_path(kind) / "bin/mpirun")
        elif kind == "intelmpi":
            where["env"]["PATH"] = f"{env_path(kind)}/bin:{USER_PATH}"
        else:
            require.programs(self.word)
        cluster.write("show", SHOW, mode=0o755)
        cluster.write("sub/file", "")
        cluster.write("slots", "# ours\n\ngpu01 slots=2\ngpu02 slots=2 # new\n")
        cluster.write("counts", "# ours\r\n\r\ngpu01:1\r\ngpu02:2\r\n")

    def read(self, words):
        return read_job([self.word, *shlex.split(words)], OnCluster(self.cluster, self.kind, **self.where)).root

    def ranks(self, *commands):
        lines = [line for each in commands for line in self.cluster.must(each, **self.where).splitlines()]
        return sorted((json.loads(line) for line in lines if line[:1] == "{"), key=lambda rank: rank["numbers"])

    def without_launcher(self, launcher):
        return self.ranks(
            *(each for at, inner in enumerate(launcher.inner) for _, each in launcher.over_ssh(at, inner))
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough_variants
def test_ranks_get_what_the_model_says(cluster, kind):
    mpirun = Launcher(cluster, kind)
    for words in LAUNCHES[kind]:
        launcher = mpirun.read(words)
        real = mpirun.ranks(launcher.words)
        assert mpirun.without_launcher(launcher) == real, words
        assert sum(map(launcher.count, range(len(launcher.inner)))) == len(real), words
        assert {rank["cwd"] for rank in real} == {launcher.workdir}, words
        assert [login.host for login in launcher.logins()] == ["gpu02"]
        for name in ENV:
            assert bool(launcher.drop_reason(name)) == any(rank[name] is None for rank in real), (words, name)
    assert cluster.must([*launcher.logins()[0].ssh, "hostname"]) == "gpu02\n"

    last = len(launcher.inner) - 1
    assert mpirun.ranks(launcher.probe(last, ["./show"])) == real[-launcher.count(last) :]
    assert launcher.drop_reason("NCCL_DEBUG") or launcher.drop_reason("FI_PROVIDER")
    for name in filter(launcher.drop_reason, ENV):
        assert all(rank[name] for rank in mpirun.ranks(launcher.with_variable(name, None))), name
    assert {rank["FI_PROVIDER"] for rank in mpirun.ranks(launcher.with_variable("FI_PROVIDER", "a b"))} == {"a b"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough_variants
def test_directories_are_treated_as_the_model_says(cluster, kind):
    cluster.write("/home/alice/here/bare", SHOW, hosts=["gpu01"], mode=0o755)
    mpirun = Launcher(cluster, kind, cwd="/home/alice/here")
    launcher = mpirun.read("-n 1 bare")
    assert (cluster.run(launcher.words, **mpirun.where).status == 0) == launcher.finds_in_cwd
    for option in ("", "-wdir /home/alice/here"):
        launcher = mpirun.read(f"{option} -n 1 -host gpu02 /shared/show")
        assert (cluster.run(launcher.words, **mpirun.where).status != 0) == launcher.needs_directory(0), option
        assert [rank["cwd"] for rank in mpirun.without_launcher(launcher)] == ["/home/alice"]


def test_a_large_argument_passes_through_tcsh(cluster):
    require.programs("tcsh")
    cluster.as_root("usermod --shell /usr/bin/tcsh alice", ["gpu02"])
    mpirun = Launcher(cluster, "mpich")
    launcher = mpirun.read("-hosts gpu02:2 ./show")
    for odd in (["a!b \\! 'c' $d `e`", ""], ["two\nlines!\n", ""]):
        [(_, command)] = launcher.over_ssh(0, ["./show", *odd, "x" * 92000])
        ranks = mpirun.ranks(command)
        assert [(rank["arguments"], rank["NCCL_DEBUG"]) for rank in ranks] == [([*odd, 92000], ENV["NCCL_DEBUG"])] * 2


def test_open_mpi_4_s_list_takes_the_place_of_x(cluster):
    launcher = Launcher(cluster, "openmpi4", env={"OMPI_MCA_mca_base_env_list": "FI_PROVIDER"})
    [rank] = launcher.ranks(launcher.read("-H gpu02 ./show").with_variable("NCCL_DEBUG", "INFO"))
    assert (rank["FI_PROVIDER"], rank["NCCL_DEBUG"]) == ("tcp", "INFO")


def test_open_mpi_4_s_prefix_is_modelled(cluster):
    mpirun = Launcher(cluster, "openmpi4")
    mpirun.word = "/usr/bin/mpirun.openmpi"
    launcher = mpirun.read("-H gpu01,gpu02 ./show")
    assert mpirun.without_launcher(launcher) == mpirun.ranks(launcher.words)


HARMS = {
    "openmpi4": [
        ("--report-pid log", {}, {}),
        ("--mca orte_xml_file log", {}, {}),
        ("", {"OMPI_MCA_orte_xml_file": "log"}, {}),
        ("--tune tune", {}, {"tune": "--mca orte_xml_file log\n"}),
        ("", {}, {"/home/alice/.openmpi/mca-params.conf": "orte_xml_file = /shared/log\n"}),
    ],
    "openmpi5": [("--report-uri log --output tag", {}, {})],
    "mpich": [
        ("-outfile-pattern log", {}, {}),
        ("", {}, {"/home/alice/.mpiexec.hydra.conf": "-outfile-pattern /shared/log\n"}),
    ],
    "intelmpi": [("-outfile-pattern log", {}, {}), ("", {}, {"mpiexec.conf": "-outfile-pattern log\n"})],
}


def assert_only_the_real_launch_overwrites(mpirun, launcher, ranks):
    cluster = mpirun.cluster
    cluster.write("log", "results\n")
    before = sorted(cluster.path(".").rglob("*"))
    assert len(mpirun.ranks(launcher.probe(0, ["./show"]))) == ranks
    assert (cluster.path("log").read_text(), sorted(cluster.path(".").rglob("*"))) == ("results\n", before)
    cluster.run(launcher.words, **mpirun.where)
    assert cluster.path("log").read_text() != "results\n", launcher.words


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough_variants
def test_the_probe_leaves_files_alone(cluster, kind):
    for words, env, files in HARMS[kind]:
        launcher = Launcher(cluster, kind, env=env)
        for path, text in files.items():
            cluster.write(path, text)
        assert_only_the_real_launch_overwrites(launcher, launcher.read(f"{words} -n 1 -host gpu02 ./show"), 1)


@pytest.mark.thorough
def test_inside_an_allocation(slurm_cluster):
    for kind in ("openmpi4", "mpich"):
        mpirun = Launcher(slurm_cluster, kind, inside="salloc", env={"SLURM_STDOUTMODE": "/shared/log"})
        launcher = mpirun.read("-n 4 ./show")
        assert (launcher.logins(), launcher.drop_reason("NCCL_DEBUG")) == ([], None)
        assert_only_the_real_launch_overwrites(mpirun, launcher, 4)
        assert mpirun.without_launcher(launcher) == mpirun.ranks(launcher.probe(0, ["./show"]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough
def test_a_relaunch_gives_the_same_ranks(cluster, kind):
    def facts(ranks):
        return [[rank[key] for key in ("host", "cwd", "arguments", "numbers", "FI_PROVIDER")] for rank in ranks]

    new = Launcher(cluster, kind)
    if kind.startswith("openmpi"):
        old = Launcher(cluster, "mpich")
        launches = ["-hosts gpu01:3,gpu02:2 -n 2 -wdir sub /shared/show a : -n 3 -env FI_PROVIDER b ./show b"]
    else:
        old = Launcher(cluster, "openmpi4")
        launches = [
            "-H gpu01:3,gpu02:2 -n 2 -wdir sub /shared/show a : -n 3 -x FI_PROVIDER=b ./show b",
            "-H gpu01:1,gpu02:1 -x FI_PROVIDER ./show a",
        ]
    for words in launches:
        launcher = old.read(words)
        ranks = old.ranks(launcher.words)
        placement = [
            [(host, len(list(run))) for host, run in groupby(rank["host"] for rank in branch)]
            for _, branch in groupby(ranks, lambda rank: rank["arguments"])
        ]
        assert facts(new.ranks(relaunch(launcher, new.word, kind, placement))) == facts(ranks)

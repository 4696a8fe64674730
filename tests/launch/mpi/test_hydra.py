"""The launchers of MPICH and Intel MPI, read from commands, variables and files."""

import shlex

import pytest

from rankdoctor.launch.mpi.translate import relaunch
from tests.launch.mpi.support import PROBE, told

SLURM = {"SLURM_JOBID": "7", "SLURM_NODELIST": "gpu[01-02]", "SLURM_TASKS_PER_NODE": "2(x2)"}


def mpiexec(words, env=None, files=None, kind="mpich"):
    return told(kind, f"mpiexec {words}", env, files)


def test_options_before_a_colon_are_no_branch():
    launcher = mpiexec("-genv SEP : -l : -n 2 app", kind="intelmpi")
    assert (launcher.inner, launcher.label, launcher.convention) == ([["app"]], "Intel MPI's `mpiexec`", "pmi")
    assert shlex.join(launcher.probe(0, ["p"])) == "mpiexec -genv SEP : : -n 2 p"


def test_a_launch_from_a_file_is_not_examined():
    assert "no program" in mpiexec("-configfile job").opaque


@pytest.mark.parametrize(
    ("kind", "words", "env", "files", "expected"),
    [
        ("mpich", "-outfile-pattern log -l -n 2", {}, {}, "mpiexec -n 2"),
        ("mpich", "", {"HYDRA_USE_STRACE": "1"}, {}, "/usr/bin/env -u HYDRA_USE_STRACE mpiexec"),
        (
            "mpich",
            "-ppn 1",
            {},
            {"~/.mpiexec.hydra.conf": "# mine\n-outfile log -ppn 2\r\n-genv A 1\n"},
            "/usr/bin/env HYDRA_CONFIG_FILE=/dev/null mpiexec -genv A 1 -ppn 1",
        ),
        ("mpich", "", {}, {"~/.mpiexec.hydra.conf": "-genv A 1\n"}, "mpiexec"),
        (
            "mpich",
            "",
            {**SLURM, "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher -o log", "SRUN_OUTPUT": "log"},
            {},
            "/usr/bin/env -u SRUN_OUTPUT HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher SLURM_OVERLAP=1 mpiexec",
        ),
        (
            "intelmpi",
            "-aps -genv I_MPI_GTOOL=x:0",
            {"I_MPI_GTOOL": "x:0"},
            {},
            "/usr/bin/env -u I_MPI_GTOOL mpiexec",
        ),
        ("intelmpi", "", {}, {"mpiexec.conf": "-outfile-pattern log\n"}, "mpiexec -noconf"),
    ],
)
def test_harm_is_kept_out_by_every_route(kind, words, env, files, expected):
    assert mpiexec(f"{words} app", env, files, kind).probe(0, PROBE) == [*expected.split(), *PROBE]


@pytest.mark.parametrize(
    ("words", "files", "why"),
    [
        ("-launcher slurm", {}, "queue a job"),
        ("-launcher manual", {}, "manual"),
        ("-brand-new", {}, "-brand-new"),
        ("", {"~/.mpiexec.hydra.conf": "-n 1 ./train\n"}, ".mpiexec.hydra.conf"),
    ],
)
def test_what_cannot_be_probed_is_not_launched(words, files, why):
    launcher = mpiexec(f"{words} -n 2 ./app", files=files)
    assert why in launcher.modelled
    assert "mpiexec" not in launcher.probe(0, PROBE)
    assert "PMI_RANK=1 PMI_SIZE=2" in launcher.probe(0, PROBE)[2]


@pytest.mark.parametrize(
    ("kind", "words", "env", "logins"),
    [
        ("mpich", "-f h", {}, ["ssh -o BatchMode=yes bob@gpu02"]),
        ("mpich", "-f h -n 2", {}, []),
        ("mpich", "", {"HYDRA_HOST_FILE": "h", "HYDRA_LAUNCHER_EXEC": "/x/agent"}, ["/x/agent bob@gpu02"]),
        ("mpich", "-f h -launcher fork", {}, []),
        ("mpich", "-f h", SLURM, []),
        ("mpich", "-launcher ssh", SLURM, ["ssh -o BatchMode=yes gpu02"]),
        (
            "intelmpi",
            "-hosts-group gpu[01-02] -bootstrap-exec-args '-p 2'",
            {},
            ["ssh -o BatchMode=yes -p 2 gpu02"],
        ),
    ],
)
def test_logins(kind, words, env, logins):
    launcher = mpiexec(f"{words} app", env, {"h": "# all\r\n\r\ngpu01:2\r\ngpu02 user=bob\r\n"}, kind)
    assert [shlex.join(login.ssh) for login in launcher.logins()] == logins


def test_open_mpi_s_hostfile_is_rejected():
    [bad] = mpiexec("-f h app", files={"h": "\ngpu02 slots=2\n"}).bad_hostfiles
    assert (bad.line, "slots" in bad.why) == (2, True)


@pytest.mark.parametrize(
    ("words", "env", "means", "fixed"),
    [
        ("-genvnone", {}, "-genvnone", "-genvlist A"),
        ("-genvlist B", {}, "-genvlist", "-genvlist B,A"),
        ("-genvlist A -envlist B", {}, "-envlist", "-genvlist A -envlist B,A"),
        ("", {"HYDRA_ENV": "none"}, "HYDRA_ENV", "-genvlist A"),
    ],
)
def test_a_variable_that_is_withheld_can_be_forwarded(words, env, means, fixed):
    launcher = mpiexec(f"{words} -hosts gpu02 app", env)
    assert f"`{means}`" in launcher.drop_reason("A")
    assert shlex.join(launcher.with_variable("A", None)) == f"mpiexec {fixed} -hosts gpu02 app"


def test_it_forwards_everything_unasked():
    launcher = mpiexec("-hosts gpu02 app")
    assert (launcher.drop_reason("A"), launcher.with_variable("A", None)) == (None, None)


def test_a_new_value_replaces_the_old():
    launcher = mpiexec("-genv A=1 -n 1 a : -env A 2 -env B 3 b")
    assert launcher.sets == ["A", "B"]
    assert shlex.join(launcher.with_variable("A", "4")) == "mpiexec -genv A 4 -n 1 a : -env B 3 b"


def test_relaunch_under_open_mpi():
    env = {"PATH": "/bin", "NCCL_DEBUG": "INFO", "EDITOR": "vi", "USER": "root"}
    placement = [[("gpu01", 2), ("gpu02", 2)]]

    def spelled(words, env, placement):
        return shlex.join(relaunch(mpiexec(words, env), "mpirun", "openmpi4", placement))

    assert spelled("-hosts gpu01,gpu02 -ppn 2 -genv A 1 app", env, placement) == (
        "mpirun --allow-run-as-root -np 4 -H gpu01:2,gpu02:2 -x NCCL_DEBUG -x PATH -x A=1 app"
    )
    assert spelled("app", {**SLURM, "PATH": "/bin"}, placement) == "mpirun --map-by ppr:2:node -np 4 app"
    assert spelled("-n 8 app", {"PATH": "/bin"}, [[("gpu01", 8)]]) == "mpirun --oversubscribe -np 8 app"

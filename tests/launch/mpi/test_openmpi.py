"""Open MPI's launcher, read from commands, variables and files."""

import shlex
import subprocess

import pytest

from rankdoctor.launch.job import read_job
from rankdoctor.launch.mpi.translate import relaunch
from rankdoctor.model.launcher_env import UNKNOWN
from tests.launch.mpi.support import PROBE, Told, told

SLURM = {"SLURM_JOBID": "7", "SLURM_NODELIST": "gpu[01-02]", "SLURM_TASKS_PER_NODE": "2(x2)"}
USER_FILE = "~/.openmpi/mca-params.conf"


def mpirun(words, env=None, files=None, version=4):
    return told(f"openmpi{version}", f"mpirun {words}", env, files)


def probe(launcher, branch=0):
    return shlex.join(launcher.probe(branch, PROBE)).removesuffix(" /bin/probe payload")


def hosts(launcher):
    return [login.host for login in launcher.logins()]


def test_it_is_known_by_its_file_under_any_name():
    assert told("openmpi4", "/opt/launch -np 2 app").label == "Open MPI's `launch`"
    assert told("mpich", "mpirun.openmpi -np 2 app").family == "mpich"


def test_one_further_request_reads_all_its_files():
    resolver = Told("openmpi4", {}, {"hosts": "gpu02\n", "t": "-x A\n"})
    read_job(["mpirun", "--hostfile", "hosts", "--tune", "t", "python"], resolver)
    assert resolver.requests == 2


def test_each_branch_is_probed_while_the_others_idle():
    launcher = mpirun("-np 1 --tag-output a -v : -x B -np 3 b")
    assert launcher.inner == [["a", "-v"], ["b"]]
    assert probe(launcher, 1) == "mpirun -np 1 /bin/sleep 1 : -x B -np 3"
    assert (launcher.count(0), launcher.count(1)) == (1, 3)
    assert shlex.join(launcher.rebuild([["c"], ["d"]])) == "mpirun -np 1 --tag-output c : -x B -np 3 d"


@pytest.mark.parametrize(
    ("words", "env", "files", "expected"),
    [
        ("--output-filename o --report-pid p --mca btl tcp", {}, {}, "mpirun --mca btl tcp"),
        ("-gmca orte_xml_file o -x OMPI_MCA_orte_output_filename=o -x A", {}, {}, "mpirun -x A"),
        ("", {"OMPI_MCA_orte_xml_file": "o"}, {}, "/usr/bin/env -u OMPI_MCA_orte_xml_file mpirun"),
        ("", {"MPIEXEC_TIMEOUT": "1"}, {}, "/usr/bin/env -u MPIEXEC_TIMEOUT mpirun"),
        ("", {}, {USER_FILE: "orte_xml_file = o\r\n"}, "/usr/bin/env OMPI_MCA_orte_xml_file= mpirun"),
        ("", {}, {USER_FILE: "# orte_xml_file = o\n"}, "mpirun"),
        (
            "",
            {"OMPI_MCA_mca_base_param_files": "mine"},
            {"mine": "orte_tag_output=1"},
            "/usr/bin/env OMPI_MCA_orte_tag_output=0 mpirun",
        ),
        (
            "--mca plm_slurm_args '-o log --mem=0'",
            {**SLURM, "SLURM_STDOUTMODE": "log"},
            {},
            "/usr/bin/env -u SLURM_STDOUTMODE SLURM_OVERLAP=1 mpirun --mca plm_slurm_args --mem=0",
        ),
    ],
)
def test_harm_is_kept_out_by_every_route(words, env, files, expected):
    assert probe(mpirun(f"{words} app", env, files)) == expected


@pytest.mark.parametrize(
    ("version", "words", "env", "files", "unknown"),
    [
        (4, "--brand-new", {}, {}, "--brand-new"),
        (4, "--app file", {}, {}, "--app"),
        (4, "--output-filename=o", {}, {}, "--output-filename=o"),
        (4, "--mca orte_fork_agent wrap", {}, {}, "orte_fork_agent"),
        (4, "", {}, {USER_FILE: "orte_fork_agent=wrap"}, "orte_fork_agent"),
        (4, "", {}, {"/opt/mpi/etc/openmpi-mca-params-override.conf": "orte_xml_file=o"}, "orte_xml_file"),
        (4, "--launch-agent 'apptainer exec i.sif orted'", {}, {}, "launch_agent"),
        (4, "", {**SLURM, "PYXIS_CONTAINER_IMAGE": "i"}, {}, "PYXIS_CONTAINER_IMAGE"),
        (4, "--mca plm_slurm_args --container-name=c", SLURM, {}, "--container-name"),
        (5, "--rtos exec-agent=wrap", {}, {}, "rtos"),
        (5, "", {"PRTE_MCA_odls_base_exec_agent": "wrap"}, {}, "odls_base_exec_agent"),
    ],
)
def test_what_cannot_be_probed_is_not_launched(version, words, env, files, unknown):
    launcher = mpirun(f"{words} -H gpu02 ./app", env, files, version)
    assert launcher.unknown == [unknown]
    assert unknown in launcher.modelled
    assert "mpirun" not in launcher.probe(0, PROBE)
    assert (launcher.is_remote, launcher.logins(), launcher.over_ssh(0, PROBE)) == (False, [], [])


def test_a_count_that_was_not_worked_out_is_not_launched():
    assert "`-np`" in mpirun(f"-np {UNKNOWN} app").modelled
    assert mpirun(f"-x A={UNKNOWN} app").modelled is None


def test_stand_ins_are_few_and_have_the_job_s_numbers():
    launcher = mpirun("--brand-new -x 'A=a b' -H gpu01:6,gpu02:6 ./app")
    show = "echo $OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_LOCAL_RANK $OMPI_COMM_WORLD_SIZE $A"
    lines = subprocess.check_output(launcher.probe(0, ["sh", "-c", show]), text=True).splitlines()
    assert sorted(lines) == [f"{rank} {rank % 6} 12 a b" for rank in range(8)]
    assert launcher.count(0) == 8


@pytest.mark.parametrize(
    ("words", "env", "expected"),
    [
        ("-H a:2,b -H a", {}, 4),
        ("-N 3 -H a:4,b:4", {}, 6),
        ("--map-by ppr:2:node -H a:4,b:4", {}, 4),
        ("--map-by ppr:2:socket -H a:4,b:4", {}, None),
        ("--map-by slot:PE=2 -H a:4", {}, None),
        ("--hostfile bare", {}, None),
        ("", {}, None),
        ("", SLURM, None),
    ],
)
def test_a_count_is_given_only_when_certain(words, env, expected):
    assert mpirun(f"{words} app", env, {"bare": "a\nb\n"}).count(0) == expected


def test_logins_come_from_wherever_hosts_are_named():
    text = "# all\n\ngpu01.lab slots=2\nbob@gpu02 slots = 2 port=2222 // fast\n/* gpu03\n*/\ngpu04\n^gpu04\n"
    [login] = mpirun("-hostfile h app", files={"h": text}).logins()
    assert login == ("gpu02", ("ssh", "-o", "BatchMode=yes", "-p", "2222", "bob@gpu02"))
    assert hosts(mpirun("-hostfile h app", files={"h": "head slots=0\nb slots=1\n"})) == ["b"]
    assert hosts(mpirun("-H localhost,10.0.0.1,10.0.0.2 app")) == ["10.0.0.2"]
    assert hosts(mpirun("app", {"OMPI_MCA_orte_default_hostfile": "h"}, {"h": "b\n"})) == ["b"]
    assert hosts(mpirun("app", files={"/opt/mpi/etc/openmpi-default-hostfile": "c\n"})) == ["c"]
    assert hosts(mpirun("-rf r app", files={"r": "rank 1=e slot=0\nrank 0=d slot=0\n"})) == ["d", "e"]
    assert hosts(mpirun("-H gpu02 app", SLURM)) == []
    assert hosts(mpirun("--mca plm rsh app", SLURM)) == ["gpu02"]


@pytest.mark.parametrize(
    ("version", "words", "env", "ssh"),
    [
        (4, "-mca plm_rsh_args '-p 12'", {}, "ssh -o BatchMode=yes -p 12 b"),
        (4, "", {"OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh"}, "/etc/mpi/kubexec.sh b"),
        (5, "--prtemca plm_ssh_agent 'ssh -i k : rsh'", {}, "ssh -o BatchMode=yes -i k b"),
    ],
)
def test_logins_use_its_agent(version, words, env, ssh):
    assert shlex.join(mpirun(f"{words} -H b app", env, version=version).logins()[0].ssh) == ssh


def test_a_hostfile_that_it_rejects_names_no_hosts():
    launcher = mpirun("-hostfile h app", files={"h": "# hosts\r\ngpu02\r\n"})
    assert [(bad.path, bad.line) for bad in launcher.bad_hostfiles] == [("h", 2)]
    assert launcher.logins() == []
    assert "`host:N`" in mpirun("-hostfile h app", files={"h": "gpu02:2\n"}).bad_hostfiles[0].why
    assert mpirun("-hostfile h app").bad_hostfiles == [("h", None, "cannot be read")]


def test_it_drops_unnamed_variables_only_over_ssh():
    assert "`-x`" in mpirun("-H gpu02 app").drop_reason("NCCL_DEBUG")
    assert mpirun("-H gpu02 app").drop_reason("OMPI_X") is None
    assert mpirun("-H gpu01 app").drop_reason("NCCL_DEBUG") is None
    assert mpirun("-H gpu02 app", SLURM).drop_reason("NCCL_DEBUG") is None
    assert mpirun("-H gpu02 -x A a : b").drop_reason("A")
    assert mpirun("-H gpu02 -x A a : b", version=5).drop_reason("A") is None
    assert mpirun("-x A -x B=1 app").sets == ["B"]


@pytest.mark.parametrize(
    ("words", "env", "value", "expected"),
    [
        ("-np 2 a", {}, None, "-x A -np 2 a"),
        ("-np 2 -x A=old -x AB a -x A : b", {}, "new", "-x A=new -np 2 -x AB a -x A : -x A=new b"),
        ("--mca mca_base_env_list 'A=1;B' a", {}, None, "--mca mca_base_env_list 'B;A' a"),
        ("a", {"OMPI_MCA_mca_base_env_list": "B"}, "1", "--mca mca_base_env_list 'B;A=1' a"),
    ],
)
def test_forwarding(words, env, value, expected):
    assert shlex.join(mpirun(words, env).with_variable("A", value)) == f"mpirun {expected}"


def test_secrets_stay_out_of_the_arguments_of_ssh():
    env = {"HF_TOKEN": "hush", "DATABASE": "hush", "NCCL_DEBUG": "INFO"}
    launcher = mpirun("-x HF_TOKEN -x DATABASE -x NCCL_DEBUG -x WANDB_API_KEY=hush -H gpu02:64 app", env)
    [(_, command)] = launcher.over_ssh(0, PROBE)
    assert "NCCL_DEBUG=INFO" in command[-1]
    assert "hush" not in command[-1]
    assert (command[-1].count("payload"), command[-1].count("WORLD_RANK")) == (1, 4)


def test_relaunch_under_hydra():
    launcher = mpirun("-H gpu01:2,gpu02:2 -x A=1 -x PATH --bind-to none -wdir sub app -v")
    placement = [[("gpu01", 2), ("gpu02", 2)]]
    assert shlex.join(relaunch(launcher, "mpiexec", "mpich", placement)) == (
        "mpiexec -hosts gpu01:2,gpu02:2 -n 4 -wdir sub -genv A 1 app -v"
    )
    assert shlex.join(relaunch(mpirun("app", SLURM), "mpiexec", "mpich", placement)) == "mpiexec -ppn 2 -n 4 app"

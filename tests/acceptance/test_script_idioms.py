"""Batch scripts in the styles of real centres: each is checked, and then run for the truth."""

import pytest

from tests.support import require

WRAPPER = "cat > bind.$SLURM_JOB_ID <<END\n#!/bin/bash\nexport LD_LIBRARY_PATH=$LIBS\nexec \\$*\nEND\n"
IDIOMS = {
    "wrapper": f"{WRAPPER}chmod +x bind.$SLURM_JOB_ID\nsrun ./bind.$SLURM_JOB_ID ./app",
    "wrapper given to bash": f"{WRAPPER}srun bash bind.$SLURM_JOB_ID ./app",
    "multi-prog": "export LD_LIBRARY_PATH=$LIBS\nsrun --multi-prog multi.conf",
    "written multi-prog": (
        "export LD_LIBRARY_PATH=$LIBS\ncat <<END >mp.conf\n0 /bin/true\n1-$((SLURM_NTASKS - 1)) ./app %t\nEND\n"
        "srun --multi-prog mp.conf"
    ),
    "sbcast": "export LD_LIBRARY_PATH=$LIBS\nsbcast -f app /tmp/app.$SLURM_JOB_ID\nsrun /tmp/app.$SLURM_JOB_ID",
    "hostfile from srun": (
        "export LD_LIBRARY_PATH=$LIBS\nsrun -l hostname | sort -n | awk '{print $2}' > hosts\n"
        "mpirun.openmpi -np 2 -machinefile hosts ./app"
    ),
    "hostfile from a loop": (
        "export LD_LIBRARY_PATH=$LIBS\nrm -f hosts\nfor h in $(scontrol show hostnames); do\n"
        '  echo "$h:1" >> hosts\ndone\nmpiexec.mpich -n 2 -f hosts ./app'
    ),
    "arithmetic": "export LD_LIBRARY_PATH=$LIBS\nsrun bash -c './app $(((SLURM_NODEID)) && echo no || echo yes)'",
    "tcsh": "set libs = $LIBS\nsetenv LD_LIBRARY_PATH $libs\nsrun ./app",
}


def prepare(cluster, lines, shell="/bin/bash"):
    require.programs("cc", "tcsh", "mpirun.openmpi", "mpiexec.mpich")
    cluster.must(
        "mkdir lib; echo 'int step(void) { return 0; }' | cc -shared -fPIC -xc - -o lib/libstep.so; "
        "echo 'int step(void); int main(void) { return step(); }' | cc -xc - -xnone -Llib -lstep -o app"
    )
    cluster.write("multi.conf", "# the master\n0 /bin/true\n* ./app %t\n")
    cluster.write("job.sh", f"#!{shell}\n#SBATCH --nodes=2 --ntasks=2 --output=/dev/null\n{lines}\n")


def files(cluster):
    return sorted(path.name for path in cluster.path(".").iterdir())


@pytest.mark.parametrize(
    "idiom", [pytest.param(name, marks=[pytest.mark.thorough] if " " in name else []) for name in IDIOMS]
)
def test_the_program_is_reached(slurm_cluster, idiom):
    prepare(slurm_cluster, IDIOMS[idiom], "/bin/tcsh" if idiom == "tcsh" else "/bin/bash")
    before = files(slurm_cluster)
    sound, broken = {"LIBS": "/shared/lib"}, {"LIBS": "/nowhere"}

    report, status = slurm_cluster.check("sbatch", "job.sh", options=["--submit"], env=sound)
    assert (status, report["findings"]) == (0, []), report["unchecked"]
    report, status = slurm_cluster.check("sbatch", "job.sh", options=["--submit"], env=broken)
    assert (status, report["findings"][0]["subject"]) == (1, "libstep.so")
    report, status = slurm_cluster.check("sbatch", "job.sh", env=sound)
    assert (status, report["findings"]) == (0, []), report["unchecked"]

    assert files(slurm_cluster) == before
    assert slurm_cluster.run("sbatch --wait job.sh", env=sound).status == 0
    assert slurm_cluster.run("sbatch --wait job.sh", env=broken).status != 0


def test_a_written_hostfile_decides_where_the_probe_runs(slurm_cluster):
    prepare(slurm_cluster, "scontrol show hostnames | tail -1 > hosts\nmpirun.openmpi -np 1 --hostfile hosts ./app")

    report, _ = slurm_cluster.check("sbatch", "job.sh", options=["--submit"])

    assert report["findings"][0]["hosts"] == ["gpu02"]


EACH_NODE = 'for h in $(scontrol show hostnames); do echo "$h {}" >> hosts; done'
HOSTFILES = [
    (EACH_NODE.format("slots=1"), 4, "too-few-slots"),
    (EACH_NODE.format("slots=2"), 4, "pass"),
    (EACH_NODE.format("slots=4"), 8, "too-few-slots"),
    ("scontrol show hostnames $SLURM_JOB_NODELIST | sed 's/$/ slots=1/' > hosts", 3, "too-few-slots"),
    ('N=1\nscontrol show hostnames | sed "s/$/ slots=$N/" > hosts', 4, "too-few-slots"),
    ('scontrol show hostnames | sed "s/$/ slots=${SLURM_NTASKS_PER_NODE}/" > hosts', 4, "pass"),
    ("scontrol show hostnames > hosts", 4, "pass"),
    ("scontrol show hostnames | head -n 1 > hosts", 4, "too-few-slots"),
    ("srun hostname > hosts", 4, "pass"),
    ("srun hostname | sort -u | sed 's/$/ slots=2/' > hosts", 4, "pass"),
    ("srun hostname | sort | uniq -c | awk '{print $2 \" slots=\" $1}' > hosts", 4, "pass"),
    ("srun hostname | sort -u | sed 's/$/ slots=1/' > hosts", 4, "incomplete"),
    (EACH_NODE.format("slots=$((SLURM_CPUS_ON_NODE / SLURM_CPUS_ON_NODE))"), 4, "incomplete"),
    ("scontrol show hostnames | perl -pe 's/$/ slots=1/' > hosts", 4, "incomplete"),
    ("scontrol show hostnames | sed 's/$/:2/' > hosts", 4, "failed-launch"),
    ('scontrol show hostnames | sed "s/$/ slots=2/" > hosts', 4, "pass"),
    (EACH_NODE.format("slots=$(grep -c ^MemTotal /proc/meminfo)"), 4, "incomplete"),
]  # fmt: skip


@pytest.mark.thorough_variants
@pytest.mark.parametrize(("lines", "ranks", "expected"), HOSTFILES, ids=range(len(HOSTFILES)))
def test_the_slots_of_a_written_hostfile_are_counted_from_a_login_node(slurm_cluster, lines, ranks, expected):
    require.programs("mpirun.openmpi")
    header = "#!/bin/bash\n#SBATCH --nodes=2 --ntasks-per-node=2 --output=/dev/null"
    launch = f"mpirun.openmpi -np {ranks} --bind-to none --hostfile hosts /bin/true"
    slurm_cluster.write("job.sh", f"{header}\n{lines}\n{launch}\n")

    report, _ = slurm_cluster.check("sbatch", "job.sh")

    errors = {each["rule"] for each in report["findings"] if each["severity"] == "error"}
    assert (errors or {report["verdict"]}) == {expected}, report
    assert (slurm_cluster.run("sbatch --wait job.sh").status == 0) == (expected == "pass")


def test_a_hostfile_that_treats_the_first_node_apart_gets_no_error(slurm_cluster):
    require.programs("mpirun.openmpi")
    others = EACH_NODE.format("slots=2").replace("hostnames", "hostnames | grep -v $(hostname)")
    launch = "mpirun.openmpi -np 4 --bind-to none --hostfile hosts /bin/true"
    header = "#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=2"
    slurm_cluster.write("job.sh", f'{header}\necho "$(hostname) slots=2" > hosts\n{others}\n{launch}\n')

    assert slurm_cluster.check("sbatch", "job.sh")[0]["findings"] == []
    assert slurm_cluster.run("sbatch --wait job.sh").status == 0


def test_a_hostfile_on_the_disk_is_counted_unless_the_script_changes_it(slurm_cluster):
    require.programs("mpirun.openmpi")
    slurm_cluster.write("hosts", "gpu01 slots=1\ngpu02 slots=1\n")
    for change, verdict in (("", "fail"), ("sed -i s/=1/=2/ hosts", "incomplete")):
        launch = "mpirun.openmpi -np 4 --bind-to none --hostfile hosts /bin/true"
        slurm_cluster.write("job.sh", f"#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=2\n{change}\n{launch}\n")

        assert slurm_cluster.check("sbatch", "job.sh")[0]["verdict"] == verdict
        assert (slurm_cluster.run("sbatch --wait job.sh").status == 0) == bool(change)


def test_a_program_above_a_directory_that_the_job_makes(slurm_cluster):
    prepare(slurm_cluster, "export LD_LIBRARY_PATH=$LIBS\nmkdir run\ncd run\nsrun ../app")
    sound = {"LIBS": "/shared/lib"}

    for options in ([], ["--submit"]):
        report, status = slurm_cluster.check("sbatch", "job.sh", options=options, env=sound)
        assert (status, report["findings"]) == (0, []), report["unchecked"]

    assert "run" not in files(slurm_cluster)
    assert slurm_cluster.run("sbatch --wait job.sh", env=sound).status == 0


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    ("lines", "rule", "words"),
    [
        ("srun /bin/cat app\nmpirun.openmpi ./app < absent.in", "missing-input", "absent.in"),
        ("echo '0 ./app' > mp.conf\nsrun --multi-prog mp.conf", "failed-launch", "no program for task 1"),
        ("srun --multi-prog absent.conf", "failed-launch", "absent.conf"),
    ],
)
def test_faults_that_stop_the_launch(slurm_cluster, lines, rule, words):
    prepare(slurm_cluster, f"export LD_LIBRARY_PATH=/shared/lib\n{lines}")

    report, status = slurm_cluster.check("sbatch", "job.sh", options=["--submit"])

    assert (status, report["findings"][0]["rule"]) == (1, rule)
    assert words in str(report["findings"][0])
    assert slurm_cluster.run("sbatch --wait job.sh").status != 0


def test_a_multi_prog_file_is_compared_with_the_request_from_a_login_node(slurm_cluster):
    prepare(slurm_cluster, "echo '0-2 /bin/true' > mp.conf\nsrun --multi-prog mp.conf")

    report, status = slurm_cluster.check("sbatch", "job.sh")

    assert status == 1
    assert "names task 2 on line 1, but the step has 2 tasks" in report["findings"][0]["title"]


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    "directory",
    ['$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)', '$(dirname "$(readlink -f "$0")")', "$(dirname $(realpath $0))"],
)
def test_a_file_beside_the_script_is_not_beside_slurm_s_copy(slurm_cluster, directory):
    prepare(slurm_cluster, f'set -e\nHERE={directory}\nsource "$HERE/settings.sh"\nsrun ./app')
    slurm_cluster.write("settings.sh", "export LD_LIBRARY_PATH=/shared/lib\n")

    report, status = slurm_cluster.check("sbatch", "job.sh")

    assert (status, report["findings"][0]["rule"]) == (1, "missing-script")
    assert "SLURM_SUBMIT_DIR" in str(report["findings"][0])
    assert slurm_cluster.run("sbatch --wait job.sh").status != 0

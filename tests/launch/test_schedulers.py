"""PBS, LSF and Grid Engine from a login node, and the launchers of their sites.

Only Grid Engine runs here (see `test_grid_engine.py`). The other programs are stand-ins that record whether they ran.
"""

import json

import pytest

from rankdoctor.launch.schedulers.directives import read_directives, scheduler_of
from rankdoctor.text.traced import Traced
from tests.support import require
from tests.support.local import here, rules_of  # noqa: F401

RECORDS = '#include <stdio.h>\nint main(void) { return !fopen("ran", "w"); }'


def request_of(directives):
    text = f"#!/bin/bash\n{directives}\n./app\n"
    scheduler = scheduler_of(text)
    return scheduler.read_request(read_directives(scheduler, Traced(text)))


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        ("#PBS -l select=2:ncpus=32:mpiprocs=4:ngpus=4", (2, 8, 4, 8, 4)),
        ("#PBS -l walltime=1:00:00,select=3:system=polaris\n#PBS -A x", (3, None, None, None, None)),
        ("#PBS -lnodes=2:ppn=8:gpus=2", (2, 16, 8, None, 2)),
        ("#PBS -l select=ncpus=4:mpiprocs=4", (1, 4, 4, 1, None)),
        ("#PBS -l select=1:mpiprocs=1+2:mpiprocs=8", (None, None, None, None, None)),
        ("#PBS -l select=<nodes>\n#PBS -N", (None, None, None, None, None)),
        ("#PBS -l select=2\ncd /\n#PBS -l select=9", (2, None, None, None, None)),
        ('#BSUB -n 8 -R "span[ptile=4]"\n#BSUB -gpu "num=1/task"', (2, 8, 4, None, 4)),
        ('#BSUB -n 8\n#BSUB -R "span[hosts=1] rusage[mem=4]" -gpu num=2', (1, 8, None, None, None)),
        ("#BSUB -nnodes 2 # whole nodes", (2, None, None, None, None)),
        ("#BSUB -n 4,16", (None, None, None, None, None)),
        ("#$ -cwd\ncd /\n#$ -pe mpi 16 -l h_rt=1:00:00", (None, 16, None, None, None)),
        ("#$ -pe mpi 4-16", (None, None, None, None, None)),
    ],
)
def test_directives_fill_the_request(directives, expected):
    job = request_of(directives)
    assert (job.nodes, job.tasks, job.tasks_per_node, job.cpus_per_task, job.gpus_per_node) == expected


@pytest.mark.parametrize(
    "text", ["#PBS -l nodes=2\nsrun ./a", "#SBATCH -n2\n#PBS -l nodes=2", "cat <<E\n#BSUB -n 2\nE"]
)
def test_these_scripts_are_for_no_other_scheduler(text):
    assert scheduler_of(f"#!/bin/bash\n{text}\n") is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#PBS -l select=2\ntorchrun --nnodes=2 --rdzv_endpoint=$(hostname):29500 a.py", ["conflicting-counts"]),
        ("#PBS -l select=2\nmpiexec -n 16 --ppn 4 --depth=8 --cpu-bind depth ./a", ["conflicting-counts"]),
        ("#PBS -l select=2\nmpiexec -n 8 --ppn 4 -d 8 --env OMP_NUM_THREADS=8 ./a", []),
        ("#PBS -l select=2:ncpus=8:mpiprocs=2\nmpirun.openmpi -np 8 ./a", ["too-few-slots"]),
        ("#PBS -l select=1:ncpus=8:mpiprocs=4\nexport OMP_NUM_THREADS=8\nmpiexec -n 4 ./a", ["too-many-threads"]),
        ("#PBS -l select=1\nexport OMP_NUM_THREADS=8\nmpiexec -n 4 ./a", []),
        ("#PBS -l select=1:ngpus=2\ntorchrun --standalone --nproc_per_node=8 a.py", ["too-few-gpus"]),
        ("#BSUB -nnodes 2\njsrun -n 64 -r 6 -g 1 python3 a.py", ["conflicting-counts"]),
        ("#BSUB -nnodes 2\njsrun -n12 -r6 -a2 -g1 python3 a.py", []),
        ("#BSUB -n 8\nexport OMP_NUM_THREADS=8\nmpirun -np 1 ./a", []),
        ("#$ -pe mpi 2\nmpirun.openmpi -np 4 ./a", ["too-few-slots"]),
        ("#$ -pe mpi 2\nmpirun.openmpi -np $NSLOTS ./a", []),
    ],
)
def test_lint_judges_a_launch_by_the_request(here, text, expected):  # noqa: F811
    here.write("job.sh", f"#!/bin/bash\n{text}\n")

    report = json.loads(here.rankdoctor("lint", "--format", "json", "job.sh").stdout)

    assert [rule for rule, severity in rules_of(report) if severity != "note"] == expected
    assert report["verdict"] != "incomplete"
    assert not any(word in str(report["findings"]) for word in ("`srun", "sbatch", "Slurm", "--cpus-per-task"))


@pytest.fixture
def login(here):  # noqa: F811
    for name in ("qsub", "bsub", "jsrun", "mpiexec"):
        here.compile(f"bin/{name}", RECORDS)
    here.write("work/train.py", "import os\nos.environ.get('RANK')\n")
    here.write(".profile", f"export PATH={here.env['PATH']}\n")
    yield here
    assert not list(here.path.rglob("ran"))


def check_in_work(login, text, command="qsub job.sh"):
    login.write("work/job.sh", f"#!/bin/bash\n{text}\n")
    rankdoctor = " ".join(login.rankdoctor("--version").args[:-1])
    return json.loads(
        login.run("bash", "-c", f"cd work; export MINE=1; {rankdoctor} check --format json -- {command}").stdout
    )


def test_a_pbs_job_starts_at_home_with_its_node_file(login):
    launch = "mpiexec -n 8 --ppn 4 python3 train.py"
    assert rules_of(check_in_work(login, f"#PBS -l select=2\n{launch}")) == [("missing-script", "warning")]

    counts = '[ "$(wc -l <$PBS_NODEFILE)/$(sort -u $PBS_NODEFILE | wc -l)/$MINE" = 8/2/ ] || exit 1'
    report = check_in_work(login, f"#PBS -l select=2:mpiprocs=4\ncd $PBS_O_WORKDIR\n{counts}\n{launch}")
    assert (report["verdict"], report["findings"]) == ("pass", [])


def test_qsub_is_read_by_the_options_of_the_scripts_scheduler(login):
    login.write("work/mpi", "")  # To PBS, `-pe` is a priority, and `mpi` is then the script.
    report = check_in_work(login, '#$ -cwd\n[ "$NSLOTS" = 6 ] || exit 1\npython3 train.py', "qsub -pe mpi 6 job.sh")
    assert report["verdict"] == "pass"


def test_bsub_reads_the_script_on_its_input(login):
    text = '#BSUB -nnodes 2\n[ "$MINE" = 1 ] || exit 1\njsrun -n 64 -r 6 python3 train.py'
    report = check_in_work(login, text, "bsub <job.sh")

    assert rules_of(report) == [("conflicting-counts", "error")]
    assert check_in_work(login, text, "bsub -nnodes 11 <job.sh")["verdict"] == "pass"


@pytest.mark.parametrize("text", ["#BSUB -n 999\nmpirun.openmpi -np 999", "#$ -pe mpi 2\nmpirun.openmpi -np $NSLOTS"])
def test_a_batch_script_that_is_given_to_bash_has_the_slots_that_it_asks_for(login, text):
    require.programs("mpirun.openmpi")
    report = check_in_work(login, f"{text} python3 train.py", "bash job.sh")

    assert (report["verdict"], report["findings"]) == ("pass", [])
    assert any(each["prominent"] and "compute nodes" in each["what"] for each in report["unchecked"])


def test_the_program_behind_pals_is_examined(login):
    report = login.check("mpiexec", "-n", "8", "--ppn", "4", "./missing")
    assert [rule for rule, _ in rules_of(report)] == ["missing-program"]
    assert report["verdict"] != "pass"


def test_inside_a_job_the_probe_goes_through_pals(here):  # noqa: F811
    starts = 'echo "$@" >>arguments; while [ "$1" != /bin/sh ]; do shift; done; PALS_RANKID=0 PMI_RANK=0 exec "$@"'
    source = f'#include <unistd.h>\nint main(int n, char **v) {{ char *w[99] = {{"sh", "-c", {json.dumps(starts)}}};'
    here.compile("pals/1.2/bin/mpiexec", source + 'for (int i = 0; i < n; i++) w[i + 3] = v[i]; execv("/bin/sh", w); }')

    report = here.check(f"{here.path}/pals/1.2/bin/mpiexec", "-n", "1", "--label", "./missing", PBS_JOBID="1.server")

    assert rules_of(report) == [("missing-program", "error")]
    assert (here.path / "arguments").read_text().startswith("--no-transfer -n 1 /bin/sh")


def test_shifter_is_entered_with_the_jobs_image(here):  # noqa: F811
    starts = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\nint main(int n, char **v) {"
    enters = 'if (strcmp(v[1], "--image=fit:1")) return 1; setenv("IN_IMAGE", "1", 1); execvp(v[2], v + 2); }'
    here.compile("bin/shifter", starts + enters)
    here.write("bin/sbatch", "#!/bin/sh\nexit 1\n", mode=0o755)
    here.write("bin/scontrol", "#!/bin/sh\nexit 1\n", mode=0o755)
    here.write("fit.py", "import os\nos.environ['IN_IMAGE']\n")
    here.write("job.sh", "#!/bin/bash\n#SBATCH --image=fit:1\nshifter python3 fit.py\n")

    report = here.check("sbatch", "job.sh")
    assert (report["verdict"], report["findings"]) == ("pass", [])
    assert rules_of(here.check("shifter", "--image=fit:1", "python3", "absent.py")) == [("missing-script", "error")]

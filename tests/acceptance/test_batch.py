"""Batch scripts on real Slurm, with Environment Modules: from a login node, with `--submit`, and inside a job."""

import json
import signal
import subprocess

import pytest

from tests.acceptance import launchers, scenarios
from tests.acceptance.expect import assert_cites, assert_finding, assert_mentions, assert_works
from tests.acceptance.job import Job, started
from tests.cluster.hosts import wait_until
from tests.support import require

SCRIPT = """\
#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2
#SBATCH --job-name=mine --output=result-%a.log --mail-type=ALL --array=3-4
set -euo pipefail
source /etc/profile.d/modules.sh
module use "$SLURM_SUBMIT_DIR/modules"
module load {modules}
rm victim
{more}
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
LAUNCH=(srun --nodelist="$(echo "${{nodes[@]}}" | tr ' ' ,)")
train() {{
    "${{LAUNCH[@]}}" ./solver "$SLURM_ARRAY_TASK_ID"
}}
train && touch trained
"""


def prepare(cluster, modules, more=""):
    require.programs("modulecmd")
    scenarios.install_kernels(cluster, "/opt/kernels")
    scenarios.install_solver(cluster, "/opt/kernels", "-Wl,-z,now")
    for name in ("kernels", "legacy"):
        cluster.write(f"modules/{name}/1.0", f"#%Module\nprepend-path LD_LIBRARY_PATH /opt/{name}\n")
    cluster.write("/usr/local/bin/pip", "#!/bin/sh\ntouch /shared/installed\n", mode=0o755)
    cluster.write("job.sh", SCRIPT.format(modules=modules, more=more))
    cluster.write("victim", "")
    cluster.write("result-3.log", "yesterday")


def files(cluster):
    return {path.name: path.read_bytes() for path in cluster.path(".").iterdir() if path.is_file()}


def jobs(cluster, *options):
    return cluster.must(["squeue", "--noheader", "--format=%j:%T:%D", *options]).split()


def test_a_module_that_puts_a_wrong_library_first(slurm_cluster):
    prepare(slurm_cluster, "kernels legacy", "pip install numpy")
    scenarios.install_kernels(slurm_cluster, "/opt/legacy", function="old_step")
    before = files(slurm_cluster)

    report = Job(slurm_cluster, "sbatch job.sh").check()

    finding = assert_finding(report, "shadowed-library", hosts=["gpu01"], subject="libkernels.so.1")
    assert finding["location"] == {"path": "/shared/job.sh", "line": 7, "column": 1}
    assert_mentions(finding, "`/opt/legacy` in LD_LIBRARY_PATH, by loading the module `legacy/1.0`")
    assert any("--submit" in each["why"] for each in report["unchecked"])
    assert (jobs(slurm_cluster, "--states=all"), files(slurm_cluster)) == ([], before)


@pytest.mark.thorough
def test_the_edit_that_a_probing_job_proves_makes_the_script_train(slurm_cluster):
    prepare(slurm_cluster, "kernels legacy", "pip install numpy")
    scenarios.install_kernels(slurm_cluster, "/opt/legacy", function="old_step")
    before = files(slurm_cluster)

    report = Job(slurm_cluster, "sbatch job.sh", options=("--submit",)).check()

    fix = assert_finding(report, "shadowed-library", hosts=launchers.BOTH)["fixes"][0]
    assert (fix["proof"], fix["command"], report["ranks"]) == ("proven", None, 4)
    assert jobs(slurm_cluster, "--states=all") == ["rankdoctor:CANCELLED:2"]
    assert files(slurm_cluster) == before

    (edit,) = fix["edits"]
    lines = before["job.sh"].decode().splitlines(keepends=True)
    lines.insert(edit["line"] - 1, edit["new"])
    slurm_cluster.write("job.sh", "".join(lines))
    slurm_cluster.must("sbatch --array=3 job.sh")
    wait_until(slurm_cluster.path("trained").exists, "the edited script trains", patience=20)


def test_a_fault_on_one_compute_node_needs_a_job(slurm_cluster):
    prepare(slurm_cluster, "kernels")
    slurm_cluster.as_root("rm -r /opt/kernels", ["gpu02"])
    assert Job(slurm_cluster, "sbatch job.sh").check().problems == []
    before = files(slurm_cluster)

    report = Job(slurm_cluster, "sbatch --dependency=singleton --hold job.sh", options=("--submit",)).check()

    assert_cites(assert_finding(report, "absent-library", hosts=["gpu02"]), "/shared/job.sh", 13)
    assert (jobs(slurm_cluster), files(slurm_cluster)) == ([], before)


def test_a_script_can_check_itself_in_its_first_line(slurm_cluster):
    slurm_cluster.write("/opt/train.py", scenarios.STARTED, hosts=["gpu01"])
    first = 'rankdoctor check --format json --output report.json -- bash "$0" || { touch stopped; exit 1; }'
    slurm_cluster.write("job.sh", f'#!/bin/bash\n#SBATCH -N2\n{first}\nsrun python3 /opt/train.py\nsbatch "$0"\n')

    slurm_cluster.must("sbatch job.sh")
    wait_until(slurm_cluster.path("stopped").exists, "the check stops the job")

    report = json.loads(slurm_cluster.path("report.json").read_text())
    assert [(each["rule"], each["hosts"]) for each in report["findings"]] == [("missing-script", ["gpu02"])]
    assert len(jobs(slurm_cluster, "--states=all")) == 1


@pytest.mark.thorough
def test_other_ways_to_ask_for_a_job(slurm_cluster):
    slurm_cluster.write("needs.py", "import os\nos.environ['DATA']\n")
    slurm_cluster.write("dos.sh", "#!/bin/bash\r\nsrun true\r\n")
    slurm_cluster.write("lost.sh", "#!/bin/bash\n#SBATCH -o logs/%j.out\nmkdir logs\n#SBATCH -N2\nsrun true\n")

    def check(command, *options, **how):
        return Job(slurm_cluster, command, env={"DATA": "x"}, options=options, **how).check()

    report = check("salloc -N2 -n3 srun python3 needs.py", "--submit")
    assert (report["verdict"], report["ranks"]) == ("pass", 3)
    report = check("sbatch -N2 --export=NONE --wrap 'srun --export=ALL python3 needs.py'", "--submit")
    assert_finding(report, "dropped-setting", hosts=launchers.BOTH, subject="DATA")
    assert check("sbatch -N2 --wrap 'srun python3 needs.py'", inside="salloc")["hosts"] == launchers.BOTH
    assert "nowhere" in str(
        assert_finding(check("sbatch -p nowhere --wrap true", "--submit"), "unstartable-job", hosts=[])
    )
    assert "DOS line breaks" in slurm_cluster.run("sbatch dos.sh").stderr
    assert_mentions(assert_finding(check("sbatch dos.sh"), "rejected-script", hosts=[]), "DOS line")
    report = check("sbatch lost.sh")
    assert_finding(report, "late-output-folder", hosts=["gpu01"], subject="/shared/logs")
    assert [(each["rule"], each["location"]["line"]) for each in report["findings"][1:]] == [("ignored-directive", 4)]


def test_a_job_that_waits_is_cancelled_on_time_out_interrupt_and_kill(slurm_cluster):
    slurm_cluster.must("salloc --exclusive -N2 --no-shell")
    command = "sbatch -N2 --wrap 'srun true'"

    report = Job(slurm_cluster, command, options=("--submit", "--queue-timeout", "0.5")).check()

    assert (report["verdict"], report["findings"]) == ("incomplete", [])
    assert jobs(slurm_cluster, "--name=rankdoctor") == []
    for number in (signal.SIGINT, signal.SIGKILL):
        argv = ["sh", "-c", f"echo $$ > pid; exec rankdoctor check --submit -- {command}"]
        with subprocess.Popen(slurm_cluster.entry(argv)):
            wait_until(lambda: jobs(slurm_cluster, "--name=rankdoctor"), "the check waits")
            slurm_cluster.must(f"kill -{number.value} $(<pid)")
        wait_until(lambda: not jobs(slurm_cluster, "--name=rankdoctor"), "the job is cancelled", patience=10)


@pytest.mark.thorough
def test_a_wrapper_script_behind_a_launcher(cluster):
    scenarios.install_kernels(cluster, "/opt/kernels")
    cluster.write("train.py", scenarios.USES_KERNELS)
    wrapper = '#!/bin/bash\nif [ $OMPI_COMM_WORLD_RANK = 0 ]; then exec nice "$@"; fi\nexec "$@"\n'
    cluster.write("wrap.sh", wrapper, mode=0o755)
    cluster.write("/opt/wrap.sh", wrapper, mode=0o755, hosts=["gpu01"])
    job = Job(cluster, f"{launchers.openmpi()} ./wrap.sh python3 train.py", started(4))

    report = job.check()

    assert assert_finding(report, "unreachable-library", hosts=launchers.BOTH)["ranks"] == [0, 1, 2, 3]
    assert_works(job.as_fixed(report["command"]))
    report = Job(cluster, f"{launchers.openmpi()} /opt/wrap.sh true").check()
    assert_finding(report, "missing-script", hosts=["gpu02"], subject="/opt/wrap.sh")


def test_what_lint_finds_stops_a_job_unless_the_command_line_settles_it(slurm_cluster):
    check_itself = 'rankdoctor check -- bash "$0" > verdict; touch checked'
    slurm_cluster.write("job.sh", f"#!/bin/bash\n#SBATCH -N1\n{check_itself}\nsrun -N2 ./a\n")
    slurm_cluster.write("a", "#!/bin/sh\n", mode=0o755)

    assert "conflicting-counts" in slurm_cluster.run("rankdoctor run -- sbatch job.sh").stderr
    assert jobs(slurm_cluster) == []
    slurm_cluster.must("rankdoctor run -- sbatch -N2 job.sh")
    wait_until(slurm_cluster.path("checked").exists, "the job has checked itself")
    assert "conflicting-counts" not in slurm_cluster.path("verdict").read_text()


@pytest.mark.thorough
def test_a_job_that_checks_itself_gets_the_findings_of_lint(slurm_cluster):
    slurm_cluster.write("job.sh", '#!/bin/bash\n#SBATCH -N1\nrankdoctor check -- bash "$0" > verdict\nsrun -N2 ./a\n')
    slurm_cluster.write("a", "#!/bin/sh\n", mode=0o755)

    slurm_cluster.run("sbatch --wait job.sh")

    assert "error[conflicting-counts]" in slurm_cluster.path("verdict").read_text()


@pytest.mark.thorough
def test_too_few_slots_are_found_once_with_or_without_a_real_job(slurm_cluster):
    slurm_cluster.write("job.sh", "#!/bin/bash\n#SBATCH -n1\nmpirun.openmpi -np 4 ./a\n")
    slurm_cluster.write("a", "#!/bin/sh\n", mode=0o755)

    for options in ((), ("--submit",)):
        (finding,) = Job(slurm_cluster, "sbatch job.sh", options=options).check().problems
        assert (finding["rule"], finding["severity"], finding["location"]["line"]) == ("too-few-slots", "error", 3)


AGENT = "torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=gpu01:29400 --rdzv_id=1 train.py"


@pytest.mark.thorough
def test_a_torchrun_that_waits_for_nodes_which_nothing_starts(slurm_cluster):
    slurm_cluster.write("train.py", scenarios.STARTED)

    def check(text, *options, nodes=2):
        slurm_cluster.write("job.sh", f"#!/bin/bash\n#SBATCH -N{nodes}\n{text}\n")
        return Job(slurm_cluster, "sbatch job.sh", env=scenarios.activated("torch-cpu"), options=options).check()

    assert [each["rule"] for each in check(AGENT).problems] == ["conflicting-counts"]
    fix = check(AGENT, "--submit").problems[0]["fixes"][0]
    spread = f"srun --nodes=2 --ntasks=2 --ntasks-per-node=1 {AGENT}\n"
    assert (fix["proof"], [edit["new"] for edit in fix["edits"]]) == ("proven", [spread])
    assert check(AGENT, nodes=1).problems == []
    assert check(f"pdsh -w gpu02 ./worker.sh &\n{AGENT}").problems == []
    assert check(f"for host in gpu01 gpu02; do srun -N1 -w $host {AGENT} & done; wait", "--submit").problems == []


@pytest.mark.thorough
def test_a_tilde_in_the_output_path_is_not_to_be_made(slurm_cluster):
    slurm_cluster.write("job.sh", "#!/bin/bash\n#SBATCH --output=~/logs/%j.out\nsrun python3 -c pass\n")

    (finding,) = Job(slurm_cluster, "sbatch job.sh").check().problems

    assert finding["fixes"][0]["title"].startswith("write out what `~` stands for")


@pytest.mark.thorough
def test_a_script_that_calls_itself_is_not_said_to_pass_over_its_lines(slurm_cluster):
    text = 'if [ "$1" != worker ]; then\n  exec srun bash /shared/job.sh worker\nfi\nexec python3 -c pass'
    slurm_cluster.write("job.sh", f"#!/bin/bash\n{text}\n")

    report = Job(slurm_cluster, "sbatch job.sh").check()

    assert report["verdict"] == "pass"
    assert [each for each in report["unchecked"] if "job.sh" in each["what"]] == []

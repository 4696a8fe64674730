"""What a check learns from the real Slurm on a login node: whether the job can start, and which options are valid."""

import contextlib
import json
import time

import pytest

from tests.cluster import boot, slurm
from tests.cluster.hosts import wait_until
from tests.support import require

LAYOUT = [
    "NodeName=gpu01,gpu02 CPUs=4 RealMemory=4096 Features=fast",
    "PartitionName=main Nodes=ALL Default=YES MaxTime=60",
    "PartitionName=debug Nodes=ALL MaxNodes=1 MaxTime=30",
    "PartitionName=long Nodes=ALL MaxTime=3-0",
    "PartitionName=whole Nodes=ALL MaxTime=30 OverSubscribe=EXCLUSIVE",
    "PartitionName=closed Nodes=ALL State=DOWN",
]
ACCOUNTS = """\
add qos small MaxWall=10 MaxTRESPerUser=cpu=2
add qos exempt Flags=PartitionTimeLimit
add account school GrpTRES=cpu=6
add account physics Parent=school
add account spare
add account closed MaxSubmitJobs=0
add account poor GrpTRESMins=cpu=30
add user alice Account=physics,spare,closed,poor DefaultAccount=physics QOS=normal,small,exempt DefaultQOS=normal
"""
PLUGIN = """
const char plugin_name[] = "site", plugin_type[] = "spank";
const unsigned int plugin_version = VERSION;
struct option { char *name, *value, *help; int has_value, number; void *callback; };
static struct option options[] = {
    {"gpu_cmode", "MODE", "Set the compute mode of the GPUs", 1},
    {"cuda-mps", 0, "Start the MPS daemon", 0},
    {"gpus-per-nodes", "N", "A name that is close to one of Slurm's own", 1},
    {"uenv", "IMAGE", "Mount a software image in the job, whose description is long enough to fill two lines", 1},
};
int spank_option_register(void *, struct option *);
int slurm_spank_init(void *spank, int count, char **words) {
    for (int at = 0; at < 4; at++) spank_option_register(spank, &options[at]);
    return 0;
}
"""
COUNTED = ("sbatch", "sinfo", "scontrol", "sacctmgr", "squeue")


@pytest.fixture(scope="module")
def site():
    require.root()
    require.programs(*boot.PROGRAMS, *slurm.PROGRAMS, *slurm.ACCOUNTING_PROGRAMS, "gcc")
    with boot.running_cluster() as cluster:
        settings = {"AccountingStorageEnforce": "limits,qos,safe", "PlugStackConfig": "/shared/plugstack.conf"}
        cluster.start_slurm(True, settings, LAYOUT)
        cluster.as_root(f"sacctmgr --immediate <<END\n{ACCOUNTS}END", ["gpu01"])
        major, minor, micro = map(int, cluster.must("sinfo --version").split()[-1].split("."))
        cluster.write("plugin.c", PLUGIN)
        cluster.must(f"gcc -shared -fPIC -DVERSION={major << 16 | minor << 8 | micro} plugin.c -o plugin.so")
        cluster.write("plugstack.conf", "required /shared/plugin.so\n")
        wait_until(lambda: cluster.run("sbatch --test-only --wrap=true").status == 0, "alice may submit")
        yield cluster


def script(directives, body="srun python3 -c pass"):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {each}\n" for each in ["-o /dev/null", *directives.split()]) + body


def check(site, directives, *body, **where):
    site.write("job.sh", script(directives, *body))
    return site.check("sbatch", "job.sh", **where)


def problems(report):
    return [(each["rule"], each["severity"]) for each in report["findings"] if each["severity"] != "note"]


def starts(site, text):
    """Submit a script, and tell whether Slurm starts it. A job that it will never start gets a reason at once."""
    site.write("real.sh", text)
    submitted = site.run("sbatch --parsable real.sh")
    if submitted.status:
        return False
    state = f"squeue -h -t all -j {submitted.stdout.strip()} -o %T:%r"
    wait_until(lambda: site.must(state).strip() not in ("PENDING:None", "PENDING:Resources"), "Slurm has decided")
    has_started = not site.must(state).startswith("PENDING")
    site.must(["scancel", submitted.stdout.strip()])
    return has_started


def edited(text, fix):
    (edit,) = fix["edits"]
    lines = text.splitlines(keepends=True)
    line, at = lines[edit["line"] - 1], edit["column"] - 1
    assert line[at:].startswith(edit["old"])
    lines[edit["line"] - 1] = line[:at] + edit["new"] + line[at + len(edit["old"]) :]
    return "".join(lines)


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("directives", "line", "says", "changes"),
    [
        ("--time=2-00:00:00", 3, "`main` allows 01:00:00", ["--time=01:00:00", "--qos=exempt"]),
        ("--partition=debug --nodes=2", 4, "`debug` allows 1", ["--nodes=1", "--partition=main"]),
        ("--partition=dbeug", 3, "invalid partition", ["--partition=debug"]),
        ("--mem=6400G", 3, "6400G of memory", ["--mem=4096M"]),
        ("-qsmall -n3", 4, "QOS `small` allows 2 CPUs", ["--ntasks=2", "--qos=exempt"]),
        thorough("-n7", 3, "account `school` allows 6 CPUs", ["--ntasks=6", "--account=spare"]),
        thorough("-Aclosed", 3, "account `closed` (for user `alice`) allows no jobs", ["--account=physics"]),
        thorough("-Apoor -n2 -t20", 5, "40 CPU minutes", ["--time=00:15:00", "--account=physics"]),
        thorough("-qsmall -t60", 4, "QOS `small` allows 00:10:00", ["--time=00:10:00", "--qos=exempt"]),
        thorough("-pdebug -n6", 3, "2 nodes, but partition `debug` allows 1", ["--partition=main"]),
        thorough("-t0", 3, "unlimited time", ["--time=01:00:00", "--qos=exempt"]),
        thorough("-Aspare -N2 --ntasks-per-node=8", 5, "8 CPUs", ["--ntasks-per-node=4"]),
        thorough("-Aphysic", 3, "Invalid account", ["--account=physics"]),
        thorough("--gres=gpu:1", 3, "generic resource", []),
        thorough("--constraint=slow", 3, "Invalid feature", []),
    ],
)
def test_a_request_that_never_starts_is_an_error_with_changes_that_start(site, directives, line, says, changes):
    queued = site.must("squeue -h -t all -o %i").split()

    report, status = check(site, directives)

    assert (problems(report), status) == ([("unstartable-job", "error")], 1)
    assert set(site.must("squeue -h -t all -o %i").split()) <= set(queued)
    finding = report["findings"][0]
    assert says in finding["title"]
    assert (finding["category"], finding["location"]["line"]) == ("scheduler", line)
    fixes = [fix for fix in finding["fixes"] if fix["edits"]]
    assert [fix["title"].split("`")[1] for fix in fixes] == changes
    assert not starts(site, script(directives))
    assert all(starts(site, edited(script(directives), fix)) for fix in fixes)


@pytest.mark.parametrize(
    "directives",
    [
        "-qexempt -t2-0",
        "-pmain,long -t2-0",
        thorough("-qsmall"),
        thorough("-Apoor -t20"),
        thorough("-Aspare -n8"),
        thorough("-n100 --overcommit"),
        thorough("-N1-9 -t59:59 --mem=0 --comment='a\"#b' --array=1 --wait"),
        thorough("-n1 hetjob -n1"),
    ],
)
def test_a_request_that_starts_passes(site, directives):
    report, status = check(site, directives)

    assert (problems(report), status) == ([], 0)
    assert "the request, which `sbatch --test-only` accepts" in [each["what"] for each in report["passed"]]
    assert "hetjob" in directives or starts(site, script(directives.removesuffix(" --wait")))


@pytest.mark.parametrize("command", ["sbatch -pdebug -N2 <job.sh", "sbatch -pdebug -N2 pbs.sh"])
@pytest.mark.thorough
def test_a_request_that_is_known_only_in_part_is_not_tried(site, command):
    site.write("job.sh", script("-qexempt"))
    site.write("pbs.sh", "#!/bin/bash\n#PBS -q main\nsrun python3 -c pass\n")
    assert "unstartable-job" not in site.run(command.replace("sbatch", "rankdoctor check -- sbatch")).stdout


def test_the_command_line_and_variables_override_the_script(site):
    site.write("job.sh", script("-t2-0 --mem=9G"))
    assert problems(site.check("sbatch", "--mem=1G", "job.sh", env={"SBATCH_PARTITION": "long"})[0]) == []


@pytest.mark.parametrize(
    "command",
    [
        ["srun", "-t2-0", "python3", "-c", "pass"],
        thorough(["salloc", "-t2-0", "srun", "python3", "-c", "pass"]),
        ["ssh", "gpu02", "sbatch -t2-0 --wrap 'srun python3 -c pass'"],
    ],
)
def test_other_ways_to_submit(site, command):
    assert problems(site.check(*command)[0]) == [("unstartable-job", "error")]


def test_no_probing_job_is_queued_for_a_request_that_never_starts(site):
    report, _ = check(site, "-pdebug -N2", options=["--submit"])

    assert problems(report) == [("unstartable-job", "error")]
    assert "rankdoctor" not in site.must("squeue -h -t all -o %j")


def test_a_closed_partition_or_a_drained_node_is_only_a_warning(site):
    assert problems(check(site, "-pclosed")[0]) == [("blocked-job", "warning")]
    site.as_root("scontrol update NodeName=gpu02 State=DRAIN Reason=fan", ["gpu01"])
    try:
        assert problems(check(site, "-N2")[0]) == [("blocked-job", "warning")]
    finally:
        site.as_root("scontrol update NodeName=gpu02 State=RESUME", ["gpu01"])
        wait_until(lambda: site.must("sinfo -h -pmain -o %t").split() == ["idle"], "the node is back")


def test_a_time_limit_that_reaches_into_a_maintenance_is_a_warning(site):
    reservation = "Reservation=monthly StartTime=now+1day Duration=2-0 Users=root Flags=maint Nodes=ALL"
    site.as_root(f"scontrol create reservation {reservation}", ["gpu01"])
    try:
        report, _ = check(site, "-plong -t2-0")
        assert problems(report) == [("blocked-job", "warning")]
        assert "less than 23:59:00" in report["findings"][0]["fixes"][0]["title"]
        assert not starts(site, script("-plong -t2-0"))

        assert problems(check(site, "-plong -t23:00:00")[0]) == []
        assert starts(site, script("-plong -t23:00:00"))
    finally:
        site.as_root("scontrol delete Reservation=monthly", ["gpu01"])


@pytest.mark.parametrize(("threads", "expected"), [(6, [("too-many-threads", "warning")]), (4, [])])
def test_one_process_has_no_more_cpus_than_a_node(site, threads, expected):
    site.write("threads.c", "int main(void) {\n#pragma omp parallel\n;\n}\n")
    site.must("gcc -fopenmp threads.c -o threads")

    report, _ = check(site, "-Aspare -n6", f"export OMP_NUM_THREADS={threads}\n./threads")

    assert problems(report) == expected
    assert not expected or report["findings"][0]["title"] == "a node has 6 threads for 4 CPUs"


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    ("directives", "body", "fails"),
    [
        ("--mem=100", "srun python3 -c pass", True),
        ("--mem-per-cpu=100", "srun python3 -c pass", False),
        ("--mem=100", "srun --mem=50 python3 -c pass", False),
        ("--mem=100", "unset SLURM_MEM_PER_CPU\nsrun python3 -c pass", False),
        ("--mem=100", "python3 -c pass", False),
    ],
)
def test_a_memory_variable_of_the_submitting_job(site, directives, body, fails):
    site.write("job.sh", script(directives, body))
    interactive = "salloc --quiet --mem-per-cpu=200"

    report = json.loads(site.run(f"{interactive} rankdoctor check --format=json -- sbatch job.sh").stdout)

    assert problems(report) == ([("inherited-memory", "warning")] if fails else [])
    assert (site.run(f"{interactive} sbatch --wait job.sh").status != 0) == fails


def test_the_model_has_the_real_nodes_cpus(site):
    needs = '[ "$SLURM_CPUS_ON_NODE/$SLURM_JOB_NUM_NODES" = 4/2 ] || exit 1\nsrun python3 -c pass'
    report, status = check(site, "-pwhole -Aspare -n5", needs)
    assert (problems(report), status) == ([], 0)


def test_a_snapshot_keeps_the_answer(site):
    report, _ = check(site, "-n7", options=["--save", "saved.json", "--anonymize"])

    again = json.loads(site.run("rankdoctor report --format json saved.json").stdout)

    assert problems(again) == problems(report) == [("unstartable-job", "error")]
    assert "not judged again" not in json.dumps(again)
    assert not any(name in site.path("saved.json").read_text() for name in ("school", "physics", "spare"))


def test_the_number_of_questions_does_not_grow_with_the_job(site):
    for name in COUNTED:
        site.write(
            f"counting/{name}", f'#!/bin/sh\necho {name} "$1" >>/shared/asked\nexec /usr/bin/{name} "$@"\n', mode=0o755
        )
    env = {"PATH": "/shared/counting:" + site.must("echo $PATH").strip()}

    check(site, "-N2 -n6 --array=1-1000", "srun python3 -c pass\n" * 5, env=env)

    asked = [line.split()[0] for line in site.path("asked").read_text().splitlines()]
    assert sorted(asked) == ["sacctmgr"] * 3 + ["sbatch", *["scontrol"] * 3, "sinfo"]


@contextlib.contextmanager
def frozen(site, daemon):
    site.as_root(f'kill -STOP "$(</run/{daemon}.pid)"', ["gpu01"])
    try:
        yield
    finally:
        site.as_root(f'kill -CONT "$(</run/{daemon}.pid)"', ["gpu01"])


@pytest.mark.parametrize(
    ("daemon", "unasked"),
    [
        ("slurmctld", "whether Slurm can grant the request"),
        thorough("slurmdbd", "the limits of the job's QOS and account"),
    ],
)
def test_a_daemon_that_does_not_answer_leaves_the_rest_of_the_check(site, daemon, unasked):
    with frozen(site, daemon):
        start = time.monotonic()
        report, _ = check(site, "-N2", "srun ./absent\n" * 2, options=["--timeout", "12"])
        seconds = time.monotonic() - start

    assert seconds < 12
    assert unasked in [each["what"] for each in report["unchecked"] if each["prominent"]]
    assert {rule for rule, _ in problems(report)} == {"missing-program"}


def test_an_mpi_type_that_slurm_lacks_is_found_from_the_login_node(site):
    report, _ = check(site, "-n2", "srun --mpi=no_such_type python3 -c pass")
    assert problems(report) == [("unknown-mpi-type", "error")]
    assert check(site, "-n2", "srun --mpi=pmi2 python3 -c pass")[1] == 0


@pytest.mark.parametrize("options", [[], thorough(["--submit"])])
def test_a_plugins_options_are_learnt(site, options):
    directives = "--gpu_cmode=shared --cuda-mps --gpus-per-nodes=1"
    report, status = check(site, directives, "srun --cuda-mps --gpu_cmode shared python3 -c pass", options=options)
    assert (problems(report), status) == ([], 0)

    report, _ = check(site, directives, "srun --cuda-mps python3 -c 'import absent'", options=options)
    assert [rule for rule, _ in problems(report)] == ["missing-package"]


def test_a_plugin_that_mounts_software_may_supply_what_is_missing(site):
    assert check(site, "--uenv=torch/2.6", "srun --uenv=torch/2.6 python3 -c pass")[1] == 0
    report, status = check(site, "--uenv=torch/2.6", "srun python3 -c 'import absent'")
    assert (problems(report), status) == ([], 3)


@pytest.mark.thorough
def test_an_option_that_no_plugin_has_is_an_error(site):
    assert problems(check(site, "--ear=on --repo=/x")[0]) == [("invalid-directive", "error")]
    assert problems(check(site, "-n1", "srun --ear=on python3 -c pass")[0]) == [("failed-launch", "error")]
    assert problems(check(site, "-n1", "srun --ntask-per-node=1 python3 -c pass")[0]) == [("mistyped-option", "error")]
    assert problems(check(site, "--time=1h")[0]) == [("invalid-directive", "error")]

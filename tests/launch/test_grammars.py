"""The option tables: what holds for all of them, and that they cover the real launchers' help."""

import re
import subprocess
from collections import Counter
from importlib.resources import files

import pytest

from rankdoctor.launch.grammar import UsageError, grammar
from tests.support import require
from tests.support.envs import env_path

TABLES = sorted(path.name.removesuffix(".toml") for path in (files("rankdoctor.data") / "launchers").iterdir())
LAUNCHERS = ["srun", "openmpi4", "openmpi5", "mpich", "intelmpi"]


def option(table, spelling):
    given = grammar(table).read([spelling, "1", "2", "3"]).given
    return given[0].option if given else None


@pytest.mark.parametrize("table", TABLES)
def test_every_spelling_reads_as_its_own_option(table):
    assert grammar(table).source
    for each in grammar(table).options:
        for spelling in each.names.split():
            assert option(table, spelling) == each, spelling


@pytest.mark.parametrize("table", LAUNCHERS)
def test_a_twin_is_a_variable_of_one_option(table):
    twins = Counter(twin for each in grammar(table).options for twin in each.twins.split())
    assert [twin for twin, count in twins.items() if count > 1 or not re.fullmatch("[A-Z_]+", twin)] == []


@pytest.mark.parametrize("table", LAUNCHERS)
def test_nothing_that_sounds_harmful_is_kept(table):
    harmful = "output$|output-|outfile|errfile|error$|stdin|input|log$|mail|bcast|preload|xterm|pty|-pid|-uri"
    harmful += "|gdb|debug|trace|profile|signal|container|prepend-(rank|pattern)|xml|help$|version"
    kept = [name for each in grammar(table).options if each.probe == "keep" for name in each.names.split()]
    # Intel MPI ignores the first; the second concerns only Open MPI's own warnings; the third starts no debugger.
    harmless = {"-ordered-output", "--no-aggregate-help", "--crdebug"}
    assert {name for name in kept if re.search(harmful, name)} <= harmless


def test_the_allocation_s_own_variables_are_never_taken_away():
    env = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOB_NAME", "SLURM_NTASKS", "SLURM_STDOUTMODE"], "1")
    assert grammar("srun").harmful_twins(env) == ["SLURM_STDOUTMODE"]
    assert grammar("srun").refused_twins({**env, "SRUN_CONTAINER": "/x"}) == ["SRUN_CONTAINER"]


@pytest.mark.parametrize(
    ("table", "words", "kept"),
    [
        ("srun", "-lN2 -o log -K --exclusive --cpu_bind none", "-N2 --exclusive --cpu_bind none"),
        ("srun", "--out=log --ntasks-per-n 2 -I5 --pty --nice=3", "--ntasks-per-n 2 --nice=3"),
        ("openmpi4", "-mca a b -output-filename log -np 2 -N 1", "-mca a b -np 2 -N 1"),
        ("openmpi5", "--oversub --output=tag --output-file log --np=2", "--oversub --np=2"),
        (
            "mpich",
            "-genv A 1 -genv B=2 -env C=a=b -OUTFILE log -NP=2",
            "-genv A 1 -genv B=2 -env C=a=b -NP=2",
        ),
        ("intelmpi", "-genv A x=y -gtool vtune:0 -perhost 2 -l", "-genv A x=y -perhost 2"),
    ],
)
def test_options_end_at_the_program(table, words, kept):
    options = grammar(table).read([*words.split(), "app", "-n", "1"])
    assert (options.kept(), options.rest, options.unknown) == (kept.split(), ["app", "-n", "1"], [])


def test_open_mpi_4_s_checkpoint_options_are_known_although_its_help_leaves_them_out():
    options = grammar("openmpi4").read(["-crdebug", "--sstore-load", "python.ckpt", "app"])
    assert (options.kept(), options.rest, options.unknown) == (["-crdebug"], ["app"], ["--sstore-load"])


def test_a_setting_without_its_value_is_bad_usage():
    with pytest.raises(UsageError, match="-genv"):
        grammar("mpich").read(["-genv", "A"])


def help_of(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout


def test_open_mpi_4_s_help_is_covered_with_its_arities():
    require.programs("mpirun.openmpi")
    text = help_of("mpirun.openmpi", "--allow-run-as-root", "--help", "all")
    lines = re.findall(r"(?m)^ {0,3}(-[\w|-]+)((?: <arg\d>)*)", text)
    assert len(lines) > 80
    for spellings, arguments in lines:
        for spelling in set(spellings.split("|")) - {"-h", "--help"}:
            assert option("openmpi4", spelling).values == arguments.count("<"), spelling


def test_open_mpi_5_takes_as_many_values_as_the_table_says():
    """Its help lists no options. After a flag `--version` is an option, and otherwise it is a value."""
    launcher = env_path("openmpi5") / "bin/mpirun"
    asked = 0
    for each in grammar("openmpi5").options:
        if each.probe != "refuse" and each.values in (0, 1):
            command = [launcher, each.name, "--version", "--no-such-option"]
            said = subprocess.run(command, capture_output=True, text=True, timeout=30)
            if not re.search(r"Option: (?!--no-such-option)", said.stdout + said.stderr):
                asked += 1
                assert ("mpirun (Open MPI) 5" in said.stdout) == (each.values == 0), each.name
    assert asked > 70


@pytest.mark.parametrize(("table", "env"), [("mpich", None), ("mpich", "mpich"), ("intelmpi", "intelmpi")])
def test_hydra_s_help_is_covered(table, env):
    if env is None:
        require.programs("mpiexec.mpich")
    text = help_of(env_path(env) / "bin/mpiexec" if env else "mpiexec.mpich", "--help")
    lines = re.findall(r"(?m)^ {4}(-[\w/-]+)((?: [{<][^}>]*[}>])*)", text)
    assert len(lines) > 30
    for spellings, arguments in lines:
        for spelling in spellings.split("/"):
            found = option(table, spelling)
            assert found, spelling
            # The help leaves out many values, but shows none that is not there.
            if shown := len(re.findall("[{<]", arguments)):
                assert found.values == (1, "setting")[shown - 1], spelling


def test_srun_s_help_is_covered_with_its_arities(slurm_cluster):
    lines = re.findall(r"(?m)^ +(?:(-\w), )?(--[\w-]+)(\[?=)?", slurm_cluster.must(["srun", "--help"]))
    assert len(lines) > 90
    assert [name for short, name, _ in lines if not option("srun", name)] == []
    assert [short for short, name, _ in lines if short and option("srun", short) != option("srun", name)] == []
    # getopt itself tells the arity: with nothing after it, and with a value attached.
    names = [each.name for each in grammar("srun").options if each.probe != "refuse"]
    script = f"for o in {' '.join(names)}; do srun $o --usage; srun $o=1 --usage; srun $o; done 2>&1 </dev/null"
    said = slurm_cluster.run(script).stdout
    known = [name for name in names if f"unrecognized option '{name}'" not in said]
    # Release 22.05 takes this newer one for the start of --extra-node-info.
    known = [name for name in known if f"option '{name}' is ambiguous" not in said and name != "--extra"]
    assert len(known) > 100
    for name in known:
        values = option("srun", name).values
        assert (f"option '{name}' requires an argument" in said) == (values == 1), name
        # These have gained an optional value since 22.05.
        if name not in ("--pty", "--overlap"):
            assert (f"option '{name}' doesn't allow an argument" in said) == (values == 0), name

"""Files that a script makes for its launch, its standard input, and launchers that are Python entry points."""

import pytest

from rankdoctor.launch.slurm.multi_prog import BadConfiguration, read_entries
from rankdoctor.snapshot import file
from rankdoctor.snapshot.replaying import Replayer
from tests.support import require
from tests.support.local import rules_of

WRAPPER = 'cat >run.sh <<END\n#!/bin/sh\nexport MODE=$MODE\ndocker login -u me -pQx7vT2mZ91\nexec "\\$@"\nEND\n'


def check(here, lines, *options):
    here.write("job.sh", f"#!/bin/bash\n{lines}\n")
    here.write("train.py", "import os\nos.environ['MODE']\nimport absent\n")
    return here.check("bash", "job.sh", options=options)


def test_a_wrapper_is_followed_without_being_written_and_a_snapshot_replays_it(here):
    report = check(here, f"MODE=fast\n{WRAPPER}chmod +x run.sh\n./run.sh python train.py", "--save", "saved.json")
    _, judgement = Replayer(file.load(str(here.path / "saved.json"))[0]).judge(())

    assert (
        [(each.rule, each.severity) for each in judgement.findings]
        == rules_of(report)
        == [("missing-package", "error")]
    )
    assert not (here.path / "run.sh").exists()
    assert b"Qx7vT2mZ91" not in (here.path / "saved.json").read_bytes()


@pytest.mark.parametrize(
    "lines",
    [
        f"{WRAPPER}./run.sh python train.py",
        f"{WRAPPER}sed -i s/a/b/ run.sh\nchmod +x run.sh\n./run.sh python train.py",
        f"if curl -s localhost; then\n{WRAPPER}fi\nchmod +x run.sh\n./run.sh python train.py",
        f"{WRAPPER}chmod +x other.sh\n./run.sh python train.py",
        "cp /bin/true absent/app\nabsent/app",
        "./generate > run.sh\nbash run.sh python train.py",
    ],
)
def test_a_file_whose_text_is_not_known_leaves_the_check_incomplete(here, lines):
    assert check(here, lines)["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ("printf localhost > hosts\necho ' slots=2' >> hosts", "pass"),
        ("for h in localhost; do\necho -n $h >> hosts\necho ' slots=2' >> hosts\ndone", "incomplete"),
        ("echo 'localhost slots=1' > hosts\nperl -pi -e s/1/2/ hosts", "incomplete"),
    ],
)
def test_a_hostfile_that_is_made_in_several_steps_is_not_misread(here, lines, verdict):
    require.programs("mpirun.openmpi")
    as_root = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"

    report = check(here, f"{as_root}\n{lines}\nmpirun.openmpi --hostfile hosts -np 2 true")

    assert (report["verdict"], rules_of(report)) == (verdict, [])


def test_a_copy_stands_for_its_original_unless_its_place_matters(here):
    here.library("lib/libstep.so", "int step(void) { return 0; }")
    main = "int step(void); int main(void) { return step(); }"
    here.compile("lost", main, "-Llib", "-lstep")
    here.compile("relative", main, "-Llib", "-lstep", "-Wl,-rpath,$ORIGIN/lib")

    assert rules_of(check(here, "cp lost bin/\n./bin/lost")) == [("unreachable-library", "error")]
    assert rules_of(check(here, "mkdir new\ncp lost new/\nnew/lost")) == [("unreachable-library", "error")]
    assert check(here, "cp relative bin/\n./bin/relative")["verdict"] == "incomplete"


def test_tune_run_is_followed_to_its_recipe_and_ray_start_is_incomplete(here):
    site = next(here.python.parent.parent.glob("lib/*/site-packages"))
    for package in ("torch", "torchtune"):
        here.write(site / package / "__init__.py", "")
    here.write(site / "recipes/full_finetune.py", "import torch\nfrom omegaconf import DictConfig\n")
    here.write("own/recipe.py", "import os\nos.environ['LOCAL_RANK']\n")
    for name in ("tune", "ray"):
        here.write(f"bin/{name}", f"#!{here.python}\n", 0o755)

    def tune(*words):
        return here.check("tune", "run", *words, "--config", "a.yaml")

    assert rules_of(tune("--nproc_per_node", "2", "own/recipe.py")) == []
    assert tune("own/recipe.py")["findings"][0]["subject"] == "LOCAL_RANK"
    assert tune("--nproc_per_node", "2", "absent.py")["verdict"] == "fail"
    assert tune("--nproc_per_node", "2", "full_finetune")["findings"][0]["subject"] == "omegaconf"
    assert tune("full_finetun")["verdict"] == "incomplete"
    assert here.check("ray", "start", "--head")["verdict"] == "incomplete"


def test_a_multi_prog_file_gives_one_entry_to_each_program():
    entries = read_entries("# a farm\n0 ./a 'x y'\n1,3-4 ./a z\n* ./b %t\n", 6)

    assert [([*map(list, each.ranges)], each.command) for each in entries] == [
        ([[0], [1], [3, 4]], ["./a", "x y"]),
        ([], ["./b", "0"]),
    ]
    for text in ("0-2 ./a", "0 ./a", "./a"):
        with pytest.raises(BadConfiguration):
            read_entries(text, 2)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("python -c pass", []),
        ("cp ../fit.py .\npython fit.py", []),
        ("python fit.py", [("missing-directory", "warning")]),
    ],
)
def test_a_working_directory_that_the_script_makes(here, lines, expected):
    here.write("fit.py", "")

    report = check(here, f'set -e\nwork=$PWD/run\nmkdir -p "$work"\ncd $work\n{lines}')

    assert (rules_of(report), report["verdict"]) == (expected, "pass")
    assert (here.run("bash", "job.sh").returncode != 0) == bool(expected)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("mkdir run; cd run\npython ../fit.py", None),
        ("mkdir run; cd run\n../app < ../fit.py", None),
        ('D=a/b_$$\nmkdir -p "${D}"/\ncd $D\nAPP=../../app\n$APP', None),
        ("mkdir -p a/b\ncd a\ncd b\nsource ../../setup.sh\npython ../../fit.py $FROM_SETUP", None),
        ("mkdir run\npushd run\ntouch log\npopd\npython fit.py", None),
        ("mkdir run\ncd run\ntouch log\ncd ..\npython fit.py", None),
        ("mkdir run\ncd run\ntouch log\ncd -\n./app", None),
        ("for n in 1 2; do\nmkdir r$n\ncd r$n\npython ../fit.py\ncd ..\ndone\npython fit.py", None),
        ("mkdir link/run\ncd link/run\npython ../../../fit.py", None),
        ("mkdir run; cd run\n../absent", "missing-program"),
        ("mkdir run; cd run\npython ../absent.py", "missing-script"),
        ("mkdir -p a/b; cd a/b\npython ../fit.py", "missing-script"),
    ],
)
@pytest.mark.thorough_variants
def test_a_path_that_leads_out_of_a_new_directory(here, lines, expected):
    here.write("fit.py", "")
    here.write("setup.sh", "FROM_SETUP=1\n")
    here.write("deep/er/keep", "")
    (here.path / "link").symlink_to("deep/er")
    here.compile("app", "int main(void) { return 0; }")
    before = sorted(here.path.rglob("*"))

    report = check(here, f"set -eu\n{lines}")

    assert (report["verdict"], rules_of(report)) == (("fail", [(expected, "error")]) if expected else ("pass", []))
    assert {*here.path.rglob("*")} - {*before} == {here.path / "job.sh", here.path / "train.py"}
    assert (here.run("bash", "job.sh").returncode != 0) == bool(expected)


def test_cd_with_an_empty_variable_still_leads_home(here):
    here.write("work/fit.py", "")

    report = check(here, "mkdir logs\ncd work\ncd $PBS_O_WORKDIR\npython fit.py")

    assert "missing-script" in [rule for rule, _ in rules_of(report)]
    assert here.run("bash", "job.sh").returncode != 0


def test_neither_the_new_directory_nor_a_log_in_it_supplies_the_script(here):
    here.write("fit.py", "")

    report = check(here, "mkdir run_$USER\ncd run_$USER\ndate > $(hostname)\npython fit.py")

    assert rules_of(report) == [("missing-directory", "warning")]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "verdict"), [("echo 'a line that is skipped'", "fail"), ("export A=$A:/opt/software/x", "incomplete")]
)
def test_a_long_script_is_followed_as_long_as_its_set_up_fits_in_an_argument(here, line, verdict):
    assert check(here, f"{line}\n" * 4000 + "python train.py")["verdict"] == verdict


def test_only_a_number_reaches_the_sed_that_appends_slots(here):
    require.programs("mpirun.openmpi")
    lines = 'N="1/w made #"\necho localhost | sed "s/$/ slots=$N/" > hosts\nmpirun.openmpi --hostfile hosts -np 1 true'

    assert check(here, lines)["verdict"] == "incomplete"
    assert not [*here.path.glob("made*")]

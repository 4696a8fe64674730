"""Something is missing, and a module of the real Lmod or Environment Modules provides it."""

import json
import os
import time

import pytest

from tests.acceptance.job import Job
from tests.support import require
from tests.support.envs import env_path
from tests.support.local import here, rules_of  # noqa: F401

APP = "int kern(void); int main(void) { return kern(); }"


class Site:
    """A tree of software and module files, which is not beside the job's directory or under its home."""

    def __init__(self, job, system):
        self.job, self.system = job, system
        self.root = job.path.parent / "a/b/c/site"
        if system == "lmod":
            self.init = f"{env_path('managers')}/lmod/lmod/init/bash"
        else:
            require.programs("modulecmd")
            self.init = "/usr/share/modules/init/bash"
        job.env["MODULEPATH"] = f"{self.root}/modules/core"

    def log_in(self, *modules):
        """Give the job the environment of a shell that has `module`, and these modules loaded."""
        loads = "".join(f" && module load {each}" for each in modules)
        entries = self.job.run("bash", "-c", f". {self.init}{loads} && env -0").stdout.split("\0")
        self.job.env = dict(entry.split("=", 1) for entry in entries if entry)

    def module(self, name, *lines, level="core"):
        self.job.write(self.root / "modules" / level / name, "\n".join(["#%Module", *lines, ""]))

    def opens(self, name, lower, level="core"):
        self.module(name, f"module use {self.root}/modules/{lower}", level=level)

    def library(self, name, tree="kern/1.0", level="core", value=0, lines=()):
        self.job.library(f"{self.root}/{tree}/lib/libkern.so.1", f"int kern(void) {{ return {value}; }}")
        self.module(name, *lines, f"set root {self.root}/{tree}", "prepend-path LD_LIBRARY_PATH $root/lib", level=level)
        if not (self.job.path / "app").exists():
            self.job.compile("app", APP, f"{self.root}/{tree}/lib/libkern.so.1", "-Wl,-z,now")

    def program(self, name, status=0, level="core"):
        self.job.compile(f"{self.root}/{name}/bin/lmp", f"int main(void) {{ return {status}; }}")
        self.module(name, f"prepend-path PATH {self.root}/{name}/bin", level=level)

    def check_script(self, text):
        self.job.write("job.sh", f"#!/bin/bash\n{text}\n", mode=0o755)
        assert self.job.run("./job.sh").returncode != 0
        return self.job.check("./job.sh")

    def assert_works(self, report, says):
        """Apply the first finding's first fix, run the job, and return the script if the fix edits it."""
        fix = report["findings"][0]["fixes"][0]
        assert (fix["proof"], says in fix["title"]) == ("proven", True), report
        if not fix["edits"]:
            assert self.job.run(*fix["command"]).returncode == 0
            return None
        lines = (self.job.path / "job.sh").read_text().splitlines(keepends=True)
        for edit in reversed(fix["edits"]):
            lines[edit["line"] - 1 : edit["line"] - 1 + edit["old"].count("\n")] = [edit["new"]]
        self.job.write("job.sh", "".join(lines), mode=0o755)
        assert self.job.run("./job.sh").returncode == 0
        return "".join(lines).splitlines()[1:]


@pytest.fixture(params=["tcl", pytest.param("lmod", marks=pytest.mark.thorough)])
def site(request, here):  # noqa: F811
    return Site(here, request.param)


@pytest.mark.parametrize(
    "tree",
    [
        "kern/1.0",
        "software/Kern/1.0-GCC-12.3.0",
        "gcc12/openmpi4/kern/1.0",
        "spack/opt/spack/linux-rocky8-x86_64/gcc-12.3.0/kern-1.0-abcdefg",
    ],
)
@pytest.mark.thorough_variants
def test_a_library_is_found_through_its_module_whatever_the_layout(here, tree):  # noqa: F811
    site = Site(here, "tcl")
    site.library("kern", tree)

    report = here.check("./app")

    assert rules_of(report) == [("unreachable-library", "error")]
    site.assert_works(report, "`module load kern`")


def test_a_hierarchy_is_loaded_from_the_top_after_the_scripts_other_modules(site):
    site.opens("gcc/12", "gcc12")
    site.opens("fabric/4", "gcc12-fabric4", level="gcc12")
    site.library("numerics/1.0", level="gcc12-fabric4")
    site.module("tools/1")
    site.log_in()

    report = site.check_script("module purge\nmodule load tools\ncd .\n./app")

    load = "module load gcc/12 fabric/4 numerics/1.0"
    assert site.assert_works(report, load) == ["module purge", "module load tools", load, "cd .", "./app"]


def test_the_build_for_the_loaded_compiler_is_chosen(site):
    for compiler, value in (("intel", 1), ("gcc", 0)):
        site.module(f"{compiler}/1", "family compiler", f"module use {site.root}/modules/{compiler}")
        site.library("kern/1.0", f"{compiler}/kern", compiler, value)
    site.log_in()

    site.assert_works(site.check_script("module load gcc/1\n./app"), "`module load kern/1.0`")


def test_builds_that_nothing_tells_apart_are_listed_and_none_is_proven(site):
    site.library("kern/1.0", "kern/1.0")
    site.library("kern/2.0", "kern/2.0", "core", 1)
    site.log_in()

    (finding,) = site.job.check("./app")["findings"]

    assert [fix["proof"] for fix in finding["fixes"]] == ["untested"]
    assert "`module load kern/1.0` and `module load kern/2.0`" in str(finding["evidence"])


@pytest.mark.thorough
def test_a_prerequisite_is_loaded_too(site):
    site.module("base/1")
    site.library("kern/1.0", "kern/1.0", "core", 0, ["prereq base/1"])
    site.log_in()

    site.assert_works(site.job.check("./app"), "kern/1.0`")


@pytest.mark.thorough
def test_a_module_that_does_not_set_the_search_path_only_shows_where_the_library_is(site):
    site.library("kern/1.0")
    site.module("kern/1.0", f"prepend-path CMAKE_PREFIX_PATH {site.root}/kern/1.0/.")
    site.log_in()

    site.assert_works(site.job.check("./app"), "to LD_LIBRARY_PATH")


@pytest.mark.thorough
def test_a_module_has_a_newer_copy_than_the_one_that_is_found(site):
    site.library("kern/1.0")
    site.job.library("old/libkern.so.1", "int other(void) { return 0; }")
    site.job.env["LD_LIBRARY_PATH"] = f"{site.job.path}/old"
    site.log_in()

    report = site.check_script("./app")

    assert rules_of(report) == [("shadowed-library", "error")]
    site.assert_works(report, "`module load kern/1.0`")


def test_a_program_comes_from_the_default_version(site):
    site.program("lammps/2023")
    site.program("lammps/2024", status=1)
    site.job.write(site.root / "modules/core/lammps/.version", '#%Module\nset ModulesVersion "2023"\n')
    site.module("broken/1", "no such command")

    report = site.check_script("lmp -in melt")

    assert rules_of(report) == [("missing-program", "error")]
    assert site.assert_works(report, "lammps/2023")[-2:] == ["module load lammps/2023", "lmp -in melt"]


def test_a_python_package_comes_from_a_bundle(site):
    site.job.write(site.root / "bundle/lib/python3/site-packages/solver/__init__.py", "")
    site.module("SciPy-bundle/2023", f"prepend-path PYTHONPATH {site.root}/bundle/lib/python3/site-packages")
    site.log_in()

    report = site.job.check("bash", "-c", "cd . && python -c 'import solver'")

    assert rules_of(report) == [("missing-package", "error")]
    site.assert_works(report, "module load SciPy-bundle/2023")


@pytest.mark.parametrize(
    ("line", "corrected"),
    [
        ("set -e; module load lammps", "module load gcc/12 lammps"),
        pytest.param("module load LAMMPS/2023", "module load gcc/12 lammps/2023", marks=pytest.mark.thorough),
        pytest.param("ml lamps", "ml gcc/12 lammps/2023", marks=pytest.mark.thorough),
    ],
)
def test_a_load_that_fails_is_corrected(site, line, corrected):
    site.opens("gcc/12", "gcc12")
    site.program("lammps/2023", level="gcc12")
    site.log_in()

    report = site.check_script(f"{line}\nlmp")

    assert rules_of(report) == [("failed-setup", "error")]
    site.assert_works(report, f"`{corrected}`")


def test_a_version_that_is_gone_is_not_replaced_by_a_guess(site):
    site.program("lammps/2023")
    site.program("lammps/2024")
    site.log_in()

    finding = site.check_script("set -e\nmodule load lammps/2019\nlmp")["findings"][0]

    assert "`lammps/2023` and `lammps/2024`" in str(finding["evidence"])
    assert [fix["proof"] for fix in finding["fixes"]] == ["untested"]


@pytest.mark.thorough
def test_a_module_is_not_offered_in_place_of_a_missing_environment(site):
    site.program("lammps/2023")
    site.log_in()

    assert rules_of(site.check_script("source venv/bin/activate\nlmp")) == [("missing-script", "error")]


def test_the_search_changes_no_file(site):
    site.library("kern/1.0")
    site.module("kern-tools/1", f"catch {{exec touch {site.job.path}/touched}}")
    site.log_in()
    before = site.job.files()

    assert rules_of(site.job.check("./app")) == [("unreachable-library", "error")]
    assert site.job.files() == before


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.thorough
def test_thousands_of_modules_take_seconds(here, is_cached):  # noqa: F811
    site = Site(here, "lmod")
    for number in range(1500):
        here.write(site.root / f"modules/core/app{number}/1.lua", f'prepend_path("PATH", "{site.root}/{number}/bin")')
    site.opens("gcc/12", "gcc12")
    # Only the cache can find a module with such a name in time.
    name = "zoo/1.0" if is_cached else "kern/1.0"
    site.library(name, level="gcc12", lines=['proc ModulesHelp {} { puts stderr "Usage\\nlevel = 1\\n  words" }'])
    site.log_in()
    if is_cached:
        spider = here.run(f"{here.env['LMOD_DIR']}/spider", "-o", "spiderT", here.env["MODULEPATH"])
        here.write(site.root / "cache/spiderT.lua", spider.stdout)
        os.utime(here.write(site.root / "stamp", ""), (1, 1))
        rc = f'scDescriptT = {{{{dir = "{site.root}/cache", timestamp = "{site.root}/stamp"}}}}'
        here.env["LMOD_RC"] = str(here.write(site.root / "lmodrc.lua", rc))
        here.write(site.root / "modules/core/app7/1.lua", "while true do end")

    start = time.monotonic()
    report = here.check("./app")

    assert time.monotonic() - start < 20
    site.assert_works(report, f"module load gcc/12 {name}")


def test_a_snapshot_keeps_the_module(site):
    site.program("lammps/2023")
    site.log_in()
    site.job.check("lmp", options=["--save", "saved.json"])

    again = json.loads(site.job.rankdoctor("report", "--format", "json", "saved.json").stdout)

    site.assert_works(again, "module load lammps/2023")


@pytest.mark.thorough
def test_from_a_login_node_a_failed_load_and_what_it_lacks_are_one_warning(slurm_cluster):
    require.programs("modulecmd")
    slurm_cluster.write("modules/lammps/2", "#%Module\nprepend-path PATH /shared/lammps\n")
    setup = "#!/bin/bash\n. /etc/profile.d/modules.sh\nmodule use /shared/modules\n"
    slurm_cluster.write("job.sh", f"{setup}module load lammps/1\nsrun lmp\n")

    report = Job(slurm_cluster, "sbatch job.sh").check()

    assert rules_of(report) == [("failed-setup", "warning")]
    assert report["findings"][0]["fixes"][0]["edits"][0]["new"] == "module load lammps/2\n"


def test_a_batch_script_is_edited_and_proven_on_the_compute_nodes(slurm_cluster):
    require.programs("modulecmd")
    slurm_cluster.must("mkdir -p a/b/c/lammps/bin && cp /bin/true a/b/c/lammps/bin/lmp")
    slurm_cluster.write("modules/lammps/1", "#%Module\nprepend-path PATH /shared/a/b/c/lammps/bin\n")
    setup = "#!/bin/bash\n#SBATCH -N2\n. /etc/profile.d/modules.sh\nmodule use /shared/modules\n"
    slurm_cluster.write("job.sh", f"{setup}cd /tmp\nsrun lmp\n")

    for options, proof in (((), "untested"), (("--submit",), "proven")):
        fix = Job(slurm_cluster, "sbatch job.sh", options=options).check()["findings"][0]["fixes"][0]
        assert [(each["line"], each["new"]) for each in fix["edits"]] == [(5, "module load lammps/1\n")]
        assert fix["proof"] == proof

    slurm_cluster.write("job.sh", f"{setup}module load lammps/1\ncd /tmp\nsrun lmp\n")
    slurm_cluster.must("sbatch --wait job.sh")

"""A script's shell and its module system, each compared with the real script."""

import pytest

from tests.support import require
from tests.support.envs import env_path
from tests.support.local import rules_of


@pytest.mark.parametrize("line", ["set -o pipefail", "A=one\nB=${A/o/O}"])
def test_bash_syntax_under_dash(here, line):
    require.programs("dash")
    here.write("fit.py", "")
    here.write("job.sh", f"#!/bin/dash\n{line}\npython fit.py\n", 0o755)

    report = here.check("./job.sh")

    assert rules_of(report) == [("failed-setup", "error")]
    (fix,) = report["findings"][0]["fixes"]
    assert (fix["proof"], fix["edits"][0]["new"]) == ("proven", "#!/bin/bash\n")
    assert here.run("./job.sh").returncode != 0
    assert here.run("bash", "job.sh").returncode == 0


@pytest.mark.thorough
def test_a_module_function_whose_program_is_missing(here):
    lmod = env_path("managers") / "lmod/lmod"
    here.write("modules/solver/1.lua", f'prepend_path("PATH", "{here.path}/solver")\n')
    here.write("solver/keep", "")
    here.compile("solver/solve", "int main(void) { return 0; }")
    start = f"#!/bin/bash\nsource {lmod}/init/bash\nexport MODULEPATH={here.path}/modules\n"
    here.write("sound.sh", f"{start}module load solver\nsolve\n")
    here.write("job.sh", f"{start}LMOD_CMD=/absent/libexec/lmod\nmodule load solver\nsolve\n")

    report = here.check("bash", "job.sh")

    assert rules_of(report)[0] == ("failed-setup", "error")
    assert "module system is missing" in report["findings"][0]["title"]
    assert rules_of(here.check("bash", "sound.sh")) == []
    assert (here.run("bash", "job.sh").returncode, here.run("bash", "sound.sh").returncode) == (127, 0)

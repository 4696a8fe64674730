"""Placement by the masks that ranks really have, and by what their program's file shows."""

import os

import pytest

from rankdoctor.model.rank_map import RankBinding, RankMap
from rankdoctor.render.rank_map import draw
from tests.support import require
from tests.support.envs import env_path
from tests.support.local import rules_of

OPENMP = "#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }"
APPLICATION = '#include <omp.h>\n#include <stdlib.h>\nint main(void) { return omp_get_max_threads() && system(""); }'
FARM = '#include <omp.h>\n#include <stdlib.h>\nint main(void) { return omp_get_max_threads() && !getenv("PMI_RANK"); }'


@pytest.fixture
def first_cpu():
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        pytest.skip("it takes two CPUs to leave one idle")
    return str(min(cpus))


def test_threads_behind_taskset_share_one_cpu(here, first_cpu):
    here.compile("solver", OPENMP, "-fopenmp")

    report = here.check("taskset", "-c", first_cpu, "./solver", OMP_NUM_THREADS="2")

    assert rules_of(report) == [("crowded-cpus", "warning")]
    assert rules_of(here.check("./solver", OMP_NUM_THREADS="2")) == []


def test_only_a_program_with_threads_can_have_too_many(here):
    here.compile("solver", OPENMP, "-fopenmp")
    here.compile("plain", "int main(void) { return 0; }")

    assert rules_of(here.check("./solver", OMP_NUM_THREADS="9999")) == [("too-many-threads", "warning")]
    assert rules_of(here.check("./plain", OMP_NUM_THREADS="9999")) == []


@pytest.mark.parametrize(("source", "rules"), [(APPLICATION, [("repeated-program", "warning")]), (FARM, [])])
def test_copies_of_a_compiled_program_must_know_their_rank(here, source, rules):
    require.programs("mpiexec.mpich")
    here.compile("solver", source, "-fopenmp")

    assert rules_of(here.check("mpiexec.mpich", "-n", "2", "./solver", OMP_NUM_THREADS="1")) == rules


def test_verbose_draws_the_masks_that_the_ranks_got(here, first_cpu):
    require.programs("mpiexec.mpich")
    command = ("mpiexec.mpich", "-n", "1", "taskset", "-c", first_cpu, "true")

    text = here.rankdoctor("check", "--verbose", "--", *command, CUDA_VISIBLE_DEVICES="3").stdout

    assert f"#  CPU {first_cpu}  GPU 3\n" in text


def test_the_map_of_a_large_job_takes_a_few_lines():
    bindings = tuple(RankBinding(ranks=(at,), cpus=f"{2 * at}-{2 * at + 1}") for at in range(128))
    hosts = tuple(f"n{at:04}" for at in range(1000))
    layout = RankMap(program="solver", hosts=hosts, ranks=128, threads=2, cpus=256, bindings=bindings)

    lines = list(draw([layout] * 50))

    assert lines[0] == "  `solver` on n[0000-0999]: 128 ranks of 2 threads, 256 CPUs on each; n0000 has"
    assert lines[7:9] == ["    ... 121 more rows", f"    rank 127  {'.' * 31}#  CPUs 254-255"]
    assert len(lines) < 40


@pytest.mark.parametrize(
    ("code", "env", "rules"),
    [
        ("numpy.linalg.inv(numpy.eye(3))", {}, [("too-many-threads", "warning")]),
        ("numpy.linalg.inv(numpy.eye(3))", {"OPENBLAS_NUM_THREADS": "1"}, []),
        ("numpy.ones(3).sum()", {}, []),
    ],
)
def test_unbound_ranks_each_give_blas_every_cpu(here, first_cpu, code, env, rules):
    require.programs("mpiexec.mpich")
    here.write("work.py", f"import numpy\n{code}\n")

    report = here.check("mpiexec.mpich", "-n", "2", env_path("torch-cpu") / "bin/python", "work.py", **env)

    assert rules_of(report) == rules

"""Real jobs with one faulty rank. `benchmarks/explain_faults.py` runs them all, and made the recorded logs."""

import pytest

from tests.logs import faults
from tests.logs.disguises import DISGUISES
from tests.logs.faults import Case
from tests.logs.support import explained, first
from tests.support import require

RULES = {"exception": "uncaught-exception", "kill": "killed-rank", "segfault": "crashed-rank", "hang": "gloo-timeout"}
NO_RANK_IN_THE_LOG = {"hydra-mpi_kill_0", "hydra-mpi_segfault_2", "mpirun-mpi_exception_0"}
QUICK_CUTS = {"torchrun_hang_2", "srun-torch_kill_3", "srun-mpi_mismatch_2"}


def recorded(case):
    return (faults.RECORDED / f"{case}.log").read_text()


def assert_blamed(case, log, may_not_say=False):
    report = explained(log)
    if case.fault == "none":
        assert (report.verdict, report.findings) == ("pass", []), log
        return
    (finding,) = report.findings
    # Whoever receives data of the wrong size complains, and nothing says whose size was right.
    named = () if case.fault == "mismatch" else (case.rank,)
    assert finding.ranks == named or (may_not_say and not finding.ranks), log
    assert case.host is None or {*finding.hosts} <= {case.host}, log
    assert finding.rule == RULES.get(case.fault, finding.rule), log
    if case.fault == "exception":
        assert (finding.category, finding.subject, finding.retry) == ("application", "KeyError", "no")
        assert finding.location.path.endswith("job.py")


@pytest.mark.parametrize("case", faults.matrix(), ids=str)
def test_recorded(case):
    assert_blamed(case, recorded(case), str(case) in NO_RANK_IN_THE_LOG)


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param("mpirun-tagged-mpi_exception_3 srun-mpi_segfault_0 torchrun_kill_1", id="each launcher"),
        pytest.param(
            "torchrun_hang_1 torchrun_mismatch-detail_3 mpirun-mpi_kill_2 srun-mpi_mismatch_1 srun-torch_hang_3",
            id="the other faults",
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_live(slurm_cluster, cases):
    require.programs("mpirun.openmpi")
    for case in map(Case.named, cases.split()):
        assert_blamed(case, faults.run(slurm_cluster, case))


def test_the_rank_that_torchrun_blames_is_shown_as_a_victim():
    finding = first(recorded("torchrun_hang_2"))

    assert (finding.category, finding.ranks, finding.hosts) == ("unknown", (2,), ("gpu01",))
    assert finding.title.startswith("rank 2 stayed silent")
    assert any("which is a victim" in each.text for each in finding.evidence)
    assert finding.candidates


@pytest.mark.parametrize("name", DISGUISES)
@pytest.mark.thorough_variants
def test_no_disguise_changes_the_answer(name):
    for case in ("torchrun_hang_2", "srun-torchrun_kill_2", "srun-torch_exception_2"):
        plain, disguised = first(recorded(case)), first(DISGUISES[name](recorded(case)))

        assert (disguised.rule, disguised.ranks, disguised.location) == (plain.rule, plain.ranks, plain.location), case


@pytest.mark.parametrize(
    "case",
    [pytest.param(each, marks=[pytest.mark.thorough] * (str(each) not in QUICK_CUTS)) for each in faults.matrix()],
    ids=str,
)
def test_no_cut_names_a_wrong_rank(case):
    lines = recorded(case).splitlines(keepends=True)
    for at in range(0, len(lines), 7):
        for part in (lines[:at], lines[at:], lines[-1 - at // 7 :]):
            # Where only an abort is left, the finding names its caller as that, and as nothing more.
            findings = [each for each in explained("".join(part)).findings if "called `MPI_Abort`" not in each.title]
            named = {rank for finding in findings for rank in finding.ranks}

            assert named <= {case.rank}, "".join(part)

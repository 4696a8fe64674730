"""The argument that `torch.distributed.launch` adds to a script."""

import pytest

from tests.support.linting import found


@pytest.mark.parametrize(("option", "severity"), [("--local_rank", "warning"), ("--epochs", "error")])
def test_the_older_spelling_of_local_rank_may_suit_the_job_s_torch(directory, option, severity):
    directory.write(
        "a.py", f"import argparse\np = argparse.ArgumentParser()\np.add_argument({option!r})\np.parse_args()\n"
    )

    report = directory.lint(directory.write("job.sh", "python -m torch.distributed.launch --nproc_per_node=2 a.py\n"))

    assert found(report) == [("local-rank-argument", severity, "--local-rank")]

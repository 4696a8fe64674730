"""What the tests of several families of rules share."""

import json

from rankdoctor.snapshot import file
from tests.snapshot.support import rankdoctor, views_of, with_views

BATCH = "#!/bin/bash\n#SBATCH --nodes=2\n#SBATCH --ntasks-per-node={}\n{}\n"
"""A batch script for two nodes. It takes the number of tasks on each, and its body."""


def assert_fixed(here, report, **env):
    """Assert that the first fix is proven, and that the job really works with it."""
    assert report["findings"][0]["fixes"][0]["proof"] == "proven", report
    assert here.run(*report["command"], **env).returncode == 0, report


def judged_with(path, change):
    """Judge a saved snapshot again, after `change` has turned its only HostView into a list of others.

    That supplies the facts of hardware and of further hosts, which only root could set up for real.
    """
    snapshot, _ = file.load(str(path))
    (view,) = views_of(snapshot)
    file.save(with_views(snapshot, change(view)), str(path))
    return json.loads(rankdoctor("report", path, "--format", "json").stdout)

"""A launcher's own error message decides a failed launch's category."""

import pytest

from rankdoctor.analysis.launcher_errors import explain_launcher_error


@pytest.mark.parametrize(
    ("said", "category"),
    [
        ("srun: error: invalid partition specified: gpu", "job-file"),
        ("srun: a remark\nsrun: error: Unable to create step: More processors requested than permitted", "job-file"),
        ("A process or daemon was unable to complete a TCP connection", "network"),
        ("[proxy:0:1@b] HYDU_sock_connect (sock.c:111): unable to get host address for a", "rendezvous"),
        ("srun: error: something new", None),
    ],
)
def test_a_launchers_complaint_gives_the_category(said, category):
    known = explain_launcher_error(said)
    assert (known and known.category) == category

"""NCCL's settings in a job file."""

from tests.rules.support import BATCH


def test_nccl_settings_are_judged_at_their_lines(directory):
    settings = "export NCCL_SOCKET_IFRAME=eth0\nexport NCCL_P2P_DISABLE=true\nexport NCCL_TREES_OF_MY_SITE=1\n"
    directory.write("job.sh", BATCH.format(1, f"{settings}srun ./bench"))

    report = directory.lint("job.sh", "--fix")

    assert {(f["rule"], f["location"]["line"], f["fixes"][0]["edits"][0]["new"]) for f in report["findings"]} == {
        ("misspelt-nccl-setting", 4, "NCCL_SOCKET_IFNAME"),
        ("misread-nccl-value", 5, "1"),
    }

"""What any input must get from a command: a report, or a message that says why there is none."""

import json

from tests.acceptance.job import VERDICTS
from tests.snapshot.support import rankdoctor

FORMATS = ["json", "json", "text", "text", "markdown", "sarif", "html"]


def answered(command, form, *arguments):
    """The verdict, or "refused". An exception in the command is raised here."""
    done = rankdoctor(command, "--format", form, *arguments)
    assert done.exit_code in (*VERDICTS, 2)
    assert (done.stdout if done.exit_code in VERDICTS else done.output).strip()
    if form == "json" and done.exit_code in VERDICTS:
        assert json.loads(done.stdout)["verdict"] == VERDICTS[done.exit_code]
    return VERDICTS.get(done.exit_code, "refused")

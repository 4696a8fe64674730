"""The code that runs in a rank's place and reports what that rank sees.

It travels compressed in the launcher's arguments, so it uses the standard library alone, imports its
siblings relatively, and runs on Python 3.6. Its answers are JSON in the shapes of `rankdoctor.model`.
It runs none of the user's code, and writes only in the temporary directory of a trial.
"""

from typing import Any, Dict

Json = Dict[str, Any]
Env = Dict[str, str]

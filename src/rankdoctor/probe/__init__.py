"""The code that runs in a rank's place and reports what that rank sees.

It is sent compressed in the launcher's arguments, so it uses only the standard library, imports its own modules
relatively, and runs on Python 3.6. Its answers are JSON in the shapes of `rankdoctor.model`. It runs none of the
user's code, and writes only in the temporary directory of a trial.
"""

from typing import Any, Dict

Json = Dict[str, Any]
Env = Dict[str, str]

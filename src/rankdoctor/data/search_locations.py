"""Where to look for other copies of a library, program or Python package."""

from functools import cache
from typing import Any

import msgspec

from rankdoctor.data import load
from rankdoctor.data.site import site


class Places(msgspec.Struct, forbid_unknown_fields=True):
    source: str
    variables: str
    prefixes: list[str]
    libraries: list[str]
    packages: list[str]


@cache
def places() -> dict[str, Any]:
    """Return the locations in the form in which they are sent to the probe."""
    known = load("search_locations", Places)
    return {**msgspec.structs.asdict(known), "prefixes": [*site().software_directories, *known.prefixes]}

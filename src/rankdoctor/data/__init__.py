"""Knowledge kept as data: TOML files, each checked against a schema as it is read."""

from pathlib import Path
from typing import TypeVar

import msgspec.toml

T = TypeVar("T")


def load(name: str, schema: type[T]) -> T:
    """Read the data file `name`, which is given without `.toml`."""
    return msgspec.toml.decode((Path(__file__).parent / f"{name}.toml").read_bytes(), type=schema)

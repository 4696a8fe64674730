"""How a version of NCCL reads its configuration files and its numbers."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.data.nccl import nccl
from rankdoctor.model.loads import Place
from rankdoctor.model.nccl import ConfFile, ConfRole, Version


class Setting(NamedTuple):
    name: str
    value: str
    place: Place | None = None
    """This is the line that sets it, unless it comes from the environment."""
    in_code: bool = False


def conf_files(version: Version, files: Mapping[ConfRole, ConfFile]) -> list[ConfFile]:
    """Return the files that this version reads, highest precedence first."""
    since = nccl().since
    user: ConfRole = "home" if version >= since.home_variable else "passwd"
    if "named" in files and version >= since.conf_variable:
        user = "named"
    return list({files[role].path: files[role] for role in (user, "system") if role in files}.values())


def conf_settings(version: Version, files: Mapping[ConfRole, ConfFile]) -> list[Setting]:
    """Return the settings in those files, highest precedence first.

    NCCL never overwrites a value that the environment or an earlier line has set.
    """
    end = "\r" if version >= nccl().since.strips_return else ""
    return [
        Setting(line.name, line.value.removesuffix(end), Place(file.path, line.number))
        for file in conf_files(version, files)
        for line in file.lines
    ]


def parse_integer(value: str) -> tuple[int, str]:
    """Return the number that `strtoll` reads with base 0, and the text that is left over."""
    found = re.match(r"\s*([-+]?)(?:0[xX]([\da-fA-F]+)|(0[0-7]*)|(\d{1,30}))", value, re.ASCII)
    if not found:
        return 0, value
    sign, hexadecimal, octal, decimal = found.groups()
    number = int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else int(decimal)
    return -number if sign == "-" else number, value[found.end() :]

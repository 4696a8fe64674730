"""A model of glibc's dynamic loader that reads files and never loads them.

`process.Process` models a program's start and its `dlopen`s, and answers in the shapes of `rankdoctor.model.loads`.
It is not imported here, so that a launch that only reads ELF files does not have to send it. Parsed files are cached
on the `FileSystem`, so further processes with other settings cost little.
"""

from ..files import HOST, FileSystem, Status
from .elf import Elf, ElfError, read_elf

__all__ = ["HOST", "Elf", "ElfError", "FileSystem", "Status", "read_elf"]

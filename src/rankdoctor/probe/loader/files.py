"""The file system that the loader model reads."""

from ..files import HOST, FileSystem, Status, contents, status

__all__ = ["HOST", "FileSystem", "Status", "contents", "status"]

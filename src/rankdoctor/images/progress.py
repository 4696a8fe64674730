"""How the reading of an image tells of its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Gets a label, the bytes done and the bytes in all. It may be called from other threads, one at a time."""

"""The callback that reports progress while an image is read."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""It receives a label, the bytes done and the total bytes. Other threads may call it, but only one at a time."""

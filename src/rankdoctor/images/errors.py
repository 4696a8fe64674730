"""The errors that reading an image can raise."""

import errno


class ImageError(Exception):
    """An image cannot be read. The message is for users."""


class NotKept(OSError):
    """The file exists, but its content is not known."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ENODATA, "its content was not read from the image", path)

"""Resolves symbolic links, so that two names of one file can be recognised as such."""

import os
from collections.abc import Mapping


class Links:
    """The symbolic links of the host that rankdoctor runs on, or those that a snapshot has `stored`.

    A cluster's nodes usually share these links with the login node, as they share the file systems behind them.
    """

    def __init__(self, stored: Mapping[str, str] | None = None) -> None:
        self.followed = dict(stored or {})
        """The real path of each link that has been met."""
        self._is_live = stored is None
        self._examined: set[str] = set()

    def names_of(self, path: str) -> list[str]:
        """Return a normalised path, followed by its real path if that differs.

        The path need not exist, and may be a pattern. A relative one is returned alone.
        """
        if not path.startswith("/"):
            return [path]
        real = "/"
        for part in filter(None, path.split("/")):
            real = self._follow(os.path.join(real, part))
        return [path] if real == path else [path, real]

    def _follow(self, path: str) -> str:
        if self._is_live and path not in self._examined:
            self._examined.add(path)
            if os.path.islink(path):
                self.followed[path] = os.path.realpath(path)
        return self.followed.get(path, path)

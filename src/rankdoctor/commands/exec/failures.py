"""Why the ranks have no master address."""


class NoWay(Exception):
    """The launcher offers no means to find rank 0; the text says what is lacking."""


class Stuck(Exception):
    """The ranks cannot agree, so the job would hang or split; the text says why."""

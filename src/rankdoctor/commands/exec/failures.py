"""The reasons why the ranks may have no master address."""


class MasterUnknown(Exception):
    """The launcher offers no way to find rank 0. The message says what is missing."""


class RanksDisagree(Exception):
    """The ranks cannot agree on a master, so the job would hang or split. The message says why."""

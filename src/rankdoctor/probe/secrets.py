"""Defines which names are those of secrets, for the probe and for the launching host alike."""

import re

MASK = "__masked__"
_SECRET = re.compile(
    r"TOKEN(?!I[SZ]|S)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|CONNECTION_?STRING|precondition_transports"
    r"|(API|ACCESS|ACCOUNT|AUTH|LICEN[CS]E|PRIVATE)[-_]?KEY(?!S)|_KEY_ID$"
    # These count only as the last part of a name, as in `wandb.key`, `DB_PW` or `dbPass`. `PWD` itself is a directory.
    r"|(^|[-_.])(KEY|PW|PASS|PAT|JWT|AUTH|AUTHORIZATION|BEARER|DSN|SIG|SIGNATURE|WEBHOOK(_URL)?|CREDS?)$"
    r"|[-_.]PWD$|(?-i:^pwd|(?<!BY)PASS|[a-z](Key|Pw|Pwd|Pass))$",
    re.IGNORECASE,
)


def is_withheld(value: object) -> bool:
    """Tell whether an argument or a variable reached the probe with a marker in the place of its value."""
    return isinstance(value, str) and (MASK in value or "__rankdoctor_unknown__" in value)


def is_secret(name: str) -> bool:
    """Tell whether a variable, an option or a dotted configuration key of this name is likely to hold a credential."""
    return _SECRET.search(name) is not None

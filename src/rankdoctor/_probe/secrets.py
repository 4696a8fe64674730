"""Defines which names are those of secrets, for the probe and for the launching host alike."""

import re

MASK = "__masked__"
_SECRET = re.compile(
    r"""
    TOKEN(?!I[SZ]|S) | SECRET | PASSW | PASSPHRASE | CREDENTIAL | COOKIE | CONNECTION_?STRING
    | (API|ACCESS|ACCOUNT|AUTH|LICEN[CS]E|PRIVATE)[-_]?KEY(?!S) | _KEY_ID$ | precondition_transports
    # These count only as the last part of a name, as in `wandb.key` or `DB_PW`.
    | (^|[-_.]) (KEY|PW|PASS|PAT|JWT|AUTH|AUTHORIZATION|BEARER|DSN|SIG|SIGNATURE|WEBHOOK(_URL)?|CREDS?) $
    | [-_.]PWD$ | (?-i: ^pwd$ | (?<!BY)PASS$ | [a-z](Key|Pw|Pwd|Pass)$ )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_secret(name: str) -> bool:
    """Tell whether a variable, an option or a dotted configuration key of this name is likely to hold a credential."""
    return _SECRET.search(name) is not None

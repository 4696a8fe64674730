"""Keeps text from hosts and files from acting on a terminal."""


def printable(text: str) -> str:
    """Spell out control characters, and bytes that were not valid text, as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

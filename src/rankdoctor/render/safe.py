"""Keeps text from hosts and files from acting on a terminal."""


def printable(text: str) -> str:
    """Replace control characters, and bytes that were not valid text, with escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

"""Builds a signature's manual page."""

from rankdoctor.data.signatures import Signature
from rankdoctor.logs.findings import fill_fields

_ROLES = {
    "fallout": "It follows from another failure, or wraps one. It shows that the job failed, and is never the cause.",
    "harmless": "Healthy jobs print it. No other signature may match its line.",
}
_EFFECTS = {
    "stops": "It ends the job.",
    "may-stop": "Jobs survive it, so it is an error only in a log that shows a failure and no better cause.",
    "slows": "It is a warning, even if the job ran to its end.",
}


class _Placeholders(dict[str, str]):
    """Stands in for a line's fields, and gives each field's name in capitals."""

    def get(self, name: str, _default: object = None) -> str:
        return "" if name == "text" else name.upper()


def summary(signature: Signature) -> str:
    return fill_fields(signature.title, _Placeholders())


def manual(signature: Signature) -> str:
    """Return the manual page. Its first line is the summary."""
    cause = f"Its category is `{signature.category}` ({signature.confidence}). {_EFFECTS[signature.effect]}"
    paragraphs = [
        summary(signature),
        "`rankdoctor explain` finds it in lines such as:",
        "\n".join(f"    {line}" for example in signature.examples for line in example.splitlines() if line.strip()),
        _ROLES.get(signature.role, cause),
        "\n".join(f"- {each.title} (`{each.category}`). Check: {each.check}" for each in signature.candidates),
        signature.fix and f"Fix: {signature.fix}.",
        f"Source: {signature.source}",
    ]
    return (
        "\n\n".join(each if each.startswith(" ") else fill_fields(each, _Placeholders()) for each in paragraphs if each)
        + "\n"
    )

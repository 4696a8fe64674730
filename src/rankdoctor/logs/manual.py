"""Builds a signature's manual page."""

from functools import cache

from rankdoctor.data.signatures import Cause, Signature, Variant
from rankdoctor.logs.advice import Adviser, JobTraits
from rankdoctor.logs.catalog import catalog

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


@cache
def _adviser() -> Adviser:
    """Return an adviser for a job of which nothing is known."""
    return Adviser(JobTraits(catalog().advice), _Placeholders())


def manual(signature: Signature) -> str:
    """Return the manual page. Its first line is the summary."""
    adviser = _adviser()
    cause = f"Its category is `{signature.category}` ({signature.confidence}). {_EFFECTS[signature.effect]}"
    paragraphs = [
        signature.title,
        "`rankdoctor explain` finds it in lines such as:",
        "\n".join(f"    {line}" for example in signature.examples for line in example.splitlines() if line.strip()),
        _ROLES.get(signature.role, cause),
        "\n".join(map(_candidate_line, adviser.causes(signature))),
        signature.fix and f"Fix: {signature.fix}.",
        "\n".join(map(_variant_line, signature.variants)),
        f"Source: {signature.source}",
    ]
    return "\n\n".join(each if each.startswith(" ") else adviser.fill(each) for each in paragraphs if each) + "\n"


def _variant_line(variant: Variant) -> str:
    conditions = [f"`{variant.when}`"] if variant.when else []
    conditions += [f"{name} `{pattern}`" for name, pattern in variant.match.items()]
    return f"- Fix for {' and '.join(conditions)}: {variant.fix}"


def _candidate_line(cause: Cause) -> str:
    condition = f"; only for `{cause.when}`" if cause.when else ""
    return f"- {cause.title} (`{cause.category}`{condition}). Check: {cause.check}"

"""Composes a file's YAML or JSON documents into nodes, within size limits. No Python objects are constructed."""

import re
from typing import Any

import yaml

from rankdoctor.jobfiles.kubernetes.nodes import MASKS, Document, Unrendered
from rankdoctor.text.source import Source, Span, Unreadable

MOST_CHARACTERS = 4_000_000
MOST_DEPTH = 100
MOST_REPEATED = 20_000
"""The total number of values that a file's aliases may repeat."""

_TEMPLATE = re.compile(r"^(?:[^#\n]*[:-] +|[ \t]*)(\{[{%#]|%\{)|^[^#\n]*?(\{\{-? *(?:[.$]\w|include ))", re.M)
_HELM_SYNTAX = re.compile(r"\.(Values|Release|Chart)\b|\{\{-? *include ")
_BRACED = re.compile(r"\$\{\w+(?::?[-=][^{}\s]*)?\}")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][\da-fA-F]{2}")


def load(source: Source) -> list[Document]:
    text = source.text
    if len(text) > MOST_CHARACTERS:
        raise Unreadable(f"is longer than the limit of {MOST_CHARACTERS:,} characters", source.locate(0))
    if not text.isascii() and (stray := re.search("[\udc80-\udcff]", text)):
        raise Unreadable("is not UTF-8, which Kubernetes requires; save it as UTF-8", source.locate(stray.start()))
    if text.lstrip().startswith("{"):
        # JSON writes an emoji as two surrogate escapes, which YAML rejects.
        text = _SURROGATE.sub(r"\\uFFFD", text)
    try:
        return _composed(source, text, masked=False)
    except yaml.YAMLError:
        try:
            return _composed(source, _BRACED.sub(lambda found: found[0].translate(MASKS), text), masked=True)
        except yaml.YAMLError as error:
            raise _explain_error(source, error) from None


def _composed(source: Source, text: str, masked: bool) -> list[Document]:
    documents = [Document(source, each, masked) for each in yaml.compose_all(text, yaml.CBaseLoader)]
    checker = _LimitChecker()
    for document in documents:
        checker.size(document, document.composed, 0)
    return documents


class _LimitChecker:
    """A walk over the nodes that enforces the limits, and records aliases and repeated keys."""

    def __init__(self) -> None:
        self.sizes: dict[Any, tuple[int, int]] = {}
        self.repeated = 0

    def size(self, document: Document, node: Any, depth: int) -> tuple[int, int]:
        """Return how many values the node holds with its aliases expanded, and how deep it is."""
        source = document.source
        if known := self.sizes.get(node):
            document.aliased.add(node)
            self.repeated += known[0]
            if self.repeated > MOST_REPEATED:
                why = f"has aliases that repeat more than the limit of {MOST_REPEATED:,} values"
                raise Unreadable(why, source.locate(node.start_mark.index))
        if depth + (known[1] if known else 0) > MOST_DEPTH:
            raise _too_deep(source, node.start_mark.index)
        if known:
            return known
        count, height = 1, 0
        if node.id != "scalar":
            for child in node.value if node.id == "sequence" else _values(document, node):
                inside, below = self.size(document, child, depth + 1)
                count, height = count + inside, max(height, below + 1)
        self.sizes[node] = count, height
        return count, height


def _values(document: Document, mapping: Any) -> list[Any]:
    """Return a mapping's values, and record its repeated keys in the document."""
    seen: dict[str, Any] = {}
    for pair in mapping.value:
        key = pair[0]
        if key.id != "scalar":
            # This is how `name: {{ .Values.name }}` parses.
            place = document.source.locate(key.start_mark.index)
            raise _unrendered(document.source) or Unreadable("has a key that is a list or a mapping", place)
        if key.value in seen and key.value != "<<":
            document.repeats.append((mapping, seen[key.value], pair))
        seen[key.value] = pair
    return [value for _, value in mapping.value]


def _too_deep(source: Source, offset: int) -> Unreadable:
    return Unreadable(f"is nested deeper than the limit of {MOST_DEPTH} levels", source.locate(offset))


def _unrendered(source: Source) -> Unrendered | None:
    found = _TEMPLATE.search(source.text)
    how = (
        "try `helm template CHART | rankdoctor lint -`"
        if _HELM_SYNTAX.search(source.text)
        else "lint the rendered output"
    )
    why = f"is a template that has not been rendered; {how}"
    return Unrendered(why, source.locate(found.start(found.lastindex or 0))) if found else None


def _explain_error(source: Source, error: yaml.YAMLError) -> Unreadable:
    """Turn a YAML error into an error that says what is wrong and where."""
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        at = len(source.text.encode(errors="replace")[: getattr(error, "position", 0)].decode(errors="ignore"))
        return Unreadable(f"is not valid YAML: {getattr(error, 'reason', error)}", source.locate(at))
    if "nesting depth" in str(error.problem):
        return _too_deep(source, error.problem_mark.index)
    if template := _unrendered(source):
        return template
    at = min(error.problem_mark.index, len(source.text.rstrip()))
    begun = error.context_mark.index if error.context_mark else at
    if source.text.startswith("$", begun):
        why = "has a placeholder where YAML is expected; try `envsubst < FILE | rankdoctor lint -`"
        return Unrendered(why, source.locate(begun))
    why = f"is not valid YAML: {error.problem}"
    if source.text.startswith("\t", at):
        why = "is not valid YAML: it is indented with a tab"
    elif "\xa0" in Span(source, max(0, Span(source, min(begun, at), at).lines.start - 1), at).lines.text:
        why = "is not valid YAML: it has a no-break space, which may have been copied from a web page"
    elif error.context:
        why += f", {error.context} that starts on line {source.locate(begun).line}"
    return Unreadable(why, source.locate(at))
